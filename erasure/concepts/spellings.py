"""The forms in which a concept's names turn up in prompts."""

import re
from functools import lru_cache

from .concept import Concept
from .names import unaccented, wordings


def plurals(noun: str) -> list[str]:
    """Return the modern and the classical plural of an English noun, or nothing for any other phrase."""
    import inflect  # slow to import

    if not (unaccented(noun).isascii() and noun[-1:].isalpha()) or noun.endswith("'s"):
        return []
    classical = inflect.engine()
    classical.classical(ancient=True)
    return [inflect.engine().plural_noun(noun), classical.plural_noun(noun)]


def letter_cases(phrase: str) -> list[str]:
    title = re.sub(r"(?<=\w['\u2019])S\b", "s", phrase.title())  # Python's own title case gives "Jerry'S"
    return [phrase, phrase.lower(), title, phrase.capitalize(), phrase.upper()]


def _singular_forms(name: str, kind: str) -> list[str]:
    """List each wording in each letter case, and the name as a tag: "SpongeBob", "sponge_bob" and the like."""
    forms = [cased for wording in wordings(name, kind) for cased in letter_cases(wording)]
    parts = re.findall(r"\w+", re.sub(r"['\u2019]", "", name).replace("&", " and "))
    if re.search("[ -]", name) and len(parts) > 1:
        forms += ["".join(parts), "".join(parts).lower(), "_".join(parts).lower(), "-".join(parts)]
    if re.fullmatch(r"([A-Z]\.){2,}", name):  # "E.T." is also "ET", but not the word "et"
        forms.append(name.replace(".", ""))
    return forms


def _plural_forms(name: str, kind: str) -> list[str]:
    endings = plurals(name.lower())
    if endings and name[0].isupper():
        endings.append(name + ("es" if name.endswith("s") else "s"))  # "Batmans" as well as "Batmen"
        if kind == "style":
            endings.append(f"{name}esque")
    forms, stem = [], name[:-1]
    for form in endings:
        in_own_case = stem + form[len(stem) :] if form.lower().startswith(stem.lower()) else form
        forms += [in_own_case, form.lower(), form.title(), form.upper()]
    return forms


@lru_cache(maxsize=16)
def spellings(concept: Concept) -> dict[str, str]:
    """Map each spelling of the concept to the words that replace it. The plain name comes first."""
    found: dict[str, str] = {}
    plural_stand_in = next(iter(plurals(concept.stand_in)), concept.stand_in)
    for name in concept.prompt_names:
        for form in _singular_forms(name, concept.kind):
            found.setdefault(form, concept.stand_in)
        for form in _plural_forms(name, concept.kind):
            found.setdefault(form, plural_stand_in)
    for name in concept.names:
        found.setdefault(name, concept.stand_in)
    kept = {phrase.casefold() for phrase in concept.keep} - {name.casefold() for name in concept.prompt_names}
    return {spelling: stand_in for spelling, stand_in in found.items() if spelling.casefold() not in kept}
