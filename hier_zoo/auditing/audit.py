"""Auditing a dataset's photos and labels."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo._runtime.process import borrowing_generators
from hier_zoo.auditing.findings import Photos, find_problems, tabulate_findings
from hier_zoo.auditing.writing import check_targets, write_audit
from hier_zoo.data import Dataset
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike
from hier_zoo.models import build
from hier_zoo.training import pipelines
from hier_zoo.training.inputs import prepare_data
from hier_zoo.training.pretrained.choice import describe_cost
from hier_zoo.training.pretrained.features import FeatureCache
from hier_zoo.training.settings import resolve_recipe

# Only its backbone is used. It is built as `train` builds it, so that the two share cached features.
MODEL = "flat_cnn"


def audit(
    data: Any,
    out: PathLike | None = None,
    *,
    taxonomy: Any = None,
    effort: str | None = None,
    backbone: Any = None,
    weights: PathLike | None = None,
    verbose: bool = True,
) -> pd.DataFrame:
    """Lists the photos whose label is probably wrong, then those of no class, then troublesome copies.

    All splits are audited together, by cross-validation on a frozen backbone's features. The photos
    and their labels are never changed.

    Args:
        data: A `Dataset`, a folder, a table of image paths or a built-in dataset's name.
        out: A .csv, .tsv or .xlsx file for the table. A page with the pictures goes beside it, as .html.
            They replace nothing but an untouched earlier audit. Default: None, which writes nothing.
        taxonomy: The tree of a folder or a table. Default: None, for the data's own.
        effort: Picks the pretrained backbone, as in `train`. Default: None, which is "standard".
        backbone: Another pretrained backbone's name, or a Keras model. Default: None.
        weights: A local copy of the backbone's weights. Default: None, which downloads them once.
        verbose: Shows the progress. Default: True.

    Returns:
        A row per finding, worst first: "file", "label", "suggested", "distance" (the levels from the
        label up to the ancestor that it shares with the suggestion), "confidence" (that the label is
        wrong), "problem", "copy_of", and the photo's "split" and "row" in the dataset.
    """
    if pipelines.is_pipeline(data):
        raise InputError("A tf.data pipeline cannot be audited. Pass its folder, its table or a Dataset.")
    if out is not None:
        check_targets(out, [data, taxonomy])
    options = choose_options(effort, backbone, weights)
    dataset = prepare_data(MODEL, data, "tuned", options, taxonomy, None)
    named = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    photos = Photos(dataset.taxonomy, {part: split for part, split in named.items() if split})
    found = find_problems(photos, _compute_features(dataset, photos, options, verbose))
    table = tabulate_findings(photos, found)
    if out is not None:
        write_audit(out, dataset.name, photos, found, table)
    return table


def choose_options(effort: str | None, backbone: Any, weights: PathLike | None) -> dict[str, Any]:
    """Returns the options of `train` that give the audit's frozen backbone."""
    if effort is None and backbone is None:
        effort = "standard"
    given = {"effort": effort, "backbone": backbone, "weights": weights, "frozen": True}
    return {name: value for name, value in given.items() if value is not None}


def _compute_features(data: Dataset, photos: Photos, options: Mapping[str, Any], verbose: bool) -> np.ndarray:
    options = resolve_recipe(MODEL, data, "tuned", options).options
    if verbose and (cost := describe_cost(options, len(photos.labels), augments=False, int8=True)):
        print(cost, file=sys.stderr)
    with borrowing_generators(0):
        model = build(MODEL, data.taxonomy, **options)
    model.int8_features = True  # As in `train`, so that the two share their features.
    cache = FeatureCache(model, verbose)
    tables = [cache.replace_images(split, part).images for part, split in photos.splits.items()]
    return np.concatenate([np.asarray(table).reshape(len(table), -1) for table in tables])
