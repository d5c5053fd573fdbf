"""Options, backbones, size estimates and the registry."""

import itertools
import re

import keras
import numpy as np
import pytest
from small_models import (
    RAGGED,
    SHAPE,
    assert_images_differ,
    assert_scores_close,
    binary_tree,
    examples,
    small_data,
    small_model,
)

import hier_zoo
from hier_zoo import InputError, Taxonomy
from hier_zoo.models import registry


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bacnn", {}, "Unknown model 'bacnn'. Did you mean 'ba_cnn'"),
        ("ba_cnn", {"widht": 1}, "Did you mean 'width'"),
        ("ba_cnn", {"backbone": "base_x"}, "Unknown backbone"),
        ("ba_cnn", {"input_shape": (32, 32)}, "input_shape must be"),
        ("ba_cnn", {"input_shape": (3, 32, 32)}, "input_shape must be"),
        ("ba_cnn", {"branch_units": [8, 16, 32]}, "must be equal"),
        ("ba_cnn", {"weights": "imagenet", "width": 0.5}, "only at width=1"),
        ("ba_cnn", {"frozen": True}, "needs trained weights"),
        ("ba_cnn", {"dtype": "half"}, "Unknown dtype"),
        ("ba_cnn", {"width": 100}, r"base_c backbone would have .*\n  width="),
        ("b_cnn", {"branch_units": [8, 16], "width": 0.1}, "each of 3 levels"),
        ("b_cnn", {"branch_units": 10**6, "width": 0.1}, r"branches would have .*\n  branch_units="),
        ("b_cnn", {"dropout": 1.5}, "below 1"),
        ("ht_capsnet", {"capsule_dims": 1}, "size 1"),
        ("ht_capsnet", {"mask": "no"}, "True or False"),
        ("ht_capsnet", {"routing_iterations": 0}, "from 1 up"),
        ("ht_capsnet", {"routing": "spares"}, "Did you mean 'sparse'"),
        ("capsnet", {"weights": "imagenet"}, "no trained weights"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        hier_zoo.build(name, RAGGED, **options)
    assert keras.config.dtype_policy().name == "float32"


def test_a_model_too_large_names_settings_that_fit(monkeypatch):
    monkeypatch.setenv("HIER_ZOO_MEMORY_GIB", "0.5")
    taxonomy = Taxonomy.from_paths(itertools.product("abcde", repeat=4))
    with pytest.raises(InputError, match=r"would have [\d,]+ weights") as caught:
        hier_zoo.build("ht_capsnet", taxonomy, width=0.125, routing="dense")
    depth, weights = re.search(r"truncated\((\d)\) \(([\d,]+) weights", str(caught.value)).groups()
    model = hier_zoo.build("ht_capsnet", taxonomy.truncated(int(depth)), width=0.125)
    kernels = [layer.kernel for layer in model.layers if layer.name.endswith("_features")]
    assert sum(np.prod(kernel.shape) for kernel in kernels) == int(weights.replace(",", ""))


@pytest.mark.parametrize("name", ["b_cnn", "condition_cnn", "capsnet", "h_capsnet", "ht_capsnet"])
def test_any_input_size_works_and_heads_stop_growing(name):
    counts = {}
    for shape in [(5, 9, 1), (64, 64, 3), (256, 256, 3), (75, 131, 3)]:
        model = small_model(name, binary_tree(2), input_shape=shape)
        counts[shape] = model.count_params()
        if shape[0] != shape[1]:
            assert np.isfinite(model(np.ones((2, *shape)))["level2"]).all()
    assert counts[256, 256, 3] == counts[64, 64, 3]


def own_backbone():
    keras.utils.set_random_seed(1)
    layers = [keras.layers.Rescaling(1 / 64, -2), keras.layers.Conv2D(8, 3, 2), keras.layers.Dropout(0.5)]
    return keras.Sequential([keras.Input(SHAPE), *layers])


@pytest.mark.parametrize("name", [name for name in hier_zoo.list_models() if name != "efficientnet_b7"])
def test_every_model_takes_a_users_backbone(name):
    backbone = own_backbone()
    model = small_model(name, backbone=backbone, width=1.0 if name != "condition_cnn" else 0.05)
    assert {id(weight) for weight in backbone.weights} <= {id(weight) for weight in model.trainable_weights}
    assert model(np.ones((2, *SHAPE)))["a/species"].shape == (2, RAGGED.slot_counts[2])


@pytest.mark.slow
def test_a_depthwise_backbone_trains_eagerly():
    model = small_model("b_cnn", backbone="mobilenet", dtype="float32")
    images, leaves = examples(count=4)
    assert_images_differ(model(images, training=True), 1e-4)
    model.compile("sgd", run_eagerly=True)
    assert np.isfinite(model.train_on_batch(images, leaves, return_dict=True)["loss"])


@pytest.mark.both_backends
@pytest.mark.slow_on_jax
def test_cached_features_give_the_whole_models_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path))
    backbone, data = own_backbone(), small_data()
    before = backbone.get_weights()
    for name, blend in (("ba_cnn", True), ("flat_cnn", False)):
        options = {"backbone": backbone, "frozen": True, "dtype": "float32", "blend": blend}
        run = hier_zoo.train(name, data, verbose=False, **options)
        whole = run.model.predict(data.test.images, verbose=0)
        assert_scores_close(run.held_out.scores, whole, 1e-4)
        assert run.metrics["exact_match"] > 0.9
    assert all(np.array_equal(a, b) for a, b in zip(before, backbone.get_weights(), strict=True))


def test_ctrl_c_on_cached_features_gives_a_built_model_its_starting_weights_back(tmp_path):
    def interrupt(epoch, logs):
        assert not all(map(np.array_equal, before, model.get_weights()))
        raise KeyboardInterrupt

    model = hier_zoo.build("flat_cnn", RAGGED, input_shape=SHAPE, backbone=own_backbone(), frozen=True)
    before, stop = model.get_weights(), keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        hier_zoo.train(model, small_data(), out=tmp_path, callbacks=[stop], verbose=False)
    assert all(map(np.array_equal, before, model.get_weights()))


def test_a_registered_builder_trains_and_reloads(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))

    @hier_zoo.register(paper="none")
    def mean_colour(taxonomy, *, input_shape=(32, 32, 3)):
        images = keras.Input(input_shape)
        colour = keras.layers.BatchNormalization(momentum=0.5)(keras.layers.GlobalAveragePooling2D()(images))
        sizes = zip(taxonomy.level_names, taxonomy.slot_counts, strict=True)
        scores = {level: keras.layers.Dense(count, kernel_regularizer="l2")(colour) for level, count in sizes}
        return hier_zoo.HierarchicalModel(images, scores, taxonomy=taxonomy)

    run = hier_zoo.train("mean_colour", small_data(), out=tmp_path, learning_rate=0.1, verbose=False)
    assert run.metrics["exact_match"] > 0.8 and "mean_colour" in hier_zoo.list_models()
    assert hier_zoo.load(tmp_path).name == "mean_colour"
    mean_colour.__name__ = "ba_cnn"
    with pytest.raises(InputError, match="already has a model"):
        hier_zoo.register()(mean_colour)
