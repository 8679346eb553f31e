"""MapRoute: train Mappers, load them, and apply them to conditioning."""

from collections.abc import Sequence
from typing import Any

from comfy_api.latest import io

from ..erasure.concepts.concept import Concept, require_distinct
from ..erasure.host import encoder, folders
from ..erasure.host.progress import progress_bar
from ..erasure.maproute.mapper import Mapper, read_mapper
from ..erasure.maproute.routing import Conditioning, map_route
from ..erasure.maproute.training import MapperSettings, train_mappers
from . import sockets
from .library import LoaderNode, TrainingNode
from .sockets import CATEGORY, Mappers


class ErasureTrainMappers(TrainingNode):
    KIND = folders.MAPPERS

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ErasureTrainMappers",
            display_name="Train Mappers",
            category=CATEGORY,
            description="Trains one Mapper for each concept, through the text encoder alone, and saves it.",
            search_aliases=["maproute", "train erasure", "unlearn"],
            is_output_node=True,
            inputs=[
                io.Clip.Input("clip", tooltip="The text encoder that will encode your prompts."),
                sockets.concepts_input(),
                sockets.folder_input(cls.KIND),
                io.Int.Input(
                    "steps",
                    default=MapperSettings.steps,
                    min=1,
                    max=100_000,
                    optional=True,
                    advanced=True,
                    tooltip="Optimiser steps for each concept.",
                ),
                sockets.seed_input(MapperSettings.seed),
            ],
            outputs=[
                Mappers.Output(
                    "mappers", display_name="mappers", tooltip="A Mapper for each concept, read from its file."
                ),
                sockets.report_output("what was trained or skipped, with each file, loss curve and final check."),
            ],
        )

    @classmethod
    def execute(
        cls, clip: Any, concepts: Sequence[Concept], folder: str, variation: int = MapperSettings.seed, **settings: Any
    ) -> io.NodeOutput:
        path, chosen = folders.training_folder(cls.KIND, folder), MapperSettings(seed=variation, **settings)
        mappers, report = train_mappers(concepts, encoder.corpus(clip), path, chosen, progress_bar())
        return sockets.with_report(mappers, report=report)


class ErasureMapperLoader(LoaderNode):
    KIND = folders.MAPPERS

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ErasureMapperLoader",
            display_name="Load Mappers",
            category=CATEGORY,
            description="Loads one Mapper, or a whole folder of them, from models/mappers.",
            search_aliases=["maproute", "erasure library"],
            inputs=[cls.name_input(), Mappers.Input("mappers", optional=True, tooltip="Mappers to add these to.")],
            outputs=[Mappers.Output("mappers", display_name="mappers", tooltip="The earlier Mappers and these.")],
        )

    @classmethod
    def execute(cls, name: str, mappers: Sequence[Mapper] = ()) -> io.NodeOutput:
        chain = [*mappers, *map(read_mapper, folders.find(cls.KIND, name))]
        require_distinct((mapper.concept.name for mapper in chain), "Load one Mapper for each concept.")
        return io.NodeOutput(chain)


class ErasureMapRoute(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ErasureMapRoute",
            display_name="MapRoute Erase",
            category=CATEGORY,
            description="Replaces the Mappers' concepts in an encoded prompt. Any other prompt passes unchanged.",
            search_aliases=["erase concept", "prompt filter", "remove character", "unlearn"],
            has_intermediate_output=True,
            inputs=[
                io.Conditioning.Input("conditioning", tooltip="The positive prompt, from any text encode node."),
                Mappers.Input("mappers", tooltip="What to erase."),
                io.Clip.Input(
                    "clip", optional=True, tooltip="The prompt's encoder. Each Mapper is then checked on it, once."
                ),
            ],
            outputs=[
                io.Conditioning.Output(tooltip="The prompt without the concepts."),
                sockets.report_output("`erased` names the concepts that were found; scores and near misses follow."),
            ],
        )

    @classmethod
    def execute(cls, conditioning: Conditioning, mappers: Sequence[Mapper], clip: Any = None) -> io.NodeOutput:
        if clip is not None:
            encoder.verify(clip, mappers)
        mapped, report = map_route(conditioning, mappers)
        return sockets.with_report(mapped, report=report)
