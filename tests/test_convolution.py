import keras
import numpy as np
import pytest
from keras import ops
from scipy.signal import correlate
from small_models import assert_scores_close

from hier_zoo.layers import Conv3x3, convolution

pytestmark = pytest.mark.both_backends


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 3), (4, 4), (7, 7), (8, 8), (1, 5), (6, 2), (16, 14)])
def test_winograd_equals_correlation(size):
    generator = np.random.default_rng(size)
    images, kernel = (
        generator.normal(size=shape).astype("float32") for shape in [(2, *size, 3), (3, 3, 3, 4)]
    )
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = np.concatenate([correlate(padded, kernel[None, ..., n], "valid") for n in range(4)], axis=-1)
    actual = convolution.winograd(ops.convert_to_tensor(images), ops.convert_to_tensor(kernel))
    np.testing.assert_allclose(actual, expected, atol=5e-5)


def test_a_training_step_equals_that_of_conv2d(monkeypatch):
    calls, fast = [], convolution.winograd
    monkeypatch.setattr(convolution, "winograd", lambda *tensors: calls.append(1) or fast(*tensors))
    monkeypatch.setattr(convolution.hardware, "has_gpu", lambda: False)
    images, targets = np.random.default_rng(0).normal(size=(2, 5, 4, 3, 6)).astype("float32")
    ours, stock = (
        keras.Sequential(
            [keras.Input((4, 3, 6)), *(kind(6, 3, padding="same", activation="relu") for _ in "ab")]
        )
        for kind in (Conv3x3, keras.layers.Conv2D)
    )
    stock.set_weights(ours.get_weights())
    for model in (ours, stock):
        model.compile(keras.optimizers.SGD(1.0), "mse")
        model.train_on_batch(images, targets)
    assert calls
    for first, second in zip(ours.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)


def test_bfloat16_under_xla_equals_float32():
    """XLA's CPU fuses a chain of stock bfloat16 convolutions of these sizes, and then returns NaN."""
    images = np.random.default_rng(0).normal(size=(12, 4, 4, 16)).astype("float32")

    def build(dtype):
        keras.utils.set_random_seed(0)
        layers = [Conv3x3(32, activation="relu", dtype=dtype) for _ in range(3)]
        model = keras.Sequential([keras.Input((4, 4, 16)), *layers, keras.layers.MaxPooling2D(dtype=dtype)])
        model.compile(jit_compile=True)
        return model

    half, full = (build(dtype).predict_on_batch(images) for dtype in ("mixed_bfloat16", "float32"))
    assert_scores_close({"map": half.astype("float32")}, {"map": full}, 0.02)
