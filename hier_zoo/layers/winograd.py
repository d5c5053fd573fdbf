"""A 3×3 convolution in few multiplications: transform, multiply, and transform back (Lavin & Gray 2016).

A tile of 8×8 pixels takes 100 to 148 multiplications per pair of channels, and not 576.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime.common import Tensor

# Interpolation points, in an order that keeps rounding errors small; the last is always infinity.
POINTS = (0.0, 1.0, -1.0, 2.0, -0.5, 0.5, -2.0, 4 / 3, -0.75)
TAPS = np.array([-1, 0, 1])
# Up to this side, the transforms only add and subtract a few pixels.
TINY_SIDE = 2


class Axis(NamedTuple):
    """One axis of a map of `size` pixels, which is cut into `tiles` of equal length."""

    size: int
    tiles: int

    @property
    def tile(self) -> int:
        return math.ceil(self.size / self.tiles)

    @property
    def margin(self) -> int:
        """How far a tile reads beyond each end. A lone tile would find only padding there."""
        return int(self.tiles > 1)

    @property
    def window(self) -> np.ndarray:
        """The pixels that a tile reads, counted from its first."""
        return np.arange(-self.margin, self.tile + self.margin)

    @property
    def padding(self) -> tuple[int, int]:
        return self.margin, self.tiles * self.tile + self.margin - self.size


class Transforms(NamedTuple):
    """Three matrices, with which a tile's result is `outputs @ ((inputs @ window) * (kernel @ taps))`."""

    inputs: np.ndarray  # (products, pixels of the window)
    kernel: np.ndarray  # (products, taps)
    outputs: np.ndarray  # (pixels of the tile, products)


def convolve(images: Tensor, kernel: Tensor, largest_tile: int) -> Tensor:
    """Computes a 3×3 "same" convolution in float32 or bfloat16, on tiles of at most 8 pixels a side."""
    _, height, width, channels = images.shape
    filters = kernel.shape[-1]
    rows, columns = (Axis(size, math.ceil(size / largest_tile)) for size in (height, width))
    dtype = keras.backend.standardize_dtype(images.dtype)
    # Toom-Cook's transforms take fewer products, but magnify rounding errors on all but the smallest tiles.
    has_digits_to_spare = dtype == "float32" or max(height, width) <= TINY_SIDE
    passes = (_make_toom_cook if has_digits_to_spare else _make_fourier)(rows, columns)
    for_inputs, for_kernel, for_outputs = zip(*passes, strict=True)

    # The kernel has so few taps that one pass is the faster.
    taps = ops.reshape(_transform([reduce(np.kron, for_kernel)], kernel), (-1, channels, filters))
    windows = _transform(for_inputs, _cut_windows(images, rows, columns))
    products = ops.matmul(ops.reshape(windows, (taps.shape[0], -1, channels)), taps)
    return _join_tiles(_transform(for_outputs, products), rows, columns, filters)


def _transform(matrices: Sequence[np.ndarray], values: Tensor) -> Tensor:
    """Multiplies by the matrices' Kronecker product, one matrix for each leading axis of the values."""
    finished_axes: list[int] = []
    for matrix in matrices:
        # Left to broadcast the matrix itself, JAX would transpose the values.
        repeated = np.tile(matrix.astype("float32"), (*finished_axes, 1, 1))
        factor = ops.cast(repeated, values.dtype)
        values = ops.matmul(factor, ops.reshape(values, (*finished_axes, matrix.shape[1], -1)))
        finished_axes.append(len(matrix))
    return values


def _cut_windows(images: Tensor, rows: Axis, columns: Axis) -> Tensor:
    """Orders pixels by their row and column in the window, image, and row and column of the tile."""
    if rows.tiles == columns.tiles == 1:
        return ops.transpose(images, (1, 2, 0, 3))
    padded = ops.pad(images, [(0, 0), rows.padding, columns.padding, (0, 0)])
    _, height, width, channels = padded.shape
    row, column = (
        np.add.outer(axis.window + axis.margin, axis.tile * np.arange(axis.tiles)) for axis in (rows, columns)
    )
    within_image = row[:, None, None, :, None] * width + column[None, :, None, None, :]
    image_starts = ops.arange(ops.shape(images)[0], dtype="int32")[:, None, None] * (height * width)
    pixels = ops.reshape(image_starts + within_image.astype("int32"), (-1,))
    return ops.take(ops.reshape(padded, (-1, channels)), pixels, axis=0)


def _join_tiles(tiles: Tensor, rows: Axis, columns: Axis, filters: int) -> Tensor:
    """Makes `(b, h, w, filters)` maps of pixels in the order of `_cut_windows`."""
    tiles = ops.reshape(tiles, (rows.tile, columns.tile, -1, columns.tiles, filters))
    maps = ops.transpose(tiles, (2, 0, 3, 1, 4))
    maps = ops.reshape(maps, (-1, rows.tiles * rows.tile, columns.tiles * columns.tile, filters))
    if tuple(maps.shape[1:3]) == (rows.size, columns.size):
        return maps
    return maps[:, : rows.size, : columns.size]


@cache
def _make_toom_cook(rows: Axis, columns: Axis) -> list[Transforms]:
    """Returns a pass along each axis, which on a large tile takes a fifth of the arithmetic of one pass."""
    passes = [_make_toom_cook_along(rows), _make_toom_cook_along(columns)]
    if max(rows.size, columns.size) <= TINY_SIDE:
        return [Transforms(*map(np.kron, *passes))]
    return passes


def _make_toom_cook_along(axis: Axis) -> Transforms:
    if axis.size == 1:  # Only the middle tap meets a pixel.
        return Transforms(np.array([[1]]), np.array([[0, 1, 0]]), np.array([[1]]))
    if axis.size == 2:  # Both results share the product of the middle tap and the pixels' sum.
        return Transforms(
            inputs=np.array([[1, 1], [0, 1], [1, 0]]),
            kernel=np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]]),
            outputs=np.array([[1, 1, 0], [1, 0, 1]]),
        )
    products = axis.tile + 2

    def evaluate(terms: int) -> np.ndarray:
        at_points = np.vander(POINTS[: products - 1], terms, increasing=True)
        at_infinity = np.eye(terms)[-1]
        return np.vstack([at_points, at_infinity])

    inputs = np.linalg.inv(evaluate(products)).T
    return Transforms(inputs[:, axis.window + 1], evaluate(len(TAPS)), evaluate(axis.tile).T)


@cache
def _make_fourier(rows: Axis, columns: Axis) -> list[Transforms]:
    """Returns the discrete Fourier transform in real numbers, whose rounding errors stay as they are.

    A frequency and its negative together give 2 Re(x w e), of the window's and the kernel's coefficients
    and the wave e. That is 8/3 times the sum of Re(x t) Re(w t) Re(e t) over the cube roots t of 1.
    """
    # A lone tile needs one zero, which pads both of its ends.
    periods = np.array([axis.tile + 1 + axis.margin for axis in (rows, columns)])
    waves = []
    for frequency in np.ndindex(*periods):
        negative = tuple(np.negative(frequency) % periods)
        if frequency == negative:
            waves.append((frequency, 0.0, 1.0))
        elif frequency < negative:
            waves += [(frequency, third / 3, 8 / 3) for third in range(3)]
    frequencies, phases, weights = (np.array(column) for column in zip(*waves, strict=True))

    def sample(row_offsets: np.ndarray, column_offsets: np.ndarray) -> np.ndarray:
        offsets = np.array(list(product(row_offsets, column_offsets)))
        turns = (frequencies / periods) @ offsets.T + phases[:, None]
        return np.cos(2 * np.pi * turns)

    outputs = sample(np.arange(rows.tile), np.arange(columns.tile)).T * weights / periods.prod()
    return [Transforms(sample(-rows.window, -columns.window), sample(TAPS, TAPS), outputs)]
