"""`erasure batch`: how busy it keeps a server, and how long it takes to plan and to resume a large table."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

from erasure.cli.batch.manifest import open_manifest
from erasure.cli.batch.outcome import File, Outcome
from erasure.cli.batch.plan import Plan
from erasure.cli.batch.rows import read_rows
from erasure.cli.batch.workflow import Workflow
from erasure.cli.client import Client

from .bench import heading, row, server

WORKFLOW = Path(__file__).with_name("suites") / "sandbox.json"
_REPORT = {"ErasureMapRoute": {"erased": ["fox"], "fired": [{"concept": "fox", "score": 0.9}], "loaded": 100}}
_STEPS = 28


class Usage(NamedTuple):
    seconds: float
    peak_megabytes: float


def write_rows(path: Path, count: int, steps: int = _STEPS) -> Path:
    lines = (f'"a fox, a wizard and a cactus, picture {index}",{index},{steps}' for index in range(count))
    path.write_text("\n".join(["prompt,seed,KSampler.steps", *lines]))
    return path


def run_command(rows: Path, *options: str) -> Usage:
    """Run `erasure batch` on those rows, into a folder beside them."""
    started, peak = time.perf_counter(), 0
    arguments = ["batch", str(WORKFLOW), str(rows), "--out", str(rows.with_suffix("")), *options]
    process = psutil.Popen([sys.executable, "-m", "erasure.cli", *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError("The batch failed.")
    return Usage(time.perf_counter() - started, peak / 1e6)


def job_times(client: Client, count: int) -> list[tuple[float, float]]:
    """Return when each of the last jobs began and ended, by the server's own clock."""
    entries = client.request("GET", "history", params={"max_items": count}).json().values()
    stamps = ([details["timestamp"] / 1000 for _, details in entry["status"]["messages"]] for entry in entries)
    return [(min(own), max(own)) for own in stamps]


def measure_busy_share(folder: Path, counts: Iterable[int]) -> None:
    """Print the share of the time in which the server works. The steps are chosen so that a job takes a second."""
    heading("Rows", "A job, s", "Server busy", "Client's memory, MB")
    with server() as (client, _):
        run_command(write_rows(folder / "warm.csv", 3), "--server", client.url)
        ((start, end),) = job_times(client, 1)
        steps = round(_STEPS / (end - start))
        for count in counts:
            usage = run_command(write_rows(folder / f"busy{count}.csv", count, steps), "--server", client.url)
            times = job_times(client, count)
            working, elapsed = sum(end - start for start, end in times), times[-1][1] - times[0][0]
            row(count, f"{working / count:.2f}", f"{working / elapsed:.1%}", f"{usage.peak_megabytes:.0f}")


def measure_resuming(folder: Path, count: int) -> None:
    """Print the cost of a large table. Its rows are recorded as done without a server, each with a file of one byte."""
    rows, workflow = write_rows(folder / f"large{count}.csv", count), Workflow.read(WORKFLOW)
    started = time.perf_counter()
    plan = Plan(workflow, read_rows(rows, workflow).rows)
    planning = time.perf_counter() - started
    with open_manifest(rows.with_suffix(""), plan) as manifest:
        for job in plan.jobs:
            manifest.note_queued(job, "server", "id")
            manifest.record(job, Outcome([File(".bin", b"x")], _REPORT))
    usage = run_command(rows)
    row(f"{count:,}", f"{planning:.1f}", f"{usage.seconds:.1f}", f"{usage.peak_megabytes:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drawn", type=int, nargs="*", default=[20, 200], help="sizes of the batches that are drawn")
    parser.add_argument("--resumed", type=int, nargs="*", default=[1000, 100_000], help="sizes of the finished ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.drawn:
            measure_busy_share(Path(name), arguments.drawn)
        heading("Rows", "Planning, s", "The whole command on a finished folder, s", "Its memory, MB")
        for count in arguments.resumed:
            measure_resuming(Path(name), count)


if __name__ == "__main__":
    main()
