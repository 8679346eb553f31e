"""Spans, with the host's real T5 and CLIP vocabularies. Decoding a span must give its phrase back."""

import pytest
from transformers import AutoTokenizer, CLIPTokenizer

from erasure.concepts.sentences import fill
from erasure.routing.token_spans import SpanFinder


class T5:
    section_length = None

    def __init__(self, comfyui):
        self.tokenizer = AutoTokenizer.from_pretrained(comfyui / "comfy" / "text_encoders" / "t5_tokenizer")

    def tokenize(self, text):
        return ((*self.tokenizer(text).input_ids, 0, 0, 0),)


class Clip:
    """It has sections of 8 tokens in place of 77."""

    section_length = 8

    def __init__(self, comfyui):
        self.tokenizer = CLIPTokenizer.from_pretrained(comfyui / "comfy" / "sd1_tokenizer")

    def tokenize(self, text):
        start, *words, end = self.tokenizer(text).input_ids
        sections = [[start, *words[first : first + 6], *[end] * 7][:8] for first in range(0, len(words) or 1, 6)]
        return (tuple(token for section in sections for token in section),)


@pytest.fixture(scope="module")
def finders(comfyui):
    return {kind: (encoder := kind(comfyui), SpanFinder(encoder)) for kind in (T5, Clip)}


@pytest.mark.parametrize("kind", [T5, Clip])
@pytest.mark.parametrize("phrase", ["fox", "Captain Kelp", "some other thing", "this old house"])
@pytest.mark.parametrize(
    "scene", ["{}", "a {} at night", "we met the old {}", "{}, {}, a cat and {}", "a hill,{},rain"]
)
def test_each_span_holds_exactly_the_phrase(finders, kind, phrase, scene):
    encoder, finder = finders[kind]
    (ids,) = encoder.tokenize(fill(scene, phrase))
    spans = [span for (span,) in finder.spans(scene, phrase)]
    decoded = [encoder.tokenizer.decode([ids[position] for position in span.positions]) for span in spans]
    assert [text.strip().lower() for text in decoded] == [phrase.lower()] * scene.count("{}")
    assert len({span.start for span in spans}) == len(spans)


def test_a_span_knows_where_a_section_border_cuts_it(finders):
    ((span,),) = finders[Clip][1].spans("one two three four five {} waits", "albert einstein")
    assert (span.positions, span.border) == ([6, 9], 7)


def test_a_bare_space_before_a_word_is_noted_and_left_out(finders):
    encoder, finder = finders[T5]
    ((span,),) = finder.spans("the {} runs", "fox")
    assert encoder.tokenizer.convert_ids_to_tokens(list(span.ids)) == ["fox"]
    assert (span.start_with_space, span.start) == (1, 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the catfish", ["fish"]),
        ("the cat\U0001f525 and the dog\u5728\u96ea", []),
        ("the cat<dog>", []),
        ("the robots", []),
    ],
)
def test_only_more_letters_continue_a_word(finders, text, expected):
    encoder, finder = finders[T5]
    (ids,), (positions,) = encoder.tokenize(text), finder.continuations(text)
    assert encoder.tokenizer.convert_ids_to_tokens([ids[position] for position in sorted(positions)]) == expected
