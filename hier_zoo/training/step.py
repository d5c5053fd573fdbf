"""The compiled training step: augmentation, forward pass, loss and metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime.batches import never_alone
from hier_zoo._runtime.common import Tensor
from hier_zoo._runtime.optimizers import SGD, Adam
from hier_zoo.errors import InputError
from hier_zoo.layers import AttentionFusion
from hier_zoo.losses import BatchMean
from hier_zoo.models import targets
from hier_zoo.models.keras_metrics import HierarchicalMetrics
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.recipes import Recipe, level_weights
from hier_zoo.training import augmentation

ATTENTION = "__attention__"
RATE_TABLE_SIZE = 2**19  # Steps; HT-CapsNet's protocol takes 375,000 on Fashion-MNIST.


@dataclass(frozen=True)
class Plan:
    """Everything but the model that decides what is compiled.

    `start` names the layer whose output the step is fed, or is None for images. `resident` is the
    shape and dtype of all the training inputs, if the step holds them and is fed their row numbers.
    """

    recipe: Recipe
    steps_per_epoch: int
    start: str | None
    jit_compile: bool
    steps_per_execution: int
    devices: int
    resident: tuple[tuple[int, ...], str] | None


class RateTable(keras.optimizers.schedules.LearningRateSchedule):
    """Each step's rate, in a padded variable: with other rates or epochs, the compiled step is the same."""

    def fill(self, optimizer: keras.Optimizer, rates: np.ndarray) -> None:
        size = max(RATE_TABLE_SIZE, len(rates))
        self.rates = optimizer.add_variable((size,), dtype="float32", name="rates")
        self.rates.assign(np.pad(rates, (0, size - len(rates)), "edge"))

    def __call__(self, step: Tensor) -> Tensor:
        return ops.take(self.rates, ops.minimum(ops.cast(step, "int32"), self.rates.shape[0] - 1))


class MeanAttention(keras.metrics.Metric):
    def __init__(self, depth: int) -> None:
        super().__init__(name="attention", dtype="float32")
        self.total = self.add_variable((depth, depth), "zeros", name="total")

    def update_state(self, weights: Tensor) -> None:
        self.total.assign_add(ops.sum(weights, axis=0))

    def result(self) -> dict[str, Tensor]:
        mean = self.total / ops.maximum(ops.sum(self.total, axis=1, keepdims=True), 1e-7)
        return {f"attention_{t + 1}_{s + 1}": mean[t, s] for t, s in np.ndindex(*self.total.shape)}


class Step(keras.Model):
    """Trains a model's weights on batches of `{inputs, slots, draws, weights}`.

    Augmentation needs the labels before the forward pass, which is why this wraps the model.
    """

    def __init__(self, model: HierarchicalModel, plan: Plan) -> None:
        super().__init__(dtype="float32", name="step")
        self.plan = plan
        self.taxonomy = model.taxonomy
        outputs = dict(model.output)
        self.attention = None
        for layer in model.layers:
            if isinstance(layer, AttentionFusion):
                outputs[ATTENTION] = layer.output[1]
                self.attention = MeanAttention(model.taxonomy.depth)
        self.network = keras.Model(model.get_layer(plan.start).output if plan.start else model.input, outputs)
        self.network.jit_compile = plan.jit_compile
        # Held part by part, so that a frozen backbone stays out of the step and its checkpoints.
        self.objective = model.objective
        self.level_weights = model.level_weights
        self.image_losses = model.image_losses
        self.level_loss = model.default_loss(plan.recipe.label_smoothing)
        self.hierarchical_metrics = HierarchicalMetrics(model.taxonomy)
        self.resident: keras.Variable = None
        self.schedule = RateTable()

    def call(self, batch: dict[str, Tensor], training: bool = True) -> dict[str, Any]:
        recipe, slots, weights = self.plan.recipe, batch["slots"], batch["weights"]
        inputs = ops.take(self.resident, batch["inputs"], axis=0) if self.plan.resident else batch["inputs"]
        inputs = augmentation.distort(ops.cast(inputs, "float32"), batch["draws"], recipe)
        level_targets = targets.one_hot(self.taxonomy, slots)
        if recipe.mixup:
            share = batch["draws"][:, augmentation.SHARE]
            inputs, weights, *level_targets = (
                augmentation.mix_up(values, share) for values in (inputs, weights, *level_targets)
            )
            slots = ops.where(share[:, None] >= 0.5, slots, augmentation.partners(slots))
        outputs = never_alone(partial(self.network, training=training), inputs)
        return {
            "inputs": inputs,
            "slots": slots,
            "targets": level_targets,
            "weights": weights,
            "out": outputs,
        }

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        losses = self.image_losses(y_pred["inputs"], y_pred["targets"], y_pred["out"], self.level_loss, True)
        total = BatchMean()(losses, losses, y_pred["weights"])
        if self.plan.recipe.level_weights == "dynamic_as_released":
            self._reweigh_levels()
        return total + super().compute_loss() if self.losses else total

    def _reweigh_levels(self) -> None:
        """The authors' per-batch rule, from the accuracies of this epoch's earlier batches."""
        so_far = self.hierarchical_metrics.result()
        accuracies = ops.stack([so_far[f"accuracy_{level}"] for level in self.taxonomy.level_names])
        start = level_weights.by_size(self.taxonomy.slot_counts).astype("float32")
        current = ops.convert_to_tensor(self.level_weights)
        updated = level_weights.by_error(start, accuracies, current, as_released=True, xp=ops)
        updated *= 1 - self.plan.recipe.reserved_weight
        self.level_weights.assign(ops.where(ops.any(accuracies > 0), updated, current))

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Tensor]:
        self.hierarchical_metrics.update_state(y_pred["slots"], y_pred["out"])
        if self.attention is not None:
            self.attention.update_state(y_pred["out"][ATTENTION])
        return self.get_metrics_result()

    def prepare(self) -> "Step":
        plan, recipe = self.plan, self.plan.recipe
        if plan.resident:
            shape, dtype = plan.resident
            self.resident = self.add_weight(shape=shape, initializer="zeros", dtype=dtype, trainable=False)
        common = {"learning_rate": self.schedule, "weight_decay": recipe.weight_decay or None}
        if recipe.optimizer == "sgd":
            optimizer = SGD(momentum=0.9, nesterov=True, **common)
        else:
            optimizer = Adam(**common)
        self.schedule.fill(optimizer, recipe.learning_rates(plan.steps_per_epoch))
        if any(layer.compute_dtype == "float16" for layer in self.network.layers):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        self.built = True
        self.compile(optimizer, jit_compile=plan.jit_compile, steps_per_execution=plan.steps_per_execution)
        if plan.jit_compile and not self.jit_compile:
            raise InputError("This model has a layer that XLA cannot compile. Pass jit_compile=False.")
        self.optimizer.build(self.trainable_variables)
        return self

    @property
    def model_state(self) -> list[keras.Variable]:
        """The weights and the dropout seeds."""
        variables = [*self.trainable_variables, *self.non_trainable_variables]
        return [variable for variable in variables if variable is not self.resident]

    @property
    def optimizer_state(self) -> list[keras.Variable]:
        return [variable for variable in self.optimizer.variables if variable is not self.schedule.rates]


def values_of(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [np.array(variable.numpy()) for variable in variables]


def assign(variables: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
