"""The Keras model class that every builder returns."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from hier_zoo._runtime import batches
from hier_zoo._runtime.batches import never_alone
from hier_zoo._runtime.common import Tensor, serializable
from hier_zoo._runtime.optimizers import Adam
from hier_zoo._runtime.tf_data import with_pipelines
from hier_zoo.backbones import FROZEN_FEATURES
from hier_zoo.calibration import Calibration
from hier_zoo.data.pixels import Images, SelectedImages, checked_images
from hier_zoo.errors import InputError, require_known
from hier_zoo.familiarity import FEATURES, Familiarity
from hier_zoo.files import PathLike
from hier_zoo.losses import BatchMean, CrossEntropy, MarginLoss
from hier_zoo.models import targets
from hier_zoo.models.keras_metrics import HierarchicalMetrics
from hier_zoo.models.origin import Origin
from hier_zoo.models.scorer import Scorer
from hier_zoo.objectives import Batch, Objective
from hier_zoo.recipes import level_weights
from hier_zoo.serving import writing
from hier_zoo.serving.exported import LITERT, ONNX
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.comparison import require_same_taxonomy

FORMAT_VERSION = 1
CAPSULES = "__capsules__"
FORMATS = {ONNX: "onnx", LITERT: "litert"}  # In Keras' names.
HOST_DATA = (np.ndarray, list, tuple, pd.Series, pd.DataFrame, SelectedImages)


@dataclass(frozen=True)
class CompiledChoices:
    """What a user passed to `compile`, for `hier_zoo.train` to honour. None stands for the default."""

    optimizer: keras.Optimizer | None = None
    loss: keras.Loss | None = None
    loss_weights: list[float] | None = None


@serializable
class HierarchicalModel(keras.Model):
    """A Functional model from 0-255 pixels to `{level name: (batch, slots) raw scores}`, in float32.

    Make one as `HierarchicalModel(images, scores, taxonomy=...)`, or with `hier_zoo.build`.

    Args:
        score_kind: "logits" (the default) or capsule "lengths". It picks the loss and level weights.
        flat: Whether only the finest level is trained. Default: False.
        objective: An architecture's own loss terms. If it needs capsules, add a list of them to the
            outputs under the key `CAPSULES`; only training steps return it.
        calibration: Set by `hier_zoo.train`; dropped when `fit` changes the weights.
        options: What `hier_zoo.build` was given, for the record.
        int8_features: Whether `hier_zoo.predict` may run the frozen backbone in int8, as `hier_zoo.train`
            did. `fit` turns it off.

    Attributes:
        familiarity: How `predict` tells unfamiliar photos. `hier_zoo.train` sets it for a frozen
            backbone, and `fit` drops it.
    """

    # Keras restores a Functional subclass only if these are named *args and **kwargs.
    def __init__(
        self,
        *args: Any,
        taxonomy: Taxonomy,
        score_kind: str = "logits",
        flat: bool = False,
        objective: Objective | None = None,
        calibration: Calibration | None = None,
        options: Mapping[str, Any] | None = None,
        int8_features: bool = False,
        **kwargs: Any,
    ) -> None:
        graph = dict(zip(("inputs", "outputs"), args, strict=False)) | kwargs
        super().__init__(**graph | {"outputs": _in_float32(graph["outputs"])})
        require_known("score_kind", score_kind, ("logits", "lengths"))
        if not isinstance(objective, Objective | None):
            raise InputError(
                f"objective must be an instance of an Objective, as in MyLoss(), not {objective!r}."
            )
        self.taxonomy = taxonomy
        self.score_kind = score_kind
        self.flat = flat
        self.objective = objective or Objective(name="objective")
        self.calibration = calibration
        self.options = dict(options or {})
        self.int8_features = int8_features
        self._check_outputs()
        # A variable, so that a callback's change reaches the compiled step on every backend.
        self.level_weights = self.add_weight(
            shape=(taxonomy.depth,),
            initializer="zeros",
            dtype="float32",
            trainable=False,
            autocast=False,
            aggregation="mean",
            name="level_weights",
        )
        self.level_weights.assign(self.default_level_weights())
        self.level_loss = self.default_loss()
        self.hierarchical_metrics = HierarchicalMetrics(taxonomy)
        self.familiarity: Familiarity | None = None
        self._kept = SimpleNamespace(scorer=None)  # Out of Keras' sight, which would save it.
        self.compiled_choices = CompiledChoices()
        self.origin: Origin | None = None  # Set by `hier_zoo.build`, and not saved.

    def _check_outputs(self) -> None:
        outputs = self.output if isinstance(self.output, Mapping) else {}
        found = {name: scores.shape[1:] for name, scores in outputs.items() if name != CAPSULES}
        names, counts = self.taxonomy.level_names, self.taxonomy.slot_counts
        expected = {name: (count,) for name, count in zip(names, counts, strict=True)}
        if found != expected:
            raise InputError(f"The outputs must be a dict by level with shapes {expected}, not {found}.")

    def require_taxonomy(self, taxonomy: Taxonomy) -> None:
        """Raises unless `taxonomy` gives the same meaning to every output as the model's own."""
        require_same_taxonomy(self.taxonomy, taxonomy)

    def default_loss(self, label_smoothing: float = 0.0) -> keras.Loss:
        return CrossEntropy(label_smoothing) if self.score_kind == "logits" else MarginLoss()

    def default_level_weights(self) -> np.ndarray:
        if self.flat:
            return level_weights.leaf_only(self.taxonomy.depth)
        if self.score_kind == "lengths":
            return level_weights.by_size(self.taxonomy.slot_counts)
        return level_weights.equal(self.taxonomy.depth)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> dict[str, Tensor]:
        forward = partial(super().call, training=training, mask=mask)
        return self._select_outputs(never_alone(forward, inputs), training)

    def compute_output_spec(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Any:
        return self._select_outputs(super().compute_output_spec(inputs), training)

    def _select_outputs(self, outputs: dict[str, Tensor], training: bool | None) -> dict[str, Tensor]:
        keys = [*self.taxonomy.level_names, *([CAPSULES] if training and CAPSULES in outputs else [])]
        return {key: outputs[key] for key in keys}

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
        level_loss: keras.Loss | None = None,
    ) -> Tensor:
        """Returns the loss of a batch, in `fit` and in `hier_zoo.train` alike.

        `level_loss` stands in for the compiled one.
        """
        total = self.compute_label_loss(x, y, y_pred, sample_weight, training, level_loss or self.level_loss)
        for penalty in self.losses:
            as_batch = ops.reshape(ops.sum(penalty), (1,))
            total += BatchMean()(as_batch, as_batch)
        return total

    def compute_label_loss(
        self, images: Any, labels: Any, outputs: Any, sample_weight: Any, training: bool, loss: keras.Loss
    ) -> Tensor:
        """Returns the levels' losses times `level_weights`, plus the objective's own term."""
        _, level_targets, in_range = targets.read(self.taxonomy, labels)
        scores = [outputs[level] for level in self.taxonomy.level_names]
        batch = Batch(self, images, level_targets, scores, list(outputs.get(CAPSULES, [])), training)
        by_level = ops.stack(self.objective.level_losses(batch, loss), axis=1)
        by_image = ops.sum(by_level * self.level_weights, axis=1) + self.objective.extra_loss(batch)
        # A compiled step cannot raise, so a bad label from a data pipeline shows as a NaN loss.
        return BatchMean()(by_image, by_image, sample_weight) + ops.where(in_range, 0.0, np.nan)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Tensor]:
        self.hierarchical_metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def compile(
        self,
        optimizer: Any = "adam",
        loss: keras.Loss | None = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        **kwargs: Any,
    ) -> None:
        """Configures training as in Keras, with the right loss and the hierarchical metrics built in.

        `loss` replaces the loss of every level and is given one-hot targets and raw scores.
        `loss_weights` is a dict by level name or a list, coarsest first.
        """
        if loss is not None and not _takes_raw_scores(loss):
            raise InputError(
                f"loss={loss!r} does not fit a model whose outputs are {self.score_kind} by level. Leave it "
                "out, or pass one keras.Loss for one-hot targets and raw scores, such as "
                "hier_zoo.losses.MarginLoss() or CategoricalCrossentropy(from_logits=True)."
            )
        asked = keras.tree.flatten([metrics, weighted_metrics])
        if extra := [name for name in asked if name not in (None, "accuracy", "acc")]:
            raise InputError(
                f"The metrics {extra} cannot be applied to scores by level. Level accuracies, exact match, "
                "consistency, hP, hR and hF1 are always shown; hier_zoo.score gives more."
            )
        if loss_weights is not None:
            self.level_weights.assign(level_weights.check_weights(loss_weights, self.taxonomy.level_names))
        self.level_loss = loss or self.default_loss()
        super().compile(Adam() if optimizer == "adam" else optimizer, **kwargs)
        chosen = getattr(self.optimizer, "inner_optimizer", self.optimizer)  # Keras wraps it for float16.
        self.compiled_choices = CompiledChoices(
            None if _is_like(chosen, Adam()) else chosen,
            None if _is_like(self.level_loss, self.default_loss()) else self.level_loss,
            None if loss_weights is None else self.level_weights.numpy().tolist(),
        )

    def get_compile_config(self) -> dict[str, Any] | None:
        if not self.compiled:
            return None
        return {**super().get_compile_config(), "loss": keras.saving.serialize_keras_object(self.level_loss)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Trains as in Keras. Arrays are checked first, and labels may take any form of `Taxonomy.encode`."""
        arguments = self._name_arguments(super().fit, args, kwargs)
        if isinstance(validation := arguments["validation_data"], tuple | list):
            arguments["validation_data"] = (*self._check_arrays(*validation[:2]), *validation[2:])
        if arguments["class_weight"] and isinstance(arguments["y"], np.ndarray) and arguments["y"].ndim > 1:
            raise InputError("class_weight needs leaf ids as labels. With other labels, pass sample_weight.")
        self.calibration = self.familiarity = None
        self.int8_features = False
        return super().fit(**with_pipelines(arguments))

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return super().evaluate(**with_pipelines(self._name_arguments(super().evaluate, args, kwargs)))

    def predict(self, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        """Returns raw scores by level. `hier_zoo.predict` gives names and confidences."""
        return self._select_outputs(
            super().predict(**with_pipelines(self._name_arguments(super().predict, args, kwargs))), False
        )

    def _name_arguments(self, method: Any, args: Any, kwargs: Any) -> dict[str, Any]:
        """Returns all the arguments of a Keras method by name, with the images and labels checked."""
        bound = inspect.signature(method).bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        arguments.update(arguments.pop("kwargs", {}))
        arguments["x"], labels = self._check_arrays(arguments["x"], arguments.get("y"))
        return arguments | ({"y": labels} if "y" in arguments else {})

    def _check_arrays(self, images: Any, labels: Any) -> tuple[Any, Any]:
        if not (isinstance(images, HOST_DATA) or ops.is_tensor(images)):
            return images, labels
        images = checked_images(np.asarray(images), self.input_shape[1:])
        if labels is None or targets.are_soft(self.taxonomy, labels):
            return images, labels
        ids = self.taxonomy.encode(labels)
        if len(ids) != len(images):
            raise InputError(f"There are {len(images):,} images but {len(ids):,} labels.")
        # Leaf ids stay as they are, because Keras reads `class_weight` from them.
        is_leaf_ids = getattr(labels, "ndim", 0) == 1 and np.asarray(labels).dtype.kind in "iu"
        return images, np.asarray(labels, "int32") if is_leaf_ids else ids

    def export(self, filepath: PathLike, format: str | None = None, **options: Any) -> None:
        """Writes the form that `filepath` names, as `hier_zoo.export` does. `format` must agree with it."""
        named = FORMATS.get(Path(filepath).suffix.lower(), "tf_saved_model")
        require_known("export format", format or named, ("tf_saved_model", *FORMATS.values()))
        if format not in (None, named):
            raise InputError(
                f"format={format!r} does not suit {filepath}. ONNX ends in .onnx, LiteRT in .tflite, "
                "and any other path is a SavedModel."
            )
        options.pop("verbose", None)
        writing.write(self, filepath, **options)

    def list_outputs(self, with_features: bool) -> dict[str, Tensor]:
        """Returns the symbolic scores by level and, if asked, the frozen backbone's `FEATURES`."""
        outputs = {level: self.output[level] for level in self.taxonomy.level_names}
        if with_features:
            outputs[FEATURES] = ops.cast(self.get_layer(FROZEN_FEATURES).output, "float32")
        return outputs

    @property
    def tells_unfamiliar(self) -> bool:
        """Whether `hier_zoo.predict` can call a photo unfamiliar."""
        return self.familiarity is not None

    def compute_scores(self, images: Images) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns the raw scores that `hier_zoo.predict` decodes, and marks the unfamiliar images."""
        unfamiliar = np.zeros(len(images), bool)
        if self.familiarity is None and not self.int8_features:
            outputs = batches.outputs(self, images)
        else:
            if self._kept.scorer is None or self._kept.scorer.is_stale():
                self._kept.scorer = Scorer(self)
            outputs = self._kept.scorer(images)
        if self.familiarity:
            unfamiliar = self.familiarity.measure_all(outputs[FEATURES]) < self.familiarity.threshold
        return {level: outputs[level] for level in self.taxonomy.level_names}, unfamiliar

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.familiarity is not None:
            store["references"] = self.familiarity.references
            store["threshold"] = np.array([self.familiarity.threshold])

    def load_own_variables(self, store: Any) -> None:
        stored = {key: store[key][...] for key in list(store.keys())}
        self.familiarity = None
        if "references" in stored:
            self.familiarity = Familiarity(stored.pop("references"), float(stored.pop("threshold")[0]))
        super().load_own_variables(stored)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "format_version": FORMAT_VERSION,
            "taxonomy": self.taxonomy.to_dict(),
            "score_kind": self.score_kind,
            "flat": self.flat,
            "objective": keras.saving.serialize_keras_object(self.objective),
            "calibration": self.calibration and self.calibration.to_dict(),
            "options": dict(self.options),
            "int8_features": self.int8_features,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "HierarchicalModel":
        config = dict(config)
        if (version := config.pop("format_version")) > FORMAT_VERSION:
            raise InputError(f"This model has format {version}, from a newer hier_zoo. Upgrade to open it.")
        config["taxonomy"] = Taxonomy.from_dict(config["taxonomy"])
        config["objective"] = keras.saving.deserialize_keras_object(config["objective"], custom_objects)
        config["calibration"] = config["calibration"] and Calibration.from_dict(config["calibration"])
        return super().from_config(config, custom_objects)


def _in_float32(outputs: Any) -> Any:
    """Widens scores that a builder left in half precision."""
    if not isinstance(outputs, Mapping):
        return outputs  # `_check_outputs` explains.
    widened = dict(outputs)
    for name, scores in outputs.items():
        if name != CAPSULES and getattr(scores, "dtype", "float32") != "float32":
            widened[name] = keras.layers.Activation("linear", dtype="float32")(scores)
    return widened


def _is_like(chosen: Any, default: Any) -> bool:
    """Whether an optimiser or a loss has the class and the settings of the default one."""
    if type(chosen) is not type(default):
        return False
    return chosen.get_config() | {"name": ""} == default.get_config() | {"name": ""}


def _takes_raw_scores(loss: Any) -> bool:
    return (
        isinstance(loss, keras.Loss)
        and not isinstance(loss, keras.losses.SparseCategoricalCrossentropy)
        and loss.get_config().get("from_logits", True)
    )
