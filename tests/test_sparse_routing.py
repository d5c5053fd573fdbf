"""Sparse routing: its arithmetic, its growth, and when it is chosen."""

import itertools
import re
import warnings

import keras
import numpy as np
import pytest
from scipy.special import expit, softmax
from small_models import (
    RAGGED,
    SHAPE,
    assert_batch_independent,
    assert_scores_close,
    assert_served_as_predicted,
    binary_tree,
    examples,
    responsive_model,
    serve,
    settle_batch_norms,
    small_data,
    small_model,
    step_gradients,
)

import hier_zoo
from hier_zoo import InputError, Taxonomy
from hier_zoo.layers import CapsuleRouting, SparseRouting, SparseTaxonomyRouting
from hier_zoo.recipes import Job, make_recipe, tuned

SPARSE_MODELS = ["capsnet", "ml_capsnet", "h_capsnet", "hd_capsnet", "ht_capsnet"]
TREE_SLOTS = [[0], [0], [1], [2], [2]]
SEVERAL_PARENTS_SLOTS = [[0, 0, 0], [0, 2, 0], [1, 1, 1], [0, 1, 2], [2, 2, 2]]
WIDE_TREE = Taxonomy.from_paths(itertools.product("abcdefgh", repeat=3))
ROOM_FOR_SPARSE_ONLY_GIB = "0.05"


def squashed(vector):
    length = np.linalg.norm(vector)
    return vector * length / (1 + length**2)


def attend(weights, capsule, parents):
    read = 0
    for head in range(weights["query_kernel"].shape[1]):
        query = capsule @ weights["query_kernel"][:, head]
        keys, values = parents @ weights["key_kernel"][:, head], parents @ weights["value_kernel"][:, head]
        read += softmax(keys @ query / np.sqrt(len(query))) @ values @ weights["output_kernel"][head]
    return read


def route_one_image(layer, inputs, parents):
    """The layers' equations, a class at a time."""
    weights = {weight.name: weight.numpy().astype(float) for weight in layer.weights}
    is_guided = isinstance(layer, SparseTaxonomyRouting)
    shared = (inputs.ravel() @ weights["projection"]).reshape(layer.shared_capsules, -1)
    if is_guided:
        shared = [capsule + attend(weights, capsule, parents) for capsule in shared]
    for k, slots in enumerate(layer.parent_slots):
        parent = parents[np.unique(slots)].mean(axis=0)
        votes = [squashed(capsule) @ weights["kernel"][s, :, :, k] for s, capsule in enumerate(shared)]
        votes = np.array([*votes, parent @ weights["parent_kernel"][k]])
        sharpness = 0.5 if is_guided else 1.0
        if is_guided and layer.agreement:
            votes *= 2 * expit(votes @ (parent @ weights["parent_transform"]))[:, None]
        if is_guided and layer.mask:
            sharpness *= 0.1 + 0.89 * expit(layer.mask_slope * (np.linalg.norm(parent) - 0.5))
        logits = np.zeros(len(votes))
        for _ in range(layer.iterations):
            capsule = squashed(len(votes) * softmax(sharpness * logits) @ votes)
            logits += votes @ capsule
        yield capsule


def find_routings(model):
    layers = [layer for layer in model.layers if isinstance(layer, CapsuleRouting | SparseRouting)]
    return {"sparse" if isinstance(layer, SparseRouting) else "dense" for layer in layers}


@pytest.mark.both_backends
@pytest.mark.parametrize(
    ("kind", "slots", "options"),
    [
        (SparseRouting, SEVERAL_PARENTS_SLOTS, {"iterations": 2}),
        (SparseTaxonomyRouting, TREE_SLOTS, {"num_heads": 2, "key_dim": 3, "mask_slope": 4.0}),
        (
            SparseTaxonomyRouting,
            TREE_SLOTS,
            {"num_heads": 2, "key_dim": 3, "mask": False, "agreement": False},
        ),
    ],
)
def test_layers_follow_their_equations(kind, slots, options):
    generator = np.random.default_rng(0)
    inputs, parents = (generator.normal(0, 0.5, shape).astype("float32") for shape in [(2, 7, 4), (2, 3, 6)])
    original = kind(5, 4, parent_slots=slots, shared_capsules=3, shared_dim=8, dtype="float32", **options)
    layer = kind.from_config(original.get_config())
    assert all(getattr(layer, name) == value for name, value in options.items())
    layer.build(inputs.shape, parents.shape)
    layer.set_weights([generator.normal(0, 0.5, weight.shape) for weight in layer.weights])
    expected = [list(route_one_image(layer, *image)) for image in zip(inputs, parents, strict=True)]
    np.testing.assert_allclose(keras.ops.convert_to_numpy(layer(inputs, parents)), expected, atol=1e-5)


def test_weights_grow_with_the_classes_and_not_with_their_product():
    def count_weights(genera):
        taxonomy = Taxonomy.from_paths((genus, species) for genus in range(genera) for species in "ab")
        return small_model("ht_capsnet", taxonomy, routing="sparse").count_params()

    few, more, most = map(count_weights, (10, 110, 210))
    assert most - more == more - few > 0


def test_build_is_dense_where_that_fits_and_says_when_it_is_not(monkeypatch):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Using routing")
        assert find_routings(small_model("ht_capsnet", WIDE_TREE)) == {"dense"}
    monkeypatch.setenv("HIER_ZOO_MEMORY_GIB", ROOM_FOR_SPARSE_ONLY_GIB)
    with pytest.warns(UserWarning, match="Using routing='sparse'"):
        assert find_routings(small_model("ht_capsnet", WIDE_TREE)) == {"sparse"}

    with pytest.raises(InputError, match="routing='sparse'") as caught:
        small_model("hd_capsnet", WIDE_TREE, routing="dense")
    advised = re.search(r"routing='sparse' \(([\d,]+) weights", str(caught.value))[1]
    model = small_model("hd_capsnet", WIDE_TREE, routing="sparse")
    assert advised == f"{sum(layer.count_params() for layer in model.layers if 'features' in layer.name):,}"


def test_paper_recipes_are_refused_rather_than_made_sparse(monkeypatch):
    monkeypatch.setenv("HIER_ZOO_MEMORY_GIB", ROOM_FOR_SPARSE_ONLY_GIB)
    for recipe in ("paper", "ba_cnn_paper"):
        with pytest.raises(InputError, match="The capsule layers would have"):
            hier_zoo.train("ht_capsnet", small_data(WIDE_TREE), recipe, backbone="base_b", width=0.06)


def test_the_tuned_recipe_is_sparse_on_frozen_features_only():
    def choose(frozen):
        job = Job("ht_capsnet", "capsule", "birds", 1000, SHAPE, {"frozen": frozen}, False, True, False)
        return make_recipe("tuned", job).options.get("routing")

    assert (choose(frozen=True), choose(frozen=False)) == ("sparse", None)


class Interrupt(keras.callbacks.Callback):
    is_armed = True

    def on_epoch_begin(self, epoch, logs=None):
        if epoch and self.is_armed:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_a_run_resumes_with_its_routing_where_dense_would_now_fit(monkeypatch, tmp_path):
    interrupt = Interrupt()
    settings = {"out": tmp_path, "epochs": 2, "batch_size": 8, "callbacks": [interrupt], "verbose": False}
    settings |= {"backbone": "base_b", "width": 1 / 16, "capsule_dims": 6}
    data = small_data(Taxonomy.from_paths(itertools.product(range(128), "abcd")), count=8)
    monkeypatch.setenv("HIER_ZOO_MEMORY_GIB", ROOM_FOR_SPARSE_ONLY_GIB)
    with pytest.warns(UserWarning, match="sparse"), pytest.raises(KeyboardInterrupt):
        hier_zoo.train("hd_capsnet", data, **settings)

    monkeypatch.delenv("HIER_ZOO_MEMORY_GIB")
    interrupt.is_armed = False
    run = hier_zoo.train("hd_capsnet", data, **settings)
    assert len(run.history) == 2 and find_routings(hier_zoo.load(tmp_path)) == {"sparse"}
    with pytest.raises(InputError, match="routing is None there and 'dense' here"):
        hier_zoo.train("hd_capsnet", data, routing="dense", **settings)


@pytest.mark.slow
def test_a_dense_run_is_returned_after_its_recipe_has_turned_sparse(monkeypatch, tmp_path):
    settings = {"out": tmp_path, "epochs": 1, "backbone": "base_b", "width": 1 / 16, "verbose": False}
    data = small_data(binary_tree(1), count=8)
    first = hier_zoo.train("ht_capsnet", data, **settings)
    choose_options = tuned._choose_options
    monkeypatch.setattr(tuned, "_choose_options", lambda job: choose_options(job) | {"routing": "sparse"})
    again = hier_zoo.train("ht_capsnet", data, **settings)
    assert again.metrics == first.metrics and find_routings(again.model) == {"dense"}


@pytest.mark.slow
@pytest.mark.both_backends
@pytest.mark.parametrize("name", SPARSE_MODELS)
def test_sparse_models_keep_the_contract(name, tmp_path):
    model = responsive_model(name, routing="sparse", dtype="float32")
    assert find_routings(model) == {"sparse"}
    model.compile(keras.optimizers.SGD(1.0))
    images, leaves = examples(RAGGED, 6)
    settle_batch_norms(model, images, leaves)
    assert_batch_independent(model, images)
    model.save(tmp_path / "model.keras")
    loaded = hier_zoo.load(tmp_path / "model.keras")
    assert_scores_close(loaded.predict_on_batch(images), model.predict_on_batch(images))

    # Standardised, these are exactly zero, which is where a vector's length has no gradient.
    model.get_layer("pixels").adapt(0.0, 1.0)
    gradients = step_gradients(model, np.zeros_like(images), leaves)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())


@pytest.mark.slow
@pytest.mark.both_backends
def test_sparse_ht_capsnet_learns_under_xla_in_bfloat16_and_is_served(tmp_path):
    model, data = small_model("ht_capsnet", routing="sparse", dtype="mixed_bfloat16"), small_data(count=96)
    run = hier_zoo.train(model, data, epochs=12, jit_compile=True, verbose=False)
    assert run.metrics["exact_match"] > 0.6  # Chance is a sixth.

    model.export(tmp_path / "served")
    in_float32 = small_model("ht_capsnet", routing="sparse", dtype="float32")
    in_float32.set_weights(model.get_weights())
    in_float32.calibration = model.calibration
    images = data.test.images
    assert_served_as_predicted(serve(tmp_path / "served", images=images), in_float32, images)
