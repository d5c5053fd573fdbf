"""A built model under plain Keras."""

import keras
import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from small_models import (
    RAGGED,
    assert_images_differ,
    assert_scores_close,
    binary_tree,
    examples,
    responsive_model,
    run_python,
    small_model,
)

import hier_zoo
from hier_zoo import InputError, Taxonomy
from hier_zoo.layers import AttentionFusion
from hier_zoo.losses import MarginLoss

pytestmark = pytest.mark.both_backends
IMAGES, LEAVES = examples()
# Saved files name these, so none may ever go or be renamed.
RELEASED_CLASSES = [
    *("Adam", "AncestorScores", "AttentionFusion", "BatchNormalization", "CapsuleLengths", "CapsuleRouting"),
    *("ConditionalPrior", "ConsistencyPenalty", "Conv3x3", "CrossEntropy", "DepthwiseConv2D"),
    *("HierarchicalModel", "JoinParents", "MarginLoss", "NonNegativeUnitRows", "Objective", "Pixels"),
    *("PrimaryCapsules", "Reconstruction", "Squash", "TaxonomyRouting", "TeacherForcing"),
    *("SparseRouting", "SparseTaxonomyRouting"),
]


@pytest.fixture(scope="module")
def model():
    model = responsive_model("ba_cnn", backbone="base_b", dtype="float32")
    model.compile("adam", loss_weights=dict(zip(RAGGED.level_names, (0.5, 0.3, 0.2), strict=True)))
    model.fit(IMAGES, LEAVES, epochs=3, verbose=0)
    return model


def test_keras_metrics_and_loss_equal_those_computed_outside(model):
    labels = RAGGED.encode(LEAVES)
    labels[1, 2], labels[3, 1:] = -1, -1
    logs, scores = (
        model.evaluate(IMAGES, labels, return_dict=True, verbose=0),
        model.predict(IMAGES, verbose=0),
    )
    slots, loss = RAGGED.to_slots(labels), 0
    for weight, true, table in zip((0.5, 0.3, 0.2), slots.T, scores.values(), strict=True):
        loss -= weight * np.mean(log_softmax(table, axis=1)[range(12), true] * (true >= 0))
    assert logs.pop("loss") == pytest.approx(loss, abs=1e-5)
    expected = hier_zoo.score(RAGGED, labels, scores)
    assert {"h_precision", "h_recall", "h_f1", "consistency", "exact_match", "accuracy_famille é"} <= set(
        logs
    )
    assert logs == pytest.approx({name: expected[name] for name in logs}, abs=1e-6)


def test_every_form_of_label_gives_the_same_loss(model):
    ids, slots = RAGGED.encode(LEAVES), RAGGED.leaf_slots[LEAVES]
    by_level = dict(zip(RAGGED.level_names, ids.T, strict=True))
    soft = {n: np.eye(k)[s] for n, k, s in zip(RAGGED.level_names, RAGGED.slot_counts, slots.T, strict=True)}
    scores = model(IMAGES)
    assert_images_differ(scores, 1e-4)
    expected = float(model.compute_loss(IMAGES, LEAVES, scores))
    for labels in (ids, LEAVES[:, None], by_level, soft):
        assert float(model.compute_loss(IMAGES, labels, scores)) == pytest.approx(expected)
    names = [RAGGED.leaves[leaf] for leaf in LEAVES]
    assert model.evaluate(IMAGES, names, verbose=0, return_dict=True)["loss"] == pytest.approx(expected, 1e-4)
    assert np.isnan(model.compute_loss(IMAGES, LEAVES + 1, scores))
    assert float(model.compute_loss(IMAGES, LEAVES * 0 - 1, scores)) == 0


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, LEAVES + 1, "Label 6 .* out of range"),
        (IMAGES, LEAVES[:5], "12 images but 5 labels"),
        (IMAGES, RAGGED.encode(LEAVES)[:, ::-1], "out of range|not a path"),
        (IMAGES[:, :8], LEAVES, r"shape \(12, 8, 16, 3\)"),
        (IMAGES / 255, LEAVES, "0 to 255"),
    ],
)
def test_fit_checks_arrays_before_training(model, images, labels, message):
    with pytest.raises(InputError, match=message):
        model.fit(images, labels)
    with pytest.raises(InputError, match=message):
        model.fit(IMAGES, LEAVES, validation_data=(images, labels))


@pytest.mark.slow_on_jax
def test_compile_honours_or_refuses_what_it_is_given(tmp_path):
    model = responsive_model("ml_capsnet", backbone="base_b")
    for refused in (
        {"loss": "sparse_categorical_crossentropy"},
        {"loss": keras.losses.CategoricalCrossentropy()},
        {"metrics": ["auc"]},
        {"loss_weights": {"misspelt": 1}},
        {"loss_weights": [1, 2]},
    ):
        with pytest.raises(InputError):
            model.compile("adam", **refused)
    model.compile("adam", loss=MarginLoss(present=0.5), loss_weights=[0, 0, 2], metrics=["accuracy"])
    scores, targets = model(IMAGES), np.eye(RAGGED.slot_counts[2])[RAGGED.leaf_slots[LEAVES, 2]]
    assert_images_differ(scores, 1e-4)
    expected = 2 * float(MarginLoss(present=0.5)(targets, scores["a/species"]))
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    for each in (model, hier_zoo.load(tmp_path / "model.keras")):
        assert float(each.compute_loss(IMAGES, LEAVES, scores)) == pytest.approx(expected, 1e-5)


@pytest.mark.slow_on_jax
def test_keras_itself_loads_a_model_in_a_fresh_process_and_trains_on(model, tmp_path):
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "data.npz", images=IMAGES, leaves=LEAVES)
    code = """
import json, keras, numpy, hier_zoo.models
registered = {key: kind.__name__ for key, kind in keras.saving.get_custom_objects().items()}
model, data = keras.saving.load_model("model.keras"), numpy.load("data.npz")
scores = model.predict(data["images"], verbose=0)
model.fit(data["images"], data["leaves"], verbose=0)
steps = int(model.optimizer.iterations.numpy())
print(json.dumps([{level: table.tolist() for level, table in scores.items()}, steps, registered]))
"""
    scores, steps, registered = run_python(code, cwd=tmp_path)
    assert_scores_close(scores, model.predict(IMAGES, verbose=0))
    assert steps == 4
    assert {f"hier_zoo>{name}": name for name in RELEASED_CLASSES}.items() <= registered.items()


def test_attention_equals_nine_separate_scorers():
    generator = np.random.default_rng(0)
    branches = list(generator.normal(size=(3, 2, 4)).astype("float32"))
    layer = AttentionFusion(5)
    layer(branches)
    kernel, bias, vector, offset = weights = [generator.normal(size=w.shape) for w in layer.weights]
    layer.set_weights(weights)
    fused, alpha = layer(branches)
    for t in range(3):
        scores = [(branches[s] @ kernel[t, s] + bias[t, s]) @ vector[t, s] + offset[t, s] for s in range(3)]
        expected = softmax(np.stack(scores, axis=1), axis=1)
        context = sum(expected[:, [s]] * branches[s] for s in range(3))
        np.testing.assert_allclose(alpha[:, t], expected, atol=1e-5)
        np.testing.assert_allclose(fused[:, t], np.hstack([branches[t], context]), atol=1e-5)


def test_a_class_with_two_parents_trains_and_either_path_is_consistent():
    paths = [("toy", "teddy"), ("toy", "ball"), ("bear", "teddy"), ("bear", "grizzly")]
    taxonomy = Taxonomy.from_paths(paths, several_parents=True)
    model, (images, leaves) = small_model("ba_cnn", taxonomy, backbone="base_b"), examples(taxonomy)
    model.compile(keras.optimizers.Adam(0.01))
    losses = model.fit(images, leaves, epochs=15, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert hier_zoo.score(taxonomy, paths[:1] * 2, [paths[0], paths[2]])["consistency"] == 1
    answers = hier_zoo.predict(model, images)
    assert set(zip(answers["level1"], answers["level2"], strict=True)) <= set(paths)


def test_a_flat_model_scores_each_class_by_its_best_leaf():
    scores = responsive_model("flat_cnn", binary_tree(2), backbone="base_b")(IMAGES)
    assert_images_differ(scores, 1e-4)
    np.testing.assert_array_equal(scores["level1"], np.reshape(scores["level2"], (12, 2, 2)).max(axis=2))
