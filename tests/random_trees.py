"""Seeded taxonomies of every kind, for property tests."""

import numpy as np

from hier_zoo import Taxonomy

KINDS = ("even", "ragged", "several_parents", "ragged_several_parents")


def random_taxonomy(kind, seed, depth=None):
    rng = np.random.default_rng(seed)
    depth = depth or int(rng.integers(1, 6))
    lengths = rng.integers(1, depth + 1, 12) if "ragged" in kind else [depth] * 12
    paths = [[f"n{level}{rng.integers(2 + 2 * level)}" for level in range(length)] for length in lengths]
    return Taxonomy.from_paths(paths, several_parents="several_parents" in kind)


def random_labels(taxonomy, rng, count, partial=0.3):
    """Paths to random leaves, of which a share stops early."""
    ids = taxonomy.leaf_paths[rng.integers(taxonomy.num_leaves, size=count)]
    stops = np.where(rng.random(count) < partial, rng.integers(taxonomy.depth, size=count), taxonomy.depth)
    return np.where(np.arange(taxonomy.depth) < stops[:, None], ids, -1)


def random_scores(taxonomy, rng, count, spread=2.0):
    return {
        name: rng.normal(0, spread, (count, slots)).astype(np.float32)
        for name, slots in zip(taxonomy.level_names, taxonomy.slot_counts, strict=True)
    }
