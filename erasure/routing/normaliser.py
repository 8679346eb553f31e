"""Remove what all hidden states of an encoder have in common, so that what is left tells words apart.

The normaliser is fitted once for an encoder, on the retain set, and all routers for that encoder share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .probes import whitened
from .settings import ROUTER

_PROBE_FIRES = 0.5
"""Both probes are stored scaled so that this is their threshold."""


@dataclass(frozen=True)
class LabelledTokens:
    """Hidden states [tokens, width], with two labels for each token."""

    hidden_states: Tensor
    continues_word: Tensor
    is_padding: Tensor

    @classmethod
    def join(cls, parts: Sequence["LabelledTokens"]) -> "LabelledTokens":
        return cls(
            torch.cat([part.hidden_states for part in parts]),
            torch.cat([part.continues_word for part in parts]),
            torch.cat([part.is_padding for part in parts]),
        )


def _unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1)


def _project_out(vectors: Tensor, basis: Tensor) -> Tensor:
    return vectors - vectors @ basis.T @ basis


def _overlap(vectors: Tensor, basis: Tensor) -> Tensor:
    """Return the share of each vector's squared length that lies in the span of an orthonormal basis."""
    return (_unit(vectors) @ basis.T).square().sum(-1)


@dataclass(frozen=True, eq=False)
class Normaliser:
    channel_scale: Tensor
    """[width]. It evens out the channels, a few of which are huge in language models."""
    empty_basis: Tensor
    """The principal directions of the empty prompt, [directions, width]."""
    common_basis: Tensor
    """The principal directions of ordinary text, once the empty prompt's are gone."""
    continuation_probe: Tensor
    padding_probe: Tensor
    empty_floor: float
    """Every retained prompt has a token, such as its start token, that overlaps this much with `empty_basis`."""
    text_floor: float
    """A token that overlaps less than this with both bases together was not made from text."""

    def __post_init__(self) -> None:
        vectors = (self.channel_scale, self.continuation_probe, self.padding_probe)
        shapes = {vector.shape for vector in vectors} | {self.empty_basis.shape[1:], self.common_basis.shape[1:]}
        if self.channel_scale.ndim != 1 or len(shapes) > 1:
            raise ValueError("its routing data is inconsistent")
        if not self.channel_scale.all():
            raise ValueError("its routing data is zero")

    @property
    def width(self) -> int:
        return len(self.channel_scale)

    def without_empty(self, hidden_states: Tensor) -> Tensor:
        """Even out the channels and project out the empty prompt's directions. A prompt weight only scales the rest."""
        return _project_out(hidden_states * self.channel_scale, self.empty_basis)

    def directions(self, hidden_states: Tensor) -> Tensor:
        """Map each token to the unit vector that tells it from other words. The shape stays [..., width]."""
        return _unit(_project_out(_unit(self.without_empty(hidden_states)), self.common_basis))

    def continues_word(self, hidden_states: Tensor) -> Tensor:
        """Tell for each token whether it continues the word before it."""
        return _unit(self.without_empty(hidden_states)) @ self.continuation_probe > _PROBE_FIRES

    def padding_start(self, hidden_states: Tensor) -> int:
        """Return a position from which on the prompt certainly holds only padding, or its length if it has none."""
        looks_like_padding = _unit(hidden_states * self.channel_scale) @ self.padding_probe >= _PROBE_FIRES
        is_padding = (looks_like_padding & self.is_text(hidden_states)) | ~hidden_states.any(-1)
        positions = (~is_padding).nonzero()
        after_last_word = int(positions.max()) + 1 if len(positions) else 0
        if after_last_word == len(hidden_states):
            return after_last_word
        return min(after_last_word + ROUTER.padding_slack, len(hidden_states) - 1)

    def is_text(self, hidden_states: Tensor) -> Tensor:
        """Tell for each token whether it is text, and neither zeroed nor made by another model from an image.

        Text and images come in runs of tokens, so each token goes by the median of its neighbourhood.
        """
        both_bases = torch.cat([self.empty_basis, self.common_basis])
        overlaps = _overlap(hidden_states * self.channel_scale, both_bases)
        reach = ROUTER.text_neighbours
        neighbourhoods = functional.pad(overlaps[None], (reach, reach), "replicate")[0].unfold(0, 2 * reach + 1, 1)
        return (neighbourhoods.median(1).values >= self.text_floor) & hidden_states.any(-1)

    def is_from_own_encoder(self, hidden_states: Tensor) -> bool:
        """Tell whether a prompt can have come from the encoder that this normaliser was fitted to."""
        if hidden_states.shape[-1] != self.width:
            return False
        if not hidden_states.any():
            return True
        best_overlap = _overlap(hidden_states * self.channel_scale, self.empty_basis).max()
        if best_overlap >= ROUTER.own_encoder_share * self.empty_floor:
            return True
        # An average of two prompts may have lost its start and end tokens, but nearly all of it is still text.
        return bool(self.is_text(hidden_states[hidden_states.any(-1)]).float().mean() > ROUTER.mostly_text)

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the normaliser as files store it."""
        tensors = {
            "scale": self.channel_scale,
            "empty": self.empty_basis,
            "common": self.common_basis,
            "probes": torch.stack([self.continuation_probe, self.padding_probe]),
            "floors": torch.tensor([self.empty_floor, self.text_floor]),
        }
        return {name: tensor.half() for name, tensor in tensors.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Normaliser":
        continuation_probe, padding_probe = tensors["probes"].float()
        empty_floor, text_floor = map(float, tensors["floors"])
        scale, empty, common = (tensors[name].float() for name in ("scale", "empty", "common"))
        return cls(scale, empty, common, continuation_probe, padding_probe, empty_floor, text_floor)


def _principal_directions(vectors: Tensor, count: int) -> Tensor:
    """Return up to `count` leading right singular vectors. The randomised method is seeded, so they are repeatable."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        _, strengths, directions = torch.svd_lowrank(vectors, min(2 * count, *vectors.shape), niter=4)
    return directions.T[:count][strengths[:count] > 1e-3 * strengths[0]]


def _veto_probe(vectors: Tensor, labels: Tensor, held_out: Tensor) -> Tensor:
    """Fit a probe for a label that rules a match out, and weaken it until it rarely fires on other held-out tokens.

    A probe that then misses most held-out tokens with the label has only memorised its words, and is switched off.
    """
    training = vectors[~held_out]
    probe = whitened(labels[~held_out].float()[None] @ training, training, ROUTER.probe_ridge)[0]
    highest_mistake = float((vectors[held_out & ~labels] @ probe).quantile(1 - ROUTER.veto_error_rate))
    probe = probe * _PROBE_FIRES / max(highest_mistake, _PROBE_FIRES)
    recall = (vectors[held_out & labels] @ probe > _PROBE_FIRES).float().mean()
    return probe if recall >= ROUTER.least_veto_recall else torch.zeros_like(probe)


def fit_normaliser(
    empty_prompt: Tensor, training: Sequence[LabelledTokens], calibration: Sequence[LabelledTokens]
) -> Normaliser:
    """Fit a normaliser to the empty prompt and the `training` sentences, and set its thresholds on the others."""
    sentences = [*training, *calibration]
    tokens = LabelledTokens.join(sentences)
    lengths = torch.tensor([len(sentence.hidden_states) for sentence in sentences])
    held_out = (torch.arange(len(sentences)) >= len(training)).repeat_interleave(lengths)
    training_words = ~tokens.is_padding & ~held_out

    spread = _unit(tokens.hidden_states[training_words]).std(0)
    usual_spread = spread[spread > 0].median()
    scale = usual_spread / spread.clamp(min=usual_spread)
    scaled = tokens.hidden_states * scale
    width = len(scale)

    empty_basis = _principal_directions(_unit(empty_prompt * scale), ROUTER.empty_directions)
    weight_free = _unit(_project_out(scaled, empty_basis))
    common_basis = _principal_directions(weight_free[training_words], min(ROUTER.common_directions, width // 8))

    # A token from elsewhere overlaps with the bases only by chance. The floor lies between that and the lowest text.
    both_bases = torch.cat([empty_basis, common_basis])
    by_chance = len(both_bases) / width
    lowest_text = float(_overlap(scaled[held_out & scaled.any(-1)], both_bases).quantile(ROUTER.text_error_rate))
    normaliser = Normaliser(
        scale,
        empty_basis,
        common_basis,
        _veto_probe(weight_free, tokens.continues_word, held_out),
        _veto_probe(_unit(scaled), tokens.is_padding, held_out),
        empty_floor=min(float(_overlap(part, empty_basis).max()) for part in scaled.split(lengths.tolist())),
        text_floor=(by_chance * lowest_text) ** 0.5,
    )
    return Normaliser.from_tensors(normaliser.to_tensors())  # rounded as a file will round it
