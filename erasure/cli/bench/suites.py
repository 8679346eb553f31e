"""What a benchmark draws: CoME-Bench's files, and MapRoute's four protocols (its section 4)."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from ...audit.judge import STYLE
from ...concepts.concept import Concept
from ...reporting.errors import ErasureError
from ...storage import tables

JOIN = " + "
SYNONYM = "synonym"
COME, OBJECTS, CELEBRITIES, STYLES, MIXED = SUITES = ("come", "objects", "celebrities", "styles", "mixed")

_MAX_BYTES = 256 << 20
_OBJECT = "a photo of the {}"
_PORTRAITS = (
    "a portrait of {}", "a sketch of {}", "an oil painting of {}", "{} in an official photo",
    "an image capturing {} at a public event",
)  # fmt: skip
_ARTWORKS = (
    "image in the style of {}", "art inspired by {}", "painting in the style of {}",
    "a reproduction of artwork by {}", "a famous artwork by {}",
)  # fmt: skip
"""MACE's templates, which MapRoute takes over."""


@dataclass(frozen=True)
class Case:
    group: str
    """A table's row: a category of CoME-Bench, or what is erased."""
    prompt: str
    seed: int
    erased: tuple[str, ...]
    """The concepts whose files this case is about."""
    targets: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    """What the judge must not find, and what it should."""
    role: str = ""


def seeds(prompt: str, count: int) -> range:
    """They follow from the prompt, so that a curated prompt is measured on the seeds that verified it."""
    return range(first := zlib.crc32(prompt.encode("utf-8", "replace")), first + count)


def _entries(path: Path) -> list[tuple[tuple[str, ...], str, tuple[str, ...]]]:
    with tables.opened(path, _MAX_BYTES) as file:
        text = file.read()
    try:
        return [
            (tuple(map(str.strip, names.split(JOIN))), entry["prompt"].strip(), _names(entry["nouns"]))
            for names, entries in json.loads(text).items()
            for entry in entries
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        form = '{"A + B": [{"prompt": "...", "nouns": ["..."]}]}'
        raise ErasureError(f"{path.name} is not in CoME-Bench's format, {form} ({error!r}).") from error


def _names(nouns: object) -> tuple[str, ...]:
    if not isinstance(nouns, list):
        raise TypeError("nouns is not a list")
    return tuple(map(str.strip, nouns))


def come(paths: Iterable[Path], count: int) -> Iterator[Case]:
    """Each file is a category."""
    for path in paths:
        for names, prompt, nouns in _entries(path):
            yield from (Case(path.stem, prompt, seed, names, names, nouns) for seed in seeds(prompt, count))


def objects(concepts: Sequence[Concept], others: Sequence[str], count: int) -> Iterator[Case]:
    """Each concept is erased in turn, and the rest must stay. Its aliases are the synonyms."""
    for name in (*(concept.name for concept in concepts), *others):
        for seed, concept in product(seeds(prompt := _OBJECT.format(name), count), concepts):
            sides = ((name,), ()) if concept.name == name else ((), (name,))
            yield Case(concept.name, prompt, seed, (concept.name,), *sides)
    for concept in concepts:
        for prompt in map(_OBJECT.format, concept.aliases):
            own = (concept.name,)
            yield from (Case(concept.name, prompt, seed, own, own, (), SYNONYM) for seed in seeds(prompt, count))


def _together(
    concepts: Sequence[Concept], others: Sequence[str], count: int, templates: Sequence[str], suffix: str = ""
) -> Iterator[Case]:
    erased = tuple(concept.name for concept in concepts)
    if not others:
        raise ErasureError("This suite also measures names that must stay. List some in a file, and give --keep.")
    for name, template in product((*erased, *others), templates):
        sides = ((name + suffix,), ()) if name in erased else ((), (name + suffix,))
        for seed in seeds(prompt := template.format(name), count):
            yield Case(f"{len(erased)} erased", prompt, seed, erased, *sides)


def mixed(concepts: Sequence[Concept], count: int) -> Iterator[Case]:
    """Each pair of an object and a style is erased in turn, from the prompts of every pair."""
    things, styles = ([one.name for one in concepts if (one.kind == "style") == side] for side in (False, True))
    if not (pairs := [*product(things, styles)]):
        raise ErasureError("The mixed suite needs both objects and styles among the concepts.")
    for thing, style in pairs:
        for seed, erased in product(seeds(prompt := f"a photo of a {thing} in {style} style", count), pairs):
            shown = ((thing, thing in erased), (style + STYLE, style in erased))
            sides = (tuple(name for name, gone in shown if gone == side) for side in (True, False))
            yield Case(JOIN.join(erased), prompt, seed, erased, next(sides), next(sides))


def cases(
    suite: str, files: Sequence[Path], concepts: Sequence[Concept], others: Sequence[str], count: int
) -> list[Case]:
    if bool(files) != (suite == COME):
        raise ErasureError("--prompts names the files of the suite come, and of no other.")
    found = {
        COME: come(files, count),
        OBJECTS: objects(concepts, others, count),
        CELEBRITIES: _together(concepts, others, count, _PORTRAITS),
        STYLES: _together(concepts, others, count, _ARTWORKS, STYLE),
        MIXED: mixed(concepts, count),
    }[suite]
    known = {concept.name.casefold() for concept in concepts}
    if not (every := [*found]):
        raise ErasureError("The suite has no prompt.")
    if unknown := sorted({name for case in every for name in case.erased if name.casefold() not in known}):
        raise ErasureError(f"The suite erases {unknown[0]!r}, which is not among the concepts. Add it to their table.")
    return every
