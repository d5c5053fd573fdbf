"""From the features of a dataset's photos to the table of what is wrong with them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hier_zoo.auditing import neighbours, verdicts
from hier_zoo.data import copies
from hier_zoo.data.dataset import Split
from hier_zoo.data.listing import warn
from hier_zoo.errors import InputError
from hier_zoo.familiarity import scale_to_unit_length
from hier_zoo.metrics import judge_answers
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import NamePath, fold_name, join_path
from hier_zoo.training.pretrained.linear import find_classes

WRONG_LABEL = "wrong label"
NO_CLASS = "no class"
DISPUTED_COPY = "copy with another label"
LEAKED_COPY = "copy in another split"
LEAST_DOUBT = 0.5


@dataclass(frozen=True)
class Photos:
    """All the splits of a dataset, by name, with their photos numbered through."""

    taxonomy: Taxonomy
    splits: Mapping[str, Split]

    @cached_property
    def labels(self) -> np.ndarray:
        return np.concatenate([split.labels for split in self.splits.values()])

    @cached_property
    def places(self) -> pd.DataFrame:
        """Each photo's file, split, row in that split, and group."""
        tables = []
        for part, split in self.splits.items():
            rows = np.arange(len(split))
            files = [f"{part} image {row}" for row in rows] if split.files is None else split.files
            tables.append(pd.DataFrame({"file": files, "split": part, "row": rows, "group": split.groups}))
        return pd.concat(tables, ignore_index=True)

    def get_pixels(self, photo: int) -> np.ndarray:
        part, row = self.places.loc[photo, ["split", "row"]]
        return self.splits[part].images[np.array([row])][0]

    def list_paths(self, ids: np.ndarray) -> list[NamePath]:
        """Turns `(n, depth)` class ids into name paths."""
        return [tuple(filter(None, names)) for names in zip(*self.taxonomy.names(ids).values(), strict=True)]


def find_problems(photos: Photos, features: np.ndarray) -> pd.DataFrame:
    """Gives a row per finding, worst first: problem, photo, copy, suggested path, distance and confidence."""
    taxonomy, slots = photos.taxonomy, photos.taxonomy.to_slots(photos.labels)
    directions = scale_to_unit_length(features)
    pairs = neighbours.find_copies([split.images for split in photos.splits.values()], directions)
    classes = find_classes(taxonomy, slots, taxonomy.depth - 1)
    folds = _choose_folds(photos, pairs, classes.of_rows)
    judged = verdicts.judge_labels(taxonomy, features, slots, classes, folds)
    is_judged = ~np.isnan(judged.doubt)
    unjudged = set(photos.list_paths(photos.labels[~is_judged])) - {()}
    warn(
        "Classes whose labels cannot be checked, as they have one photo, or one set of copies or group",
        sorted(map(join_path, unjudged)),
    )

    strangeness = neighbours.measure_strangeness(directions, classes.of_rows, folds)
    is_stray = is_judged & (strangeness > neighbours.STRAY_DEVIATIONS)
    strays = _rank(is_stray, strangeness)
    suspects = _rank(~is_stray & (judged.doubt >= LEAST_DOUBT), judged.doubt)
    suggestions = _compare_labels(photos, suspects, taxonomy.to_ids(judged.suggested[suspects]), judged.doubt)
    closest_first = pairs[:, np.argsort([-directions[a] @ directions[b] for a, b in pairs.T], kind="stable")]
    tables = [
        suggestions.assign(problem=WRONG_LABEL),
        pd.DataFrame({"photo": strays, "problem": NO_CLASS}),
        _list_disputed(photos, closest_first, judged.doubt).assign(problem=DISPUTED_COPY),
        _list_leaked(photos, closest_first).assign(problem=LEAKED_COPY),
    ]
    table = pd.concat(tables, ignore_index=True).astype({"copy": "Int64", "distance": "Int64"})
    return table.assign(suggested=[path if isinstance(path, tuple) else () for path in table["suggested"]])


def tabulate_findings(photos: Photos, findings: pd.DataFrame) -> pd.DataFrame:
    """Gives the table that users see. A class goes by its name, or by its path if it shares that name."""
    uses = Counter(fold_name(name) for names in photos.taxonomy.classes.values() for name in names)

    def name_class(path: NamePath) -> str:
        return path[-1] if path and uses[fold_name(path[-1])] == 1 else join_path(path)

    places = photos.places.iloc[findings["photo"]].reset_index(drop=True)
    columns = {
        "file": places["file"],
        "label": list(map(name_class, photos.list_paths(photos.labels[findings["photo"]]))),
        "suggested": list(map(name_class, findings["suggested"])),
        "distance": findings["distance"],
        "confidence": findings["confidence"],
        "problem": findings["problem"],
        "copy_of": ["" if pd.isna(copy) else photos.places["file"][copy] for copy in findings["copy"]],
        "split": places["split"],
        "row": places["row"],
    }
    return pd.DataFrame(columns).astype(dict.fromkeys(["label", "suggested", "copy_of"], object))


def _choose_folds(photos: Photos, pairs: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
    """Keeps copies and groups within one fold, so that none vouches for another's label."""
    rows = np.arange(len(classes))
    groups = copies.link_rows(rows, photos.places["group"], pairs)
    groups = rows if groups is None else groups
    teaches = classes >= 0
    if len(np.unique(classes[teaches])) < 2 or len(np.unique(groups[teaches])) < 2:
        raise InputError(
            "An audit compares photos with each other, so it needs labelled photos of two classes or more "
            "that are not all copies or one group."
        )
    return verdicts.deal_folds(classes, groups)


def _rank(is_listed: np.ndarray, badness: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(is_listed)
    return rows[np.argsort(-badness[rows], kind="stable")]


def _compare_labels(photos: Photos, rows: np.ndarray, others: np.ndarray, doubt: np.ndarray) -> pd.DataFrame:
    """Sets the labels of `rows` against `others`, which are class ids. A distance of 0 means no conflict."""
    _, _, distance = judge_answers(photos.taxonomy, photos.labels[rows], others)
    suggested = pd.Series(photos.list_paths(others), dtype=object)
    columns = {"photo": rows, "suggested": suggested, "distance": distance, "confidence": doubt[rows]}
    return pd.DataFrame(columns)


def _list_disputed(photos: Photos, pairs: np.ndarray, doubt: np.ndarray) -> pd.DataFrame:
    """Lists the more doubtful photo of each pair whose labels contradict each other."""
    first_is_worse = doubt[pairs[0]] > doubt[pairs[1]]
    worse, better = np.where(first_is_worse, pairs, pairs[::-1])
    table = _compare_labels(photos, worse, photos.labels[better], doubt).assign(copy=better)
    disputed = table[table["distance"] > 0].drop_duplicates("photo")
    return disputed.sort_values("confidence", ascending=False, kind="stable")


def _list_leaked(photos: Photos, pairs: np.ndarray) -> pd.DataFrame:
    """Lists the held-out photos that have a copy in an earlier split."""
    earlier, later = pairs
    parts = photos.places["split"].to_numpy()
    table = pd.DataFrame({"photo": later, "copy": earlier})
    return table[parts[earlier] != parts[later]].drop_duplicates("photo")
