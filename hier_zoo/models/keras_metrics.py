"""The hierarchical metrics as a Keras metric, from the same counts as `hier_zoo.score`."""

from typing import Any

import keras
from keras import ops

from hier_zoo._runtime.common import Tensor
from hier_zoo.metrics import counts
from hier_zoo.models import targets
from hier_zoo.taxonomy import Taxonomy


class HierarchicalMetrics(keras.metrics.Metric):
    """Level accuracies, exact match, consistency and pooled hP, hR and hF1, from each level's argmax."""

    def __init__(self, taxonomy: Taxonomy, name: str = "hierarchical") -> None:
        super().__init__(name=name, dtype="float32")
        self.taxonomy = taxonomy
        self.totals = self.add_variable((len(counts.count_names(taxonomy)),), "zeros", name="totals")

    def update_state(self, labels: Any, scores: dict[str, Tensor], sample_weight: Tensor = None) -> None:
        truth, _, _ = targets.read(self.taxonomy, labels)
        predicted = ops.stack([ops.argmax(scores[level], axis=-1) for level in self.taxonomy.level_names], 1)
        counted = counts.example_counts(self.taxonomy, truth, predicted, xp=ops)
        table = ops.stack(
            [ops.cast(counted[name], "float32") for name in counts.count_names(self.taxonomy)], axis=1
        )
        if sample_weight is not None:
            table *= ops.reshape(ops.cast(sample_weight, "float32"), (-1, 1))
        self.totals.assign_add(ops.sum(table, axis=0))

    def result(self) -> dict[str, Tensor]:
        totals = dict(zip(counts.count_names(self.taxonomy), ops.unstack(self.totals.value), strict=True))
        return counts.summarise(self.taxonomy, totals, xp=ops)
