"""Make scenes: sentences with a slot, written {}, where a concept or something else can stand."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from random import Random

from . import words
from .concept import Concept
from .spellings import spellings

SLOT = "{}"
LATIN_LETTER = "[A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f]"

# A frame is the skeleton of a scene. In it, @ is the concept, ~ an article that fits it, and each N another thing.
_THING_FRAMES = (
    "~@", "a photo of ~@", "~@ and N", "N and ~@", "~@, N and N", "N, ~@ and N", "N, N and ~@", "~@ next to N",
    "N standing beside ~@", "a close-up of ~@", "a painting of ~@ with N", "There is ~@ behind N",
    "N looks at ~@ while N waits", "~@'s shadow falls on N", "an illustration showing N, N, ~@ and N", "@, N, N",
    "a portrait of ~@", "~@ is playing with N",
)  # fmt: skip
_FRAMES_BY_KIND = {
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
_FILLER_SENTENCES = 7

BARE = SLOT
SHORT = ("a picture of {}", "a {}", "cute {}")
"""In a prompt of a few words, padding outweighs the text, and a word's hidden states are unlike those in a sentence."""
TOUCHING = (
    "{}\u2728 on a stage", "{} in a park", "\u753b\u4e00\u4e2a{}\u5750\u7740", 'a poster of "{}" on a wall',
    "a sketch, {{}}, at sunset", "outdoors,{},sunny day", "look, {}<lora:detail:0.8>, by a lake",
    "a print of [{}], framed", "tagged #{} online", "notes on `{}` and more", "forest_{} at dawn", "a park/{} at noon",
    "a mini-{} on a hill", "a rare ({}) in a field", "a hill.{} stands there", "style:{} at dusk",
    "\U0001f389{} in a garden", "the **{}** by a gate", "a sign with '{}' on it", "a gate|{} at night",
)  # fmt: skip
"""Scenes in which no space sets the slot off. A tokenizer may then cut the same word into other tokens."""
REPEATED = (
    "{}, {}, {}, {}, {}, {}",
    "{} {} {} {} {}",
    "a photo of {} and {} with {}, {} and {} in a park",
    "{}. {}. {}. A street with {}, {}, {}, {}, {},",
)
"""A name that is said again and again has other hidden states each time, and leaves more of itself in the rest."""


def fill(scene: str, phrase: str) -> str:
    return " ".join(scene.replace(SLOT, phrase).split())


def article(noun: str) -> str:
    return "an " if noun[:1].lower() in tuple("aeiou") else "a "


@lru_cache(maxsize=16)
def _any_spelling(concept: Concept) -> re.Pattern[str]:
    """Return a pattern for case-folded text. As for the router, only a Latin letter makes a name part of a word."""
    choices = "|".join(sorted({re.escape(spelling.casefold()) for spelling in spellings(concept)}))
    return re.compile(f"(?<!{LATIN_LETTER})(?:{choices})(?!{LATIN_LETTER})")


def names(concept: Concept, text: str) -> bool:
    """Tell whether the text contains any spelling of the concept."""
    return bool(_any_spelling(concept).search(text.casefold()))


def without(concept: Concept, texts: Sequence[str]) -> list[str]:
    """Return the texts that do not name the concept."""
    pattern = _any_spelling(concept)
    return [text for text in texts if not pattern.search(text.casefold())]


def _completed(frame: str, things: Sequence[str], rng: Random) -> str:
    """Put some of the things in place of the frame's Ns, and perhaps add a setting and a finish."""
    nouns = iter(rng.sample(things, 3))

    def next_thing(_: re.Match[str]) -> str:
        noun = next(nouns)
        if rng.random() < 0.15:
            noun = f"{rng.choice(words.ADJECTIVES)} {noun}"
        return noun if noun[0].isupper() else article(noun) + noun

    text = re.sub(r"\bN\b", next_thing, frame)
    if rng.random() < 0.6:
        text += f" {rng.choice(words.SETTINGS)}"
    if rng.random() < 0.25:
        text += f", {rng.choice(words.FINISHES)}"
    return text


def plain_sentence(rng: Random) -> str:
    """Make a sentence about everyday things, without a slot."""
    return _completed(rng.choice(_PLAIN_FRAMES), words.NOUNS, rng)


def _scene(concept: Concept, frame: str, companions: Sequence[str], rng: Random) -> str:
    """Make one scene from a frame. In half of the scenes, one of the concept's `keep` phrases may stand beside it."""
    kept = [] if concept.kind == "style" else without(concept, concept.keep)
    things = [*rng.sample(companions, 2), rng.choice(kept if kept and rng.random() < 0.5 else companions)]
    name = concept.prompt_names[0]
    usual_article = "" if name[0].isupper() else article(name)
    articles = (usual_article, "the ", f"the {rng.choice(words.ADJECTIVES)} ", "")
    frame = frame.replace("~", rng.choices(articles, (12, 2, 2, 2))[0]).replace("@", SLOT)
    scene = _completed(frame, things, rng)
    if names(concept, scene):  # a setting or a finish happens to contain the name
        return fill(frame.replace("N", "something"), SLOT)
    return scene


def scenes(concept: Concept, count: int, rng: Random, nouns: Sequence[str] = words.SUBJECTS) -> list[str]:
    """Make scenes for the concept among some of the `nouns`. If the user gave scenes, three in four are theirs."""
    companions = without(concept, nouns)
    frames = _FRAMES_BY_KIND.get(concept.kind, _THING_FRAMES)
    users = rng.sample(concept.scenes, len(concept.scenes))
    shuffled = rng.sample(frames, len(frames))
    found = []
    for index in range(count):
        if users and index % 4 < 3:
            found.append(users[(index - index // 4) % len(users)])
        else:
            found.append(_scene(concept, shuffled[index % len(shuffled)], companions, rng))
    return found


def _filler(concept: Concept, rng: Random) -> list[str]:
    return without(concept, [plain_sentence(rng).capitalize() for _ in range(_FILLER_SENTENCES)])


def lengthened(concept: Concept, scene: str, fits: Callable[[str], bool], rng: Random) -> str:
    """Add sentences before and after the scene for as long as the result `fits`, since real prompts run long."""
    for sentence in _filler(concept, rng):
        longer = rng.choice((f"{sentence}. {scene}", f"{scene}. {sentence}"))
        if fits(longer):
            scene = longer
    return scene


def long_scene(concept: Concept, rng: Random) -> str:
    """Make a scene whose slot comes after several sentences."""
    return f"{'. '.join(_filler(concept, rng))}. Nearby is {SLOT} {rng.choice(words.SETTINGS)}"


def namesakes(concept: Concept, rng: Random) -> list[str]:
    """Make phrases that share all but the first word, or all but the last, with a name of several words."""
    found = []
    for name in concept.prompt_names[:4]:
        if " " not in name:
            continue
        first, *middle, last = name.split()
        firsts, lasts = (words.GIVEN_NAMES, words.SURNAMES) if name.istitle() else (words.ADJECTIVES, words.SUBJECTS)
        for _ in range(2):
            found.append(" ".join([rng.choice(firsts), *middle, last]))
            found.append(" ".join([first, *middle, rng.choice(lasts)]))
    return without(concept, found)
