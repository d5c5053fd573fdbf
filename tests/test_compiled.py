"""What XLA could silently break. `make gpu-check` runs this file on a GPU."""

import keras
import numpy as np
import pytest
from small_models import (
    RAGGED,
    assert_batch_independent,
    examples,
    responsive_model,
    settle_batch_norms,
    small_data,
    small_model,
    step_gradients,
)

import hier_zoo
from hier_zoo._runtime import hardware
from hier_zoo.callbacks import BTStrategy, DynamicLevelWeights
from hier_zoo.recipes import level_weights

pytestmark = pytest.mark.both_backends
# GPUs multiply float32 matrices with fewer digits.
TOLERANCE = 5e-3 if hardware.has_gpu() else 1e-4


@pytest.fixture(scope="module", params=["ba_cnn", "ht_capsnet"])
def model(request):
    model = responsive_model(request.param, backbone="base_b", dtype="float32")
    model.compile(keras.optimizers.SGD(1.0), jit_compile=True)
    assert model.jit_compile
    return model


def test_level_weights_reach_the_gradients_of_a_compiled_step(model):
    images, leaves = examples(count=6)

    def finest_head_gradient(weights):
        model.level_weights.assign(weights)
        gradients = step_gradients(model, images, leaves)
        return np.concatenate(
            [
                value.ravel()
                for path, value in gradients.items()
                if "level3_features" in path or "level3_logits" in path
            ]
        )

    whole, half = finest_head_gradient([0.0, 0.0, 1.0]), finest_head_gradient([0.5, 0.0, 0.5])
    assert np.abs(whole).max() > 1e-3
    np.testing.assert_allclose(half, whole / 2, atol=TOLERANCE)
    assert not finest_head_gradient([1.0, 0.0, 0.0]).any()


def test_an_image_does_not_depend_on_its_batch(model):
    images, leaves = examples(count=6)
    settle_batch_norms(model, images, leaves)
    assert_batch_independent(model, images, TOLERANCE)


@pytest.mark.parametrize("model", ["ba_cnn"], indirect=True)
def test_callbacks_change_what_fit_learns(model):
    images, leaves = examples(count=6)
    head = [weight for weight in model.trainable_weights if weight.path.startswith("level1_logits")]
    seen = []
    record = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append((record.model.level_weights.numpy(), [w.numpy() for w in head]))
    )
    model.optimizer.learning_rate.assign(0.01)
    model.fit(images, leaves, epochs=5, callbacks=[BTStrategy((1, 2, 3)), record], verbose=0)
    expected = [[0.98, 0.01, 0.01], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7], [0, 0, 1], [0, 0, 1]]
    np.testing.assert_allclose([weights for weights, _ in seen], expected, atol=1e-6)
    # The coarse head learns until the last stage, and then rests.
    assert not np.array_equal(seen[1][1][0], seen[2][1][0])
    assert np.array_equal(seen[2][1][0], seen[4][1][0])

    logs = model.fit(images, leaves, callbacks=[DynamicLevelWeights()], verbose=0).history
    errors = 1 - np.array([logs[f"accuracy_{level}"][0] for level in RAGGED.level_names])
    shares = errors * level_weights.by_size(RAGGED.slot_counts)
    np.testing.assert_allclose(model.level_weights.numpy(), shares / shares.sum(), atol=1e-6)


@pytest.mark.parametrize("name", ["ba_cnn", pytest.param("ht_capsnet", marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", ["float32", pytest.param("mixed_bfloat16", marks=pytest.mark.slow)])
def test_every_augmentation_and_the_per_batch_rule_compile(name, dtype):
    settings = {"flip": True, "shift": 0.2, "cutout": 0.4, "mixup": 0.2, "balance_classes": True}
    model = small_model(name, backbone="base_b", dtype=dtype)
    run = hier_zoo.train(
        model,
        small_data(),
        epochs=2,
        level_weights="dynamic_as_released",
        jit_compile=True,
        verbose=False,
        **settings,
    )
    assert run.environment["xla"] and np.isfinite(run.history["loss"]).all()
    first, second = run.history.filter(like="level_weight_").to_numpy()
    np.testing.assert_allclose(first, level_weights.by_size(RAGGED.slot_counts), atol=1e-6)
    assert np.abs(second - first).max() > 0.01 and second.sum() == pytest.approx(1)
