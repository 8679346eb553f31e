"""A batch's files and command, and a gateway that can be made to fail in front of the real server."""

import csv
import json
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from erasure.cli.client import Client
from erasure.cli.graph import Graph


class Batch:
    def __init__(self, erasure, folder, name):
        self.erasure, self.folder, self.name, self.out = erasure, folder, name, folder / "out"

    def write(self, count, seconds=0.05, size=8, output="SaveImage"):
        """Rows that each take a while, and leave a line in their server's work.log."""
        graph = Graph()
        image = graph.add("EmptyImage", width=size, height=8, batch_size=1, color=0)
        prefix = {"filename_prefix": "x"} if output == "SaveImage" else {}
        graph.add(output, images=graph.add("ProbeWork", image=image, text="", seconds=seconds), **prefix)
        self.rows = [f"{self.name}-{index}" for index in range(count)]
        return self.save(graph, "\n".join(["ProbeWork.text", *self.rows]))

    def save(self, graph, table):
        (self.folder / "workflow.json").write_text(json.dumps(graph.nodes))
        (self.folder / "rows.csv").write_text(table)
        return self

    def run(self, *urls, more=(), wait=True):
        servers = [part for url in urls for part in ("--server", url)]
        files = self.folder / "workflow.json", self.folder / "rows.csv"
        return self.erasure("batch", *files, "--out", self.out, *servers, *more, wait=wait)

    def until_done(self, count):
        deadline = time.monotonic() + 180
        while len(list(self.out.glob("images/*.png"))) < count:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def table(self):
        with (self.out / "manifest.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def statuses(self):
        return [row["status"] for row in self.table()]

    def worked(self, home):
        return Counter(line for line in (home / "work.log").read_text().split() if line.startswith(self.name))

    def assert_whole(self):
        assert self.statuses() == ["done"] * len(self.rows)
        assert sorted(row["files"] for row in self.table()) == sorted(
            f"images/{one.name}" for one in self.out.glob("images/[!.]*")
        )


@pytest.fixture
def batch(erasure, tmp_path, fresh):
    return Batch(erasure, tmp_path, fresh)


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Call:
    """One request to a gateway. `number` counts those to its route, from 1."""

    route: str
    number: int
    headers: dict
    body: bytes
    forward: object


def _handler(upstream, rule):
    counts, lock = Counter(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            route = self.path.lstrip("/").partition("?")[0].partition("/")[0]
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with lock:
                counts[route] += 1
                number = counts[route]

            def forward():
                response = Client(upstream).request(self.command, self.path[1:], range(600), data=body)
                return Reply(response.status_code, response.content)

            reply = rule(Call(route, number, dict(self.headers), body, forward)) or forward()
            reply = Reply(*reply) if isinstance(reply, tuple) else reply
            with suppress(OSError):  # the client may have given up
                self.send_response(reply.status)
                for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    return Handler


@pytest.fixture
def gateway(server):
    """Starts a gateway, and gives its address. Its rule gives (status, body, headers), or None to pass a call on."""
    started = []

    def start(rule):
        started.append(ThreadingHTTPServer(("127.0.0.1", 0), _handler(server.client.url, rule)))
        threading.Thread(target=started[-1].serve_forever, args=(0.05,), daemon=True).start()
        return f"http://127.0.0.1:{started[-1].server_address[1]}"

    yield start
    for one in started:
        one.shutdown()
        one.server_close()
