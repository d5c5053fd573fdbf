"""The compiled step of `train`: augmentation, and then the model's own loss and metrics."""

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
from hier_zoo.models import targets
from hier_zoo.models.keras_metrics import HierarchicalMetrics
from hier_zoo.models.model import CompiledChoices, HierarchicalModel
from hier_zoo.recipes import Recipe, level_weights
from hier_zoo.training import augmentation

ATTENTION = "__attention__"
RATE_TABLE_SIZE = 2**19  # Steps; HT-CapsNet's protocol takes 375,000 on Fashion-MNIST.


@dataclass(frozen=True)
class Plan:
    """Everything but the model that decides what is compiled.

    Attributes:
        compiled: The user's own loss and optimiser, where they replace the recipe's.
        start: The name of the layer whose output the step is fed, or None for images.
        resident: The shape and dtype of all the training inputs, if the step holds them and is fed
            their row numbers.
    """

    recipe: Recipe
    compiled: CompiledChoices
    steps_per_epoch: int
    start: str | None
    jit_compile: bool
    steps_per_execution: int
    devices: int
    resident: tuple[tuple[int, ...], str] | None


class RateTable(keras.optimizers.schedules.LearningRateSchedule):
    """Each step's rate, in a padded variable: with other rates or epochs, the compiled step is the same."""

    rates: keras.Variable = None

    def fill(self, optimizer: keras.Optimizer, rates: np.ndarray) -> None:
        size = max(RATE_TABLE_SIZE, len(rates))
        self.rates = optimizer.add_variable((size,), dtype="float32", name="rates")
        self.rates.assign(np.pad(rates, (0, size - len(rates)), "edge"))

    def __call__(self, step: Tensor) -> Tensor:
        return ops.take(self.rates, ops.minimum(ops.cast(step, "int32"), self.rates.shape[0] - 1))


class MeanAttention(keras.metrics.Metric):
    """The mean weight that each of BA-CNN's levels gives each branch."""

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

    It wraps the model because MixUp needs the labels before the forward pass. The loss is the model's
    `compute_loss`, as in plain `fit`.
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
        self.forward = keras.Model(model.get_layer(plan.start).output if plan.start else model.input, outputs)
        self.forward.jit_compile = plan.jit_compile
        # Keras tracks only these parts, so that a frozen backbone stays out of the step and its checkpoints.
        self.objective = model.objective
        self.level_weights = model.level_weights
        self.get_model = lambda: model
        self.level_loss = plan.compiled.loss or model.default_loss(plan.recipe.label_smoothing)
        self.hierarchical_metrics = HierarchicalMetrics(model.taxonomy)
        self.resident: keras.Variable = None
        self.schedule = RateTable()

    def call(self, batch: dict[str, Tensor], training: bool = True) -> dict[str, Any]:
        recipe, weights = self.plan.recipe, batch["weights"]
        inputs = ops.take(self.resident, batch["inputs"], axis=0) if self.plan.resident else batch["inputs"]
        inputs = augmentation.distort(ops.cast(inputs, "float32"), batch["draws"], recipe)
        level_targets = targets.one_hot(self.taxonomy, batch["slots"])
        if recipe.mixup:
            share = batch["draws"][:, augmentation.SHARE]
            inputs = augmentation.mix_up(inputs, share)
            weights = augmentation.mix_up(weights, share)
            level_targets = [augmentation.mix_up(target, share) for target in level_targets]
        labels = dict(zip(self.taxonomy.level_names, level_targets, strict=True))
        scores = never_alone(partial(self.forward, training=training), inputs)
        # Here and not in `compute_loss`, because on JAX only this call sees the layers' penalties.
        loss = self.get_model().compute_loss(inputs, labels, scores, weights, training, self.level_loss)
        return {"labels": labels, "scores": scores, "loss": loss}

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        if self.plan.recipe.level_weights == "dynamic_as_released":
            self._reweigh_levels()
        return y_pred["loss"]

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Tensor]:
        self.hierarchical_metrics.update_state(y_pred["labels"], y_pred["scores"])
        if self.attention is not None:
            self.attention.update_state(y_pred["scores"][ATTENTION])
        return self.get_metrics_result()

    def prepare(self) -> "Step":
        """Allocates the optimiser and any resident inputs, and compiles."""
        plan = self.plan
        if plan.resident:
            shape, dtype = plan.resident
            self.resident = self.add_weight(shape=shape, initializer="zeros", dtype=dtype, trainable=False)
        optimizer = self._make_optimizer()
        if any(layer.compute_dtype == "float16" for layer in self.forward.layers):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        self.built = True
        self.compile(optimizer, jit_compile=plan.jit_compile, steps_per_execution=plan.steps_per_execution)
        if plan.jit_compile and not self.jit_compile:
            raise InputError(f"{_explain_lack_of_xla()} Pass jit_compile=False.")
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

    def _make_optimizer(self) -> keras.Optimizer:
        recipe, users_own = self.plan.recipe, self.plan.compiled.optimizer
        if users_own is not None:
            return type(users_own).from_config(users_own.get_config())
        is_constant = recipe.schedule == "constant"
        rate = float(recipe.learning_rate) if is_constant else self.schedule
        if recipe.optimizer == "sgd":
            optimizer = SGD(rate, momentum=0.9, nesterov=True, weight_decay=recipe.weight_decay or None)
        else:
            optimizer = Adam(rate, weight_decay=recipe.weight_decay or None)
        if not is_constant:
            self.schedule.fill(optimizer, recipe.learning_rates(self.plan.steps_per_epoch))
        return optimizer

    def _reweigh_levels(self) -> None:
        """Applies the authors' per-batch rule, from the accuracies of this epoch's earlier batches."""
        so_far = self.hierarchical_metrics.result()
        accuracies = ops.stack([so_far[f"accuracy_{level}"] for level in self.taxonomy.level_names])
        start = level_weights.by_size(self.taxonomy.slot_counts).astype("float32")
        current = ops.convert_to_tensor(self.level_weights)
        updated = level_weights.by_error(start, accuracies, current, as_released=True, xp=ops)
        updated *= 1 - self.plan.recipe.reserved_weight
        self.level_weights.assign(ops.where(ops.any(accuracies > 0), updated, current))


def _explain_lack_of_xla() -> str:
    """Keras turns XLA off without saying why. If it does so for an empty model too, no layer is to blame."""
    empty = keras.Sequential()
    empty.jit_compile = True
    if empty.jit_compile:
        return "This model has a layer that XLA cannot compile."
    return "Keras does not use XLA after tf.config.experimental.enable_op_determinism(), nor on Apple's GPUs."
