"""Mosaic as a patch on a MODEL, which any of the host's samplers can take."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import comfy.model_management
import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from torch import Tensor

from nodes import KSampler  # the host's module of that name

from ..maproute.mapper import Mapper
from ..mosaic.branches import Library
from ..mosaic.choice import Choice, choose, rewritten
from ..mosaic.lora import Delta, Lora
from ..mosaic.sampling import MosaicSettings, Picks, Run
from ..mosaic.trace import Place
from ..reporting.errors import ErasureError
from ..routing.prompt import split_batch
from . import probe
from .adapters import Adapter, attached
from .editor import Live
from .layers import deltas_of, require_flux

_KEY = "erasure_mosaic"


class _Wrapper:
    """Stands around `apply_model` for one run. That is outside compiled code and step caches, and inside ControlNet."""

    def __init__(
        self, guider: Any, run: Run, library: Library, deltas: Mapping[Lora, Sequence[Delta]], every: bool,
        live: Live | None,
    ) -> None:  # fmt: skip
        self._guider, self._run, self._library, self._deltas, self._every = guider, run, library, deltas, every
        self._choices: dict[object, list[Choice]] = {}
        self._adapters: dict[tuple[Lora, torch.device], Adapter] = {}
        self._live, self.called = live, False

    def _rows(
        self, model: Any, x: Tensor, text: Tensor, pooled: Tensor | None, keys: Sequence[object]
    ) -> tuple[list[Choice], list[Place]]:
        """The host batches several conditionings into one call, each as a chunk of rows under its own uuid."""
        conds = {cond["uuid"]: cond for group in self._guider.conds.values() for cond in group}
        positive = {cond["uuid"] for role, group in self._guider.conds.items() if role != "negative" for cond in group}
        choices, places, size = [], [], len(text) // len(keys)
        for index, key in enumerate(keys):
            if key not in self._choices:
                chunk = slice(index * size, (index + 1) * size)
                inputs = text[chunk], None if pooled is None else pooled[chunk]
                if key in conds and key not in positive:
                    self._choices[key] = [Choice(prompt) for prompt in split_batch(*inputs)]
                else:
                    looker = partial(probe.looker, self._guider.model_patcher, model, x, self._deltas)
                    self._choices[key] = choose(self._library, *inputs, self._every, looker)
            choices += self._choices[key]
            corner = (conds.get(key, {}).get("area") or (0, 0))[-2:]
            places += [Place(image, *corner) for image in range(size)]
        return choices, places

    def _adapter(self, lora: Lora, model: Any, device: torch.device) -> Adapter:
        if (lora, device) not in self._adapters:
            self._adapters[lora, device] = Adapter(self._deltas[lora], device, model.get_dtype_inference())
        return self._adapters[lora, device]

    def __call__(
        self, executor: Any, x: Tensor, sigma: Tensor, concat: Any, text: Tensor, control: Any,
        options: dict[str, Any], *args: Any, **extra: Any,
    ) -> Tensor:  # fmt: skip
        self.called, model = True, executor.class_obj
        choices, places = self._rows(model, x, text, extra.get("y"), options["uuids"])
        picks = [choice.picks for choice in choices]
        if not any(picks):
            return executor(x, sigma, concat, text, control, options, *args, **extra)
        loras = {pick.eraser.lora: None for row in picks for pick in row}
        adapters = {lora: self._adapter(lora, model, x.device) for lora in loras if lora}

        def denoise(on: Picks, branch: str | None) -> Tensor:
            comfy.model_management.throw_exception_if_processing_interrupted()
            for lora, adapter in adapters.items():
                adapter.gate = x.new_tensor([any(pick.eraser.lora is lora for pick in row) for row in on])
            rows, pooled, mask = rewritten(choices, on, text, extra.get("y"), extra.get("attention_mask"))
            own = extra | {key: value for key, value in (("y", pooled), ("attention_mask", mask)) if value is not None}
            # A step cache keeps one residual for each uuid, and adds it to x in place.
            uuids = [key if branch is None else uuid.uuid5(key, branch) for key in options["uuids"]]
            return executor(x.clone(), sigma, concat, rows, control, options | {"uuids": uuids}, *args, **own)

        with attached(model, adapters.values()):
            denoised = self._run.denoise(denoise, picks, places, sigma)
        if self._live:
            self._live(lambda: {"masks": self._run.trace.pictures(latest_only=True)})
        return denoised

    def require_ran(self) -> None:
        for lora in dict.fromkeys(lora for lora, _ in self._adapters):
            ran = [adapter.ran.cpu() for key, adapter in self._adapters.items() if key[0] is lora]
            if not torch.stack(ran).any(0).all():
                raise ErasureError(
                    f"{lora.source} was chosen but its layers never ran, so {lora.name!r} was not erased. Remove the "
                    "node that fuses, replaces or caches the model's blocks, or use MapRoute."
                )


def patch(
    model: Any, loras: Sequence[Lora], mappers: Sequence[Mapper], settings: MosaicSettings, done: Callable[[Run], None],
    panel: str | None = None,
) -> Any:  # fmt: skip
    """A clone of the model that erases while it samples. `done` gets each run as it ends; `panel` is a node's id."""
    library = Library(loras, mappers)
    require_flux(model)
    deltas = deltas_of(model.model, loras)
    token = model.model.diffusion_model.patch_size

    def around_run(
        executor: Any, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        # The patched model is cached and sampled from again, so all state belongs to the run.
        guider = executor.class_obj
        run = Run(library.erasers, settings, sigmas, (len(noise), *noise.shape[-2:]), token)
        wrapper = _Wrapper(guider, run, library, deltas, settings.branches == "all", Live(panel) if panel else None)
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
    model: Any, loras: Sequence[Lora], mappers: Sequence[Mapper], settings: MosaicSettings, inputs: Mapping[str, Any],
    panel: str | None = None,
) -> tuple[dict[str, Any], Tensor, Run]:  # fmt: skip
    """The patch plus the stock KSampler, which takes `inputs`. Gives the latent, full-size masks and the run."""
    runs: list[Run] = []
    (latent,) = KSampler().sample(patch(model, loras, mappers, settings, runs.append, panel), **inputs)
    if not runs:
        raise ErasureError("The sampler made no step, so nothing was erased. Raise denoise.")
    scale = model.get_model_object("latent_format").spacial_downscale_ratio
    return latent, runs[0].trace.shares().repeat_interleave(scale, 1).repeat_interleave(scale, 2), runs[0]
