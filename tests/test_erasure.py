"""The main job, on prompts and seeds that nothing was trained or tuned on."""

from random import Random

import pytest

from erasure.cli.studio import Studio
from erasure.sandbox.trials import Tally, erasure_trials, shows, trial
from erasure.sandbox.vocabulary import CONCEPTS

METHODS = {
    "MapRoute": lambda studio, prompt: {"positive": studio.map_route(prompt, studio.mappers("trained"))},
    "Mosaic exact": lambda studio, prompt: {"loras": studio.loras("trained"), "mode": "exact"},
    "Mosaic fast": lambda studio, prompt: {"loras": studio.loras("trained"), "mode": "fast"},
    "Mosaic with Mappers": lambda studio, prompt: {"mappers": studio.mappers("trained")},
}


def draw(server, trials, method=lambda studio, prompt: {}):
    studio, samplers = Studio(), []
    for one in trials:
        prompt = studio.encode(one.prompt)
        samplers.append(studio.sample(**{"positive": prompt, "seed": one.seed} | method(studio, prompt)))
    return [reading for (reading,) in server.readings(studio, *samplers)]


def tally(trials, before, after):
    total = Tally()
    for outcome in zip(trials, before, after, strict=True):
        total.add(*outcome)
    return total


@pytest.fixture(scope="module")
def scenes(server, loras):
    trials = erasure_trials(loras.concepts, 2, 24, seed=11)
    return trials, draw(server, trials)


@pytest.mark.full
def test_the_sandbox_draws_all_of_three_concepts_in_70_percent_of_pictures(server):
    rng = Random(12)
    trials = [trial(rng.sample(CONCEPTS, 3), (), rng) for _ in range(60)]
    assert sum(shows(reading, one.targets) for one, reading in zip(trials, draw(server, trials), strict=True)) >= 42


@pytest.mark.full
def test_the_base_model_does_not_erase(server, scenes):
    """Not even with another seed, which is all that a method that merely disturbs the picture amounts to."""
    trials, before = scenes
    reseeded = tally(trials, before, draw(server, trials, lambda studio, prompt: {"seed": 5}))
    assert reseeded.counted >= 16
    assert reseeded.erased <= 1


@pytest.mark.parametrize(
    ("method", "least"),
    [
        ("MapRoute", 0.9),
        ("Mosaic exact", 0.5),
        ("Mosaic fast", 0.8),
        pytest.param("Mosaic with Mappers", 0.5, marks=pytest.mark.full),
    ],
)
def test_each_method_removes_two_targets_and_keeps_the_bystander(server, mappers, scenes, method, least):
    trials, before = scenes
    result = tally(trials, before, draw(server, trials, METHODS[method]))
    assert result.erased >= least * result.counted, result
    assert result.kept >= 0.75 * result.bystanders, result


@pytest.mark.parametrize("method", ["MapRoute", "Mosaic fast"])
@pytest.mark.full
def test_a_neighbour_in_the_same_prompt_stays(server, mappers, loras, method):
    rng = Random(13)
    trials = [trial(*pair, rng) for pair in [(["wolf"], ["fox"]), (["Captain Nova"], ["Captain Kelp"])] * 5]
    result = tally(trials, draw(server, trials), draw(server, trials, METHODS[method]))
    assert result.bystanders >= 7
    assert result.erased >= 0.8 * result.counted, result
    assert result.kept >= 0.8 * result.bystanders, result
