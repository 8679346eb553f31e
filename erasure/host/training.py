"""Backpropagation through the FLUX that ComfyUI has loaded, which is left exactly as it was."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import comfy.model_management
import comfy.samplers
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..mosaic.lora import Lora
from ..mosaic.model import TextInputs
from ..mosaic.probing import ProbePass
from ..reporting.errors import ErasureError
from . import encoder, passes
from .adapters import Adapter, attached
from .layers import Layers, require_flux
from .overrides import around_forward

_REMEDY = "Load it from safetensors, in bf16 or fp8, with the stock loader. The LoRAs then work on this one too."


def _ordinary(tensor: Any) -> Tensor:
    """Return a new tensor on the same storage. Unlike a weight loaded in inference mode, backward can use it."""
    if hasattr(tensor, "__tensor_flatten__"):  # a quantised weight is a wrapper around its data and its scales
        names, context = tensor.__tensor_flatten__()
        parts = {name: _ordinary(getattr(tensor, name)) for name in names}
        return tensor.__tensor_unflatten__(parts, context, tensor.shape, tensor.stride())
    if type(tensor) not in (Tensor, nn.Parameter):
        raise ErasureError(f"A model with {type(tensor).__name__} weights, such as GGUF, cannot be trained. {_REMEDY}")
    twin = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return twin.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


def _on_copy(forward: Callable[..., Tensor], x: Tensor) -> Tensor:
    """Give a LayerNorm a copy of its input.

    The blocks add their residuals in place to the tensor that it saved, which would make the gradient silently wrong.
    """
    return forward(x.clone() if torch.is_grad_enabled() else x)


def _checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a block so that backward recomputes its activations. It gets copies, since it changes its inputs in place."""
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    kwargs["transformer_options"] = dict(kwargs["transformer_options"])  # the host changes it from block to block

    def on_copies() -> Any:
        streams = {name: kwargs[name].clone() for name in ("img", "txt") if name in kwargs}
        return forward(*(stream.clone() for stream in args), **kwargs | streams)

    return checkpoint(on_copies, use_reentrant=False)


@contextmanager
def differentiable(flux: nn.Module, checkpointing: bool) -> Iterator[None]:
    """Let gradients flow through the model inside the block, wherever `torch.enable_grad` asks for them."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.callback(setattr, comfy.model_management, "in_training", comfy.model_management.in_training)
        comfy.model_management.in_training = True  # the host's fused kernels have no backward
        for module in flux.modules():
            for name, weight in module._parameters.items():
                if weight is not None and (weight.is_inference() or weight.requires_grad):
                    stack.callback(module._parameters.__setitem__, name, weight)
                    module._parameters[name] = _ordinary(weight)  # type: ignore[assignment]
            if isinstance(module, nn.LayerNorm):
                stack.enter_context(around_forward(module, _on_copy))
        if checkpointing:
            for blocks in ("double_blocks", "single_blocks"):
                for block in flux.get_submodule(blocks).children():
                    stack.enter_context(around_forward(block, _checkpointed))
        yield


class HostFlux:
    """A MODEL and its CLIP as a `mosaic.model.TrainableModel`, where the methods are described."""

    def __init__(self, model: Any, clip: Any, checkpointing: bool = True) -> None:
        require_flux(model)
        if model.model.model_config.optimizations.get("fp8"):
            raise ErasureError(
                "The weight_dtype fp8_e4m3fn_fast has no gradient. Load the model as fp8_e4m3fn to train."
            )
        self._source, self._clip, self._checkpointing = model, clip, checkpointing
        self._patcher: Any = None
        self._layers = Layers(model.model)
        self.name = type(model.model).__name__
        self.device = model.load_device

    def layer_sizes(self, pattern: str) -> dict[str, tuple[int, int]]:
        sizes = {}
        for name in map(pattern.format, count()) if "{}" in pattern else [pattern]:
            linear = self._layers.named(name)
            if linear is None:
                break
            sizes[name] = linear.outputs, linear.inputs
        return sizes

    def latent_shape(self, width: int, height: int) -> tuple[int, ...]:
        return passes.latent_shape(self._source.model, width, height)

    def sigmas(self, steps: int) -> Tensor:
        return comfy.samplers.calculate_sigmas(self._source.get_model_object("model_sampling"), "simple", steps)

    def encode(self, text: str) -> TextInputs:
        comfy.model_management.throw_exception_if_processing_interrupted()
        inputs = encoder.conditioning(self._clip, text)
        width, wanted = inputs["cond"].shape[-1], self._source.model.diffusion_model.txt_in.in_features
        if width != wanted:
            raise ErasureError(
                f"This CLIP's width is {width} and the model takes {wanted}. Connect the model's own CLIP."
            )
        return inputs

    @contextmanager
    def loaded(self) -> Iterator[None]:
        try:
            if self._patcher is None:
                # Dynamic VRAM streams weights through buffers that are reused before backward reads them.
                self._patcher = self._source.clone(disable_dynamic=True)
            comfy.model_management.load_models_gpu([self._patcher], force_full_load=True)
            with differentiable(self._patcher.model.diffusion_model, self._checkpointing):
                yield
        except RuntimeError as error:
            if comfy.model_management.is_oom(error):
                raise ErasureError(
                    "Training ran out of memory. Lower width and height, leave checkpointing on, or load the model "
                    "in fp8. A rerun goes on where this one stopped."
                ) from error
            raise ErasureError(f"This model cannot be trained through ({error}). {_REMEDY}") from error

    def embed_text(self, hidden_states: Tensor) -> Tensor:
        model = self._patcher.model
        return model.diffusion_model.txt_in(hidden_states.to(self.device, model.get_dtype_inference())).float().cpu()

    def velocity(self, x: Tensor, sigma: Tensor, text: TextInputs) -> Tensor:
        return passes.velocity(self._patcher.model, x.to(self.device), sigma, text)

    def probe_pass(self, x: Tensor, text: TextInputs) -> ProbePass:
        return passes.probe_pass(self._patcher.model, x.to(self.device), text)

    def velocity_and_attention(self, x: Tensor, sigma: Tensor, text: TextInputs, span: slice) -> tuple[Tensor, Tensor]:
        return passes.velocity_and_attention(self._patcher.model, x.to(self.device), sigma, text, span)

    @contextmanager
    def with_lora(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        changes = self._layers.changes(Lora("The LoRA in training", tensors))
        with attached(self._patcher.model, [Adapter(changes, self.device, torch.float32)]):
            yield
