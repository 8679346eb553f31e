"""A Mapper, and its file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from .. import files
from ..concepts.concept import Concept
from ..concepts.router import Route, Router
from ..errors import ErasureError
from .network import Network

FORMAT = "Mapper"


@dataclass(frozen=True)
class Networks:
    rows: Network
    pooled: Network | None


@dataclass(frozen=True, eq=False)
class Mapper:
    concept: Concept
    source: str
    router: Router
    networks: Callable[[], Networks]
    """Read from disk only when the router first fires."""

    def route(self, rows: Tensor) -> Route:
        if not self.router.fits(rows):
            widths = f" (width {self.router.width}, not {rows.shape[-1]})" * (rows.shape[-1] != self.router.width)
            raise ErasureError(
                f"The Mapper for {self.concept.name!r} ({self.source}) belongs to another text encoder{widths}. "
                "Train it again with the CLIP that encodes this prompt."
            )
        return self.router.route(rows)

    def apply(self, rows: Tensor, marks: Tensor, pooled: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """One prompt's rows [tokens, width] and pooled vector [width], with the concept replaced."""
        networks = self.networks()
        rows = _through(networks.rows, rows, marks)
        if pooled is None or networks.pooled is None:
            return rows, pooled
        if len(pooled) != networks.pooled.first.in_features:
            raise ErasureError(
                f"The Mapper for {self.concept.name!r} ({self.source}) does not fit this prompt's pooled vector. "
                "Train it again with the CLIP that encodes this prompt."
            )
        return rows, _through(networks.pooled, pooled, torch.tensor(False))


def _through(network: Network, rows: Tensor, marks: Tensor) -> Tensor:
    """Zeroed rows say nothing, and stay zero."""
    return torch.where(rows.any(-1, keepdim=True), network(rows.float().cpu(), marks).to(rows), rows)


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def write_mapper(folder: Path, record: files.Record, mapper: Mapper) -> None:
    tensors = {f"router.{key}": value for key, value in vars(mapper.router).items()}
    for name, network in vars(mapper.networks()).items():
        if network is not None:
            tensors |= {f"{name}.{key}": value.half() for key, value in network.state_dict().items()}
    files.write(folder, record, tensors)


def _read_networks(path: Path, width: int) -> Networks:
    with files.reading(path) as file:
        tensors = files.finite({key: file.get_tensor(key) for key in file.keys()})
        rows = Network.from_weights(_under("rows.", tensors))
        if rows.first.in_features != width:
            raise ValueError("its network does not match its router")
        if not (rows.third.weight.any() and rows.scale):
            raise ValueError("its network is all zero")
        pooled = _under("pooled.", tensors)
        return Networks(rows, Network.from_weights(pooled) if pooled else None)


def read_mapper(path: Path) -> Mapper:
    with files.reading(path) as file:
        record = files.read_record(file, path, FORMAT)
        if record is None:
            raise ErasureError(f"{path.name} is not a Mapper. Make one with the Train Mappers node.")
        routing = {key: file.get_tensor(key) for key in file.keys() if key.startswith("router.")}
        router = Router(**_under("router.", files.finite(routing)))
    return Mapper(record.concept, path.name, router, cache(lambda: _read_networks(path, router.width)))
