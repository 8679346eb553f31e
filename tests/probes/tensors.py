import hashlib
import time
from pathlib import Path

import comfy.model_base
import comfy.model_management
import comfy.model_patcher
import comfy.supported_models
import folder_paths
import torch
from PIL import Image

from .registry import keep, node


@node({"value": "*"})
def ProbeSave(value):
    return keep(value)


@node({"model": "MODEL", "name": "STRING"}, ("MODEL", "*"))
def ProbeSteps(model, name):
    """Records every call of the model. Give its second output to ProbeAfter."""
    steps = []

    def record(step):
        steps.append({key: step[key] for key in ("input", "sigma", "cond_denoised", "uncond_denoised")})
        return step["denoised"]

    model = model.clone()
    model.set_model_sampler_post_cfg_function(record)
    return model, steps


@node({"value": "*", "after": "*"})
def ProbeAfter(value, after):
    return keep(value)


@node({"model": "MODEL", "nonce": "STRING"})
def ProbeState(model, nonce):
    """Whatever training or sampling could leave behind in the host's model."""
    digest = hashlib.sha256()
    for name, weight in model.model.named_parameters():
        digest.update(f"{name} {id(weight)} {weight.requires_grad} {weight.grad is None}".encode())
        digest.update(weight.detach().float().cpu().numpy().tobytes())
    overridden = [name for name, module in model.model.named_modules() if "forward" in vars(module)]
    return keep((digest.hexdigest(), overridden, comfy.model_management.in_training))


@node({"conditioning": "CONDITIONING", "other": "CONDITIONING"}, ("CONDITIONING",))
def ProbeBatch(conditioning, other):
    """Two prompts as one batch."""
    ((rows, extras),), ((more, others),) = conditioning, other
    pooled = torch.cat([extras["pooled_output"], others["pooled_output"]])
    return ([[torch.cat([rows, more]), extras | {"pooled_output": pooled}]],)


@node({"conditioning": "CONDITIONING", "other": "CONDITIONING"}, ("CONDITIONING",))
def ProbePooledFrom(conditioning, other):
    """One prompt's tokens with another's pooled vector."""
    ((hidden_states, extras),) = conditioning
    return ([[hidden_states, extras | {"pooled_output": other[0][1]["pooled_output"]}]],)


@node({"conditioning": "CONDITIONING", "width": "INT"}, ("CONDITIONING",))
def ProbeRotate(conditioning, width):
    """The same geometry in other coordinates, which is what another encoder of the same quality would give."""
    ((rows, extras),) = conditioning
    rotation = torch.linalg.qr(torch.randn(1024, 1024, generator=torch.Generator().manual_seed(0)))[0]
    return ([[rows @ rotation[: rows.shape[-1], :width], extras]],)


@node({"clip": "CLIP", "amount": "FLOAT"}, ("CLIP",))
def ProbeFineTune(clip, amount):
    """T5 with other word embeddings, patched in as a LoRA would be."""
    key = "t5xxl.transformer.shared.weight"
    weight = clip.cond_stage_model.get_parameter(key)
    change = weight.roll(1, 0) - weight
    change[:3] = 0
    clip = clip.clone()
    assert clip.add_patches({key: ("diff", (change,))}, amount)
    return (clip,)


@node({"model": "MODEL"}, ("MODEL",))
def ProbeFuse(model):
    """As a pack that fuses the blocks does, this never calls the first block's own layers."""
    model = model.clone()
    model.set_model_patch_replace(lambda args, _: args, "dit", "double_block", 0)
    return (model,)


@node({}, ("MODEL",))
def ProbeNotFlux():
    """A Stable Diffusion of the host's own class, without its UNet."""
    config = comfy.supported_models.SD15({"disable_unet_model_creation": True})
    cpu = torch.device("cpu")
    return (comfy.model_patcher.ModelPatcher(comfy.model_base.BaseModel(config), cpu, cpu),)


@node({"trace": "*"}, ("*",))
def ProbeMaskSizes(trace):
    return ([float(masks[:, 0].sum()) for steps in trace.masks.values() for masks in steps.values()],)


@node({"image": "IMAGE", "text": "STRING", "seconds": "FLOAT"}, ("IMAGE",))
def ProbeWork(image, text, seconds):
    """Takes its time, longer on a server with a file called slow, and notes each run that it finishes."""
    home = Path(folder_paths.base_path)
    if "fails" in text:
        raise RuntimeError("this row fails")
    time.sleep(seconds * (6 if (home / "slow").exists() else 1))
    with (home / "work.log").open("a") as log:
        print(text, file=log)
    return (image,)


@node({"name": "STRING"})
def ProbeNamed(name):
    """Reports a file by whatever name it is given."""
    (temporary := Path(folder_paths.get_temp_directory())).mkdir(exist_ok=True)
    Image.new("RGB", (8, 8)).save(temporary / "real.png")
    return {"ui": {"images": [{"filename": name, "subfolder": "", "type": "temp"}]}}
