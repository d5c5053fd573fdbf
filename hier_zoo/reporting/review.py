"""What a run's held-out scores say about its model."""

from functools import cached_property

import numpy as np
import pandas as pd

from hier_zoo import metrics
from hier_zoo.decoding import METHODS, PathScores, row_blocks
from hier_zoo.errors import InputError, require_known
from hier_zoo.metrics.score_tables import checked_scores
from hier_zoo.runs import Run

PRECISIONS = (0.8, 0.9, 0.95, 0.99)


class Review:
    """A run's answers on its held-out images, under `decoder` or else its recipe's.

    Attributes:
        truth, predicted: `(n, depth)` class ids.
        confidence: `(n, depth)` probabilities of the predicted slots.
        reach: `(n, depth)` thresholds up to which each level is still answered.
    """

    def __init__(self, run: Run, decoder: str | None = None) -> None:
        if run.held_out is None:
            raise InputError("This run has no held-out images. Train with a test or validation split.")
        self.taxonomy, self.calibration = run.taxonomy, run.calibration
        self.decoder = decoder or run.settings["recipe"]["decoder"]
        require_known("decoding method", self.decoder, METHODS)
        self.truth = run.held_out.labels
        self.levels = checked_scores(self.taxonomy, run.held_out.scores)
        blocks = []
        for block in row_blocks(self.taxonomy, self.levels):
            paths = PathScores(self.taxonomy, block, self.calibration and self.calibration.level_scales)
            slots = paths.choose(self.decoder)
            blocks.append((slots, np.stack(paths.confidences(slots), axis=1), paths.reach(slots)))
        self.slots, self.confidence, self.reach = map(np.concatenate, zip(*blocks, strict=True))
        self.predicted = self.taxonomy.to_ids(self.slots)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return metrics.score(self.taxonomy, self.truth, self.predicted)

    def flat_metrics(self) -> dict[str, float]:
        """The metrics of the finest level's argmax with its ancestors."""
        first_leaves = np.unique(self.taxonomy.leaf_slots[:, -1], return_index=True)[1]
        return metrics.score(self.taxonomy, self.truth, first_leaves[self.levels[-1].argmax(axis=1)])

    def leaf_outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Per image labelled to a leaf: the predicted leaf's confidence, and whether it is right."""
        leaves = self.taxonomy.to_slots(self.truth)[:, -1]
        return self.confidence[leaves >= 0, -1], (self.slots[:, -1] == leaves)[leaves >= 0]

    def backing_off(self) -> list[dict[str, float]]:
        """The outcome of asking for each of the usual precisions that the calibration can give."""
        rows = []
        for precision in PRECISIONS:
            if self.calibration is not None and precision <= self.calibration.precisions[-1]:
                answers = np.where(self.reach >= self.calibration.threshold(precision), self.predicted, -1)
                unanswered = float(np.mean(answers[:, 0] < 0))
                outcome = metrics.score(self.taxonomy, self.truth, answers)
                rows.append({"asked": precision, "unanswered": unanswered, **outcome})
        return rows

    def worst_leaves(self, most: int) -> pd.DataFrame:
        """Rows of `metrics.per_class` for the leaves with errors, lowest recall first."""
        table = metrics.per_class(self.taxonomy, self.truth, self.predicted)
        leaves = {" > ".join(path) for path in self.taxonomy.leaves}
        table = table[table["path"].isin(leaves) & (table["right"] < table["images"])]
        return table.sort_values(["recall", "images"], ascending=[True, False]).head(most)

    def confusions(self, most: int) -> pd.DataFrame:
        """The commonest mistakes: truth, answer, images, and their share of that truth's images."""
        wrong = self._mistakes
        pairs = (
            wrong.groupby(["truth", "answer"], sort=False)
            .size()
            .nlargest(most)
            .rename("images")
            .reset_index()
        )
        totals = self._true_paths.value_counts()[pairs["truth"]].to_numpy()
        return pairs.assign(share=pairs["images"] / totals)

    def severest_mistakes(self, most: int) -> pd.DataFrame:
        """truth, answer, severity and confidence by row number, the worst and then most confident first."""
        return self._mistakes.sort_values(["severity", "confidence"], ascending=False).head(most)

    @cached_property
    def _true_paths(self) -> pd.Series:
        return self._paths(self.truth)

    @cached_property
    def _mistakes(self) -> pd.DataFrame:
        _, wrong, severity = metrics.judge_answers(self.taxonomy, self.truth, self.predicted)
        paths = {"truth": self._true_paths, "answer": self._paths(self.predicted)}
        return pd.DataFrame({**paths, "severity": severity, "confidence": self.confidence[:, -1]})[wrong]

    def _paths(self, ids: np.ndarray) -> pd.Series:
        rows = zip(*self.taxonomy.names(ids).values(), strict=True)
        return pd.Series([" > ".join(filter(None, names)) for names in rows])
