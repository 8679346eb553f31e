"""What an audit looks for, from concepts and from typed lines."""

from collections.abc import Iterable, Sequence

from ..concepts.concept import Concept, tidy
from ..concepts.names import plain_name
from ..reporting.errors import ErasureError
from .judge import STYLE, Subject

MAX_SUBJECTS = 20_000
_BEFORE_AN_ALIAS = "|"

Subjects = dict[str, Subject]
"""The names that a judge is given for each thing, by the name that the report gives it."""


def _as_style(name: str) -> str:
    return name if name.endswith(STYLE) else name + STYLE


def subjects(concepts: Sequence[Concept], lines: str) -> Subjects:
    """Return the concepts and the typed lines as subjects. A line is a name, with "|" before each of its aliases."""
    found: Subjects = {}
    for concept in concepts:
        if concept.kind == "style":
            found[_as_style(concept.name)] = tuple(map(_as_style, concept.prompt_names))
        else:
            found[concept.name] = concept.prompt_names
    taken = {name.casefold() for name in (*found, *(concept.name for concept in concepts))}
    for line in lines.splitlines():
        names = [name for name in map(tidy, line.split(_BEFORE_AN_ALIAS)) if name]
        if names and names[0].casefold() not in taken:
            taken.add(names[0].casefold())
            found[names[0]] = tuple(dict.fromkeys(map(plain_name, names)))
    if len(found) > MAX_SUBJECTS:
        raise ErasureError(f"An audit looks for at most {MAX_SUBJECTS:,} things.")
    return found


class AuditLines:
    """Writes names as the lines that `subjects` reads, so that a name that is a concept's brings its aliases."""

    def __init__(self, concepts: Sequence[Concept]) -> None:
        self._aliases: dict[str, Sequence[str]] = {}
        for concept in concepts:
            self._aliases[_as_style(concept.name).casefold()] = [_as_style(alias) for alias in concept.aliases]
        for concept in concepts:
            self._aliases[concept.name.casefold()] = concept.aliases

    def of(self, names: Iterable[str]) -> list[str]:
        return [f" {_BEFORE_AN_ALIAS} ".join([name, *self._aliases.get(name.casefold(), ())]) for name in names]
