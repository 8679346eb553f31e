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


def load(server, studio, kind, name):
    """Run just the loader, and something that needs it."""
    library = getattr(studio, kind)(name)
    studio.add("PreviewAny", source=studio.sample(studio.encode("a wolf"), steps=1, **{kind: library})(2))
    return server.run(studio)


@pytest.mark.parametrize("name", [*OUTSIDE, "con", "what?", ".hidden"])
def test_training_writes_nowhere_but_inside_its_models_folder(server, studio, name):
    studio.train_mappers(studio.concepts(["duck"]), name)
    with pytest.raises(ErasureError, match="The folder"):
        server.run(studio)
    assert not list(server.home.rglob("outside"))


@pytest.mark.parametrize("name", OUTSIDE)
def test_loaders_read_nothing_outside_their_models_folder(server, studio, name):
    with pytest.raises(ErasureError, match="must be a name inside ComfyUI"):
        load(server, studio, "mappers", name)


@KINDS
def test_fresh_files_and_their_folder_are_listed_and_load_with_either_slash(server, studio, kind, request):
    library = request.getfixturevalue(kind)
    node = {"mappers": "ErasureMapperLoader", "loras": "ErasureLoraLoader"}[kind]
    options = server.client.request("GET", f"object_info/{node}").json()[node]["input"]["required"]["name"][1][
        "options"
    ]
    assert {"trained/", library.file("wolf")} <= set(options)
    assert '"erased": ["wolf"]' in str(load(server, studio, kind, library.file("wolf").replace("/", "\\")).outputs)


@KINDS
def test_a_missing_or_empty_folder_stops_the_run(server, studio, kind, fresh):
    with pytest.raises(ErasureError, match=f"no file or folder '{fresh}/'"):
        load(server, studio, kind, f"{fresh}/")
    server.folder(kind, fresh)
    with pytest.raises(ErasureError, match=f"{fresh}/ is empty"):
        load(server, studio, kind, f"{fresh}/")


def test_a_file_added_to_a_loaded_folder_counts_in_the_next_run(server, mappers, studio, fresh):
    node = studio.map_route(studio.encode("a wolf in a fire truck"), studio.mappers(fresh))
    studio.add("ProbeSave", value=node)
    found = []
    for name in ("wolf", "fire truck"):
        shutil.copy(mappers.path_of(name), server.folder("mappers", fresh))
        found.append(server.run(studio).report(node)["erased"])
    assert found == [["wolf"], ["fire truck", "wolf"]]


def test_weights_of_another_format_in_a_folder_are_refused_and_not_passed_over(server, mappers, studio, fresh):
    shutil.copy(mappers.path_of("wolf"), server.folder("mappers", fresh))
    torch.save({}, server.folder("mappers", fresh) / "fox.ckpt")
    with pytest.raises(ErasureError, match=r"fox\.ckpt is not a safetensors file"):
        load(server, studio, "mappers", fresh)


def test_a_concept_cannot_be_loaded_twice(server, mappers, studio):
    twice = studio.mappers(mappers.file("wolf"), mappers=studio.mappers(mappers.name))
    with pytest.raises(ErasureError, match=r"'wolf' is loaded twice, from trained/wolf-\S+ and from trained/wolf-"):
        server.values(studio, studio.map_route(studio.encode("a wolf"), twice))


@pytest.mark.parametrize(
    ("node", "inputs", "remedy"),
    [("ErasureMapperLoader", {}, "Train Mappers"), ("ErasureLoraLoader", {"strength": 1.0}, "Train Erasure LoRAs")],
)
def test_a_loader_with_nothing_to_choose_from_says_what_to_train(server, studio, node, inputs, remedy):
    """The editor leaves the name out when its list is empty."""
    with pytest.raises(ErasureError, match=f"No file is chosen.*run {remedy}"):
        server.values(studio, studio.add(node, **inputs))
