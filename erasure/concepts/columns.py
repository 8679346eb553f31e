"""The words that people use for the columns of a concept table, and for the kinds of concept."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache

from .concept import KINDS

LIST_FIELDS = ("aliases", "keep", "scenes")
"""The fields that hold several entries. A table may spread each of them over several columns."""

_HEADINGS = {
    "name": "name, concept, concept name, protected name, full name, character name, brand name, artist name, "
    "blocked term, protected term, to erase",
    "kind": "kind, type, concept type, concept kind",
    "replacement": "replacement, replace, replace with, replace by, replaced with, replaced by, substitute, "
    "substitute with, substitution, instead, use instead, draw instead, stand in, swap with, surrogate",
    "aliases": "alias, synonym, aka, also known as, also called, known as, other name, alternative name, "
    "alternate name, alt name, nickname, variant, variation, spelling, other spelling, alternative spelling",
    "keep": "keep, to keep, exception, except, exclusion, allow, allowed, allow list, white list, preserve, retain, "
    "spare, do not erase, do not block, not to be confused with",
    "scenes": "scene, training prompt, training scene, prompt template",
}
_FALLBACK_HEADINGS = {
    "name": "character, person, people, celebrity, brand, trademark, artist, style, object, entity, subject, item, "
    "word, term, keyword, target, title",
    "kind": "category, class, classification",
}
"""These give a field only in a table that has no better column for it. Elsewhere they are the user's own."""
_HINTS = {
    "aliases": r"alias|synonym|\baka\b|known|nick|spelling|variant|alternat|pseudonym|translat|abbrev|name",
    "keep": r"keep|except|exclu|exempt|allow|permit|whitelist|preserv|retain|spare|\bsafe",
    "replacement": r"replac|substitut|instead|swap|fallback|generic",
    "scenes": r"scene",
}
"""An unknown heading with one of these in it may well mean that field."""
_BOOKKEEPING = re.compile(
    r"\b(notes?|comments?|reason|date|by|id|status|file|owner|holder|client|contact|company|reviewer|user|project)\b"
)
_SAME_HEADING = 0.8
"""The similarity from which an unknown heading is taken for a misspelling of a known one."""

_KIND_WORDS = {
    "object": "thing, item, product, animal, vehicle, plant, building, landmark, weapon, prop",
    "character": "mascot, cartoon, superhero, hero, villain, fictional",
    "person": "people, celebrity, celeb, individual, human, actor, actress, singer, musician, athlete, politician, "
    "influencer, likeness, public figure, real person, recording artist, music artist",
    "brand": "logo, trademark, trade mark, company, brand name",
    "style": "artist, painter, illustrator, photographer, art, artstyle",
    "content": "nsfw, explicit, nudity, violence, topic, theme",
}


def _words(text: str) -> list[str]:
    """Return the words of a heading or a kind, without plural endings, numbers and remarks in brackets."""
    plain = re.sub(r"\(.*?\)|\[.*?\]", "", text.casefold())
    words = (re.sub(r"ies$", "y", word) for word in re.findall(r"[^\W\d_]+", plain))
    return [re.sub(r"(?<=..)(?<![su])(?<!lia)s$|(?<=lias)es$", "", word) for word in words]


def _key(text: str) -> str:
    return "".join(_words(text))


def _by_key(words_by_meaning: Mapping[str, str]) -> dict[str, str]:
    return {_key(words): meaning for meaning, listed in words_by_meaning.items() for words in listed.split(",")}


_FIELDS = _by_key(_HEADINGS)
_FALLBACK_FIELDS = _by_key(_FALLBACK_HEADINGS)
_KINDS = _by_key(_KIND_WORDS) | {kind: kind for kind in KINDS}


@lru_cache(maxsize=1024)
def kind_of(text: str) -> str | None:
    """Return the kind that a phrase such as "Fictional character" means. Its last known word decides."""
    for key in (_key(text), *reversed(_words(text))):
        if key in _KINDS:
            return _KINDS[key]
    return None


def field_of(heading: str) -> str | None:
    """Return the field of a concept that a heading surely names."""
    return _FIELDS.get(_key(heading))


def fallback_field_of(heading: str) -> str | None:
    """Return the field that a heading such as "Character" or "Category" gives if no other column does."""
    return _FALLBACK_FIELDS.get(_key(heading))


def hinted_field_of(heading: str) -> str | None:
    """Return the field that an unknown heading might be meant for."""
    for close in get_close_matches(_key(heading), _FIELDS, 1, _SAME_HEADING):
        return _FIELDS[close]
    words = " ".join(_words(heading))
    if _BOOKKEEPING.search(words):
        return None
    return next((field for field, hint in _HINTS.items() if re.search(hint, words)), None)


def count_headings(cells: Sequence[str]) -> int:
    """Return how many fields a line's cells name, or 0 if the line is no header of a concept table."""
    # A heading may carry a number, as in "Alias 2", but "Concept 2" is more likely a concept's name.
    keys = [_key(cell) if not re.search(r"\d", cell) else "" for cell in cells if cell]
    fields = {_FIELDS[key] for key in keys if key in _FIELDS}
    # "Character" heads a list if it comes first. In "Mario, character" it is a row's kind.
    if keys and _FALLBACK_FIELDS.get(keys[0]) == "name":
        fields.add("name")
    if fields and any(_FALLBACK_FIELDS.get(key) == "kind" for key in keys):
        fields.add("kind")
    return len(fields)
