"""What the benchmarks share: a server of their own, drawing, and rates with their intervals."""

import os
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from erasure.audit import measures
from erasure.cli.client import Client
from erasure.cli.launch import launch


@contextmanager
def server(home: Path | None = None) -> Iterator[tuple[Client, Path]]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        launch(Path(os.environ["COMFYUI_PATH"]), home := home or Path(scratch)) as client,
    ):
        yield client, home


def seconds(job: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    return statistics.median(timeit.repeat(job, number=1, repeat=repeats))


def rate(hits: int, count: int, digits: int = 2) -> str:
    return measures.rate(hits, count).text(digits)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
