"""What a run's held-out scores say about its model."""

import json
import zipfile
from functools import cached_property

import numpy as np
import pandas as pd

from hier_zoo import metrics, runs
from hier_zoo.calibration import build_decoder
from hier_zoo.errors import InputError
from hier_zoo.taxonomy.names import join_path

PRECISIONS = (0.8, 0.9, 0.95, 0.99)


class Review:
    """A run's answers on its held-out images, decoded by `method` or else by its recipe's.

    Attributes:
        truth, predicted: `(n, depth)` class ids.
    """

    def __init__(self, run: runs.Run, method: str | None = None) -> None:
        if run.held_out is None:
            raise InputError("This run has no held-out images. Train with a test or validation split.")
        self.taxonomy = run.taxonomy
        self.calibration = run.calibration
        self.flat = _is_flat(run)
        self.method = method or run.settings["recipe"]["decoder"]
        self.truth = run.held_out.labels
        self.scores = run.held_out.scores
        self.probe_leaves = run.held_out.probe_leaves
        self.unfamiliar = run.held_out.unfamiliar
        self.answers = build_decoder(self, self.method).answer_all(self.scores)
        self.predicted = self.taxonomy.to_ids(self.answers.slots)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return metrics.score(self.taxonomy, self.truth, self.predicted)

    def score_baseline(self) -> dict[str, float]:
        """Scores the run's linear probe or, without one, the finest level's argmax with its ancestors."""
        if self.probe_leaves is not None:
            return metrics.score(self.taxonomy, self.truth, self.probe_leaves)
        _, leaf_of_slot = np.unique(self.taxonomy.leaf_slots[:, -1], return_index=True)
        best_slots = self.scores[self.taxonomy.level_names[-1]].argmax(axis=1)
        return metrics.score(self.taxonomy, self.truth, leaf_of_slot[best_slots])

    def score_backing_off(self) -> list[dict[str, float]]:
        """Scores the answers at each of the usual precisions that the calibration can give."""
        rows = []
        for precision in PRECISIONS:
            if self.calibration is not None and precision <= self.calibration.precisions[-1]:
                slots = self.answers.back_off(self.calibration.threshold(precision))
                unanswered = float(np.mean(slots[:, 0] < 0))
                outcome = metrics.score(self.taxonomy, self.truth, self.taxonomy.to_ids(slots))
                rows.append({"asked": precision, "unanswered": unanswered, **outcome})
        return rows

    def find_worst_leaves(self, most: int) -> pd.DataFrame:
        """Gives the rows of `metrics.per_class` for the leaves with errors, lowest recall first."""
        table = metrics.per_class(self.taxonomy, self.truth, self.predicted)
        leaves = {join_path(path) for path in self.taxonomy.leaves}
        table = table[table["path"].isin(leaves) & (table["right"] < table["images"])]
        return table.sort_values(["recall", "images"], ascending=[True, False]).head(most)

    def count_confusions(self, most: int) -> pd.DataFrame:
        """Gives the commonest mistakes: truth, answer, images, and their share of that truth's images."""
        counts = self._mistakes.groupby(["truth", "answer"], sort=False).size()
        pairs = counts.nlargest(most).reset_index(name="images")
        totals = self._true_paths.value_counts()[pairs["truth"]].to_numpy()
        return pairs.assign(share=pairs["images"] / totals)

    def find_severest_mistakes(self, most: int) -> pd.DataFrame:
        """Gives truth, answer, severity and confidence by row: the worst first, then the most confident."""
        return self._mistakes.sort_values(["severity", "confidence"], ascending=False).head(most)

    def find_unfamiliar(self, most: int) -> pd.DataFrame:
        """Gives truth and answer by row, for the first images that the model calls unfamiliar."""
        rows = np.flatnonzero(False if self.unfamiliar is None else self.unfamiliar)[:most]
        return pd.DataFrame({"truth": self._true_paths, "answer": self._name_paths(self.predicted)}).iloc[
            rows
        ]

    @cached_property
    def _true_paths(self) -> pd.Series:
        return self._name_paths(self.truth)

    @cached_property
    def _mistakes(self) -> pd.DataFrame:
        _, wrong, severity = metrics.judge_answers(self.taxonomy, self.truth, self.predicted)
        columns = {
            "truth": self._true_paths,
            "answer": self._name_paths(self.predicted),
            "severity": severity,
            "confidence": self.answers.confidence[:, -1],
        }
        return pd.DataFrame(columns)[wrong]

    def _name_paths(self, ids: np.ndarray) -> pd.Series:
        rows = zip(*self.taxonomy.names(ids).values(), strict=True)
        return pd.Series([join_path(list(filter(None, names))) for names in rows])


def _is_flat(run: runs.Run) -> bool:
    """Whether the run's model is a flat one, found out without loading Keras."""
    if "model" in vars(run):  # It is in memory already.
        return run.model.flat
    if run.folder and (run.folder / runs.MODEL).exists():
        with runs.reading(run.folder / runs.MODEL) as path, zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("config.json"))["config"]["flat"]
    # The model was not kept. A flat one never gives a coarser level's loss any weight.
    coarser = [f"level_weight_{number}" for number in range(1, run.taxonomy.depth)]
    return not run.history[coarser].any(axis=None)
