"""Load the sandbox, and its judge."""

from comfy_api.latest import io

from ..erasure.host.sandbox import load as load_sandbox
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
            description=f"A tiny model that draws pixel art at {models.IMAGE_SIZE} px on any CPU, to try erasure on.",
            search_aliases=["demo model", "toy flux", "pixel art"],
            inputs=[
                io.Combo.Input(
                    "sandbox",
                    options=list(models.SANDBOXES),
                    optional=True,
                    advanced=True,
                    tooltip="The model's class. Both draw the same world. Z-Image comes only with a git clone.",
                ),
            ],
            outputs=[
                io.Model.Output(tooltip="The sandbox's diffusion model."),
                io.Clip.Output(tooltip="For FLUX, flan-t5-small and a small CLIP. For Z-Image, SmolLM2."),
                io.Vae.Output(tooltip="An exact autoencoder for its pixel art."),
            ],
        )

    @classmethod
    def execute(cls, sandbox: str = models.FLUX_SANDBOX) -> io.NodeOutput:
        return io.NodeOutput(*load_sandbox(sandbox))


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
