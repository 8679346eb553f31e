"""Concepts, and prompts for them that are made from image captions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from erasure.concepts.concept import Concept, naming
from erasure.concepts.spellings import spellings

_NAMES = {
    "object": """giraffe, zebra, elephant, pizza, frisbee, surfboard, skateboard, umbrella, motorcycle, laptop, kite,
        toilet, broccoli, banana, teddy bear, fire hydrant, stop sign, tennis racket, sheep, cake, clock, bench, cat,
        bus, train""",
    "character": """Darth Vader, Homer Simpson, Hello Kitty, SpongeBob, Batman, Superman, Wonder Woman, Donald Duck,
        Bugs Bunny, Harry Potter, Gandalf, Shrek, Snoopy, Garfield, Totoro, Naruto, Iron Man, Lara Croft, Pac-Man,
        Astérix, Scooby-Doo, Buzz Lightyear, Winnie the Pooh, Yoda, Sonic""",
    "person": """Albert Einstein, Marilyn Monroe, Abraham Lincoln, Winston Churchill, Audrey Hepburn, Elvis Presley,
        Charlie Chaplin, Marie Curie, Nelson Mandela, Bruce Lee, John Lennon, Amelia Earhart, Mark Twain, Grace Kelly,
        James Dean, Bob Marley, Pelé, Isaac Newton, Jane Austen, David Bowie, Nikola Tesla, Édith Piaf, Steve Jobs,
        Muhammad Ali, Alan Turing""",
    "brand": "Adidas, Pepsi, Starbucks, Ferrari, Lego, Gucci, Rolex, Red Bull, Mercedes-Benz, Ikea, Heineken, Nintendo",
    "style": """Claude Monet, Pablo Picasso, Salvador Dalí, Rembrandt, Hokusai, Gustav Klimt, Andy Warhol, Frida Kahlo,
        Alphonse Mucha, Edvard Munch, Paul Cézanne, Canaletto, Edward Hopper""",
}
CONCEPTS = [Concept.typed(name, kind) for kind, names in _NAMES.items() for name in names.split(",")]
"""A hundred, of every kind."""

WORD_PARTS = """catapult catacomb catalyst category cattle catcher catchment cathode catkin catsup muscat polecat
    copycat educator bushel busker bushman buster busybody syllabus rhombus nimbus Airbus trainspotter strainer
    constraint trainbearer overclocker benchwarmer backbencher frontbench fishcake beefcake sheepfold sheepshank
    sheepshead elephantiasis zebrawood hypersonic subsonic masonic sonication Panasonic Legoland allegory pepsinogen
    kitemark clockwatcher""".split()
_GIVEN = "Oliver Hannah Victor Irene Simon Carla Dennis Monica Felix Judith".split()
_FAMILY = "Turner Bennett Howard Morales Fisher Schmidt Russo Coleman Tanaka Dubois".split()
_SOMEONE = re.compile(r"\b(an? |the )((young|little|old) )?(man|woman|person|boy|girl)\b", re.I)
_STYLINGS = ("{}, in the style of {{}}", "A painting by {{}}: {}", "{}, {{}} style", "{{}} artwork. {}")


@dataclass(frozen=True)
class Case:
    scene: str
    """With a `{}` for each phrase."""
    phrases: tuple[str, ...]
    concepts: tuple[Concept, ...]

    @property
    def text(self) -> str:
        return self.scene.format(*self.phrases)


class Prompts:
    def __init__(self, concepts: Sequence[Concept], captions: Sequence[str], rng: Random) -> None:
        self._concepts, self._rng = concepts, rng
        self._captions = [text.strip() for text in captions if text.strip() and not set(text) & set("{}()")]
        self._named = naming(form for concept in concepts for form in spellings(concept))
        unnamed = [text for text in self._captions if not self._named.search(text.casefold())]
        names = {concept.name.casefold() for concept in concepts}
        self.split = [
            text for text in unnamed if names & {*map("".join, pairwise(re.findall(r"\w+", text.casefold())))}
        ]
        """They name a concept in two words, as in "skate board"."""
        self.clean = [text for text in unnamed if text not in self.split]
        self._about_someone = [_SOMEONE.sub("{}", text, 1) for text in self.clean if _SOMEONE.search(text)]

    def mention(self, concept: Concept) -> Case:
        """A caption that names an object by itself. Other concepts take a person's place in one, or are added to it."""
        rng = self._rng
        if concept.kind == "object":
            pattern = re.compile(naming(spellings(concept)).pattern, re.I)
            own = [
                text
                for text in self._captions
                if pattern.search(text) and len(self._named.findall(text.casefold())) == 1
            ]
            if own and (found := pattern.search(text := rng.choice(own))):
                return Case(pattern.sub("{}", text), (found[0],), (concept,))
        if concept.kind == "style":
            scene = rng.choice(_STYLINGS).format(rng.choice(self.clean).rstrip(". "))
        else:
            wording = {"brand": "someone with a {} product", "object": "a {}"}.get(concept.kind, "{}")
            scene = rng.choice(self._about_someone).format(wording)
        return Case(
            scene, (rng.choices((concept.name, concept.name.lower(), concept.name.upper()), (7, 2, 1))[0],), (concept,)
        )

    def few_words(self, concept: Concept) -> Case:
        scene = self._rng.choice(("{}", "paint {}", "show {}", "{} wallpaper", "render of {}", "tiny {}"))
        return Case(scene, (self._rng.choice((concept.name, concept.name.lower(), concept.name.upper())),), (concept,))

    def long(self) -> Case:
        """Five concepts among ten other captions: about 200 tokens."""
        parts = [self.mention(concept) for concept in self._rng.sample(self._concepts, 5)]
        parts += [Case(text, (), ()) for text in self._rng.sample(self.clean, 10)]
        self._rng.shuffle(parts)
        scene = " ".join(part.scene.rstrip(". ") + "." for part in parts)
        return Case(scene, sum((part.phrases for part in parts), ()), sum((part.concepts for part in parts), ()))

    def namesake(self, alone: bool = False) -> str:
        """Someone who shares a given name or a surname with a concept."""
        people = [one.name.split() for one in self._concepts if one.kind in ("person", "style") and " " in one.name]
        first, *_, last = self._rng.choice(people)
        name = self._rng.choice((f"{first} {self._rng.choice(_FAMILY)}", f"{self._rng.choice(_GIVEN)} {last}"))
        return name if alone else self._rng.choice(self._about_someone).format(name)

    def around(self, noun: str) -> str:
        return self._rng.choice(self._about_someone).format(f"the {noun}")
