"""Mapper files: this pack's, and the checkpoints of the paper's authors."""

import pickle
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from ..concepts.concept import Concept
from ..library import files
from ..reporting.errors import ErasureError
from ..routing.router import ERASE, Router
from .mapper import Mapper, Tokenwise
from .network import Network, PaperNetwork, from_weights, width_of

FORMAT = "Mapper"
CHECKPOINTS = (".pth", ".pt")


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def write_mapper(folder: Path, record: files.Record, router: Router, weights: Tokenwise | nn.Module) -> None:
    tensors = {f"router.{key}": value for key, value in router.tensors().items()}
    for name, part in ({"paper": weights} if isinstance(weights, nn.Module) else vars(weights)).items():
        if isinstance(part, nn.Module):
            tensors |= {f"{name}.{key}": value.half() for key, value in part.state_dict().items()}
        elif part is not None:
            tensors[name] = part
    files.write(folder, record, tensors)


def _acting(network: nn.Module) -> nn.Module:
    if not all(layer.weight.any() for layer in network.modules() if isinstance(layer, nn.Linear | nn.LayerNorm)):
        raise ValueError("its network is all zero")
    return network


def _read_weights(path: Path, router: Router) -> Tokenwise | nn.Module:
    with files.reading(path) as file:
        tensors = files.finite({key: file.get_tensor(key) for key in file.keys() if not key.startswith("router.")})
        if paper := _under("paper.", tensors):
            return _acting(from_weights(PaperNetwork, paper))
        rows, pooled = from_weights(Network, _under("rows.", tensors)), _under("pooled.", tensors)
        head = from_weights(Network, pooled) if pooled else None
        weights = Tokenwise(
            rows, head, tensors["replacements"].float(), tensors["places"].long(), tensors["causal"].any()
        )
        if not (
            width_of(_acting(rows)) == router.normaliser.width
            and rows.scale.all()
            and weights.replacements.shape[1:] == (router.normaliser.width,)
            and weights.places.shape == (int((router.roles == ERASE).sum()), 2)
            and len(router.pooled) == (width_of(head) + 2 if head else 0)
        ):
            raise ValueError("its network does not match its router")
        return weights


def _read_checkpoint(path: Path) -> Mapper:
    """It holds neither a name nor a router, so the file's name stands for the concept."""
    with files.blamed(path):
        try:
            state = torch.load(path, "cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError("it is damaged, or holds more than weights") from error
        network = _acting(from_weights(PaperNetwork, files.finite(state.get("model_state_dict", state))))
    return Mapper(Concept.typed(path.stem.replace("_", " "), "content"), path.name, lambda: network)


def read_mapper(path: Path) -> Mapper:
    if path.suffix.lower() in CHECKPOINTS:
        return _read_checkpoint(path)
    with files.reading(path) as file:
        record = files.read_record(file, path, FORMAT)
        if record is None:
            raise ErasureError(f"{path.name} is not a Mapper. Make one with the Train Mappers node.")
        routing = {key: file.get_tensor(key) for key in file.keys() if key.startswith("router.")}
        router = Router.from_tensors(_under("router.", files.finite(routing)))
    return Mapper(record.concept, path.name, cache(lambda: _read_weights(path, router)), router, record)
