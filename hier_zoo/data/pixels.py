"""Checks on arrays of pixels, and row-wise access to images that may not fit in memory."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image

from hier_zoo.errors import InputError

BLOCK_BYTES = 4 << 20


class Images(Protocol):
    """uint8 pixels `(n, height, width, channels)`: a NumPy array, or a store on disk that reads like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        """The images at a slice or an array of row numbers."""


class SelectedImages:
    """Some rows of other images, read only when indexed. `digests` are theirs, if already known."""

    dtype = np.dtype(np.uint8)

    def __init__(self, source: Images, rows: np.ndarray, digests: np.ndarray | None = None) -> None:
        self.source = source
        self.rows = rows
        self.digests = digests
        self.shape = (len(rows), *source.shape[1:])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.source[self.rows[rows]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"<images of shape {self.shape}, read when indexed>"


def select(images: Images, rows: Any) -> Images:
    """The given rows: copied if the images are in memory, left where they are if on disk."""
    if isinstance(images, SelectedImages):
        known = None if images.digests is None else images.digests[rows]
        return SelectedImages(images.source, images.rows[rows], known)
    if type(images) is np.ndarray:
        return images[rows]
    return SelectedImages(images, np.arange(len(images))[rows])


def as_uint8(images: np.ndarray) -> np.ndarray:
    """Rounds checked pixels of any type to whole numbers."""
    return np.ascontiguousarray(images if images.dtype == np.uint8 else np.rint(images), np.uint8)


def rows_per_block(image_shape: Sequence[int]) -> int:
    return max(1, BLOCK_BYTES // int(np.prod(image_shape)))


def blocks(images: Images) -> Iterator[np.ndarray]:
    """All the images in order, a few megabytes at a time."""
    step = rows_per_block(images.shape[1:])
    return (images[start : start + step] for start in range(0, len(images), step))


def digest(content: Any) -> int:
    """A 64-bit hash of bytes or of a contiguous array."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def digests(images: Images) -> np.ndarray:
    """`(n,)` uint64, equal where two images have the same pixels."""
    if isinstance(images, SelectedImages) and images.digests is not None:
        return images.digests
    each = (digest(image) for block in blocks(images) for image in np.ascontiguousarray(block))
    return np.fromiter(each, np.uint64, len(images))


def checked_images(images: Any, input_shape: Sequence[int | None] | None = None) -> np.ndarray:
    """`images` as an `(n, height, width, channels)` array of values from 0 to 255, in their own dtype."""
    try:
        array = images if isinstance(images, np.memmap) else np.asarray(images)
    except ValueError as error:
        raise InputError("The images differ in shape. Resize them to one, or pass their files.") from error
    if array.dtype.kind not in "uif" and array.dtype.name != "bfloat16":
        raise InputError(f"Images must be an array of numbers from 0 to 255, not of {array.dtype} values.")
    array = _with_channels(array, None if input_shape is None else tuple(input_shape))
    if array.dtype != np.uint8 and array.size:
        _check_range(float(array.min()), float(array.max()), whole=array.dtype.kind in "ui")
    return array


def _with_channels(array: np.ndarray, wanted: tuple[int | None, ...] | None) -> np.ndarray:
    def fits(shape: tuple[int, ...]) -> bool:
        if len(shape) != 3 or 0 in shape:
            return False
        if wanted is None:
            return shape[2] <= 4 or shape[0] > 4  # Anything but channels first.
        return all(size in (None, given) for size, given in zip(wanted, shape, strict=True))

    if fits(array.shape[1:]):
        return array
    if fits((*array.shape[1:], 1)) and (wanted is not None or array.shape[-1] != 3):
        return array[..., None]
    hint = ""
    if fits(array.shape) or fits((*array.shape, 1)):
        hint = " For a single image, pass image[None]."
    elif fits((*array.shape[2:], *array.shape[1:2])):
        hint = " Channels come last: pass images.transpose(0, 2, 3, 1)."
    elif wanted is not None:
        hint = " Resize them, or build the model with their input_shape."
    expected = "height, width, channels" if wanted is None else ", ".join(map(str, wanted))
    raise InputError(f"The images have shape {array.shape}, but (n, {expected}) is expected.{hint}")


def _check_range(low: float, high: float, whole: bool) -> None:
    if np.isnan(low):
        raise InputError("The images contain NaN. Pixels must be numbers from 0 to 255.")
    # Bicubic resizing overshoots a little, so 0-1 floats may reach just past either end.
    if not whole and low > -0.5 and 0 < high < 1.5:
        raise InputError(
            f"The images are floats from {low:.3g} to {high:.3g}, but pixels from 0 to 255 are expected, "
            "not 0 to 1. Multiply them by 255: the model does its own scaling."
        )
    if low < 0 or high > 255.001:
        raise InputError(
            f"The images range from {low:.6g} to {high:.6g}, but pixels from 0 to 255 are expected. "
            "Pass them unnormalised, and clipped to that range: the model does its own scaling."
        )


def make_test_images(count: int, shape: Sequence[int]) -> np.ndarray:
    """Makes up the same images every time: blurred patches of colour, from coarse to fine."""
    generator = np.random.default_rng(0)
    height, width, channels = shape
    images = []
    for side in np.geomspace(4, 24, count).round().astype(int):
        patches = Image.fromarray(generator.integers(0, 256, (side, side, 3), np.uint8))
        images.append(np.asarray(patches.resize((width, height), Image.Resampling.BICUBIC)))
    return np.take(images, np.arange(channels) % 3, axis=-1)
