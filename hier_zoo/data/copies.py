"""Telling which images are the same photo, so that a split can keep them together."""

from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.data.pixels import digest
from hier_zoo.files import PathLike

GREY = (0.299, 0.587, 0.114)  # ITU-R 601
_CELLS = 4
SKETCH_SIZE = _CELLS**2 + 3
_MOST_VERSIONS = 4
_JPEG_BYTES_HASHED = 1 << 18


def identify_file(path: PathLike) -> int:
    """Hashes a photo's bytes. A JPEG's metadata is passed over, as tagging programs rewrite it."""
    with open(path, "rb") as file:  # noqa: PTH123
        if file.read(2) != b"\xff\xd8":
            return digest(file.read())
        # A segment of metadata is a marker (APP0 to APP15, or a comment) and a length that counts itself.
        while b"\xff\xe0" <= (head := file.read(4)) < b"\xff\xff":
            file.seek(max(0, int.from_bytes(head[2:], "big") - 2), 1)
        return digest(file.read(_JPEG_BYTES_HASHED))


def sketch_images(images: np.ndarray) -> np.ndarray:
    """Returns what saving again hardly changes in each image: a 4×4 grid of grey, and the mean colour."""
    cells = _average_bands(_average_bands(images, axis=1), axis=2)
    colours = np.broadcast_to(cells, (*cells.shape[:3], 3)).reshape(len(images), _CELLS**2, 3)
    return np.hstack([(colours * GREY).sum(axis=2), colours.mean(axis=1)])


def _average_bands(images: np.ndarray, axis: int) -> np.ndarray:
    if images.shape[axis] < _CELLS:
        images = images.repeat(_CELLS, axis)
    bands = np.array_split(images, _CELLS, axis)
    return np.stack([band.mean(axis, np.float32) for band in bands], axis)


def find_near_copies(sketches: np.ndarray, digests: np.ndarray, side: int) -> np.ndarray:
    """Returns `(2, n)` pairs of rows that show one photo, saved in another format, quality or size.

    Their sketches differ by no more than JPEG's error. They are also twice as close to each other as
    to the crowd, so that the many look-alikes from a fixed camera are not all taken for one photo.
    """
    from scipy.spatial import KDTree

    grey_levels = max(2, 48 / side)  # In a tiny image, a cell has too few pixels to average the error out.
    tolerance = grey_levels * SKETCH_SIZE**0.5
    is_blank = np.ptp(sketches[:, : _CELLS**2], axis=1) < 1
    rows = np.flatnonzero(~is_blank & ~pd.Index(digests).duplicated())
    tree = KDTree(sketches[rows], balanced_tree=False)
    # Most photos have no close neighbour, which the first, narrow search shows quickly.
    nearest, _ = tree.query(tree.data, k=[2], distance_upper_bound=tolerance)
    close = np.flatnonzero(nearest < tolerance)
    distances, neighbours = tree.query(
        tree.data[close], _MOST_VERSIONS + 1, distance_upper_bound=2 * tolerance
    )
    crowd = distances[:, -1:]
    photos, ranks = np.nonzero((distances < tolerance) & (2 * distances < crowd))
    return rows[np.array([close[photos], neighbours[photos, ranks]])]


def link_rows(digests: np.ndarray, groups: Any = None, pairs: np.ndarray | None = None) -> np.ndarray | None:
    """Numbers the sets of rows that equal pixels, a shared group or a pair join. None if all stand alone."""
    from scipy.sparse import coo_array, csgraph

    count = len(digests)
    rows = pd.Series(np.arange(count))
    links = [] if pairs is None else [pairs]
    for key in [digests] if groups is None else [digests, np.asarray(groups, object)]:
        first_rows = rows.groupby(key, sort=False).transform("first").fillna(rows)  # A blank joins nothing.
        links.append(np.array([rows, first_rows], np.intp))
    starts, ends = np.hstack(links)
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(count, count))
    found, numbers = csgraph.connected_components(graph, directed=False)
    return numbers if found < count else None


def identify_by_group(identities: np.ndarray, groups: Any) -> np.ndarray:
    """Replaces the identity of each image that is in a group by a hash of the group's name."""
    if groups is None:
        return identities
    codes, names = pd.factorize(np.asarray(groups, object))
    hashes = np.array([digest(str(name).encode()) for name in names] + [0], np.uint64)
    return np.where(codes < 0, identities, hashes[codes])
