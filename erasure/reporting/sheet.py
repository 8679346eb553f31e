"""A labelled grid of images."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

MASK_COLOURS = {"red": (255, 60, 60), "blue": (40, 150, 255), "yellow": (255, 220, 40), "green": (60, 220, 100)}

_CELL = 256
_GAP = 12
_LETTERS = 38
_LINE = 20
_PAPER = (250, 250, 248)
_INK = (30, 30, 36)

Cell = tuple[Image.Image, Sequence[str]]
"""An image and the lines under it."""


def mask_colour(index: int) -> tuple[int, ...]:
    """Past the named colours, hues a golden angle apart."""
    if index < len(MASK_COLOURS):
        return [*MASK_COLOURS.values()][index]
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(0.27 + index * 0.382, 0.6, 0.95))


def overlay(image: Image.Image, masks: Sequence[Image.Image]) -> Image.Image:
    """The image in dim grey, with each mask over it in its own colour."""
    pixels = np.asarray(image.convert("L").convert("RGB")) * 0.45
    for mask, colour in zip(masks, MASK_COLOURS.values(), strict=False):
        share = np.asarray(mask.convert("L"))[..., None] / 255 * 0.8
        pixels = pixels * (1 - share) + np.array(colour) * share
    return Image.fromarray(pixels.astype(np.uint8))


def sheet(title: str, headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Image.Image:
    lines = max(len(caption) for row in rows for _, caption in row)
    across, down, top = _CELL + _GAP, _CELL + lines * _LINE + _GAP, 3 * _LINE + _GAP
    page = Image.new("RGB", (len(headings) * across + _GAP, top + len(rows) * down + _GAP), _PAPER)
    draw, large, small = ImageDraw.Draw(page), ImageFont.load_default(18), ImageFont.load_default(14)
    draw.text((_GAP, _GAP), title, _INK, large)
    for column, heading in enumerate(headings):
        draw.text((_GAP + column * across, top - _LINE - 6), heading, _INK, large)
    for index, row in enumerate(rows):
        for column, (image, caption) in enumerate(row):
            left, upper = _GAP + column * across, top + index * down
            resampling = Image.Resampling.LANCZOS if max(image.size) > _CELL else Image.Resampling.NEAREST
            page.paste(ImageOps.pad(image, (_CELL, _CELL), resampling, _PAPER), (left, upper))
            text = "\n".join(line if len(line) <= _LETTERS else f"{line[:20]}...{line[-15:]}" for line in caption)
            draw.multiline_text((left, upper + _CELL + 4), text, _INK, small, spacing=5)
    return page
