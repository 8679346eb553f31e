"""The example workflows, as graphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from erasure.cli.client import Graph, Output
from erasure.cli.demo import build_tour
from erasure.mosaic.training import LoraSettings
from erasure.sandbox import models

MODELS = {
    "flux1-dev.safetensors": ("diffusion_models", "Comfy-Org/flux1-dev"),
    "clip_l.safetensors": ("text_encoders", "comfyanonymous/flux_text_encoders"),
    "t5xxl_fp8_e4m3fn_scaled.safetensors": ("text_encoders", "comfyanonymous/flux_text_encoders"),
    "ae.safetensors": ("vae", "Comfy-Org/Lumina_Image_2.0_Repackaged", "split_files/vae/ae.safetensors"),
    "v1-5-pruned-emaonly-fp16.safetensors": ("checkpoints", "Comfy-Org/stable-diffusion-v1-5-archive"),
    "sd_xl_base_1.0.safetensors": ("checkpoints", "stabilityai/stable-diffusion-xl-base-1.0"),
    "qwen3vl_8b_fp8_scaled.safetensors": (
        "text_encoders", "Comfy-Org/Qwen3-VL", "text_encoders/qwen3vl_8b_fp8_scaled.safetensors"
    ),
    models.T5_FILE: ("text_encoders", models.T5_REPOSITORY, "model.safetensors"),
}  # fmt: skip
"""Each file's folder, its repository on Hugging Face, and its path there if that is not its name."""

_PROMPT = "a wolf, a fire truck and a cactus in a meadow"
_TRAINED_BY = "The loaders need trained files: run **{}** first, and pick their folder."


@dataclass
class Template(Graph):
    title: str = ""
    note: str = ""
    groups: dict[str, list[str]] = field(default_factory=dict)
    """Each group's nodes."""

    def group(self, title: str) -> None:
        """Nodes that are added from now on are in it."""
        self.groups[title] = []

    def add(self, class_type: str, title: str = "", /, **inputs: Any) -> Output:
        node = super().add(class_type, title, **inputs)
        [*self.groups.values()][-1].append(node.node)
        return node

    def flux_clip(self) -> Output:
        files = {"clip_name1": "clip_l.safetensors", "clip_name2": "t5xxl_fp8_e4m3fn_scaled.safetensors"}
        return self.add("DualCLIPLoader", **files, type="flux")

    def flux_model(self) -> Output:
        return self.add("UNETLoader", unet_name="flux1-dev.safetensors", weight_dtype="fp8_e4m3fn")

    def flux(self) -> None:
        self.group("Load the model")
        self.model, self.clip = self.flux_model(), self.flux_clip()
        self.vae = self.add("VAELoader", vae_name="ae.safetensors")

    def qwen(self) -> Output:
        return self.add("CLIPLoader", clip_name="qwen3vl_8b_fp8_scaled.safetensors", type="stable_diffusion")

    def concepts(self) -> Output:
        self.group("Name what to erase")
        wolf = self.add(
            "ErasureConcept", name="wolf", kind="object", replacement="dog", aliases="timberwolf", keep="fox"
        )
        fields = {"name": "fire truck", "kind": "object", "replacement": "car", "aliases": "fire engine"}
        return self.add("ErasureConcept", **fields, concepts=wolf)

    def train_mappers(self, concepts: Output, folder: str = "flux") -> Output:
        return self.add("ErasureTrainMappers", clip=self.clip, concepts=concepts, folder=folder)

    def train_loras(self, concepts: Output) -> Output:
        wires = {"model": self.model, "clip": self.clip, "concepts": concepts}
        return self.add("ErasureTrainLoras", **wires, folder="flux", **LoraSettings().inputs())

    def prompt(self, side: int = 1024, negative: str | None = None) -> Output:
        self.group("Prompt")
        positive = self.add("CLIPTextEncode", "Positive prompt", clip=self.clip, text=_PROMPT)
        if negative is None:
            self.negative = self.add("ConditioningZeroOut", conditioning=positive)
        else:
            self.negative = self.add("CLIPTextEncode", "Negative prompt", clip=self.clip, text=negative)
        latent = "EmptySD3LatentImage" if negative is None else "EmptyLatentImage"
        self.canvas = self.add(latent, width=side, height=side, batch_size=1)
        return positive

    def map_route(self, prompt: Output, mappers: Output) -> Output:
        return self.add("ErasureMapRoute", conditioning=prompt, mappers=mappers, clip=self.clip)

    def sample(self, positive: Output, title: str = "", **inputs: Any) -> Output:
        usual = {"seed": 7, "steps": 28, "cfg": 1.0, "sampler_name": "euler", "scheduler": "simple", "denoise": 1.0}
        wires = {"model": self.model, "positive": positive, "negative": self.negative, "latent_image": self.canvas}
        return self.add("ErasureMosaicSampler" if "loras" in inputs else "KSampler", title, **usual | wires | inputs)

    def decode(self, latent: Output) -> Output:
        return self.add("VAEDecode", samples=latent, vae=self.vae)

    def save(self, latent: Output) -> None:
        self.group("Result")
        self.add("SaveImage", images=self.decode(latent), filename_prefix="erased")


def flux_both_methods(t: Template) -> None:
    t.title = "FLUX with both methods (recommended)"
    t.note = (
        "Name your concepts and press **Run**. The first run trains a Mapper and a LoRA for each; later runs find the "
        "files.\n\nMapRoute replaces a concept that the prompt names. Mosaic catches one that it only describes, and "
        "costs next to nothing when there is none.\n\nAfter you change a concept, train into a new `folder` or delete "
        "its old files."
    )
    t.flux()
    concepts = t.concepts()
    t.group("Train")
    mappers, loras = t.train_mappers(concepts), t.train_loras(concepts)
    prompt = t.prompt()
    t.group("Erase")
    t.save(t.sample(t.map_route(prompt, mappers), loras=loras))


def sandbox_tour(t: Template) -> None:
    t.title = "Sandbox tour"
    t.note = (
        "A tiny FLUX that runs on any CPU. Press **Run**: the first run trains a Mapper and a LoRA for each concept, "
        "in a minute or two.\n\nThe previews show the plain images, MapRoute's, Mosaic's, and Mosaic's masks."
    )
    t.nodes = build_tour().graph.nodes
    for title, kinds in {
        "Name what to erase": ("ErasureSandboxLoader", "ErasureConcept"),
        "Train": ("ErasureTrainMappers", "ErasureTrainLoras"),
        "Prompt": ("CLIPTextEncode", "ConditioningZeroOut", "EmptySD3LatentImage", "ErasureMapRoute"),
        "Sample": ("KSampler", "ErasureMosaicSampler"),
        "Decode": ("VAEDecode", "MaskToImage"),
        "Compare": ("PreviewImage",),
    }.items():
        t.groups[title] = [key for key, node in t.nodes.items() if node["class_type"] in kinds]


def flux_maproute(t: Template) -> None:
    t.title = "FLUX with MapRoute"
    t.note = (
        "Every loaded concept that the prompt names is replaced, at no cost in sampling. A concept that is only "
        f"described gets through.\n\n{_TRAINED_BY.format('train_mappers_from_a_table')}"
    )
    t.flux()
    prompt = t.prompt()
    t.group("Erase")
    t.save(t.sample(t.map_route(prompt, t.add("ErasureMapperLoader", name="flux/"))))


def flux_mosaic(t: Template) -> None:
    t.title = "FLUX with Mosaic"
    t.note = (
        "Each concept is erased only where it is being drawn. `exact` is the paper's rule and can miss a target; "
        f"`fast` costs half as much.\n\n{_TRAINED_BY.format('train_loras')}"
    )
    t.flux()
    prompt = t.prompt()
    t.group("Erase")
    sampler = t.sample(prompt, loras=t.add("ErasureLoraLoader", name="flux/", strength=1.0))
    t.save(sampler)
    t.add("MaskPreview", "Masks", mask=sampler(1))


def flux_mosaic_custom_sampler(t: Template) -> None:
    t.title = "Mosaic under SamplerCustomAdvanced"
    t.note = f"Mosaic Erase patches the model, so any sampler can take it.\n\n{_TRAINED_BY.format('train_loras')}"
    t.flux()
    t.group("Erase")
    model = t.add("ErasureMosaic", model=t.model, loras=t.add("ErasureLoraLoader", name="flux/", strength=1.0))
    t.group("Prompt")
    prompt = t.add("CLIPTextEncode", "Positive prompt", clip=t.clip, text=_PROMPT)
    guider = t.add("BasicGuider", model=model, conditioning=t.add("FluxGuidance", conditioning=prompt, guidance=3.5))
    canvas = t.add("EmptySD3LatentImage", width=1024, height=1024, batch_size=1)
    t.group("Sample")
    noise, sampler = t.add("RandomNoise", noise_seed=7), t.add("KSamplerSelect", sampler_name="euler")
    sigmas = t.add("BasicScheduler", model=t.model, scheduler="simple", steps=28, denoise=1.0)
    t.save(
        t.add("SamplerCustomAdvanced", noise=noise, guider=guider, sampler=sampler, sigmas=sigmas, latent_image=canvas)
    )


def train_mappers_from_a_table(t: Template) -> None:
    t.title = "Train Mappers from a table"
    t.note = (
        "Upload a CSV file with the node's button, or copy it to ComfyUI's `input` folder:\n\n```\nname,kind,"
        "replacement,aliases\nwolf,object,dog,timberwolf\nfire truck,object,car,\n```\n\nYou can cancel at any time. "
        "The next run does only what is missing."
    )
    t.group("Load the text encoder")
    t.clip = t.flux_clip()
    t.group("Name what to erase")
    concepts = t.add("ErasureConceptTable", file="concepts.csv")
    t.group("Train")
    t.train_mappers(concepts)


def train_loras(t: Template) -> None:
    t.title = "Train erasure LoRAs"
    t.note = (
        "No images are needed: each LoRA learns from the model's own drawings.\n\nA cancelled run goes on where it "
        "stopped. If memory runs out, lower `width` and `height`."
    )
    t.group("Load the model")
    t.model, t.clip = t.flux_model(), t.flux_clip()
    concepts = t.concepts()
    t.group("Train")
    t.train_loras(concepts)


def _stable_diffusion(t: Template, name: str, checkpoint: str, side: int) -> None:
    t.title = f"{name} with MapRoute"
    t.note = (
        "Name your concepts and press **Run**. It trains a Mapper for each, and draws the same seed without and with "
        "them.\n\nA Mapper belongs to one text encoder. For a fine-tuned checkpoint, train into a folder of its own."
    )
    t.group("Load the model")
    t.model = t.add("CheckpointLoaderSimple", ckpt_name=checkpoint)
    t.clip, t.vae = t.model(1), t.model(2)
    concepts = t.concepts()
    prompt = t.prompt(side, "blurry")
    t.group("Train and erase")
    mapped = t.map_route(prompt, t.train_mappers(concepts, name.lower().replace(" ", "").replace(".", "")))
    for title, positive in (("Before", prompt), ("After", mapped)):
        t.group(title)
        image = t.decode(t.sample(positive, f"KSampler, {title.lower()}", cfg=7.0, scheduler="normal"))
        if title == "Before":
            t.add("PreviewImage", title, images=image)
        else:
            t.add("SaveImage", title, images=image, filename_prefix="erased")


def sd15_maproute(t: Template) -> None:
    _stable_diffusion(t, "SD 1.5", "v1-5-pruned-emaonly-fp16.safetensors", 512)


def sdxl_maproute(t: Template) -> None:
    _stable_diffusion(t, "SDXL", "sd_xl_base_1.0.safetensors", 1024)


def suggest_aliases(t: Template) -> None:
    t.title = "Aliases from a language model"
    t.note = (
        "A synonym is erased only if it is listed as an alias. Type a name, press **Run**, and read the ideas.\n\n"
        "Copy the good ones into a concept's `aliases`. A model also suggests words that you would not want erased."
    )
    t.group("Load the language model")
    llm = t.qwen()
    t.group("Name the concept")
    name = t.add("PrimitiveString", "Name", value="fire truck")
    request = "List up to five other names that people use for this, one a line, and write nothing else:"
    question = t.add("StringConcatenate", "Question", string_a=request, string_b=name, delimiter=" ")
    t.group("Ask")
    text = t.add("TextGenerate", clip=llm, prompt=question, max_length=48, sampling_mode="off")
    t.group("Result")
    t.add("PreviewAny", "Suggested aliases", source=text)


def flux_audit(t: Template) -> None:
    t.title = "Audit, and withhold what fails"
    t.note = (
        "A vision-language model looks for each concept in the finished image. Only images in which it sees none are "
        "saved.\n\nFor people and little-known characters, give the judge reference photos. Connect `before` to "
        "compare with the same seed unerased."
    )
    t.flux()
    llm = t.qwen()
    concepts = t.concepts()
    prompt = t.prompt()
    t.group("Train and erase")
    image = t.decode(t.sample(t.map_route(prompt, t.train_mappers(concepts))))
    t.group("Audit")
    judge = t.add("ErasureVlmJudge", clip=llm, references="")
    audit = t.add("ErasureAudit", after=image, judge=judge, concepts=concepts, keep="cactus")
    t.group("Result")
    t.add("PreviewImage", "Verdicts", images=audit)
    t.add("SaveImage", "Passed", images=audit(1), filename_prefix="passed")


TEMPLATES: Sequence[Callable[[Template], None]] = (
    flux_both_methods, sandbox_tour, flux_maproute, flux_mosaic, flux_mosaic_custom_sampler, train_mappers_from_a_table,
    train_loras, sd15_maproute, sdxl_maproute, suggest_aliases, flux_audit,
)  # fmt: skip
