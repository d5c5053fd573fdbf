"""Augmentation of whole batches, inside the compiled step.

The random numbers are drawn on the host, six to an image, and passed in. That makes a run repeatable
on any backend, and XLA on TensorFlow cannot sample the beta distribution that MixUp needs.
"""

import numpy as np
from keras import ops

from hier_zoo._runtime.common import Tensor
from hier_zoo.recipes import Recipe

FLIP, SHIFT, CUTOUT, SHARE = 0, slice(1, 3), slice(3, 5), 5


def draw(generator: np.random.Generator, count: int, mixup: float) -> np.ndarray:
    """Draws `(count, 6)`: five uniform numbers, then the image's share in MixUp, from Beta(mixup, mixup)."""
    draws = generator.random((count, SHARE + 1), np.float32)
    draws[:, SHARE] = generator.beta(mixup, mixup, count) if mixup else 1
    return draws


def distort(images: Tensor, draws: Tensor, recipe: Recipe) -> Tensor:
    """Applies the recipe's flips, shifts and cutout."""
    if recipe.flip or recipe.shift:
        images = flip_and_shift(images, (draws[:, FLIP] < 0.5) & recipe.flip, draws[:, SHIFT], recipe.shift)
    return cut_out(images, draws[:, CUTOUT], recipe.cutout) if recipe.cutout else images


def flip_and_shift(images: Tensor, flipped: Tensor, uniform: Tensor, shift: float) -> Tensor:
    """Mirrors the `flipped` images and moves each by up to `shift` of its sides, repeating the edges."""
    _, height, width, channels = images.shape

    def find_sources(axis: int, size: int) -> Tensor:
        reach = round(shift * size)
        offset = ops.cast(uniform[:, axis : axis + 1] * (2 * reach + 1), "int32") - reach
        return ops.clip(offset + np.arange(size, dtype="int32"), 0, size - 1)

    rows, columns = find_sources(0, height), find_sources(1, width)
    columns = ops.where(flipped[:, None], width - 1 - columns, columns)
    first_rows = ops.arange(ops.shape(images)[0], dtype="int32")[:, None] * height
    pixels = (first_rows + rows)[:, :, None] * width + columns[:, None, :]
    return ops.take(ops.reshape(images, (-1, channels)), pixels, axis=0)


def cut_out(images: Tensor, uniform: Tensor, size: float) -> Tensor:
    """Fills a box of `size` times each side, centred anywhere, with the image's mean colour."""
    rows, columns = (
        ops.abs(uniform[:, axis : axis + 1] - (np.arange(side, dtype="float32") + 0.5) / side) < size / 2
        for axis, side in enumerate(images.shape[1:3])
    )
    inside = ops.logical_and(rows[:, :, None, None], columns[:, None, :, None])
    return ops.where(inside, ops.mean(images, axis=(1, 2), keepdims=True), images)


def mix_up(values: Tensor, share: Tensor) -> Tensor:
    """Mixes each example with its neighbour, a random one in a shuffled batch: MixUp (Zhang et al. 2018).

    Use the same `(b,)` shares for the images and every level's targets.
    """
    share = ops.reshape(share, (-1,) + (1,) * (len(values.shape) - 1))
    partners = ops.concatenate([values[1:], values[:1]], axis=0)
    return share * values + (1 - share) * partners
