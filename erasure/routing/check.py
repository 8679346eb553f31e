"""Try a router on sentences that it was not fitted to, at the padding that users' prompts will have."""

from random import Random

from ..concepts import sentences, words
from ..concepts.concept import Concept
from ..reporting.errors import ConceptError
from ..reporting.progress import Tick
from .cached_encoder import CachedEncoder
from .index import RouterIndex
from .matches import Route
from .mentions import Mention, encode_mention
from .router import Router
from .settings import ROUTER

Sentence = tuple[str, str]
"""A scene, and the name that goes into its slot."""


def fresh_sentences(concept: Concept, attempt: int) -> list[Sentence]:
    """Make sentences for the name and each alias in turn. Each attempt gets other scenes."""
    names = concept.prompt_names
    count = max(ROUTER.check_sentences, 2 * len(names))
    scenes = sentences.scenes(concept, count, Random(f"check {attempt}"), words.NOUNS)
    return [(scene, names[index % len(names)]) for index, scene in enumerate(scenes)]


def check_padding(concept: Concept, index: int) -> int | None:
    """Return the padding for sentence number `index`. Each name's first sentence gets all that the encoder adds."""
    return None if index < len(concept.prompt_names) else ROUTER.short_padding


class RouterCheck:
    def __init__(self, encoder: CachedEncoder, concept: Concept, router: Router) -> None:
        self._encoder, self._concept = encoder, concept
        self._index = RouterIndex([router])
        self._scenes = sentences.scenes(concept, len(concept.keep) + 1, Random("limits"), words.NOUNS)

    def _route(self, scene: str, phrase: str) -> Route:
        encoded = self._encoder.encode(sentences.fill(scene, phrase), ROUTER.short_padding)
        return self._index.route(encoded.hidden_states, encoded.pooled)[0]

    def missed(self, tried: list[Sentence], tick: Tick) -> list[Mention]:
        """Return the sentences in which the name's tokens are not found without the help of the pooled vector."""
        missed = []
        for index, (scene, name) in enumerate(tried):
            mention = encode_mention(self._encoder, scene, name, check_padding(self._concept, index), cached=True)
            if not self._index.route(mention.encoded.hidden_states)[0].matches:
                missed.append(mention)
            tick()
        return missed

    def require_keep_untouched(self) -> None:
        for scene, phrase in zip(self._scenes, self._concept.keep, strict=False):
            if self._route(scene, phrase).fired:
                raise ConceptError(
                    f"The encoder does not tell {self._concept.name!r} from {phrase!r}. Take that out of keep."
                )

    def gets_through(self) -> list[str]:
        """List near forms of the name that are not erased: its first word, its last word, and a misspelling."""
        name = self._concept.prompt_names[0]
        middle = len(name) // 2
        near = {name[:middle] + name[middle + 1 :], *name.split()[:1], *name.split()[-1:]}
        near -= {"", *self._concept.prompt_names}
        return sorted(phrase for phrase in near if not self._route(self._scenes[-1], phrase).matches)
