from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from erasure.concepts import sentences
from erasure.concepts.concept import KINDS, Concept, require_distinct
from erasure.concepts.spellings import spellings
from erasure.reporting.errors import ErasureError


def test_text_as_people_paste_it_gives_the_clean_concept():
    messy = Concept.typed(
        "\ufeff a  polar\u00a0bear ", "Object", "a dog", "\r\nice bear \r\n\r\nPolar Bear\r\nice bear"
    )
    assert messy == Concept("polar bear", "object", "dog", ("ice bear",))


def test_a_blank_replacement_is_the_kinds_and_nothing_drops_the_name():
    assert Concept.typed("Ada Example", "person").stand_in == "person"
    assert Concept.typed("Ada Example", "person", "None").stand_in == ""


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": " "}, "needs a name"),
        ({"kind": "animal"}, "choose one of object"),
        ({"replacement": "FOX"}, "would bring 'fox' back"),
        ({"replacement": "grey vixen", "aliases": "vixen"}, "would bring 'vixen' back"),
        ({"keep": "Fox"}, "both erased and kept"),
        ({"aliases": "vixen, reynard"}, "a line of its own"),
        ({"scenes": "a quiet wood"}, "needs exactly one {}"),
        ({"name": "x" * 201}, "name has a line of more than 200"),
        ({"aliases": "\n".join(map(str, range(201)))}, "aliases has 201 lines"),
    ],
)
def test_a_concept_that_cannot_be_meant_is_refused_with_the_cause(fields, message):
    with pytest.raises(ErasureError, match=message):
        Concept.typed(**{"name": "fox", "kind": "object"} | fields)


def test_a_name_cannot_come_twice():
    with pytest.raises(ErasureError, match="'fox' is there 2 times"):
        require_distinct(["Fox", "owl", "fox"], "")


def test_spellings_cover_case_plurals_accents_and_hyphens():
    found = spellings(Concept.typed("wolf", "object", "dog", "Loup-Garóu\ncactus", keep="Wolves"))
    assert {"wolf", "Wolf", "WOLF", "loup garou", "Loup-Garou", "cacti", "cactuses"} <= found.keys()
    assert (found["WOLF"], found["cacti"]) == ("dog", "dogs")
    assert "wolves" not in found


@given(st.text(min_size=1, max_size=30), st.sampled_from(KINDS))
def test_any_name_is_refused_or_gets_scenes_with_one_slot(name, kind):
    try:
        concept = Concept.typed(name, kind)
    except ErasureError:
        return
    assert concept.name in spellings(concept)
    assert [scene.count("{}") for scene in sentences.scenes(concept, 5, Random(0))] == [1] * 5


def test_sentences_to_keep_never_name_the_concept():
    concept = Concept.typed("dog", "object", "cat", aliases="puppy")
    texts = [*sentences.without(concept, sentences.keep_set()), *sentences.scenes(concept, 200, Random(0))]
    words = {word.strip(",").lower() for text in texts for word in text.split()}
    assert not words & {"dog", "dogs", "puppy", "puppies"}
    assert {"wolf", "poodle"} <= words
