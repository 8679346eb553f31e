"""What was chosen for a prompt, and the prompt as each branch sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from ..maproute.mapper import Mapper
from ..maproute.rewriting import Routes, erase
from ..routing.prompt import EncodedPrompt, join_batch, split_batch
from ..storage.digests import tensor_digest
from .branches import Library, Look, Pick


@dataclass(frozen=True)
class Choice:
    prompt: EncodedPrompt
    picks: Sequence[Pick] = ()
    fired: Routes = field(default_factory=dict)
    mappers: Sequence[Mapper] = ()
    _versions: dict[tuple[Mapper, ...], EncodedPrompt] = field(default_factory=dict)

    def seen_by(self, on: Sequence[Pick]) -> EncodedPrompt:
        """The prompt through those picks' Mappers."""
        series = {mapper: self.fired[mapper] for pick in on if (mapper := pick.eraser.mapper) and mapper in self.fired}
        if not series:
            return self.prompt
        if (key := tuple(series)) not in self._versions:
            self._versions[key] = erase(self.mappers, self.prompt, series, self.fired.keys() - series.keys())[0]
        return self._versions[key]


def rewritten(
    choices: Sequence[Choice], on: Sequence[Sequence[Pick]], rows: Tensor, pooled: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    seen = [choice.seen_by(picks) for choice, picks in zip(choices, on, strict=True)]
    if all(one is choice.prompt for one, choice in zip(seen, choices, strict=True)):
        return rows, pooled, mask
    return join_batch(seen, rows, pooled, mask)


def choose(
    library: Library, rows: Tensor, pooled: Tensor | None, every: bool, looker: Callable[[EncodedPrompt, str], Look]
) -> list[Choice]:
    """For each prompt of a batch. Most batches repeat one."""
    found: dict[str, Choice] = {}
    choices = []
    for prompt in split_batch(rows, pooled):
        if (key := tensor_digest(prompt.hidden_states, prompt.pooled)) not in found:
            found[key] = Choice(prompt, *library.choose(prompt, every, looker(prompt, key)), library.mappers)
        choices.append(found[key])
    return choices
