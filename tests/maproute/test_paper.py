"""MapRoute as published, and its authors' checkpoints."""

import json
import os

import pytest
import torch
from torch import nn
from torch.nn import functional

from erasure.reporting.errors import ErasureError


def checkpoint(server, folder, name, width=512):
    torch.manual_seed(len(name))
    layers = [
        nn.Linear(width, 48),
        nn.GELU(),
        nn.Dropout(0.1),
        nn.Linear(48, 48),
        nn.GELU(),
        nn.Dropout(0.1),
        nn.Linear(48, width),
        nn.LayerNorm(width),
    ]
    module = nn.ModuleDict({"net": nn.Sequential(*layers)}).eval()
    torch.save({"model_state_dict": module.state_dict(), "epoch": 20}, server.folder("mappers", folder) / f"{name}.pth")
    return lambda rows: rows + module["net"](rows)


def test_a_checkpoint_acts_on_every_row_of_every_prompt(server, graph, fresh):
    mapper, prompt = checkpoint(server, fresh, "red_fox"), graph.encode("a lake")
    mapped = graph.map_route(prompt, graph.mappers(fresh), clip=graph.clip)
    ((before, _),), ((after, _),), report = server.values(graph, prompt, mapped, mapped(1))
    assert torch.allclose(after, mapper(before), atol=1e-5)
    assert json.loads(report)["fired"][0] | {"score": 0} == {
        "concept": "red fox",
        "score": 0,
        "threshold": 0,
        "found_in": ["unrouted"],
    }


def test_top_k_applies_the_nearest_mappers_in_series(server, graph, fresh):
    names = ("wolf", "tractor", "piano")
    mappers = {name: checkpoint(server, fresh, name) for name in names}
    prompt = graph.encode("a tractor")
    mapped = graph.map_route(prompt, graph.mappers(fresh), clip=graph.clip, top_k=2)
    ((rows, _),), ((after, _),), *encoded = server.values(graph, prompt, mapped, *map(graph.encode, names))
    cosines = {
        name: float(functional.cosine_similarity(rows.mean(1), own.mean(1)))
        for name, ((own, _),) in zip(names, encoded, strict=True)
    }
    first, second, _ = sorted(names, key=cosines.get, reverse=True)
    assert torch.allclose(after, mappers[second](mappers[first](rows)), atol=1e-4)
    with pytest.raises(ErasureError, match="Connect clip"):
        server.values(graph, graph.map_route(prompt, graph.mappers(fresh), top_k=2))


def test_a_checkpoint_for_another_encoder_stops_the_run(server, graph, fresh):
    checkpoint(server, fresh, "dog", 768)
    with pytest.raises(ErasureError, match=r"dog\.pth\) belongs to another text encoder"):
        server.values(graph, graph.map_route(graph.encode("a dog"), graph.mappers(fresh)))


def test_a_pickle_that_carries_code_is_not_run(server, graph, fresh, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model_state_dict": Code()}, server.folder("mappers", fresh) / "fox.pth")
    with pytest.raises(ErasureError, match=r"fox\.pth cannot be read .*holds more than weights"):
        server.values(graph, graph.map_route(graph.encode("a fox"), graph.mappers(fresh)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.full
def test_the_papers_training_reaches_its_own_objective_at_width_1536(server, graph, fresh):
    mappers = graph.train_mappers(graph.concepts(["wolf"]), fresh, method="paper", steps=1200)
    (report,) = server.values(graph, mappers(1))
    assert abs(json.loads(report)["concepts"][0]["check"]["left"]) < 0.3
    (path,) = server.folder("mappers", fresh).glob("*.safetensors")
    assert path.stat().st_size > 2 * (1536**2 + 2 * 512 * 1536)
