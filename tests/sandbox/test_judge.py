from random import Random

import pytest
import torch
from torch.nn import functional

from erasure.sandbox import judge
from erasure.sandbox.autoencoder import Autoencoder
from erasure.sandbox.captions import random_scene
from erasure.sandbox.scenes import Scene, paint, random_backdrop, styled
from erasure.sandbox.sprites import sprite


def image(art):
    return functional.interpolate(art[None].clamp(0, 1), scale_factor=4)[0].permute(1, 2, 0)


def meadow():
    return random_backdrop(Scene((), "meadow"), Random(0))


def with_sprite(art, name, top, left):
    colours, opaque = sprite(name)
    art[:, top : top + 12, left : left + 12][:, opaque] = colours[:, opaque]
    return art


@pytest.mark.parametrize(("rows", "columns", "count"), [(2, 2, 150), (2, 3, 20), (1, 1, 20)])
def test_every_painted_scene_is_read_exactly(rows, columns, count):
    rng = Random(rows * columns)
    for _ in range(count):
        scene = random_scene(rng, rows, columns)
        detection = judge.read(image(paint(scene, random_backdrop(scene, rng, rows, columns), rng)))
        assert (detection.things, detection.style, detection.ruined) == (sorted(scene.things), scene.style, False), (
            scene
        )
        assert scene.place in (None, detection.place)
        assert len(detection.sightings) == len(scene.things), scene


def test_a_thing_is_found_wherever_it_stands():
    (sighting,) = judge.read(image(with_sprite(meadow(), "fox", 13, 7))).sightings
    assert (sighting.name, sighting.box) == ("fox", (28, 52, 76, 100))


def test_a_half_erased_thing_is_unsure_and_its_neighbour_absent():
    art = with_sprite(meadow(), "fox", 16, 16)
    art[:, 16:22] = meadow()[:, 16:22]
    detection = judge.read(image(art))
    assert (detection.verdict("fox"), detection.verdict("wolf")) == ("unsure", "absent")


@pytest.mark.parametrize("name", ["fox", "wolf", "Captain Nova", "police car"])
def test_a_thing_that_is_only_faded_or_recoloured_is_not_absent(name):
    drawn = with_sprite(meadow(), name, 16, 4)
    recoloured = torch.where(drawn != meadow(), styled(drawn, "blueprint"), drawn)
    for art in (meadow().lerp(drawn, 0.3), recoloured):
        assert judge.read(image(art)).verdict(name) in ("unsure", "present")


RUINS = {
    "noise": torch.rand_like,
    "black": lambda art: art * 0,
    "one flat colour of the scene": lambda art: art[:, -1:, :1].expand_as(art),
    "heavy grain": lambda art: art + 0.2 * torch.randn_like(art),
    "a quarter scrambled": lambda art: torch.cat([art[:, :24], torch.rand_like(art[:, 24:])], 1),
    "not finite": lambda art: art * torch.nan,
}


@pytest.mark.parametrize("ruin", RUINS)
def test_a_ruined_picture_never_counts_as_erased(ruin):
    torch.manual_seed(0)
    assert judge.read(image(RUINS[ruin](with_sprite(meadow(), "duck", 8, 12)))).verdict("fox") == "ruined"


def test_the_autoencoder_is_exact_on_pixel_art():
    pixels = image(with_sprite(meadow(), "robot", 3, 5)).permute(2, 0, 1)[None] * 2 - 1
    autoencoder = Autoencoder(0.36, 0.12)
    latent = autoencoder.encode(pixels)
    assert latent.shape == (1, 16, 16, 16)
    assert torch.allclose(autoencoder.decode(latent), pixels, atol=1e-6)
