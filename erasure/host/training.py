"""Backpropagation through the FLUX that ComfyUI has loaded, which is left exactly as it was."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count, takewhile
from typing import Any

import comfy.model_management
import comfy.samplers
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..errors import ErasureError
from ..mosaic.lora import Lora
from . import encoder
from .adapters import Adapter, Layers, attached, require_flux
from .overrides import around_forward


def _ordinary(tensor: Tensor) -> Tensor:
    """Weights loaded in inference mode cannot be saved for backward. A new tensor on the same storage can."""
    if type(tensor.data) is not Tensor:  # quantised weights have no single storage
        return tensor.clone()
    twin = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return twin.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


def _on_copy(forward: Callable[..., Tensor], x: Tensor) -> Tensor:
    """The blocks add residuals in place to what LayerNorm saved. Under checkpointing the gradient is silently wrong."""
    return forward(x.clone() if torch.is_grad_enabled() else x)


def _checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    kwargs["transformer_options"] = dict(kwargs["transformer_options"])  # the host changes it from block to block

    def on_copies() -> Any:
        streams = {name: kwargs[name].clone() for name in ("img", "txt") if name in kwargs}
        return forward(*(stream.clone() for stream in args), **kwargs | streams)

    return checkpoint(on_copies, use_reentrant=False)


@contextmanager
def differentiable(flux: nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.callback(setattr, comfy.model_management, "in_training", comfy.model_management.in_training)
        comfy.model_management.in_training = True  # the host's fused kernels have no backward
        for module in flux.modules():
            for name, weight in module._parameters.items():
                if weight is not None and (weight.is_inference() or weight.requires_grad):
                    stack.callback(module._parameters.__setitem__, name, weight)
                    module._parameters[name] = nn.Parameter(_ordinary(weight), requires_grad=False)
            if isinstance(module, nn.LayerNorm):
                stack.enter_context(around_forward(module, _on_copy))
        for blocks in ("double_blocks", "single_blocks"):
            for block in flux.get_submodule(blocks).children():
                stack.enter_context(around_forward(block, _checkpointed))
        yield


class HostFlux:
    """A MODEL and its CLIP, as `mosaic.lessons.Flux`."""

    def __init__(self, model: Any, clip: Any) -> None:
        require_flux(model)
        if model.model.model_config.optimizations.get("fp8"):
            raise ErasureError(
                "The weight_dtype fp8_e4m3fn_fast has no gradient. Load the model as fp8_e4m3fn to train."
            )
        self._source, self._clip = model, clip
        self._patcher: Any = None
        self._layers = Layers(model.model)
        self.name = type(model.model).__name__
        self.device = model.load_device

    def layer_sizes(self, pattern: str) -> dict[str, tuple[int, int]]:
        shapes = takewhile(bool, (self._layers.named(pattern.format(block)) for block in count()))
        return {pattern.format(block): (shape[2], shape[3]) for block, shape in enumerate(shapes) if shape}

    def latent_shape(self, width: int, height: int) -> tuple[int, ...]:
        latents = self._source.get_model_object("latent_format")
        return 1, latents.latent_channels, *(side // latents.spacial_downscale_ratio for side in (height, width))

    def sigmas(self, steps: int) -> Tensor:
        return comfy.samplers.calculate_sigmas(self._source.get_model_object("model_sampling"), "simple", steps)

    def encode(self, text: str) -> dict[str, Any]:
        comfy.model_management.throw_exception_if_processing_interrupted()
        prompt = encoder.conditioning(self._clip, text)
        width, wanted = prompt["cond"].shape[-1], self._source.model.diffusion_model.txt_in.in_features
        if width != wanted:
            raise ErasureError(
                f"This CLIP's width is {width} and the model takes {wanted}. Connect the model's own CLIP."
            )
        return prompt

    @contextmanager
    def loaded(self) -> Iterator[None]:
        if self._patcher is None:
            # Dynamic VRAM streams weights through buffers that are reused before backward reads them.
            self._patcher = self._source.clone(disable_dynamic=True)
        try:
            comfy.model_management.load_models_gpu([self._patcher], force_full_load=True)
            with differentiable(self._patcher.model.diffusion_model):
                yield
        except comfy.model_management.OOM_EXCEPTION as error:
            comfy.model_management.raise_non_oom(error)
            raise ErasureError(
                "Training ran out of memory. Lower width and height, or load the model in fp8."
            ) from error

    def velocity(self, x: Tensor, sigma: Tensor, prompt: dict[str, Any]) -> Tensor:
        comfy.model_management.throw_exception_if_processing_interrupted()
        model, x, sigma = self._patcher.model, x.to(self.device), sigma.to(self.device).view(1)
        conds = model.extra_conds(**prompt, cross_attn=prompt["cond"], noise=x, device=self.device)
        inputs = {key: cond.cond.to(self.device, copy=True) for key, cond in conds.items()}
        return (x - model.apply_model(x, sigma, transformer_options={}, **inputs)) / sigma

    @contextmanager
    def wearing(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        lora = Lora("The LoRA in training", tensors)
        with attached(self._patcher.model, {lora: Adapter(self._layers.deltas(lora), self.device, torch.float32)}):
            yield
