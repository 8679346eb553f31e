"""The loaders and the folder names, in the running server."""

import shutil

import pytest
import torch

from erasure.reporting.errors import ErasureError

OUTSIDE = [
    "../outside",
    "..\\outside",
    "a/../../outside",
    "/outside",
    "C:\\outside",
    "C:outside",
    "\\\\outside",
    "",
    ".",
]
KINDS = pytest.mark.parametrize("kind", ["mappers", "loras"])


def load(server, graph, kind, name):
    """Run just the loader, and something that needs it."""
    library = getattr(graph, kind)(name)
    graph.add("PreviewAny", source=graph.sample(graph.encode("a wolf"), steps=1, **{kind: library})(2))
    return server.run(graph)


@pytest.mark.parametrize("name", [*OUTSIDE, "con", "what?", ".hidden"])
def test_training_writes_nowhere_but_inside_its_models_folder(server, graph, name):
    graph.train_mappers(graph.concepts(["duck"]), name)
    with pytest.raises(ErasureError, match="The folder"):
        server.run(graph)
    assert not list(server.home.rglob("outside"))


@pytest.mark.parametrize("name", OUTSIDE)
def test_loaders_read_nothing_outside_their_models_folder(server, graph, name):
    with pytest.raises(ErasureError, match="must be a name inside ComfyUI"):
        load(server, graph, "mappers", name)


@KINDS
def test_fresh_files_and_their_folder_are_listed_and_load_with_either_slash(server, graph, kind, request):
    library = request.getfixturevalue(kind)
    node = {"mappers": "ErasureMapperLoader", "loras": "ErasureLoraLoader"}[kind]
    options = server.client.request("GET", f"object_info/{node}").json()[node]["input"]["required"]["name"][1][
        "options"
    ]
    assert {"trained/", library.file("wolf")} <= set(options)
    assert '"erased": ["wolf"]' in str(load(server, graph, kind, library.file("wolf").replace("/", "\\")).outputs)


@KINDS
def test_a_missing_or_empty_folder_stops_the_run(server, graph, kind, fresh):
    with pytest.raises(ErasureError, match=f"no file or folder '{fresh}/'"):
        load(server, graph, kind, f"{fresh}/")
    server.folder(kind, fresh)
    with pytest.raises(ErasureError, match=f"{fresh}/ is empty"):
        load(server, graph, kind, f"{fresh}/")


def test_a_file_added_to_a_loaded_folder_counts_in_the_next_run(server, mappers, graph, fresh):
    node = graph.map_route(graph.encode("a wolf in a fire truck"), graph.mappers(fresh))
    graph.add("ProbeSave", value=node)
    found = []
    for name in ("wolf", "fire truck"):
        shutil.copy(mappers.path_of(name), server.folder("mappers", fresh))
        found.append(server.run(graph).report(node)["erased"])
    assert found == [["wolf"], ["fire truck", "wolf"]]


def test_weights_of_another_format_in_a_folder_are_refused_and_not_passed_over(server, mappers, graph, fresh):
    shutil.copy(mappers.path_of("wolf"), server.folder("mappers", fresh))
    torch.save({}, server.folder("mappers", fresh) / "fox.ckpt")
    with pytest.raises(ErasureError, match=r"fox\.ckpt is not a safetensors file"):
        load(server, graph, "mappers", fresh)


def test_a_concept_cannot_be_loaded_twice(server, mappers, graph):
    twice = graph.mappers(mappers.file("wolf"), mappers=graph.mappers(mappers.name))
    with pytest.raises(ErasureError, match=r"'wolf' is loaded twice, from trained/wolf-\S+ and from trained/wolf-"):
        server.values(graph, graph.map_route(graph.encode("a wolf"), twice))


@pytest.mark.parametrize(
    ("node", "inputs", "remedy"),
    [("ErasureMapperLoader", {}, "Train Mappers"), ("ErasureLoraLoader", {"strength": 1.0}, "Train Erasure LoRAs")],
)
def test_a_loader_with_nothing_to_choose_from_says_what_to_train(server, graph, node, inputs, remedy):
    """The editor leaves the name out when its list is empty."""
    with pytest.raises(ErasureError, match=f"No file is chosen.*run {remedy}"):
        server.values(graph, graph.add(node, **inputs))
