"""The plain formulation: the papers' equations as stock Keras layers, in the shape the authors gave them.

float32, a pair of dense layers for each attention scorer, vote weights tiled over the batch, the mask
rebuilt in every round, and `fit` on standardised host arrays. Each model copies the weights of ours, so
that the two can be checked to agree.
"""

import keras
import numpy as np
from keras import layers, ops

from hier_zoo.backbones.rebuilding import FASTER
from hier_zoo.layers import AttentionFusion, Pixels, TaxonomyRouting


def squash(vectors):
    squared = ops.sum(ops.square(vectors), axis=-1, keepdims=True)
    return squared / (1 + squared) * vectors / ops.sqrt(squared + 1e-7)


def length(vectors):
    return ops.sqrt(ops.sum(ops.square(vectors), axis=-1) + 1e-7)


def margin_loss(targets, lengths):
    present = targets * ops.square(ops.relu(0.9 - lengths))
    return ops.sum(present + 0.5 * (1 - targets) * ops.square(ops.relu(lengths - 0.1)), axis=-1)


def with_weights(layer, inputs, *weights):
    outputs = layer(*inputs)
    layer.set_weights([np.array(weight) for weight in weights])
    return outputs


def stock_part(model, start, ends):
    """The part of our `model` between two tensors, with stock layers and a copy of its weights."""

    def stock(layer):
        if isinstance(layer, keras.Model):
            return keras.models.clone_model(layer, clone_function=stock)
        kinds = {ours: kind for kind, ours in FASTER.items()}
        return kinds.get(type(layer), type(layer)).from_config(layer.get_config())

    ours = keras.Model(start, ends)
    copy = keras.models.clone_model(ours, clone_function=stock)
    copy.set_weights(ours.get_weights())
    return copy


def after_scaling(model):
    return next(layer for layer in model.layers if isinstance(layer, Pixels)).output


def ba_cnn(model):
    attention = next(layer for layer in model.layers if isinstance(layer, AttentionFusion))
    trunk = stock_part(model, after_scaling(model), attention.input)
    images = keras.Input(trunk.input_shape[1:])
    branches, (kernel, bias, vector, offset), outputs = trunk(images), attention.get_weights(), []
    for target, own in enumerate(branches):
        scores = []
        for source, branch in enumerate(branches):
            pair = (target, source)
            hidden = with_weights(layers.Dense(attention.units), [branch], kernel[pair], bias[pair])
            scores.append(with_weights(layers.Dense(1), [hidden], vector[pair][:, None], [offset[pair]]))
        alpha = ops.softmax(ops.concatenate(scores, axis=1))
        context = layers.Add()([alpha[:, n : n + 1] * branch for n, branch in enumerate(branches)])
        head = model.get_layer(f"level{target + 1}_logits")
        fused = ops.concatenate([own, context], axis=1)
        outputs.append(with_weights(layers.Dense(head.units), [fused], *head.get_weights()))
    return keras.Model(images, outputs)


class Routing(layers.Layer):
    """HT-CapsNet's votes, agreement and masked routing, with the weights of one of our layers."""

    def __init__(self, ours):
        super().__init__()
        self.rounds = ours.iterations
        self.kernel = self.copy_of(ours.kernel.numpy().transpose(0, 2, 3, 1))
        if ours.parent_slots is not None:
            self.gate, self.transform = (self.copy_of(w.numpy()) for w in (ours.gate, ours.parent_transform))
            self.children = np.eye(ours.gate.shape[1], dtype="float32")[ours.parent_slots[:, 0]].T

    def copy_of(self, values):
        weight = self.add_weight(shape=values.shape, initializer="zeros")
        weight.assign(values)
        return weight

    def call(self, inputs, parents=None):
        count, classes = self.kernel.shape[:2]
        kernel = ops.tile(ops.expand_dims(self.kernel, 0), [ops.shape(inputs)[0], 1, 1, 1, 1])
        votes = ops.matmul(kernel, ops.tile(inputs[:, :, None, :, None], [1, 1, classes, 1, 1]))[..., 0]
        if parents is not None:
            similarity = ops.einsum("bikd,bjd->bikj", votes, ops.matmul(parents, self.transform))
            votes *= ops.sigmoid(ops.sum(similarity * self.gate, axis=-1, keepdims=True))
        logits = ops.zeros_like(votes[..., 0])
        for round_ in range(self.rounds):
            scaled = logits if parents is None else 0.5 * self.mask(parents, count) * logits
            capsules = squash(ops.sum(ops.softmax(scaled)[..., None] * votes, axis=1))
            if round_ < self.rounds - 1:
                logits += ops.sum(votes * capsules[:, None], axis=-1)
        return capsules

    def mask(self, parents, count):
        strength = ops.softmax(length(parents))[:, :, None]
        table = 0.89 * ops.sigmoid(0.5 * (strength * self.children - 0.5)) + 0.1
        repeats, leftover = divmod(count, len(self.children))
        rows = [ops.tile(table, [1, repeats, 1]), ops.tile(table[:, :1], [1, leftover, 1])]
        return ops.concatenate(rows, axis=1) if leftover else rows[0]

    def compute_output_shape(self, inputs_shape, parents_shape=None):
        return (inputs_shape[0], *self.kernel.shape[1:3])


def ht_capsnet(model):
    trunk = stock_part(model, after_scaling(model), model.get_layer("primary_capsules").input)
    images = keras.Input(trunk.input_shape[1:])
    primary, parents, outputs = squash(layers.Reshape((-1, 8))(trunk(images))), None, []
    for ours in (layer for layer in model.layers if isinstance(layer, TaxonomyRouting)):
        if parents is None:
            context = routed = Routing(ours)(primary)
        else:
            inputs = ops.concatenate([layers.Reshape((-1, parents.shape[-1]))(primary), parents], axis=1)
            context, routed = parents, Routing(ours)(inputs, parents)
        names = [
            f"{part}_{kind}" for part in ("query", "key", "value", "output") for kind in ("kernel", "bias")
        ]
        attention = layers.MultiHeadAttention(ours.num_heads, ours.key_dim)
        attended = with_weights(attention, [routed, context], *(getattr(ours, name) for name in names))
        norm = layers.LayerNormalization(epsilon=1e-6)
        parents = with_weights(norm, [routed + attended], ours.norm_gamma, ours.norm_beta)
        outputs.append(length(parents))
    return keras.Model(images, outputs)


def plain_copy(model):
    return {"ba_cnn": ba_cnn, "ht_capsnet": ht_capsnet}[model.name](model)


def disagreement(model, plain, images):
    """The largest difference between the two models' scores."""
    ours = model.predict_on_batch(images)
    theirs = plain.predict_on_batch(model.get_layer("pixels")(images))
    levels = model.taxonomy.level_names
    return max(float(np.abs(ours[level] - other).max()) for level, other in zip(levels, theirs, strict=True))
