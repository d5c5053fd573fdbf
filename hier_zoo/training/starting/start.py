"""The steps of `train` that `start_from` adds."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hier_zoo import runs
from hier_zoo.data import Dataset
from hier_zoo.data.listing import warn
from hier_zoo.errors import InputError, listed, option
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.taxonomy.changes import compare_trees
from hier_zoo.training.starting import photos
from hier_zoo.training.starting.earlier import EarlierRun
from hier_zoo.training.starting.transfer import transfer_weights


class Start:
    """An earlier run, set against the data of a new one.

    Attributes:
        trained_photos: What the earlier run and those before it trained on.
        replaced: After `load_weights`, the fresh values that it replaced, by the `id` of their weight.
    """

    def __init__(self, earlier: EarlierRun, data: Dataset, renames: Any, verbose: bool) -> None:
        shape = tuple(earlier.options.get("input_shape", data.input_shape))
        if shape != data.input_shape:
            raise InputError(
                f"{earlier.folder} takes images of shape {shape}, but the data has {data.input_shape}. "
                f"Load it with image_size={shape}, or leave out --image-size."
            )
        self.earlier = earlier
        self.verbose = verbose
        self.changes = compare_trees(earlier.run.taxonomy, data.taxonomy, renames)
        self.trained_photos = photos.recall_photos(earlier, data, self.changes)
        self.replaced: dict[int, np.ndarray] = {}
        if verbose:
            print(f"Starting from {earlier.folder}.\n{self.changes.describe()}", file=sys.stderr)
        if not self.changes.origins:
            raise InputError(
                f"No class has the name that it had in {earlier.folder}. Map the names with "
                f"{option('renames')}, a table with the columns old and new, or train without start_from."
            )
        warn(
            "Classes that the earlier run knew will fade without training photos. Give the old photos too",
            self._list_abandoned(data),
        )

    def leave_out_seen(self, data: Dataset) -> Dataset:
        """Keeps in the held-out splits only what the earlier run has not trained on."""
        for part in ("test", "validation"):
            data = photos.leave_out_seen(data, part, self.trained_photos, self.earlier)
        return data

    def hold_out_validation(self, data: Dataset, fraction: float) -> Dataset:
        """Holds out the usual validation images, except those that the earlier run has trained on."""
        if data.validation is not None or not fraction:
            return data
        train = data.train
        held = train.mark_held_out(fraction, 0, "validation") & ~self.trained_photos.mark_seen(train)
        return replace(data, train=train.take(~held), validation=train.take(held)) if held.any() else data

    def load_weights(self, model: HierarchicalModel, options: Mapping[str, Any]) -> None:
        """Gives `model`, which `options` built, what the earlier run learnt."""
        transfer = transfer_weights(runs.load(self.earlier.folder), model, options, self.changes)
        self.replaced = transfer.replaced
        if self.verbose and transfer.fresh_layers:
            names = listed(transfer.fresh_layers)
            print(f"Layers that have no match in the earlier model start afresh: {names}.", file=sys.stderr)

    def _list_abandoned(self, data: Dataset) -> list[str]:
        """Names the kept leaves that had training photos, and now have none."""
        old, new = self.changes.old, self.changes.new
        empty_now, empty_before = set(data.leaves_without_images), set(self.earlier.run.leaves_without_images)
        return [
            new.describe(node)
            for node, origin in self.changes.origins.items()
            if new.paths[node] in empty_now and old.paths[origin] not in empty_before
        ]
