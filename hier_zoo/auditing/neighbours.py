"""Which photos are near-copies of each other, and which are far from every class."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from hier_zoo.data import copies, pixels
from hier_zoo.familiarity import scale_to_unit_length

# Photos are compared a block at a time, so that memory does not grow with the square of their number.
BLOCK_CELLS = 4_000_000
SAMPLE_ROWS = 1000
# A photo's crowd starts at this neighbour. A near-copy is twice as close as the crowd.
CROWD_RANK = 10
# Cosine distances, as shares of that between any two photos. Below the first, the crowd does not matter.
SAME_PHOTO = 0.02
SAME_SCENE = 0.13
# How many standard deviations further from the classes than the median photo a stray is.
STRAY_DEVIATIONS = 4
MAD_TO_DEVIATION = 1.4826
# As a share of the median distance. Among very uniform photos, a small difference makes no stray.
LEAST_DEVIATION = 0.1


def find_copies(images: Sequence[pixels.Images], directions: np.ndarray) -> np.ndarray:
    """Returns `(2, n)` pairs of rows that show one picture, each pair once.

    `images` are the splits' in turn, and `directions` their features at unit length.
    """
    digests = np.concatenate([pixels.digests(part) for part in images])
    _, first_rows, numbers = np.unique(digests, return_index=True, return_inverse=True)
    identical = np.array([first_rows[numbers], np.arange(len(digests))])
    sketches = [copies.sketch_images(block) for part in images for block in pixels.blocks(part)]
    saved_again = copies.find_near_copies(np.concatenate(sketches), digests, min(images[0].shape[1:3]))
    edited = first_rows[_find_edited_copies(directions[first_rows])]
    pairs = np.unique(np.sort(np.hstack([identical, saved_again, edited]), axis=0), axis=1)
    return pairs[:, pairs[0] != pairs[1]]


def _find_edited_copies(directions: np.ndarray) -> np.ndarray:
    """Pairs crops, mirror images and repeated shots, which only their features give away."""
    count = len(directions)
    if count <= CROWD_RANK:
        return np.empty((2, 0), np.intp)
    sample = directions[:: 1 + count // SAMPLE_ROWS]
    any_two = np.median(1 - sample @ sample.T)
    neighbours = np.empty((count, CROWD_RANK), np.intp)
    distances = np.empty((count, CROWD_RANK), np.float32)
    for rows in split_into_blocks(np.arange(count), count):
        to_all = 1 - directions[rows] @ directions.T
        to_all[np.arange(len(rows)), rows] = np.inf
        neighbours[rows] = np.argpartition(to_all, CROWD_RANK - 1, axis=1)[:, :CROWD_RANK]
        distances[rows] = np.take_along_axis(to_all, neighbours[rows], axis=1)
    stands_out = 2 * distances < distances.max(axis=1, keepdims=True)
    is_copy = (distances < SAME_PHOTO * any_two) | (stands_out & (distances < SAME_SCENE * any_two))
    rows, ranks = np.nonzero(is_copy)
    return np.array([rows, neighbours[rows, ranks]])


def measure_strangeness(
    directions: np.ndarray, classes: np.ndarray, folds: Sequence[np.ndarray]
) -> np.ndarray:
    """Returns each photo's distance to the nearest class, in standard deviations above the median photo's.

    A class is the mean of its photos in the other folds, so that strays cannot vouch for each other
    as neighbours would. `classes` are -1 where a photo teaches none.
    """
    distances = np.empty(len(directions))
    for fold in folds:
        teachers = np.setdiff1d(np.flatnonzero(classes >= 0), fold)
        _, numbers = np.unique(classes[teachers], return_inverse=True)
        shape = (numbers.max() + 1, len(directions))
        membership = scipy.sparse.csr_array((np.ones(len(teachers), np.float32), (numbers, teachers)), shape)
        means = scale_to_unit_length(membership @ directions)
        for rows in split_into_blocks(fold, len(means)):
            cosines = (directions[rows] @ means.T).max(axis=1)
            distances[rows] = np.sqrt(np.maximum(2 - 2 * cosines, 0))
    usual = np.median(distances)
    deviation = MAD_TO_DEVIATION * np.median(np.abs(distances - usual))
    return (distances - usual) / max(deviation, LEAST_DEVIATION * usual, 1e-3)


def split_into_blocks(rows: np.ndarray, columns: int) -> list[np.ndarray]:
    """Divides `rows` so that a table of each block by `columns` stays small."""
    step = max(1, BLOCK_CELLS // columns)
    return [rows[start : start + step] for start in range(0, len(rows), step)]
