"""Mosaic as a patch on a MODEL, which any of the host's samplers can take."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import comfy.model_management
import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from torch import Tensor

from nodes import KSampler  # the host's module of that name

from ..errors import ErasureError
from ..maproute.mapper import Mapper
from ..maproute.routing import rewrite
from ..mosaic.branches import Eraser, Pick, choose, erasers
from ..mosaic.lora import Lora
from ..mosaic.sampling import MosaicSettings, Picks, Place, Run
from .adapters import Adapter, Delta, Layers, attached, require_effect, require_flux

_KEY = "erasure_mosaic"


class _Wrapper:
    """Stands around `apply_model` for one run. That is outside compiled code and step caches, and inside ControlNet."""

    def __init__(
        self, guider: Any, run: Run, library: Sequence[Eraser], deltas: Mapping[Lora, Sequence[Delta]], every: bool
    ) -> None:
        self._guider, self._run, self._library, self._deltas, self._every = guider, run, library, deltas, every
        self._picks: dict[object, list[list[Pick]]] = {}
        self._adapters: dict[tuple[Lora, torch.device], Adapter] = {}
        self.called = False

    def _rows(self, text: Tensor, options: dict[str, Any]) -> tuple[Picks, list[Place]]:
        """The host batches several conditionings into one call, each as a chunk of rows under its own uuid."""
        conds = {cond["uuid"]: cond for group in self._guider.conds.values() for cond in group}
        positive = {cond["uuid"] for role, group in self._guider.conds.items() if role != "negative" for cond in group}
        picks, places = [], []
        for key, chunk in zip(options["uuids"], text.chunk(len(options["uuids"])), strict=True):
            if key not in self._picks:
                negative = key in conds and key not in positive
                self._picks[key] = [
                    [] if negative else choose(self._library, rows, self._every) for rows in chunk.cpu()
                ]
            picks += self._picks[key]
            corner = (conds.get(key, {}).get("area") or (0, 0))[-2:]
            places += [Place(image, *corner) for image in range(len(chunk))]
        return picks, places

    def _adapter(self, lora: Lora, model: Any, device: torch.device) -> Adapter:
        if (lora, device) not in self._adapters:
            self._adapters[lora, device] = Adapter(self._deltas[lora], device, model.get_dtype_inference())
        return self._adapters[lora, device]

    def __call__(
        self, executor: Any, x: Tensor, sigma: Tensor, concat: Any, text: Tensor, control: Any,
        options: dict[str, Any], *args: Any, **extra: Any,
    ) -> Tensor:  # fmt: skip
        self.called = True
        picks, places = self._rows(text, options)
        if not any(picks):
            return executor(x, sigma, concat, text, control, options, *args, **extra)
        model = executor.class_obj
        loras = {pick.eraser.lora: None for row in picks for pick in row}
        adapters = {lora: self._adapter(lora, model, x.device) for lora in loras if lora}

        def denoise(on: Picks, branch: str | None) -> Tensor:
            comfy.model_management.throw_exception_if_processing_interrupted()
            for lora, adapter in adapters.items():
                adapter.gate = x.new_tensor([any(pick.eraser.lora is lora for pick in row) for row in on])
            routed = [
                [(pick.eraser.mapper, pick.route) for pick in row if pick.eraser.mapper and pick.route] for row in on
            ]
            rows, pooled = rewrite(text, extra.get("y"), routed)
            # A step cache keeps one residual for each uuid, and adds it to x in place.
            uuids = [key if branch is None else uuid.uuid5(key, branch) for key in options["uuids"]]
            own = extra if pooled is None else extra | {"y": pooled}
            return executor(x.clone(), sigma, concat, rows, control, options | {"uuids": uuids}, *args, **own)

        with attached(model, adapters):
            return self._run.denoise(denoise, picks, places, sigma)

    def require_ran(self) -> None:
        for lora in dict.fromkeys(lora for lora, _ in self._adapters):
            ran = [adapter.ran.cpu() for key, adapter in self._adapters.items() if key[0] is lora]
            if not torch.stack(ran).any(0).all():
                raise ErasureError(
                    f"{lora.source} was chosen but its layers never ran, so {lora.name!r} was not erased. Remove the "
                    "node that fuses, replaces or caches the model's blocks, or use MapRoute."
                )


def patch(
    model: Any, loras: Sequence[Lora], mappers: Sequence[Mapper], settings: MosaicSettings, done: Callable[[Run], None]
) -> Any:
    """A clone of the model that erases while it samples. `done` gets each run as it ends."""
    library = erasers(loras, mappers)
    require_flux(model)
    layers = Layers(model.model)
    deltas = {lora: layers.deltas(lora) for lora in loras}
    for lora in loras:
        require_effect(lora, deltas[lora])
    token = model.model.diffusion_model.patch_size

    def around_run(
        executor: Any, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        # The patched model is cached and sampled from again, so all state belongs to the run.
        guider = executor.class_obj
        run = Run(library, settings, sigmas, (len(noise), *noise.shape[-2:]), token)
        wrapper = _Wrapper(guider, run, library, deltas, settings.branches == "all")
        add_wrapper_with_key(WrappersMP.APPLY_MODEL, _KEY, wrapper, guider.model_options, is_model_options=True)
        samples = executor(noise, latent, sampler, sigmas, *args, **kwargs)
        if len(sigmas) > 1 and not wrapper.called:
            raise ErasureError("This sampler skips the model's patches, so nothing was erased. Use a stock one.")
        done(run)
        wrapper.require_ran()
        return samples

    patched = model.clone()
    patched.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, _KEY, around_run)
    return patched


def sample(
    model: Any, loras: Sequence[Lora], mappers: Sequence[Mapper], settings: MosaicSettings, inputs: Mapping[str, Any]
) -> tuple[dict[str, Any], Tensor, dict[str, Any]]:
    """The patch plus the stock KSampler, which takes `inputs`. Gives the latent, full-size masks and the report."""
    runs: list[Run] = []
    (latent,) = KSampler().sample(patch(model, loras, mappers, settings, runs.append), **inputs)
    if not runs:
        raise ErasureError("The sampler made no step, so nothing was erased. Raise denoise.")
    scale = model.get_model_object("latent_format").spacial_downscale_ratio
    return latent, runs[0].masks().repeat_interleave(scale, 1).repeat_interleave(scale, 2), runs[0].report()
