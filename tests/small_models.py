"""Tiny taxonomies, models and data for the tests that run Keras."""

import itertools
import json
import subprocess
import sys

import keras
import numpy as np

import hier_zoo
from hier_zoo import Taxonomy
from hier_zoo.layers import CapsuleRouting
from hier_zoo.models.registry import entry

SHAPE = (16, 16, 3)
RAGGED = Taxonomy.from_paths(
    [
        ("=1+1", "<b>"),
        ("=1+1", "$x$", "a/b"),
        ("=1+1", "$x$", "NA"),
        ("Größe", "007", "a/b"),
        ("Größe", "007", "cat"),
        ("alone",),
    ],
    # Not in alphabetical order, which is the order Keras gives to dicts.
    level_names=["top rank", "famille é", "a/species"],
)
SMALL = {
    "width": 1 / 16,
    "branch_units": 12,
    "attention_units": 5,
    "capsule_dims": 6,
    "primary_dim": 4,
    "routing_iterations": 2,
    "num_heads": 2,
    "key_dim": 3,
    "decoder_units": [7],
    "dropout": 0.25,
}


def binary_tree(depth):
    return Taxonomy.from_paths(itertools.product("ab", repeat=depth))


def small_options(name):
    return {option: value for option, value in SMALL.items() if option in entry(name).defaults}


def small_model(name, taxonomy=RAGGED, **options):
    keras.utils.set_random_seed(0)
    return hier_zoo.build(name, taxonomy, **{"input_shape": SHAPE, **small_options(name), **options})


def responsive_model(name, taxonomy=RAGGED, **options):
    """A small model whose scores depend on the image, and on every layer, after one training step.

    A fresh model's hardly do: its batch norms have no statistics, some weights are zero, each routing
    layer shrinks its capsules, and HT-CapsNet's layer norm gives them all one length.
    """
    model = small_model(name, taxonomy, momentum=0.0, **options)
    generator = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + generator.normal(0, 0.1, weight.shape))
    for layer in model.layers:
        if isinstance(layer, CapsuleRouting):
            # Sums of votes are then about 1 long, where squashing neither erases nor saturates them.
            deviation = 0.7 * layer.classes / np.sqrt(layer.kernel.shape[0])
            layer.kernel.assign(generator.normal(0, deviation, layer.kernel.shape))
    return model


def examples(taxonomy=RAGGED, count=12, shape=SHAPE, seed=0):
    """Images and leaf ids; each leaf is a noisy pattern of its own."""
    generator = np.random.default_rng(seed)
    patterns = np.random.default_rng(99).integers(0, 200, (taxonomy.num_leaves, 1, 1, shape[2]))
    leaves = np.arange(count) % taxonomy.num_leaves
    return (patterns[leaves] + generator.integers(0, 55, (count, *shape))).astype(np.uint8), leaves


def small_data(taxonomy=RAGGED, count=24, shape=SHAPE):
    held = {part: examples(taxonomy, 12, shape, seed) for seed, part in enumerate(("test", "validation"), 1)}
    return hier_zoo.Dataset.from_arrays(*examples(taxonomy, count, shape), taxonomy, **held)


def step_gradients(model, images, labels):
    """By trainable weight, read off one step of a model compiled with SGD(1.0), which is then undone."""
    before = [np.array(variable.numpy()) for variable in model.variables]
    start = [np.array(weight.numpy()) for weight in model.trainable_weights]
    model.train_on_batch(images, labels)
    gradients = {w.path: was - w.numpy() for w, was in zip(model.trainable_weights, start, strict=True)}
    for variable, value in zip(model.variables, before, strict=True):
        variable.assign(value)
    return gradients


def settle_batch_norms(model, images, labels):
    """Gives a compiled `responsive_model` the statistics of one batch, by a step that learns nothing."""
    rate = model.optimizer.learning_rate.numpy()
    model.optimizer.learning_rate.assign(0.0)
    model.train_on_batch(images, labels)
    model.optimizer.learning_rate.assign(rate)


def assert_images_differ(scores, tolerance):
    """At every level, by so much that a comparison within `tolerance` would notice another image's scores."""
    for level, table in scores.items():
        spread = np.ptp(np.array(table), axis=0).max()
        assert spread > 20 * tolerance, f"The images' scores at {level!r} differ by only {spread:.1e}."


def assert_scores_close(first, second, tolerance=1e-5):
    """Both hold `(images, classes)` scores by level."""
    assert_images_differ(second, tolerance)
    assert list(first) == list(second)
    for level in first:
        np.testing.assert_allclose(first[level], second[level], atol=tolerance, rtol=0)


def assert_batch_independent(model, images, tolerance=1e-4):
    """Each image scores the same among the others, among their negatives, and alone."""
    together = model.predict_on_batch(images)
    largest = max(np.abs(table).max() for table in together.values())
    tolerance *= max(1, largest)  # Rounding errors grow with the scores.
    among_negatives, alone = [], []
    for position, image in enumerate(images):
        negatives = 255 - images
        negatives[position] = image
        among_negatives.append({k: v[position] for k, v in model.predict_on_batch(negatives).items()})
        alone.append({k: v[0] for k, v in model.predict_on_batch(image[None]).items()})
    for rows in (among_negatives, alone):
        stacked = {level: np.stack([row[level] for row in rows]) for level in together}
        assert_scores_close(stacked, together, tolerance)


def run_python(code, *arguments, **options):
    """Runs `code` in a fresh process, and returns the JSON on its last line."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout.splitlines()[-1])


def assert_served_as_predicted(served, model, images, **decoding):
    """`served` holds a SavedModel's outputs for `images`, with names as text."""
    assert_images_differ({level: served[f"{level}_probabilities"] for level in model.taxonomy.classes}, 1e-4)
    answers = hier_zoo.predict(model, images, **decoding)
    for level, classes in model.taxonomy.classes.items():
        assert list(served[f"{level}_name"]) == list(answers[level])
        probabilities = np.array(served[f"{level}_probabilities"])
        assert probabilities.shape == (len(images), len(classes))
        for row, name, confidence in zip(
            probabilities, answers[level], answers[f"{level}_confidence"], strict=True
        ):
            assert not name or np.abs(row[np.array(classes) == name] - confidence).min() < 1e-4


def serve(folder, signature="serving_default", **inputs):
    import tensorflow as tf

    loaded = tf.saved_model.load(folder)
    outputs = loaded.signatures[signature](**{name: tf.constant(value) for name, value in inputs.items()})
    return {
        key: [name.decode() for name in value.numpy()] if value.dtype == tf.string else value.numpy()
        for key, value in outputs.items()
    }
