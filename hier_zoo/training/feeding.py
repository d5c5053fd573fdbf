"""An epoch's batches, from the host to `fit`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hier_zoo._runtime import tf_data
from hier_zoo.data.dataset import Split
from hier_zoo.data.splits import class_weights
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.training import augmentation, pipelines
from hier_zoo.training.step import Plan


@dataclass(frozen=True)
class Feeder:
    """Makes the batches of `split`, or of a user's `pipeline` if there is one.

    Rows that are `left_out` are never fed. The others then come round a little more often.
    """

    split: Split
    taxonomy: Taxonomy
    seed: int
    pipeline: Any = None
    left_out: np.ndarray | None = None

    def feed_epoch(self, plan: Plan, epoch: int) -> Any:
        """Returns what `fit` takes for an epoch. Its order and augmentation depend on (seed, epoch) alone."""
        recipe, split, steps = plan.recipe, self.split, plan.steps_per_epoch
        generator = np.random.default_rng([self.seed, epoch])
        # The last batch is filled up from the first, so that nothing compiles again.
        shuffled = generator.permutation(len(split))
        if self.left_out is not None:
            shuffled = shuffled[~np.isin(shuffled, self.left_out)]
        order = np.resize(shuffled, (steps, recipe.batch_size))
        draws = [augmentation.draw(generator, recipe.batch_size, recipe.mixup) for _ in range(steps)]
        slots = self.taxonomy.to_slots(split.labels)
        weights = class_weights(split.labels) if recipe.balance_classes else np.ones(len(split), np.float32)
        if self.pipeline is not None:
            streamed = pipelines.read_endlessly(self.pipeline, self.taxonomy, recipe.batch_size)

        def make_batch(step: int) -> dict[str, np.ndarray]:
            rows = order[step]
            batch = {"slots": slots[rows], "draws": draws[step], "weights": weights[rows]}
            if self.pipeline is not None:
                images, labels = next(streamed)
                return batch | {"inputs": images, "slots": self.taxonomy.to_slots(labels)}
            return batch | {"inputs": rows.astype(np.int32) if plan.resident else split.images[rows]}

        return tf_data.feed_steps(make_batch, steps, ahead=2 * plan.steps_per_execution)
