"""What every model promises. `make test` runs a part of the grid, `make test-all` the whole."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from small_models import (
    RAGGED,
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
from hier_zoo.inference.prediction import raw_scores

pytestmark = pytest.mark.both_backends

TREES = {f"depth{depth}": binary_tree(depth) for depth in (1, 2, 3, 5)} | {"ragged": RAGGED}
QUICK = {
    "flat_cnn": "depth1",
    "b_cnn": "depth2",
    "h_cnn": "depth5",
    "add_net": "depth3",
    "concat_net": "depth2",
    "ba_cnn": "depth1",
    "condition_cnn": "depth2",
    "vgg16": "depth2",
    "capsnet": "depth2",
    "ml_capsnet": "depth2",
    "buh_capsnet": "depth3",
    "h_capsnet": "depth1",
    "hd_capsnet": "depth3",
    "ht_capsnet": "ragged",
}
if keras.backend.backend() == "jax":  # It compiles every call, so each case takes several times as long.
    QUICK = {"condition_cnn": "depth2", "h_capsnet": "depth1"}
GRID = [
    pytest.param(name, tree, marks=() if QUICK.get(name) == tree else pytest.mark.slow)
    for name in hier_zoo.list_models()
    for tree in TREES
]


@pytest.mark.parametrize(("name", "tree"), GRID)
def test_contract(name, tree, tmp_path):
    taxonomy = TREES[tree]
    model = responsive_model(name, taxonomy, dtype="float32")
    model.compile(keras.optimizers.SGD(1.0))
    images, leaves = examples(taxonomy, 6)
    settle_batch_norms(model, images, leaves)
    scores = raw_scores(model, images)
    assert list(scores) == taxonomy.level_names
    assert [table.shape for table in scores.values()] == [(6, count) for count in taxonomy.slot_counts]
    assert_batch_independent(model, images)

    # Standardised, these are exactly zero, which is where a vector's length has no gradient.
    model.get_layer("pixels").adapt(0.0, 1.0)
    gradients = step_gradients(model, np.zeros_like(images), leaves)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    if tree == "ragged":
        check_whole_life(name, tmp_path)


def check_whole_life(name, folder):
    """The paper's recipe under XLA in bfloat16, then saving and export, with options off their defaults."""
    model, data = responsive_model(name, dtype="mixed_bfloat16"), small_data(count=24)
    before = [weight.numpy().copy() for weight in model.trainable_weights]
    run = hier_zoo.train(model, data, "paper", epochs=1, batch_size=12, jit_compile=True, verbose=False)
    assert run.environment["xla"] and np.isfinite(run.history["loss"]).all()
    moved = [(was != now.numpy()).any() for was, now in zip(before, model.trainable_weights, strict=True)]
    assert np.mean(moved) > 0.5
    images = data.test.images
    scores = raw_scores(model, images)
    assert all(table.dtype == np.float32 for table in scores.values())
    for level, table in scores.items():
        # XLA rounds bfloat16 at other points, so single scores may be far off.
        error = np.abs(run.held_out.scores[level] - table).mean()
        between_images = np.abs(np.roll(table, 1, axis=0) - table).mean()
        assert error < between_images / 3

    # Fitted to so poor a model, the calibration would give every image the same probabilities.
    model.calibration = replace(model.calibration, level_scales=(1.0, 2.0, 3.0))
    model.save(folder / "model.keras")
    loaded = hier_zoo.load(folder / "model.keras")
    assert_scores_close(raw_scores(loaded, images), scores, 1e-6)
    assert (loaded.taxonomy, loaded.calibration) == (RAGGED, model.calibration)
    assert all(np.array_equal(a, b) for a, b in zip(loaded.get_weights(), model.get_weights(), strict=True))

    loaded.export(folder / "served")
    in_float32 = small_model(name, dtype="float32")
    in_float32.set_weights(model.get_weights())
    in_float32.calibration = model.calibration
    assert_served_as_predicted(serve(folder / "served", images=images), in_float32, images)
