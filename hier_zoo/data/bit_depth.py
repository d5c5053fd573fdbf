"""Scaling 16-bit pictures to 8 bits, by one rule for training, prediction and the SavedModel."""

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

_SENSOR_BITS = (14, 12, 10, 8)
_NARROW_BAND = 1 / 8
_DEEP_COLOUR = re.compile(r"(RGB|RGBA|RGBX|LA);16([BLN])")


def find_black_and_white(low: Any, high: Any, where: Callable[..., Any] = np.where) -> tuple[Any, Any]:
    """Returns the values that become 0 and 255 in a 16-bit picture whose pixels run from `low` to `high`.

    White is the top of the fewest bits that hold `high`. A narrow band of values, which is what
    a thermal camera writes, is stretched instead. Pass `tf.where` to apply the rule to tensors.

    >>> [int(end) for end in find_black_and_white(90, 3000)]
    [0, 4095]
    """
    white = 65535.0
    for bits in _SENSOR_BITS:
        white = where(high < 2**bits, 2.0**bits - 1, white)
    is_narrow = (high > 255) & (high > low) & (high - low < _NARROW_BAND * white)
    return where(is_narrow, low, 0.0), where(is_narrow, high, white)


def load_eight_bits(image: Any) -> Image.Image:
    """Decodes an opened file into a picture with 8 bits a channel."""
    low_bytes = _read_low_bytes(image)
    image.load()
    if low_bytes is not None:
        values = np.asarray(image)[..., :3].astype(np.uint16) << 8 | low_bytes
    elif image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
    else:
        return image
    low, high = float(values.min()), float(values.max())
    if image.mode == "F" or low < 0 or high > 65535:
        raise ValueError("its float or 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    levels = np.interp(np.arange(high + 1), find_black_and_white(low, high), (0, 255))
    pixels = np.rint(levels).astype(np.uint8)[values]
    if "transparency" in image.info:
        is_clear = np.atleast_3d(values == image.info["transparency"]).all(axis=2)
        pixels[is_clear] = 255
    scaled = Image.fromarray(pixels)
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    return scaled


def _read_low_bytes(image: Any) -> np.ndarray | None:
    """Returns the low bytes of a 16-bit colour PNG or TIFF, of which Pillow keeps only the high ones.

    They are what Pillow's decoder gives when it is told the opposite byte order.
    """
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return None
    options = image.tile[0].args
    layout = _DEEP_COLOUR.fullmatch(options if image.format == "PNG" else options[0])
    if not layout:
        return None
    channels, order = layout.groups()
    is_big_endian = sys.byteorder == "big" if order == "N" else order == "B"
    swapped = f"{channels};16{'L' if is_big_endian else 'B'}"
    if channels == "LA":  # It has one byte order only, but its four bytes can be read as they are.
        swapped = "RGBA"
    image.fp.seek(0)
    twin = type(image)(image.fp)
    twin.tile = [
        tile._replace(args=swapped if image.format == "PNG" else (swapped, *tile.args[1:]))
        for tile in twin.tile
    ]
    return np.asarray(twin)[..., [1] if channels == "LA" else [0, 1, 2]]
