"""`erasure batch`: how busy it keeps a server, and how long it takes to plan and to resume a large table."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from erasure.cli.batch.manifest import opened
from erasure.cli.batch.outcome import Outcome
from erasure.cli.batch.plan import Plan
from erasure.cli.batch.rows import read_rows
from erasure.cli.batch.workflow import Workflow
from erasure.cli.client import Client

from .bench import heading, row, seconds, server

WORKFLOW = Path(__file__).with_name("suites") / "sandbox.json"
_REPORT = {"ErasureMapRoute": {"erased": ["fox"], "fired": [{"concept": "fox", "score": 0.9}], "loaded": 100}}


def table(path: Path, count: int, steps: int = 28) -> Path:
    lines = (f'"a fox, a wizard and a cactus, picture {index}",{index},{steps}' for index in range(count))
    path.write_text("\n".join(["prompt,seed,KSampler.steps", *lines]))
    return path


def command(rows: Path, url: str = "") -> tuple[float, float]:
    """Its seconds, and its peak memory in MB."""
    started, peak = time.perf_counter(), 0
    arguments = ["batch", str(WORKFLOW), str(rows), "--out", str(rows.with_suffix("")), *["--server", url] * bool(url)]
    process = psutil.Popen([sys.executable, "-m", "erasure.cli", *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError("The batch failed.")
    return time.perf_counter() - started, peak / 1e6


def spans(client: Client, count: int) -> list[tuple[float, float]]:
    """When each of the last jobs began and ended, by the server's own clock."""
    entries = client.request("GET", "history", params={"max_items": count}).json().values()
    stamps = ([details["timestamp"] / 1000 for _, details in entry["status"]["messages"]] for entry in entries)
    return [(min(own), max(own)) for own in stamps]


def busy(folder: Path) -> None:
    heading("Rows", "A job, s", "Server busy", "Client's memory, MB")
    with server() as (client, _):
        command(table(folder / "warm.csv", 3), client.url)
        start, end = spans(client, 1)[0]
        for count in (20, 100):
            _, peak = command(table(folder / f"busy{count}.csv", count, round(28 / (end - start))), client.url)
            times = spans(client, count)
            working = sum(end - start for start, end in times)
            row(count, f"{working / count:.2f}", f"{working / (times[-1][1] - times[0][0]):.1%}", f"{peak:.0f}")


def large(folder: Path, count: int) -> None:
    """The finished rows are recorded without a server, each with an empty image."""
    rows, workflow = table(folder / f"large{count}.csv", count), Workflow.read(WORKFLOW)
    plans: list[Plan] = []
    planning = seconds(lambda: plans.append(Plan(workflow, read_rows(rows, workflow))))
    with opened(out := rows.with_suffix(""), plans[0]) as manifest:
        for job in plans[0].jobs:
            manifest.note_queued(job, "server", "id")
            manifest.record(job, Outcome([], _REPORT))
    with (out / "manifest.jsonl").open("r+") as journal:
        entries = [json.loads(line) for line in journal]
        journal.seek(0)
        for entry in entries:
            if "files" in entry:
                entry["files"] = [f"images/{entry['row']}.png"]
                (out / entry["files"][0]).touch()
            print(json.dumps(entry), file=journal)
    taken, peak = command(rows)
    row(f"{count:,}", f"{planning:.1f}", f"{taken:.1f}", f"{peak:.0f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        busy(Path(name))
        heading("Rows", "Planning, s", "The whole command on a finished folder, s", "Its memory, MB")
        for count in (28_000, 280_000):
            large(Path(name), count)


if __name__ == "__main__":
    main()
