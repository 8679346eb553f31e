"""Share jobs among running servers. Each takes the next when it has room, so a faster one takes more."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from threading import Thread

from tqdm import tqdm

from ...reporting.errors import ErasureError
from ..client import Client, Graph, LostError, UnreachableError
from .manifest import QUEUED, Manifest
from .outcome import Outcome, attempt
from .plan import Job

LANES = 2
"""One job runs while the next waits in the server's queue and the last is fetched."""
PATIENCE = 120.0
_MOST_LOSSES = 3
_MOST_INTERRUPTIONS = 100
_TRIAL = 8
"""A server whose first jobs all fail probably lacks a model. It would fail every row before others got one."""

Finished = Callable[[Job, Outcome, str], None]


@dataclass(eq=False)
class _Server:
    url: str
    name: str
    waiting: deque[tuple[Job, str]] = field(default_factory=deque)
    """What an earlier run sent to it, each with its prompt's id."""
    busy: int = 0
    failed: list[Job] | None = field(default_factory=list)
    """None once a job has succeeded."""


def _persist(url: str, graph: Graph, prompt_id: str, sent: bool, patience: float) -> Outcome:
    """Through dropped connections and restarts."""
    client, losses = Client(url), 0
    for _ in range(_MOST_INTERRUPTIONS):
        try:
            return attempt(client, graph, prompt_id, sent)
        except (UnreachableError, LostError):
            sent, deadline = True, time.monotonic() + patience
        while True:
            time.sleep(0.5)
            try:
                losses += not client.knows(prompt_id)
                break
            except UnreachableError:
                if time.monotonic() > deadline:
                    raise
        if losses >= _MOST_LOSSES:
            return Outcome(error=f"The server lost this row {losses} times. It may be what brings the server down.")
    return Outcome(error=f"The connection to {client.name} keeps dropping.")


@dataclass(frozen=True)
class Servers:
    urls: Sequence[str]
    patience: float = PATIENCE

    def _answering(self) -> list[_Server]:
        found, faults = [], []
        for url in dict.fromkeys((url if "://" in url else f"http://{url}").rstrip("/") for url in self.urls):
            try:
                (client := Client(url)).knows(str(uuid.uuid4()))
                found.append(_Server(url, client.name))
            except ErasureError as error:
                faults.append(str(error))
            except (ValueError, LookupError, TypeError, AttributeError):
                faults.append(f"{url.rpartition('@')[2]} is not the address of a ComfyUI.")
        if not found:
            raise ErasureError(f"{' '.join(faults)} Start it, or correct --server.")
        for fault in faults:
            tqdm.write(f"{fault} Going on without it.")
        return found

    def everywhere(self, graph: Graph) -> None:
        for server in self._answering():
            if error := _persist(server.url, graph, str(uuid.uuid4()), False, self.patience).error:
                raise ErasureError(f"{server.name}: {error}")

    def run(self, jobs: Sequence[Job], manifest: Manifest, finished: Finished) -> None:
        """Threads only talk to the servers. They are daemons, so that Ctrl-C does not wait for a job."""
        servers = self._answering()
        pending: deque[Job] = deque()
        for job in jobs:
            entry = manifest.entry(job) if manifest.status(job) == QUEUED else {}
            if earlier := next((one for one in servers if one.name == entry.get("server")), None):
                earlier.waiting.append((job, entry["prompt_id"]))
            else:
                pending.append(job)
        results: SimpleQueue[tuple[_Server, Job, Outcome | Exception]] = SimpleQueue()

        def work(server: _Server, job: Job, prompt_id: str, sent: bool) -> None:
            try:
                outcome = _persist(server.url, manifest.plan.graph(job), prompt_id, sent, self.patience)
                results.put((server, job, outcome))
            except Exception as error:
                results.put((server, job, error))

        def retire(server: _Server, reason: str) -> None:
            servers.remove(server)
            pending.extend(job for job, _ in server.waiting)
            if not servers:
                raise ErasureError(f"{reason} Run the same command again when it is back.")
            tqdm.write(f"{reason} The other servers take its rows.")

        running = 0
        while running or pending or any(server.waiting for server in servers):
            for server in servers * LANES:
                if server.busy < LANES and (server.waiting or pending):
                    sent = bool(server.waiting)
                    job, prompt_id = server.waiting.popleft() if sent else (pending.popleft(), str(uuid.uuid4()))
                    manifest.note_queued(job, server.name, prompt_id)
                    server.busy, running = server.busy + 1, running + 1
                    Thread(target=work, args=(server, job, prompt_id, sent), daemon=True).start()
            try:
                server, job, outcome = results.get(timeout=1)  # on Windows, Ctrl-C does not end a wait
            except Empty:
                continue
            server.busy, running = server.busy - 1, running - 1
            if isinstance(outcome, Exception) and not isinstance(outcome, ErasureError):
                raise outcome
            if isinstance(outcome, Exception) or (outcome.error and server not in servers):
                pending.appendleft(job)
                if server in servers:
                    retire(server, str(outcome))
                continue
            finished(job, outcome, server.name)
            server.failed = [*server.failed, job] if outcome.error and server.failed is not None else None
            if server.failed and len(server.failed) >= _TRIAL and len(servers) > 1:
                pending.extendleft(server.failed)
                retire(server, f"Every row fails on {server.name}: {outcome.error}")
