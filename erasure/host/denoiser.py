"""One call of the model under Mosaic: look up the prompts' plans, run the step's passes, and blend them."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import comfy.model_management
import torch
from torch import Tensor

from ..mosaic.lora import Lora
from ..mosaic.plan import Planner, PromptPlan
from ..mosaic.sampling import Run
from ..mosaic.steps import BatchItem, ForwardPass
from ..mosaic.trace import Place
from ..routing.prompt import EncodedPrompt, join_batch, split_batch
from ..storage.digests import tensor_digest
from .editor import Live
from .layers import LayerChange
from .lora_switch import Gates, LoraSwitch
from .probe import HostProber

FUNCTION_WRAPPER = "model_function_wrapper"
_TEXT, _POOLED, _MASK = "c_crossattn", "y", "attention_mask"
_HOST_UUIDS = "erasure_host_uuids"
"""The transformer option that keeps the conditionings' own uuids, for a second Mosaic on the same model."""

Call = dict[str, Any]
"""What the host hands a model function wrapper: the latents under "input", their noise levels under "timestep", and
the keyword arguments of `apply_model` under "c"."""


def _with_prompts(conds: Mapping[str, Any], prompts: Sequence[EncodedPrompt]) -> dict[str, Any]:
    """Return the keyword arguments of `apply_model` with those prompts in place of the user's."""
    joined = join_batch(prompts, conds[_TEXT], conds.get(_POOLED), conds.get(_MASK))
    replaced = {key: value for key, value in zip((_TEXT, _POOLED, _MASK), joined, strict=True) if value is not None}
    return {**conds, **replaced}


def _gates(items: Sequence[BatchItem], forward_pass: ForwardPass) -> Gates:
    """Return a gate for every LoRA of the batch. All stay attached in every pass, or compiled code would be redone."""
    loras = {branch.concept.lora: None for item in items for branch in item.plan.branches}
    return {
        lora: [any(branch.concept.lora is lora for branch in branches) for branches in forward_pass.branches]
        for lora in loras
        if lora is not None
    }


class Denoiser:
    """The model function wrapper of one sampling run.

    It stands outside any such wrapper that the model already has. Tiling packs cut the latent there, so each branch
    is tiled as the base is, and the masks are computed on the whole image. ControlNet runs before it, once for all
    branches.
    """

    def __init__(
        self,
        guider: Any,
        run: Run,
        planner: Planner,
        changes: Mapping[Lora, Sequence[LayerChange]],
        live: Live | None,
    ) -> None:
        self._guider, self._run, self._planner, self._changes, self._live = guider, run, planner, changes, live
        self._inner_wrapper = guider.model_options.get(FUNCTION_WRAPPER)
        self._plans: dict[uuid.UUID, list[PromptPlan]] = {}
        self.switch = LoraSwitch(changes)
        self.was_called = False

    def __call__(self, apply_model: Callable[..., Tensor], call: Call) -> Tensor:
        """Return the clean latents [batch, C, H, W] that the model predicts once the concepts are erased."""
        self.was_called = True
        # With several GPUs, each has its own copy of the model.
        model = getattr(apply_model, "__self__", self._guider.model_patcher.model)
        items = self._batch_items(model, call)
        if not any(item.plan.branches for item in items):
            return self._forward(apply_model, call, {})

        step = self._run.begin_step(items, float(call["timestep"].max()))
        denoised = [self._run_pass(apply_model, call, items, forward_pass) for forward_pass in step.passes()]
        blended = self._run.finish_step(step, denoised, call["timestep"])
        if self._live:
            self._live(lambda: {"masks": self._run.trace.pictures(latest_only=True)})
        return blended

    def _batch_items(self, model: Any, call: Call) -> list[BatchItem]:
        """Find each latent's plan and place. The host batches several conditionings, each with a latent per image."""
        areas = {cond["uuid"]: cond.get("area") for group in self._guider.conds.values() for cond in group}
        options = call["c"]["transformer_options"]
        keys, host_keys = options["uuids"], options.get(_HOST_UUIDS, options["uuids"])
        images = len(call["input"]) // len(keys)
        items = []
        for index, (key, host_key) in enumerate(zip(keys, host_keys, strict=True)):
            if key not in self._plans:
                chunk = slice(index * images, (index + 1) * images)
                pooled = call["c"].get(_POOLED)
                prompts = split_batch(call["c"][_TEXT][chunk], None if pooled is None else pooled[chunk])
                self._plans[key] = self._plan(model, call["input"], host_key, prompts)
            top, left = (areas.get(host_key) or (0, 0))[-2:]
            items += [BatchItem(plan, Place(image, top, left)) for image, plan in enumerate(self._plans[key])]
        return items

    def _is_negative(self, key: uuid.UUID) -> bool:
        roles = {role for role, group in self._guider.conds.items() if any(cond["uuid"] == key for cond in group)}
        return roles == {"negative"}

    def _plan(self, model: Any, x: Tensor, key: uuid.UUID, prompts: Sequence[EncodedPrompt]) -> list[PromptPlan]:
        """Plan one conditioning's prompts. Most batches repeat one prompt, which is planned only once."""
        if self._is_negative(key):
            return [PromptPlan(prompt) for prompt in prompts]
        digests = [tensor_digest(prompt.hidden_states, prompt.pooled) for prompt in prompts]
        plans = {}
        for digest, prompt in dict(zip(digests, prompts, strict=True)).items():
            prober = HostProber(model, self._changes, x, prompt, (self._guider.model_patcher.patches_uuid, digest))
            plans[digest] = self._planner.plan(prompt, prober)
        return [plans[digest] for digest in digests]

    def _run_pass(
        self, apply_model: Callable[..., Tensor], call: Call, items: Sequence[BatchItem], forward_pass: ForwardPass
    ) -> Tensor:
        comfy.model_management.throw_exception_if_processing_interrupted()
        conds = call["c"]
        prompts = [item.plan.prompt_for(branches) for item, branches in zip(items, forward_pass.branches, strict=True)]
        if any(prompt is not item.plan.prompt for item, prompt in zip(items, prompts, strict=True)):
            conds = _with_prompts(conds, prompts)
        # A step cache keeps one residual for each uuid, and adds it to the latent in place. So each pass gets uuids of
        # its own, and a copy of the latent.
        if forward_pass.name is not None:
            options = conds["transformer_options"]
            uuids = [uuid.uuid5(key, forward_pass.name) for key in options["uuids"]]
            conds = conds | {"transformer_options": {_HOST_UUIDS: options["uuids"], **options, "uuids": uuids}}
        own_call = call | {"input": call["input"].clone(), "c": conds}
        return self._forward(apply_model, own_call, _gates(items, forward_pass))

    def _forward(self, apply_model: Callable[..., Tensor], call: Call, gates: Gates) -> Tensor:
        """Run the model as the host would have, with those LoRAs."""
        x = call["input"]
        if self._inner_wrapper is None:
            return apply_model(x, call["timestep"], **self.switch.with_gates(call["c"], gates))
        numbered = torch.arange(len(x), device=x.device)
        return self._inner_wrapper(apply_model, call | {"c": self.switch.with_gates(call["c"], gates, numbered)})
