"""What follows the heads' training on frozen features: the blend, calibration and "none of these"."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hier_zoo.backbones import joined
from hier_zoo.calibration import Calibration, fit_calibration
from hier_zoo.data.dataset import Split
from hier_zoo.data.splits import stratified_folds
from hier_zoo.familiarity import fit_familiarity
from hier_zoo.runs import HeldOut, Run
from hier_zoo.training.pretrained import blending, linear
from hier_zoo.training.pretrained.blending import Trial
from hier_zoo.training.pretrained.names import fit_names

FOLDS = 5
# Folds are tried until they have held out this many photos, and no fold is larger than the second number.
ENOUGH_HELD_OUT = 1000
MOST_HELD_OUT = 2500
Scores = dict[str, np.ndarray]


def choose_folds(train: Split) -> list[np.ndarray]:
    """Returns the rows to hold out in each trial. Copies and groups stay together."""
    units = len(train) if train.groups is None else len(np.unique(train.groups))
    count = min(units, max(FOLDS, math.ceil(len(train) / MOST_HELD_OUT)))
    if count < 2:
        return []
    folds = [fold for fold in stratified_folds(train.labels, count, 0, train.groups) if len(fold)]
    return folds[: math.ceil(ENOUGH_HELD_OUT * count / len(train))] if len(folds) > 1 else []


@dataclass(frozen=True)
class Finisher:
    """Completes a run whose heads are trained.

    Attributes:
        splits: By name, with features in place of images.
        fold_scores: The rows of each fold, and their scores by heads that were trained without them.
        scored: The trained heads' scores of the validation and test splits.
    """

    run: Run
    splits: Mapping[str, Split]
    fold_scores: list[tuple[np.ndarray, Scores]]
    scored: Mapping[str, HeldOut]

    def blend(self, balanced: bool, use_names: bool) -> None:
        """Replaces the run's model by its blend with linear classifiers, and calibrates that."""
        run, taxonomy = self.run, self.run.taxonomy
        features, slots = self._get_features("train"), taxonomy.to_slots(self.splits["train"].labels)
        levels = [taxonomy.depth - 1] if run.model.flat else range(taxonomy.depth)
        parts = joined.find_columns(run.model, features.shape[1])
        names = fit_names(run.model, features, slots) if use_names else None
        of_names = [names.make_classifier(taxonomy)] if names else []

        def fit(known_slots: np.ndarray) -> tuple[list[linear.Linear], np.ndarray]:
            classifiers = linear.fit_classifiers(taxonomy, features, known_slots, parts, levels, balanced)
            return [*of_names, *classifiers], blending.mark_taught_paths(taxonomy, known_slots)

        classifiers, taught = fit(slots)
        trials = self._make_trials(fit, classifiers, taught)
        shares = blending.fit_shares(taxonomy, trials, levels) if trials else None
        if shares:
            run.calibration = self._calibrate(trials, shares)
        members = [member for member in classifiers if member.blends]
        shares = shares or blending.guess_shares(taxonomy, members, features)
        layer = blending.make_layer(taxonomy, members, taught, shares, features.shape[1], names)
        run.leaves_from_names = [taxonomy.leaves[path] for path in layer.named]
        run.model = blending.attach(run.model, layer)

        if run.held_out:
            held_features, heads = self._get_features(run.held_out.split), list(run.held_out.scores.values())
            probe = classifiers[blending.choose_probe(taxonomy, trials) if trials else -1]
            run.held_out = replace(
                run.held_out,
                scores=blending.apply_layer(taxonomy, layer, held_features, heads),
                probe_leaves=blending.classify(taxonomy, probe, taught, held_features),
            )

    def learn_familiarity(self) -> None:
        """Gives the model its test for unfamiliar photos, and applies it to the run's held-out ones."""
        run, train = self.run, self.splits["train"]
        validation = self._get_features("validation") if "validation" in self.splits else None
        folds = [rows for rows, _ in self.fold_scores]
        run.model.familiarity = fit_familiarity(self._get_features("train"), train.labels, validation, folds)
        if run.model.familiarity and run.held_out:
            cosines = run.model.familiarity.measure_all(self._get_features(run.held_out.split))
            run.held_out = replace(run.held_out, unfamiliar=cosines < run.model.familiarity.threshold)

    def _get_features(self, part: str) -> np.ndarray:
        table = np.asarray(self.splits[part].images)  # A view of the file, not a copy.
        return table.reshape(len(table), -1)

    def _make_trials(
        self,
        fit: Callable[[np.ndarray], tuple[list[linear.Linear], np.ndarray]],
        classifiers: list[linear.Linear],
        taught: np.ndarray,
    ) -> list[Trial]:
        taxonomy = self.run.taxonomy
        if validation := self.scored.get("validation"):
            features, slots = self._get_features("validation"), taxonomy.to_slots(validation.labels)
            return [Trial(classifiers, taught, features, slots, list(validation.scores.values()))]
        features, slots = self._get_features("train"), taxonomy.to_slots(self.splits["train"].labels)
        trials = []
        for rows, head_scores in self.fold_scores:
            others = slots.copy()
            others[rows] = -1
            trials.append(Trial(*fit(others), features[rows], slots[rows], list(head_scores.values())))
        # A fold that is left with one class fits fewer kinds of classifier.
        return [trial for trial in trials if len(trial.classifiers) == len(classifiers)]

    def _calibrate(self, trials: list[Trial], shares: blending.Shares) -> Calibration:
        taxonomy, scores, labels = self.run.taxonomy, [], []
        for trial in trials:
            width, rows = trial.features.shape[1], blending.mark_answerable(taxonomy, trial)
            layer = blending.make_layer(taxonomy, trial.members, trial.taught, shares, width, None)
            blended = blending.apply_layer(taxonomy, layer, trial.features, trial.head_scores)
            scores.append([table[rows] for table in blended.values()])
            labels.append(taxonomy.to_ids(trial.slots[rows]))
        by_level = [np.concatenate(tables) for tables in zip(*scores, strict=True)]
        return fit_calibration(taxonomy, by_level, np.concatenate(labels), sharpens=True)
