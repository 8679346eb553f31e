"""Properties of routing, with the routers of the trained Mappers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from erasure.cli.sandbox_graph import SandboxGraph
from erasure.maproute.mapper_file import read_mapper
from erasure.routing.index import RouterIndex
from erasure.routing.router import Router, sliding_scores

PROMPTS = ("a wolf and a fire truck at night", "Captain Nova, in sepia style", "a heron above a lake", "wolves")


@pytest.fixture(scope="module")
def routers(mappers):
    return [read_mapper(mappers.path_of(name)).router for name in mappers.concepts]


@pytest.fixture(scope="module")
def prompts(server):
    graph = SandboxGraph()
    return [rows[0] for ((rows, _),) in server.values(graph, *map(graph.encode, PROMPTS))]


def places(route):
    return [(match.start, match.stop) for match in route.matches]


@given(st.integers(0, 2**31), st.integers(1, 5), st.integers(1, 12))
def test_a_score_is_halfway_between_the_mean_and_the_least_cosine_unless_a_word_goes_on(seed, length, tokens):
    generator = torch.Generator().manual_seed(seed)
    pattern, prompt = (functional.normalize(torch.rand(count, 4, generator=generator)) for count in (length, tokens))
    continues = torch.rand(tokens, generator=generator) < 0.3
    wildcard = 1 if length > 2 else None
    if wildcard:
        pattern[wildcard] = 0
    expected = []
    for start in range(tokens - length + 1):
        own = [float(pattern[token] @ prompt[start + token]) for token in range(length) if token != wildcard]
        inside = continues[start] or (start + length < tokens and continues[start + length])
        expected.append(0 if inside else (sum(own) / len(own) + min(own)) / 2)
    assert sliding_scores(pattern[None], prompt, continues)[0].tolist() == pytest.approx(expected or [0], abs=1e-6)


@given(st.permutations(range(4)), st.integers(1, 4), st.integers(0, 3), st.floats(0.2, 5))
def test_a_router_finds_the_same_whoever_else_is_loaded_and_whatever_the_scale(
    routers, prompts, order, count, prompt, scale
):
    chosen = [routers[index] for index in order[:count]]
    together = RouterIndex(chosen).route(prompts[prompt] * scale)
    assert [*map(places, together)] == [places(RouterIndex([one]).route(prompts[prompt])[0]) for one in chosen]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=5))
def test_in_joined_prompts_each_concept_is_found_in_its_own_part(routers, prompts, parts):
    router_index, length = RouterIndex(routers), len(prompts[0])
    alone = [router_index.route(prompts[part]) for part in parts]
    for index, route in enumerate(router_index.route(torch.cat([prompts[part] for part in parts]))):
        shifted = [(a + n * length, b + n * length) for n, own in enumerate(alone) for a, b in places(own[index])]
        assert places(route) == shifted


def test_a_router_comes_back_from_its_tensors_and_finds_its_own_prompts(routers, prompts):
    router_index = RouterIndex([Router.from_tensors(router.tensors()) for router in routers])
    assert [[int(route.fired) for route in router_index.route(rows)] for rows in prompts] == [
        [1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0], [1, 0, 0, 0],
    ]  # fmt: skip


@given(st.integers(0, 3), st.integers(0, 3), st.floats(0, 1.5), st.integers(0, 2**31))
def test_no_pattern_that_would_match_is_ruled_out_beforehand(routers, prompts, router, prompt, noise, seed):
    router, rows = routers[router], prompts[prompt]
    rows = rows + noise * rows.std() * torch.randn(rows.shape, generator=torch.Generator().manual_seed(seed)) / 2
    directions = router.normaliser.directions(rows)
    for group in RouterIndex([router])._groups[router.normaliser]:
        best = sliding_scores(group.prototypes.float(), directions, torch.zeros(len(rows), dtype=torch.bool)).amax(1)
        assert (best <= group.upper_bounds(directions) + 1e-3).all()
