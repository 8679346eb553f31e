"""The retain set's cache on disk."""

import os

import pytest
import torch

from erasure.cli.launch import serve
from erasure.cli.sandbox_graph import SandboxGraph
from erasure.storage.store import Store, recent


def test_a_value_is_worked_out_again_only_for_another_key_or_a_damaged_file(tmp_path):
    store, calls = Store(tmp_path), []

    def remembered(key):
        return store.remember("rows", [key], lambda: calls.append(key) or torch.full((9,), len(calls)))

    assert [int(remembered(key)[0]) for key in "aabb"] == [1, 1, 2, 2]
    (tmp_path / "rows").write_bytes((tmp_path / "rows").read_bytes()[:100])
    assert int(remembered("b")[0]) == 3


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert recent(tmp_path / "file", "encoder", 3).remember("rows", [], lambda: 7) == 7


def test_only_the_stores_that_were_last_asked_for_stay(tmp_path):
    for moment, name in enumerate("abcad"):
        os.utime(recent(tmp_path, name, 3).path, (moment, moment))
    assert sorted(os.listdir(tmp_path)) == ["a", "c", "d"]


@pytest.mark.full
def test_a_new_server_trains_the_same_file_from_the_cache(comfyui, server, fresh, tmp_path):
    def train(client, folder):
        (graph := SandboxGraph()).train_mappers(graph.concepts(["duck"]), f"{fresh}/{folder}", steps=60)
        client.run(graph)
        return next(server.folder("mappers", f"{fresh}/{folder}").glob("*.safetensors")).read_bytes()

    def cached():
        return {path: path.stat().st_mtime_ns for path in server.home.glob("user/__cache/erasure/*/[!.]*")}

    first, before = train(server.client, "first"), cached()
    arguments = [
        "--base-directory",
        str(server.home),
        "--temp-directory",
        str(tmp_path),
        "--use-pytorch-cross-attention",
    ]
    with serve(comfyui, tmp_path / "log", arguments) as client:
        assert train(client, "second") == first
    assert {"sentences", "common words"} <= {path.name for path in before}
    assert cached() == before
