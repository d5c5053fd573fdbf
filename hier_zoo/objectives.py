"""What a model minimises: per-level losses, and the three papers' additions to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime.common import Tensor, serializable
from hier_zoo.layers.softmax import softmax


@dataclass(frozen=True)
class Batch:
    """One step's tensors. Lists run from the coarsest level to the finest."""

    model: keras.Model
    images: Tensor
    targets: list[Tensor]
    scores: list[Tensor]
    capsules: list[Tensor]
    training: bool


@serializable
class Objective(keras.layers.Layer):
    """Applies one loss at every level. Subclass it to give an architecture a loss of its own."""

    needs_images = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True

    def level_losses(self, batch: Batch, loss: keras.Loss) -> list[Tensor]:
        """Returns one `(b,)` loss per level, zero where the level's label is unknown."""
        losses = []
        for target, score in zip(batch.targets, batch.scores, strict=True):
            known = ops.sum(target, axis=-1, keepdims=True)
            losses.append(known[:, 0] * loss.call(target / ops.maximum(known, 1e-7), score))
        return losses

    def extra_loss(self, batch: Batch) -> Tensor:
        """Returns a `(b,)` term that the level weights do not scale."""
        return 0.0


@serializable
class TeacherForcing(Objective):
    """Condition-CNN: a training step conditions each level on its true parent, not the predicted one."""

    def level_losses(self, batch: Batch, loss: keras.Loss) -> list[Tensor]:
        if batch.training:
            forced = batch.scores[:1]
            for level in range(1, len(batch.scores)):
                prior = batch.model.get_layer(f"level{level + 1}_prior")
                parent_scores, parent_targets = batch.scores[level - 1], batch.targets[level - 1]
                forced.append(prior.force_parent(batch.scores[level], parent_scores, parent_targets))
            batch = replace(batch, scores=forced)
        return super().level_losses(batch, loss)


@serializable
class ConsistencyPenalty(Objective):
    """HD-CapsNet: `(1 - weight) * margin + weight * C` below the top level, in its repository's form.

    C is 0 if the predicted class is a child of the predicted parent. Otherwise it is the softmax
    mass outside the true parent's children.
    """

    def __init__(self, weight: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.weight = weight

    def level_losses(self, batch: Batch, loss: keras.Loss) -> list[Tensor]:
        losses = super().level_losses(batch, loss)
        for level in range(1, len(losses)):
            parents = batch.model.taxonomy.parents[level]
            scores, parent_targets = batch.scores[level], batch.targets[level - 1]
            predicted_parent = ops.argmax(batch.scores[level - 1], axis=-1, keepdims=True)
            parents_of_predicted = ops.take(parents, ops.argmax(scores, axis=-1), axis=0)
            is_consistent = ops.any(parents_of_predicted == predicted_parent, axis=-1)

            true_parent = ops.argmax(parent_targets, axis=-1, keepdims=True)
            is_child = ops.any(ops.equal(parents, ops.expand_dims(true_parent, -1)), axis=-1)
            mass_outside = ops.sum(ops.where(is_child, 0.0, softmax(scores)), axis=-1)
            parent_is_known = ops.sum(parent_targets, axis=-1)
            penalty = ops.where(is_consistent, 0.0, mass_outside) * parent_is_known
            losses[level] = (1 - self.weight) * losses[level] + self.weight * penalty
        return losses

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "weight": self.weight}


@serializable
class Reconstruction(Objective):
    """Decodes the true classes' capsules back into the image, in training steps only.

    CapsNet has one decoder and sums the squared error on pixels in 0-1. H-CapsNet (`merge=True`) has
    one per level, merges their images pixel by pixel, and averages the error on standardised pixels.
    """

    needs_images = True

    def __init__(
        self,
        capsule_shapes: Sequence[Sequence[int]],
        image_shape: Sequence[int],
        units: Sequence[int] = (512, 1024),
        merge: bool = False,
        weight: float = 0.0005,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.capsule_shapes = np.array(capsule_shapes)
        self.image_shape = tuple(image_shape)
        self.units = tuple(units)
        self.merge = merge
        self.weight = weight
        hidden = [(count, "relu") for count in self.units]
        self.decoders = [
            self._stack_dense((math.prod(shape),), [*hidden, (math.prod(image_shape), "sigmoid")])
            for shape in capsule_shapes
        ]
        if merge:
            *size, channels = image_shape
            self.merger = self._stack_dense(
                (*size, channels * len(capsule_shapes)), [(4, "relu"), (channels, None)]
            )

    def _stack_dense(
        self, shape: Sequence[int], layers: Sequence[tuple[int, str | None]]
    ) -> keras.Sequential:
        dense = [keras.layers.Dense(*layer, dtype=self.dtype_policy) for layer in layers]
        return keras.Sequential([keras.Input(shape), *dense])

    def extra_loss(self, batch: Batch) -> Tensor:
        if not batch.capsules:
            return 0.0
        images = []
        targets = batch.targets[-len(self.decoders) :]
        for decoder, capsules, target in zip(self.decoders, batch.capsules, targets, strict=True):
            chosen = ops.cast(capsules, "float32") * ops.expand_dims(target, -1)
            flat = decoder(ops.reshape(chosen, (-1, math.prod(capsules.shape[1:]))))
            images.append(ops.reshape(ops.cast(flat, "float32"), (-1, *self.image_shape)))
        pixels = batch.model.get_layer("pixels")
        if self.merge:
            merged = ops.cast(self.merger(ops.concatenate(images[::-1], axis=-1)), "float32")
            return self.weight * ops.mean(ops.square(merged - pixels(batch.images)), axis=(1, 2, 3))
        return self.weight * ops.sum(ops.square(images[0] - pixels.resize(batch.images) / 255), (1, 2, 3))

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("image_shape", "units", "merge", "weight")}
        return {**super().get_config(), **own, "capsule_shapes": self.capsule_shapes.tolist()}
