"""Keeping the earlier run's training photos out of the new run's test and validation splits."""

import warnings
from dataclasses import replace

import numpy as np

from hier_zoo import runs
from hier_zoo.data import Dataset, pixels
from hier_zoo.data.dataset import Split
from hier_zoo.data.trained_photos import TrainedPhotos
from hier_zoo.taxonomy.changes import Changes
from hier_zoo.training.starting.earlier import EarlierRun


def recall_photos(earlier: EarlierRun, data: Dataset, changes: Changes) -> TrainedPhotos:
    """Reads what the earlier run trained on or, if it has no such record, works out what is certain."""
    if (earlier.folder / runs.PHOTOS).exists():
        with runs.reading(earlier.folder / runs.PHOTOS) as path, np.load(path) as stored:
            return TrainedPhotos(stored["hashes"], stored["sketches"], stored.get("cleared"))
    recorded = earlier.run.settings["data"]
    found = {
        part: _find_again(getattr(data, part), recorded.get(f"{part}_fingerprint"), changes)
        for part in ("train", "validation", "test")
    }
    # The runs before an earlier run are known only through its record.
    is_first_run = "start_from" not in earlier.run.settings
    if found["train"] and is_first_run:
        return TrainedPhotos.from_split(found["train"])
    held_out = [pixels.digests(split.images) for part in ("validation", "test") if (split := found[part])]
    return TrainedPhotos.from_cleared(np.concatenate([np.empty(0, np.uint64), *held_out]))


def leave_out_seen(data: Dataset, part: str, trained: TrainedPhotos, earlier: EarlierRun) -> Dataset:
    """Removes from the split `part` the photos that the earlier run may have trained on, with a warning."""
    split = getattr(data, part)
    if split is None or not (is_seen := trained.mark_seen(split)).any():
        return data
    count = f"{is_seen.sum():,} of the {len(split):,} {part} images are left out"
    if trained.cleared is None:
        message = f"{count}: {earlier.folder} trained on them, on a copy or on a member of their group."
    else:
        message = (
            f"{count}: {earlier.folder} may have trained on them, as it or a run before it has no "
            f"{runs.PHOTOS}. Score the new run on photos taken since, with evaluate, or train without "
            "start_from. If the photos have no split of their own, test=0 (--test 0) trains on them all."
        )
    warnings.warn(message, stacklevel=4)
    rest: dict = {part: None if is_seen.all() else split.take(~is_seen)}
    return replace(data, **rest)


def _find_again(split: Split | None, fingerprint: str | None, changes: Changes) -> Split | None:
    """Returns the images of kept classes, if with their old labels they have an old split's fingerprint."""
    if split is None or fingerprint is None:
        return None
    old = changes.old.taxonomy
    old_leaf_of_slot = np.unique(old.leaf_slots[:, -1], return_index=True)[1]
    slots = changes.new.taxonomy.to_slots(split.labels)[:, -1]
    old_slots = np.where(slots < 0, -1, changes.map_slots(changes.new.taxonomy.depth - 1)[slots])
    rows = np.flatnonzero(old_slots >= 0)
    if changes.old_levels[-1] != old.depth - 1 or not len(rows):
        return None
    old_leaves = old_leaf_of_slot[old_slots[rows]]
    # A moved class keeps its place in a table, while its folder is listed under the new parent.
    for order in (np.arange(len(rows)), np.argsort(old_leaves, kind="stable")):
        candidate = replace(split.take(rows[order]), labels=old.leaf_paths[old_leaves[order]])
        if candidate.fingerprint() == fingerprint:
            return candidate
    return None
