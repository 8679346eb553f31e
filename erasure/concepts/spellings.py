"""The forms in which a concept's names turn up in prompts."""

import unicodedata
from functools import lru_cache

from .concept import Concept


def _unaccented(name: str) -> str:
    letters = (char for char in unicodedata.normalize("NFD", name) if not "\u0300" <= char <= "\u036f")
    return unicodedata.normalize("NFC", "".join(letters))


def plurals(noun: str) -> list[str]:
    import inflect  # slow to import

    if not (_unaccented(noun).isascii() and noun[-1:].isalpha()):
        return []
    classical = inflect.engine()
    classical.classical(ancient=True)
    return [inflect.engine().plural_noun(noun), classical.plural_noun(noun)]


def _variants(name: str) -> list[str]:
    forms = [name, _unaccented(name)]
    return forms + [form.replace("-", joint) for form in forms for joint in (" ", "")]


def letter_cases(phrase: str) -> list[str]:
    return [phrase, phrase.lower(), phrase.title(), phrase.capitalize(), phrase.upper()]


@lru_cache(maxsize=16)
def spellings(concept: Concept) -> dict[str, str]:
    """Each spelling, with the words that replace it. The name as given comes first."""
    found: dict[str, str] = {}
    many = [*plurals(concept.stand_in), concept.stand_in][0]
    for name in concept.names:
        for form in _variants(name):
            found |= {spelling: concept.stand_in for spelling in letter_cases(form) if spelling not in found}
        if len(parts := name.replace("-", " ").split()) > 1:
            tags = ("".join(parts), "".join(parts).lower(), "_".join(parts).lower(), "-".join(parts))
            found |= {tag: concept.stand_in for tag in tags if tag not in found}
        endings = plurals(name.lower())
        if endings and name[0].isupper():  # "Batmans" as well as "Batmen", and "Joneses"
            endings += [name + ("es" if name.endswith("s") else "s"), *[f"{name}esque"] * (concept.kind == "style")]
        for form in endings:
            same = name[:-1] + form[len(name) - 1 :] if form.lower().startswith(name[:-1].lower()) else form
            found |= {one: many for one in (same, form.lower(), form.title(), form.upper()) if one not in found}
    kept = {phrase.casefold() for phrase in concept.keep}
    return {spelling: stand_in for spelling, stand_in in found.items() if spelling.casefold() not in kept}
