"""What the benchmarks share: a server of their own, drawing, and rates with their intervals."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scipy.stats import binomtest

from erasure.cli.client import Client, Graph, Result
from erasure.cli.launch import launch


@contextmanager
def server() -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as home, launch(Path(os.environ["COMFYUI_PATH"]), Path(home)) as client:
        yield client


def timed(client: Client, graph: Graph) -> tuple[Result, float]:
    started = time.perf_counter()
    return client.run(graph), time.perf_counter() - started


def rate(hits: int, count: int) -> str:
    """With its 95% Wilson interval."""
    if not count:
        return "none counted"
    low, high = binomtest(hits, count).proportion_ci(method="wilson")
    return f"{hits / count:.2f} ({low:.2f}-{high:.2f})"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
