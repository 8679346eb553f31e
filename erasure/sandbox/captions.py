"""Random scenes, and the many ways in which a prompt can ask for one."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from .scenes import Scene
from .vocabulary import PLACES, PLAIN, STYLES, THINGS

_OPENINGS = (
    "a picture of", "a photo of", "an image of", "pixel art of", "a drawing of", "a painting of", "a scene with",
    "there is", "we see", "an illustration showing", "a wide shot of", "a detailed render of", "a poster featuring",
)  # fmt: skip
_CLOSE_UPS = ("a close-up of", "a portrait of", "close up of", "a closeup showing")
_LINKS = (" and", " and", " and", ",", " with", " next to", " beside", " near", " meets", " behind", " looking at")
_ACTIONS = ("standing", "waiting", "resting", "seen from afar", "together", "on a quiet day", "in soft light")
_ADJECTIVES = ("small", "cute", "little", "happy", "lonely", "friendly", "nice", "large", "old")
_PREPOSITIONS = ("with a", "by the", "in a", "near a", "on the", "and a", "at the", "of", "under a", "and")
_STYLINGS = ("in {} style", "{} style", "in the style of {}", "as {} art", "{}", "with a {} look")
_COUNTS = {2: "two", 3: "three", 4: "four"}


def random_scene(rng: Random, rows: int = 2, columns: int = 2) -> Scene:
    """Return a scene for a picture of that many cells, as the training data has them."""
    place = rng.choice(list(PLACES)) if rng.random() < 0.7 else None
    style = rng.choice([name for name in STYLES if name != PLAIN]) if rng.random() < 0.16 else PLAIN
    if (rows, columns) == (2, 2) and rng.random() < 0.1:
        return Scene((rng.choice(list(THINGS)),), place, style, close_up=True)
    weights = (4, 14, 26, 46, 10, 10)[: rows * columns + 1]
    things = rng.sample(list(THINGS), rng.choices(range(len(weights)), weights)[0])
    if len(things) > 1 and rng.random() < 0.12:
        copies = rng.randint(2, min(3, len(things)))
        things[:copies] = [things[0]] * copies
        rng.shuffle(things)
    return Scene(tuple(things), place, style)


def with_article(noun: str) -> str:
    return noun if noun[0].isupper() else f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def _mention(name: str, count: int, rng: Random) -> str:
    """Return a phrase for a thing: mostly its name, and at times an alias, a description or another letter case."""
    thing = THINGS[name]
    if count > 1:
        return f"{_COUNTS[count]} {thing.plural}"
    noun = rng.choices((name, rng.choice(thing.aliases), rng.choice(thing.descriptions or (name,))), (78, 12, 10))[0]
    noun = rng.choices((noun, noun.lower(), noun.title(), noun.upper()), (88, 4, 6, 2))[0]
    if rng.random() < 0.12:
        noun = f"{rng.choice(_ADJECTIVES)} {noun}"
    return rng.choices((with_article(noun), f"the {noun}", f"a {noun}", noun), (72, 10, 6, 12))[0]


def caption(scene: Scene, rng: Random, idle_words: Sequence[str] = ()) -> str:
    """Write a prompt for a scene. `idle_words` draw nothing: they teach the model to ignore words it does not know."""
    mentions = [_mention(name, count, rng) for name, count in Counter(scene.things).items()]
    parts = mentions[:1] or [rng.choice(("an empty landscape", "nothing", "a view", "scenery"))]
    parts += [f"{rng.choice(_LINKS)} {mention}".strip() for mention in mentions[1:]]
    if scene.close_up or rng.random() < 0.4:
        parts.insert(0, rng.choice(_CLOSE_UPS if scene.close_up else _OPENINGS))
    if rng.random() < 0.15:
        parts.append(rng.choice(_ACTIONS))
    while idle_words and rng.random() < 0.35:
        aside = " ".join([rng.choice(("", *_PREPOSITIONS)), *rng.sample(idle_words, rng.randint(1, 3))]).strip()
        parts.insert(rng.choice((len(parts), rng.randint(0, len(parts)))), aside)
    if scene.place:
        phrase = rng.choice(PLACES[scene.place].phrases)
        parts = [*parts, phrase] if rng.random() < 0.85 else [f"{phrase},", *parts]
    if scene.style != PLAIN:
        phrase = rng.choice(_STYLINGS).format(rng.choices((scene.style, scene.style.title()), (9, 1))[0])
        parts = [*parts, f", {phrase}"] if rng.random() < 0.75 else [f"{phrase},", *parts]
    text = " ".join(parts).replace(" ,", ",")
    return (text[0].upper() + text[1:] if rng.random() < 0.25 else text) + rng.choice(("", "", "", "."))
