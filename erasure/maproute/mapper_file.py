"""Write and read Mapper files."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ..library import files
from ..library.record import Record
from ..reporting.errors import ErasureError
from ..routing.router import Router
from ..storage.tensors import with_prefix, without_prefix
from .mapper import Mapper, Method, Weights
from .tokenwise_training import TOKENWISE

FORMAT = "Mapper"
_ROUTER_PREFIX = "router."


def write_mapper(folder: Path, record: Record, router: Router, weights: Weights) -> None:
    files.write(folder, record, with_prefix(_ROUTER_PREFIX, router.tensors()) | weights.tensors())


def read_mapper(path: Path, methods: Sequence[Method] = (TOKENWISE,)) -> Mapper:
    """Read a Mapper's record and router. Its weights stay on disk until a prompt needs them."""
    with files.reading(path) as file:
        record = files.read_record(file, path, FORMAT)
        if record is None:
            raise ErasureError(f"{path.name} is not a Mapper. Make one with the Train Mappers node.")
        method = {method.name: method for method in methods}[record.settings["method"]]
        routing = files.finite({key: file.get_tensor(key) for key in file.keys() if key.startswith(_ROUTER_PREFIX)})
        router = Router.from_tensors(without_prefix(_ROUTER_PREFIX, routing))

    @cache
    def read_weights() -> Weights:
        with files.reading(path) as file:
            if files.read_record(file, path, FORMAT) != record:
                raise ErasureError(f"{path.name} was replaced while this job was using it. Run the job again.")
            tensors = {key: file.get_tensor(key) for key in file.keys() if not key.startswith(_ROUTER_PREFIX)}
            return method.read(files.finite(tensors), router)

    return Mapper(record.concept, files.shown_name(path), read_weights, router, record)
