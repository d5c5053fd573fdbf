"""The capsule layers against outputs of the authors' code (tests/golden/README.md)."""

from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

from hier_zoo.layers import (
    CapsuleLengths,
    CapsuleRouting,
    JoinParents,
    PrimaryCapsules,
    Squash,
    TaxonomyRouting,
)
from hier_zoo.layers.routing import route
from hier_zoo.losses import MarginLoss
from hier_zoo.recipes import level_weights

pytestmark = pytest.mark.both_backends
GOLDEN = np.load(Path(__file__).parent / "golden" / "htr_small.npz")


def close(actual, key):
    np.testing.assert_allclose(ops.convert_to_numpy(actual), GOLDEN[key], atol=1e-5, rtol=0)


def golden_kernel(number):
    return GOLDEN[f"level{number}_vote_weights"].transpose(0, 3, 1, 2)


def golden_layer(number, *inputs, **options):
    key = f"level{number}"
    layer = TaxonomyRouting(
        int(GOLDEN["num_classes"][number - 1]),
        int(GOLDEN["capsule_dims"][number - 1]),
        **{
            "parent_slots": GOLDEN[f"{key}_taxonomy"].argmax(axis=0)[:, None] if number > 1 else None,
            "num_heads": int(GOLDEN["num_heads"]),
            "key_dim": int(GOLDEN["key_dim"]),
            **options,
        },
    )
    layer(*inputs)
    for weight in layer.weights:
        name = (
            f"{key}_{weight.name}" if f"{key}_{weight.name}" in GOLDEN else f"{key}_attention_{weight.name}"
        )
        weight.assign(golden_kernel(number) if weight.name == "kernel" else GOLDEN[name])
    return layer


def level_inputs(number, parents):
    primary = ops.convert_to_tensor(GOLDEN["primary_capsules"])
    return (primary,) if number == 1 else (JoinParents()(primary, parents), ops.convert_to_tensor(parents))


def test_ht_capsnet_head_matches_the_authors_code():
    close(PrimaryCapsules(int(GOLDEN["primary_dim"]))(GOLDEN["features"]), "primary_capsules")
    capsules, losses = None, []
    for number in (1, 2, 3):
        inputs = level_inputs(number, capsules)
        capsules = golden_layer(number, *inputs)(*inputs)
        lengths = CapsuleLengths()(capsules)
        losses.append(float(MarginLoss()(GOLDEN[f"level{number}_targets"], lengths)))
        close(capsules, f"level{number}_capsules")
        close(lengths, f"level{number}_lengths")
        close(ops.softmax(lengths), f"level{number}_probabilities")
        close(losses[-1], f"level{number}_margin_loss")
    weights = level_weights.by_size(GOLDEN["num_classes"])
    close(weights, "initial_level_weights")
    close(weights @ losses, "total_loss")
    released = level_weights.by_error(weights, GOLDEN["probe_accuracies"], weights, as_released=True)
    close(released, "released_dynamic_level_weights")


@pytest.mark.parametrize("number", [2, 3])
def test_mask_matches_the_authors_code(number):
    inputs, parents = level_inputs(number, GOLDEN[f"level{number - 1}_capsules"])
    layer = golden_layer(number, inputs, parents)
    mask = ops.transpose(layer.mask(parents, inputs.shape[1]), (0, 2, 1))
    logits = layer.temperature * mask * GOLDEN[f"level{number}_probe_logits"]
    close(ops.softmax(logits), f"level{number}_probe_coupling")


@pytest.mark.parametrize("ablation", [{"parent_slots": None}, {"agreement": False}])
def test_each_ablation_changes_the_result(ablation):
    inputs = level_inputs(2, GOLDEN["level1_capsules"])
    capsules = golden_layer(2, *inputs, **ablation)(*inputs)
    assert np.abs(ops.convert_to_numpy(capsules) - GOLDEN["level2_capsules"]).max() > 1e-4


def test_plain_routing_matches_hd_capsnet():
    capsules = None
    for number in (1, 2, 3):
        inputs = level_inputs(number, capsules)[0]
        layer = CapsuleRouting(*golden_kernel(number).shape[2:])
        layer.build(inputs.shape)
        layer.set_weights([golden_kernel(number)])
        capsules = layer(inputs)
        close(capsules, f"level{number}_hd_capsules")


@pytest.mark.parametrize(("input_dim", "dim"), [(1, 5), (5, 3)])
def test_gated_routing_equals_the_equations_with_and_without_formed_votes(input_dim, dim):
    generator = np.random.default_rng(dim)
    shapes = [(2, 6, input_dim), (6, input_dim, 4, dim), (2, 4, dim), (2, 4, 6)]
    inputs, kernel, expected, sharpness = (generator.normal(size=shape).astype("float32") for shape in shapes)
    votes = np.einsum("bie,iekd->bkid", inputs, kernel)
    votes /= 1 + np.exp(-np.einsum("bkid,bkd->bki", votes, expected))[..., None]
    logits = np.zeros((2, 4, 6))
    for _ in range(3):
        coupling = np.exp(sharpness * logits) / np.exp(sharpness * logits).sum(axis=1, keepdims=True)
        total = (coupling[..., None] * votes).sum(axis=2)
        length = np.linalg.norm(total, axis=-1, keepdims=True)
        capsules = total * length / (1 + length**2)
        logits += np.einsum("bkid,bkd->bki", votes, capsules)
    inputs, kernel, expected, sharpness = map(ops.convert_to_tensor, (inputs, kernel, expected, sharpness))
    np.testing.assert_allclose(route(inputs, kernel, 3, expected, sharpness), capsules, atol=1e-5)


def gradients(function, *tensors):
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(jax.grad(function, range(len(tensors))))(*tensors)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        value = function(*tensors)
    return tape.gradient(value, tensors)


@pytest.mark.parametrize(
    ("input_dim", "dim", "iterations", "gated"),
    [(2, 5, 3, True), (2, 5, 2, False), (5, 3, 3, True), (5, 3, 1, False)],
)
def test_the_gradients_of_training_equal_those_of_automatic_differentiation(
    input_dim, dim, iterations, gated
):
    generator = np.random.default_rng(dim)
    shapes = [(3, 6, input_dim), (6, input_dim, 4, dim), *[(3, 4, dim), (3, 4, 6)] * gated]
    tensors = [ops.convert_to_tensor(generator.normal(size=shape), "float32") for shape in shapes]
    direction = generator.normal(size=(3, 4, dim)).astype("float32")

    def loss(training):
        return lambda x, kernel, *rest: ops.sum(
            direction * route(x, kernel, iterations, *rest, training=training)
        )

    for ours, plain in zip(gradients(loss(True), *tensors), gradients(loss(False), *tensors), strict=True):
        assert np.abs(plain).max() > 1e-2
        np.testing.assert_allclose(ours, plain, atol=1e-5)


def test_squash_keeps_direction_and_survives_a_config_round_trip():
    layer = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(Squash()))
    np.testing.assert_allclose(layer(np.array([[3.0, 4.0]])), [[0.6 * 25 / 26, 0.8 * 25 / 26]], atol=1e-6)
