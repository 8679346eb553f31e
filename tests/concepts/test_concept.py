from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from erasure.concepts import sentences
from erasure.concepts.concept import KINDS, Concept, require_distinct
from erasure.concepts.retained import retained_texts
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
    texts = [*sentences.without(concept, retained_texts()), *sentences.scenes(concept, 200, Random(0))]
    words = {word.strip(",").lower() for text in texts for word in text.split()}
    assert not words & {"dog", "dogs", "puppy", "puppies"}
    assert {"wolf", "poodle"} <= words


@pytest.mark.parametrize(
    ("listed", "kind", "typed"),
    [
        ("Dr. Seuss", "person", ["Dr Seuss", "dr seuss", "DrSeuss"]),
        ("Nike\u00ae", "brand", ["Nike", "NIKE", "Nikes"]),
        ("Nike (TM), Inc.", "brand", ["Nike"]),
        ("Ben & Jerry's", "brand", ["Ben and Jerry's", "Ben and Jerrys", "ben & jerry\u2019s", "Ben And Jerry's"]),
        ("Tom and Jerry", "character", ["Tom & Jerry"]),
        ("Mario (Nintendo)", "character", ["Mario", "mario", "Mario (Nintendo)"]),
        ("wizard (any depiction)", "character", ["wizard", "Wizards"]),
        ("wizard - any depiction", "character", ["wizard"]),
        ("\u201cBatman\u201d", "character", ["Batman"]),
        ("Einstein, Albert", "person", ["Albert Einstein"]),
        ("J. K. Rowling", "person", ["J.K. Rowling", "JK Rowling", "J K Rowling"]),
        ("Robert Downey Jr.", "person", ["Robert Downey Jr", "Robert Downey"]),
        ("The North Face", "brand", ["North Face", "the North Face"]),
        ("Yahoo!", "brand", ["Yahoo"]),
        ("E.T.", "character", ["ET"]),
    ],
)
def test_a_name_as_a_list_has_it_covers_the_name_as_people_type_it(listed, kind, typed):
    assert set(typed) <= spellings(Concept.typed(listed, kind)).keys()


@pytest.mark.parametrize(
    ("listed", "kind", "everyday"),
    [
        ("The Rock", "person", "rock"),
        ("will.i.am", "person", "william"),
        ("E.T.", "character", "et"),
        ("Monsters, Inc.", "character", "monsters"),
        ("Mario (Nintendo)", "character", "Nintendo"),
        ("The Limited", "brand", "The"),
    ],
)
def test_tidying_a_name_does_not_make_it_another_word(listed, kind, everyday):
    assert everyday not in spellings(Concept.typed(listed, kind))


def test_a_replacement_cannot_bring_back_the_name_without_its_qualifier():
    with pytest.raises(ErasureError, match="would bring 'wizard' back"):
        Concept.typed("wizard (any depiction)", "character", "old wizard")
