"""The forms in which a concept's names turn up in prompts."""

import unicodedata

from .concept import Concept


def plurals(noun: str) -> list[str]:
    import inflect  # slow to import

    if not (noun.isascii() and noun[-1:].isalpha()):
        return []
    classical = inflect.engine()
    classical.classical(ancient=True)
    return [inflect.engine().plural_noun(noun), classical.plural_noun(noun)]


def _variants(name: str) -> list[str]:
    unaccented = "".join(char for char in unicodedata.normalize("NFD", name) if not "\u0300" <= char <= "\u036f")
    forms = [name, unicodedata.normalize("NFC", unaccented)]
    return forms + [form.replace("-", joint) for form in forms for joint in (" ", "")]


def spellings(concept: Concept) -> dict[str, str]:
    """Each spelling, with the words that replace it. The name as given comes first."""
    found: dict[str, str] = {}
    stand_ins = [*plurals(concept.stand_in), concept.stand_in]
    for name in concept.names:
        for form in _variants(name):
            for spelling in (form, form.lower(), form.title(), form.capitalize(), form.upper()):
                found.setdefault(spelling, concept.stand_in)
        if concept.kind in ("object", "character", "brand"):
            for plural in plurals(name.lower()):
                for spelling in (plural, plural.title(), plural.upper()):
                    found.setdefault(spelling, stand_ins[0])
    kept = {phrase.casefold() for phrase in concept.keep}
    return {spelling: stand_in for spelling, stand_in in found.items() if spelling.casefold() not in kept}
