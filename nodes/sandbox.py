"""Load the sandbox, and its judge."""

from comfy_api.latest import io

from ..erasure.host import sandbox
from ..erasure.sandbox import models
from ..erasure.sandbox.auditing import SandboxJudge
from .sockets import CATEGORY, judge_output


class ErasureSandboxLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ErasureSandboxLoader",
            display_name="Load Erasure Sandbox",
            category=CATEGORY,
            description=f"A tiny FLUX that draws pixel art at {models.IMAGE_SIZE} px on any CPU, to try erasure on.",
            search_aliases=["demo model", "toy flux", "pixel art"],
            inputs=[],
            outputs=[
                io.Model.Output(tooltip="The sandbox's FLUX."),
                io.Clip.Output(tooltip="flan-t5-small, and a small CLIP for the pooled vector."),
                io.Vae.Output(tooltip="An exact autoencoder for its pixel art."),
            ],
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(*sandbox.load())


class ErasureSandboxJudge(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ErasureSandboxJudge",
            display_name="Sandbox Judge",
            category=CATEGORY,
            description="Reads exactly what a picture from the sandbox shows. It knows no other pictures.",
            search_aliases=["demo judge", "exact judge"],
            inputs=[],
            outputs=[judge_output()],
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(SandboxJudge())
