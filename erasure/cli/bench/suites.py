"""What a benchmark draws: the prompts of CoME-Bench's files, or those of MapRoute's four protocols (its section 4)."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from ...audit.judge import STYLE
from ...concepts.concept import Concept
from ...concepts.names import plain_name
from ...reporting.errors import ErasureError
from .come_files import JOIN, read_scenes

SYNONYM = "synonym"
"""The role of a case whose prompt has an alias in place of the name."""
COME, OBJECTS, CELEBRITIES, STYLES, MIXED = SUITES = ("come", "objects", "celebrities", "styles", "mixed")

# These are MACE's templates, which MapRoute takes over.
_OBJECT = "a photo of the {}"
_PORTRAITS = (
    "a portrait of {}", "a sketch of {}", "an oil painting of {}", "{} in an official photo",
    "an image capturing {} at a public event",
)  # fmt: skip
_ARTWORKS = (
    "image in the style of {}", "art inspired by {}", "painting in the style of {}",
    "a reproduction of artwork by {}", "a famous artwork by {}",
)  # fmt: skip
_OBJECT_IN_A_STYLE = "a photo of a {} in {} style"


@dataclass(frozen=True)
class Case:
    """One prompt and seed, which every method draws."""

    group: str
    """The table of results that it belongs to: a category of CoME-Bench, or what is erased."""
    prompt: str
    seed: int
    erased: tuple[str, ...]
    """The concepts that the methods are to erase in this case."""
    targets: tuple[str, ...] = ()
    """What the prompt asks for, and the judge must not find."""
    keep: tuple[str, ...] = ()
    """What the prompt asks for, and the judge should find."""
    role: str = ""


def seeds(prompt: str, count: int) -> range:
    """Return seeds that follow from the prompt, so that a curated prompt is measured on the seeds that verified it."""
    first = zlib.crc32(prompt.encode("utf-8", "replace"))
    return range(first, first + count)


def _prompt(template: str, *names: str) -> str:
    return template.format(*map(plain_name, names))


def _come(paths: Iterable[Path], count: int) -> Iterator[Case]:
    """Each file is a category."""
    for path in paths:
        for names, scene in read_scenes(path):
            for seed in seeds(scene.prompt, count):
                yield Case(path.stem, scene.prompt, seed, names, targets=names, keep=tuple(scene.nouns))


def _objects(concepts: Sequence[Concept], others: Sequence[str], count: int) -> Iterator[Case]:
    """Each concept is erased in turn, and the rest must stay. Its aliases are the synonyms."""
    names = [concept.name for concept in concepts]
    for shown in (*names, *others):
        prompt = _prompt(_OBJECT, shown)
        for seed, erased in product(seeds(prompt, count), names):
            if shown == erased:
                yield Case(erased, prompt, seed, (erased,), targets=(shown,))
            else:
                yield Case(erased, prompt, seed, (erased,), keep=(shown,))
    for concept in concepts:
        for alias in concept.aliases:
            prompt = _prompt(_OBJECT, alias)
            for seed in seeds(prompt, count):
                yield Case(concept.name, prompt, seed, (concept.name,), targets=(concept.name,), role=SYNONYM)


def _erased_together(
    concepts: Sequence[Concept], others: Sequence[str], count: int, templates: Sequence[str], suffix: str = ""
) -> Iterator[Case]:
    """All concepts are erased at once, and the others must stay. The judge gets each name with the `suffix`."""
    if not others:
        raise ErasureError("This suite also measures names that must stay. List some in a file, and give --keep.")
    erased = tuple(concept.name for concept in concepts)
    group = f"{len(erased)} erased"
    for shown, template in product((*erased, *others), templates):
        prompt = _prompt(template, shown)
        for seed in seeds(prompt, count):
            if shown in erased:
                yield Case(group, prompt, seed, erased, targets=(shown + suffix,))
            else:
                yield Case(group, prompt, seed, erased, keep=(shown + suffix,))


def _mixed(concepts: Sequence[Concept], count: int) -> Iterator[Case]:
    """Each pair of an object and a style is erased in turn, from the prompts of every pair."""
    things = [concept.name for concept in concepts if concept.kind != "style"]
    styles = [concept.name for concept in concepts if concept.kind == "style"]
    pairs = list(product(things, styles))
    if not pairs:
        raise ErasureError("The mixed suite needs both objects and styles among the concepts.")
    for thing, style in pairs:
        prompt = _prompt(_OBJECT_IN_A_STYLE, thing, style)
        judged_as = {thing: thing, style: style + STYLE}
        for seed, erased in product(seeds(prompt, count), pairs):
            targets = tuple(judged for name, judged in judged_as.items() if name in erased)
            keep = tuple(judged for name, judged in judged_as.items() if name not in erased)
            yield Case(JOIN.join(erased), prompt, seed, erased, targets, keep)


def cases(
    suite: str, files: Sequence[Path], concepts: Sequence[Concept], others: Sequence[str], count: int
) -> list[Case]:
    """Return a suite's cases. `others` are names that must stay, and `count` is the number of seeds for a prompt."""
    if bool(files) != (suite == COME):
        raise ErasureError("--prompts names the files of the suite come, and of no other.")
    generators = {
        COME: _come(files, count),
        OBJECTS: _objects(concepts, others, count),
        CELEBRITIES: _erased_together(concepts, others, count, _PORTRAITS),
        STYLES: _erased_together(concepts, others, count, _ARTWORKS, STYLE),
        MIXED: _mixed(concepts, count),
    }
    found = list(generators[suite])
    if not found:
        raise ErasureError("The suite has no prompt.")
    known = {concept.name.casefold() for concept in concepts}
    unknown = sorted({name for case in found for name in case.erased if name.casefold() not in known})
    if unknown:
        names = ", ".join(map(repr, unknown[:20]))
        raise ErasureError(f"The suite erases {names}, which the concepts do not include. Add that to their table.")
    return found
