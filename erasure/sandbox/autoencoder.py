"""An exact autoencoder in FLUX's latent layout: 16 channels at an eighth of the image's size.

A latent pixel holds 2 x 2 art pixels in its first 12 channels. The model neither reads nor writes the other four.
"""

from torch import Tensor, nn
from torch.nn import functional

from .scenes import DOT

CHANNELS = 16
USED_CHANNELS = 12


def pack(art: Tensor) -> Tensor:
    """Rearrange art pixels [B, 3, H, W] in -1..1 into the model's latent [B, 16, H / 2, W / 2]."""
    return functional.pad(functional.pixel_unshuffle(art, 2), (0, 0, 0, 0, 0, CHANNELS - USED_CHANNELS))


def unpack(latent: Tensor) -> Tensor:
    return functional.pixel_shuffle(latent[:, :USED_CHANNELS], 2)


class Autoencoder(nn.Module):
    """Turns images in -1..1 into latents and back. It undoes the scale and shift that the host applies for FLUX."""

    def __init__(self, scale: float, shift: float) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    def encode(self, pixels: Tensor) -> Tensor:
        return pack(functional.avg_pool2d(pixels, DOT)) / self.scale + self.shift

    def decode(self, latent: Tensor) -> Tensor:
        return functional.interpolate(unpack((latent - self.shift) * self.scale), scale_factor=DOT)
