"""Datasets: the papers' own, and users' folders, tables and arrays. Nothing here imports Keras."""

from hier_zoo.data.dataset import Dataset, Split
from hier_zoo.data.loading import load_dataset

__all__ = ["Dataset", "Split", "load_dataset"]
