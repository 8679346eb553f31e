"""Sentences with a slot for a concept, and sentences without the concept that must be left alone."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from random import Random

from . import words
from .concept import Concept, naming
from .spellings import plurals, spellings

# In a frame, @ is the concept, ~ an article that fits it, and each N another thing.
_THING_FRAMES = (
    "~@", "a photo of ~@", "~@ and N", "N and ~@", "~@, N and N", "N, ~@ and N", "N, N and ~@", "~@ next to N",
    "N standing beside ~@", "a close-up of ~@", "a painting of ~@ with N", "There is ~@ behind N",
    "N looks at ~@ while N waits", "~@'s shadow falls on N", "an illustration showing N, N, ~@ and N", "@, N, N",
    "a portrait of ~@", "~@ is playing with N",
)  # fmt: skip
_FRAMES = {
    "brand": (
        "N with the @ logo", "N holding a @ bag", "a @ advert showing N", "a @ shop next to N", *_THING_FRAMES[:8],
    ),
    "style": (
        "N in the style of @", "N and N, @ style", "a painting of N by @", "@ style, N", "a @ picture of N and N",
        "N, N and N, in @ style", "N, as @ art", "N next to N, @",
    ),
    "content": ("a photo of N, @", "@", "N and N, showing @", "a scene of @ with N", "@, N", "a picture of N with @"),
}  # fmt: skip
_PLAIN_FRAMES = [frame.replace("~", "").replace("@", "N") for frame in _THING_FRAMES if frame.count("N") < 3]
UNSPACED = ("{} in a park", 'a poster of "{}" on a wall', "outdoors,{},sunny day")
"""With no space before it, a word may be cut into other tokens."""
BARE, SHORT = "{}", ("a picture of {}", "a {}", "cute {}")
"""In a prompt of a few words, padding outweighs the text, and a word's rows are unlike those in any sentence."""
_PUNCTUATED = ('"{}"', "{1},{0}", "{1}-{0}", "{}'s {}", "{1}/{0}", "{1}:{0}", "#{}", "@{}", "[{}]", "{}_{}")
_KEEP_SENTENCES = 40
_KEEP_BARE = 36
_LONG_SENTENCES = 7


def fill(scene: str, phrase: str) -> str:
    return " ".join(scene.replace("{}", phrase).split())


def _article(noun: str) -> str:
    return "an " if noun[:1].lower() in tuple("aeiou") else "a "


def _dressed(frame: str, companions: Sequence[str], rng: Random) -> str:
    """The frame with things for its Ns, and perhaps a setting and a finish."""
    nouns = iter(rng.sample(companions, 3))

    def thing(_: re.Match[str]) -> str:
        noun = next(nouns)
        noun = f"{rng.choice(words.ADJECTIVES)} {noun}" if rng.random() < 0.15 else noun
        return noun if noun[0].isupper() else _article(noun) + noun

    text = re.sub(r"\bN\b", thing, frame)
    text += f" {rng.choice(words.SETTINGS)}" if rng.random() < 0.6 else ""
    return text + (f", {rng.choice(words.FINISHES)}" if rng.random() < 0.25 else "")


def without(concept: Concept, phrases: Sequence[str]) -> list[str]:
    """The phrases that do not name the concept."""
    named = naming(spellings(concept))
    return [phrase for phrase in phrases if not named.search(phrase.casefold())]


def scenes(concept: Concept, count: int, rng: Random, nouns: Sequence[str] = words.SUBJECTS) -> list[str]:
    """Prompts with one `{}` for the concept. Where the user gave scenes, three in four are theirs."""
    companions = without(concept, nouns)
    kept = [] if concept.kind == "style" else without(concept, concept.keep)
    frames = _FRAMES.get(concept.kind, _THING_FRAMES)
    own = rng.sample(concept.scenes, len(concept.scenes))
    frames = tuple(rng.sample(frames, len(frames)))
    found: list[str] = []
    for index in range(count):
        if own and index % 4 < 3:
            found.append(own[(index - index // 4) % len(own)])
            continue
        cast = [*rng.sample(companions, 2), rng.choice(kept if kept and rng.random() < 0.5 else companions)]
        usual = "" if concept.name[0].isupper() else _article(concept.name)
        article = rng.choices((usual, "the ", f"the {rng.choice(words.ADJECTIVES)} ", ""), (12, 2, 2, 2))[0]
        frame = frames[index % len(frames)].replace("~", article).replace("@", "{}")
        plain = fill(frame.replace("N", "something"), "{}")
        found.append(next(iter(without(concept, [_dressed(frame, cast, rng)])), plain))
    return found


def lengthened(concept: Concept, scene: str, fits: Callable[[str], bool], rng: Random) -> str:
    """The scene inside a long prompt, as far as that `fits`. Context changes a word's row, and prompts run long."""
    filler = (_dressed(rng.choice(_PLAIN_FRAMES), words.NOUNS, rng).capitalize() for _ in range(_LONG_SENTENCES))
    for sentence in without(concept, list(filler)):
        longer = rng.choice((f"{sentence}. {scene}", f"{scene}. {sentence}"))
        if fits(longer):
            scene = longer
    return scene


def namesakes(concept: Concept, rng: Random) -> list[str]:
    """Phrases that share all but the first or the last word with a name of several."""
    found = []
    for name in concept.names[:4]:
        first, *middle, last = name.split() if " " in name else (name, "")
        if last:
            heads, tails = (words.GIVEN_NAMES, words.SURNAMES) if name.istitle() else (words.ADJECTIVES, words.SUBJECTS)
            for _ in range(2):
                found += [(rng.choice(heads), *middle, last), (first, *middle, rng.choice(tails))]
    return without(concept, [" ".join(parts) for parts in found])


def person_names() -> list[str]:
    return [f"{given} {surname}" for given in words.GIVEN_NAMES for surname in words.SURNAMES[len(given) :: 8]]


def packed(entries: Sequence[str], size: int = 10) -> list[str]:
    """Many entries to a prompt serve as well as one each."""
    return [", ".join(entries[start : start + size]) for start in range(0, len(entries), size)]


@cache
def keep_set() -> list[str]:
    """Prompts, the same for every concept, that hold the whole dictionary and many names in some 250 encodes."""
    rng = Random(0)
    names = [f"{given} {rng.choice(words.SURNAMES)}" for given in words.GIVEN_NAMES]
    entries = [_article(noun) + noun for noun in (*words.SUBJECTS, *words.NOUNS)] + names
    entries += [f"{look} style" for look in words.LOOKS]
    entries += [f"{rng.choice(('two', 'some', 'the'))} {plurals(noun)[0]}" for noun in (*words.SUBJECTS, *words.NOUNS)]
    entries += [rng.choice((noun.title(), noun.upper())) for noun in rng.sample(words.NOUNS, 160)]
    # From these the lens learns a word that goes on from one that merely has no space before it.
    compounds = ["".join(rng.sample(words.NOUNS, 2)) for _ in range(160)]
    entries += [rng.choice((word, f"a {word}", word.title())) for word in compounds]
    for noun in rng.sample([*words.NOUNS, *words.SURNAMES, *words.GIVEN_NAMES], 360):
        cased = rng.choice((noun.lower(), noun.title(), noun.upper()))
        entries.append(rng.choice(_PUNCTUATED).format(cased, rng.choice(words.NOUNS)))
    entries += [
        f"{rng.choice((noun.title(), noun.lower()))}s" for noun in (*rng.sample(words.NOUNS, 40), *words.SURNAMES)
    ]
    entries += [f"two {rng.choice((name, name.lower()))}s" for name in names]
    rng.shuffle(entries)
    lists = packed(entries)
    prose = [_dressed(rng.choice(_PLAIN_FRAMES), words.NOUNS, rng) for _ in range(_KEEP_SENTENCES)]
    bare = [
        rng.choice((noun, noun.title(), noun.upper(), _article(noun) + noun))
        for noun in rng.sample([*words.NOUNS, *names], _KEEP_BARE)
    ]
    return ["", *lists, *prose, *(text.upper() for text in prose[:4]), *bare]
