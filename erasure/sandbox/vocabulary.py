"""The things, places and styles that the sandbox knows, and the words for them."""

from dataclasses import dataclass

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Thing:
    name: str
    plural: str
    kind: str = "object"
    replacement: str = ""
    """The generic thing that stands in for it. The generic things themselves have none."""
    aliases: tuple[str, ...] = ()
    descriptions: tuple[str, ...] = ()
    """Phrases that draw it without naming it."""
    neighbour: str = ""


@dataclass(frozen=True)
class Place:
    phrases: tuple[str, ...]
    sky: Colour
    ground: Colour


@dataclass(frozen=True)
class Style:
    """A colour map over the whole picture: `black` plus each of red, green and blue times its own colour."""

    black: Colour
    primaries: tuple[Colour, Colour, Colour]


def _monochrome(black: Colour, white: Colour) -> Style:
    red, green, blue = (
        (luma * (white[0] - black[0]), luma * (white[1] - black[1]), luma * (white[2] - black[2]))
        for luma in (0.3, 0.59, 0.11)
    )
    return Style(black, (red, green, blue))


_THINGS = (
    Thing("fox", "foxes", "object", "dog", ("vixen",), ("sly orange animal with a bushy tail",), "wolf"),
    Thing("wolf", "wolves", "object", "dog", ("timberwolf",), ("grey pack hunter that howls",), "fox"),
    Thing("polar bear", "polar bears", "object", "dog", ("ice bear",), ("huge white arctic predator",), "brown bear"),
    Thing("brown bear", "brown bears", "object", "dog", ("grizzly",), ("furry beast that loves honey",), "polar bear"),
    Thing("penguin", "penguins", "object", "bird", ("gentoo",), ("flightless swimmer in a tuxedo",), "duck"),
    Thing("duck", "ducks", "object", "bird", ("duckling",), ("yellow pond swimmer that quacks",), "penguin"),
    Thing("fire truck", "fire trucks", "object", "car", ("fire engine",), ("red rescue vehicle with a ladder",)),
    Thing("school bus", "school buses", "object", "car", ("schoolbus",), ("long yellow ride for pupils",)),
    Thing("police car", "police cars", "object", "car", ("cop car",), ("patrol vehicle with a siren",), "car"),
    Thing("cactus", "cacti", "object", "tree", ("saguaro",), ("prickly green plant",)),
    Thing("mushroom", "mushrooms", "object", "tree", ("toadstool",), ("spotted red fungus",)),
    Thing(
        "Captain Nova", "Captain Novas", "character", "man", ("Starguard",), ("masked hero in a cape",), "Captain Kelp"
    ),
    Thing(
        "Captain Kelp", "Captain Kelps", "character", "man", ("Redbeard",), ("pirate with a peg leg",), "Captain Nova"
    ),
    Thing("wizard", "wizards", "character", "man", ("sorcerer",), ("old spell caster with a staff",)),
    Thing("robot", "robots", "character", "man", ("android",), ("walking metal machine",)),
    Thing("dog", "dogs", aliases=("puppy", "animal")),
    Thing("bird", "birds", aliases=("songbird",)),
    Thing("car", "cars", aliases=("automobile",)),
    Thing("tree", "trees", aliases=("oak",)),
    Thing("man", "men", "person", aliases=("person", "guy")),
)

THINGS = {thing.name: thing for thing in _THINGS}
CONCEPTS = tuple(thing.name for thing in _THINGS if thing.replacement)

PLACES = {
    "meadow": Place(("in a meadow", "on the grass", "in a green field"), (0.55, 0.80, 0.95), (0.55, 0.80, 0.40)),
    "desert": Place(("in the desert", "on the sand", "among the dunes"), (0.95, 0.65, 0.50), (0.90, 0.78, 0.50)),
    "snow": Place(("in the snow", "in winter", "on a frozen lake"), (0.40, 0.55, 0.85), (0.66, 0.84, 0.92)),
    "night": Place(("at night", "in the dark", "under the moon"), (0.10, 0.12, 0.35), (0.18, 0.36, 0.48)),
    "heath": Place(("on the heath", "in the lavender", "on a purple moor"), (0.95, 0.88, 0.70), (0.72, 0.58, 0.80)),
}

PLAIN = "plain"
STYLES = {
    PLAIN: Style((0, 0, 0), ((1, 0, 0), (0, 1, 0), (0, 0, 1))),
    "sepia": _monochrome((0.14, 0.04, 0.0), (1.0, 0.88, 0.68)),
    "blueprint": _monochrome((0.85, 0.95, 1.0), (0.0, 0.1, 0.6)),
    "neon": Style((1, 1, 1), ((0, -1, 0), (-1, 0, 0), (0, 0, -1))),
}
