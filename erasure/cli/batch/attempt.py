"""Running one job on one server, through dropped connections and restarts."""

import time
import uuid
from collections.abc import Collection
from dataclasses import replace
from http import HTTPStatus

from ...reporting.errors import ErasureError
from ..client import Client, LostJobError, Result
from ..connection import ServerError
from ..graph import is_link
from .outcome import Outcome, StaleResultError, collect
from .settings import BatchSettings
from .sources import fetch_digests, sources_of
from .workflow import Input, Workflow

_CACHE_BREAKER = "erasure_job"
"""An input that no node has. The host hands it to none, but counts it in the key of the node's cached result."""
_BLAMES_THE_JOB = (HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.INTERNAL_SERVER_ERROR)


def new_job_id() -> str:
    return str(uuid.uuid4())


def _with_own_file_names(workflow: Workflow, job_id: str) -> Workflow:
    """Add the job's id to each saver's file names.

    Servers that share an output folder number their files alike, and would write over each other's. It also keeps a
    saver from answering out of the cache, with the name of a file that may be gone.
    """
    graph, tag = workflow.changed({}), f"_{job_id.replace('-', '')[:16]}"
    prefixes: dict[Input, object] = {}
    for saver in workflow.savers():
        one = Input(saver, "filename_prefix")
        if is_link(workflow[one]):
            prefixes[one] = list(graph.add("StringConcatenate", string_a=workflow[one], string_b=tag, delimiter=""))
        else:
            prefixes[one] = f"{workflow[one]}{tag}"
    return graph.changed(prefixes)


def _uncached(workflow: Workflow, nodes: Collection[str], job_id: str) -> Workflow:
    return workflow.changed({Input(node, _CACHE_BREAKER): job_id for node in nodes})


def _send(client: Client, workflow: Workflow, job_id: str) -> None:
    """Queue a job. If the reply is lost, the server is asked whether it has the job before it is sent again."""
    deadline, refusals = time.monotonic() + (client.access.patience or 0), 0
    while True:
        try:
            client.queue(_with_own_file_names(workflow, job_id), prompt_id=job_id)
            return
        except ServerError as error:
            refusals += error.status is not None
            if time.monotonic() >= deadline or refusals >= BatchSettings.max_tries:
                if error.status in _BLAMES_THE_JOB:
                    raise ErasureError(str(error)) from error
                raise
        time.sleep(BatchSettings.pause)
        if client.knows(job_id):
            return


def _run(client: Client, workflow: Workflow, job_id: str, sent: bool) -> Result:
    for _ in range(BatchSettings.max_tries):
        if not (sent and client.knows(job_id)):
            _send(client, workflow, job_id)
        try:
            return client.wait(job_id)
        except LostJobError:
            sent = False
    raise ErasureError(f"The server lost this row {BatchSettings.max_tries} times. It may be what brings it down.")


def _collect(workflow: Workflow, result: Result, require_reports: bool) -> Outcome:
    """urllib3 does not try again once a reply has begun, so a download that breaks off is repeated here."""
    for _ in range(BatchSettings.max_tries - 1):
        started = time.monotonic()
        try:
            return collect(workflow, result, require_reports)
        except ServerError as error:
            if error.status or time.monotonic() - started >= (result.client.access.patience or 0):
                raise
    return collect(workflow, result, require_reports)


def _draw(client: Client, workflow: Workflow, job_id: str, sent: bool) -> Outcome:
    """Run a job, and run it again past the cache for as long as that turns up further stale nodes."""
    rerun: set[str] = set()
    while True:
        result = _run(client, _uncached(workflow, rerun, job_id), job_id, sent)
        try:
            return _collect(workflow, result, require_reports=not rerun)
        except StaleResultError as error:
            if rerun.issuperset(error.nodes):
                raise
            rerun.update(error.nodes)
            job_id, sent = new_job_id(), False


def attempt(client: Client, workflow: Workflow, job_id: str, sent: bool = False) -> Outcome:
    """Run a job and fetch what it made. One that may have been `sent` before is not sent again if the server has it.

    A failure of the job is the outcome's error. A failure of the server is raised, as ServerError.
    """
    try:
        outcome = _draw(client, workflow, job_id, sent)
        return replace(outcome, sources=fetch_digests(client, sources_of(workflow)))
    except ServerError:
        raise
    except ErasureError as error:
        return Outcome(error=client.without_secrets(str(error)))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return Outcome(error=client.without_secrets(f"The reply from {client.name} is not ComfyUI's ({error!r})."))
