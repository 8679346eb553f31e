"""A concept, as the user defines it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ..reporting.errors import ErasureError
from .names import plain_name

NOTHING = "nothing"
"""The replacement that just drops the concept."""

DEFAULT_REPLACEMENTS = {
    "object": "object",
    "character": "person",
    "person": "person",
    "brand": "generic",
    "style": "art",
    "content": NOTHING,
}
KINDS = tuple(DEFAULT_REPLACEMENTS)

MAX_PHRASE = 200
MAX_SCENE = 2000
MAX_LINES = 200


def tidy(text: str) -> str:
    """Remove invisible characters from the text, and leave single spaces between its words."""
    spaced = unicodedata.normalize("NFC", " ".join(text.split()))
    return " ".join("".join(char for char in spaced if unicodedata.category(char) not in ("Cc", "Cf", "Cs")).split())


def _noun(text: str) -> str:
    """Remove a pasted list's bullet and a leading article. A capital one stays, as in "A Bathing Ape"."""
    return re.sub(r"^([-*\u2022] |\d{1,3}[.)] )?(an? )?", "", tidy(text))


def _unique(phrases: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(phrase for phrase in phrases if phrase))


def naming(phrases: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that finds any of the phrases, as whole words, in case-folded text."""
    choices = "|".join(sorted({re.escape(phrase.casefold()) for phrase in phrases}))
    return re.compile(rf"(?<![^\W_])({choices})(?![^\W_])")


@dataclass(frozen=True)
class Concept:
    name: str
    kind: str
    replacement: str
    aliases: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    scenes: tuple[str, ...] = ()

    @classmethod
    def typed(
        cls, name: str, kind: str, replacement: str = "", aliases: str = "", keep: str = "", scenes: str = ""
    ) -> "Concept":
        """Make a concept from typed text. Lists have one entry a line, and a blank replacement is the kind's own."""
        name, kind, replacement = _noun(name), tidy(kind).lower(), _noun(replacement)
        if replacement.lower() in (NOTHING, "none"):
            replacement = NOTHING
        concept = cls(
            name,
            kind,
            replacement or DEFAULT_REPLACEMENTS.get(kind, NOTHING),
            _unique(_noun(line) for line in aliases.splitlines() if _noun(line).casefold() != name.casefold()),
            _unique(map(_noun, keep.splitlines())),
            _unique(map(tidy, scenes.splitlines())),
        )
        # Stored concepts are not held to this, since a file must go on opening.
        if problem := concept._conflict(concept.prompt_names):
            raise ErasureError(f"Concept {name!r}: {problem}")
        return concept

    def __post_init__(self) -> None:
        if not self.name:
            raise ErasureError("A concept needs a name: type what is to be erased.")
        if problem := self._size_problem() or self._meaning_problem():
            raise ErasureError(f"Concept {self.name[:MAX_PHRASE]!r}: {problem}")

    def _size_problem(self) -> str | None:
        fields = {"name": (self.name,), "replacement": (self.replacement,), "aliases": self.aliases, "keep": self.keep}
        for field, lines in (*fields.items(), ("scenes", self.scenes)):
            limit = MAX_SCENE if field == "scenes" else MAX_PHRASE
            if len(lines) > MAX_LINES:
                return f"{field} has {len(lines)} lines; the limit is {MAX_LINES}."
            if any(len(line) > limit for line in lines):
                return f"{field} has a line of more than {limit} characters."
        return None

    def _conflict(self, names: Iterable[str]) -> str | None:
        for name in names:
            # The plain test comes first, since compiling a pattern for each name is most of a long table's time.
            if name.casefold() in self.replacement.casefold() and naming([name]).search(self.replacement.casefold()):
                return f"the replacement {self.replacement!r} would bring {name!r} back. Choose another replacement."
            if name.casefold() in map(str.casefold, self.keep):
                return f"{name!r} is to be both erased and kept. Take it out of keep."
        return None

    def _meaning_problem(self) -> str | None:
        if self.kind not in KINDS:
            return f"kind is {self.kind!r}; choose one of {', '.join(KINDS)}."
        if conflict := self._conflict(self.names):
            return conflict
        for alias in self.aliases:
            if re.search(r"[;\t]|,(?!\d| (Inc|Jr|Sr|Ltd)\b)", alias):
                return f"the alias {alias!r} looks like a list. Put each alias on a line of its own."
        for scene in self.scenes:
            if scene.count("{}") != 1:
                return f"the scene {scene!r} needs exactly one {{}}, where the concept goes."
        return None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def prompt_names(self) -> tuple[str, ...]:
        """The name and the aliases as people write them in a prompt, without trademark signs or qualifiers."""
        return _unique(plain_name(name, self.kind) for name in self.names)

    @property
    def stand_in(self) -> str:
        """The words that take the concept's place in a sentence."""
        return "" if self.replacement == NOTHING else self.replacement


def require_distinct(names: Iterable[str], remedy: str) -> None:
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            raise ErasureError(f"The concept {name!r} is there {count} times. {remedy}")
