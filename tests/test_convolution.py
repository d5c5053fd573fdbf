import keras
import numpy as np
import pytest
from keras import ops
from scipy.signal import correlate
from small_models import assert_scores_close

from hier_zoo._runtime import hardware
from hier_zoo.layers import Conv3x3, convolution, winograd

pytestmark = pytest.mark.both_backends


SIZES = [(1, 1), (2, 2), (1, 2), (3, 3), (4, 4), (7, 7), (8, 8), (1, 5), (6, 2), (16, 14), (9, 3), (11, 21)]


def measure_error(actual, expected):
    """The root mean square of the difference, as a share of that of `expected`."""
    return np.linalg.norm(np.asarray(actual, "float32") - expected) / np.linalg.norm(expected)


def multiply_as_onednn(left, right, matmul=ops.matmul):
    """Rounds to the nearest. On a CPU without bfloat16, TensorFlow truncates, which doubles the error."""
    return ops.cast(matmul(ops.cast(left, "float32"), ops.cast(right, "float32")), left.dtype)


@pytest.mark.parametrize(
    ("dtype", "tile", "tolerance"),
    [("float32", 4, 5e-6), ("float32", 8, 2e-4), ("bfloat16", 4, 1e-2), ("bfloat16", 8, 1e-2)],
)
def test_winograd_equals_correlation(monkeypatch, dtype, tile, tolerance):
    if not hardware.is_onednn_bfloat16():  # `Conv3x3` then never gives `winograd` bfloat16.
        monkeypatch.setattr(ops, "matmul", multiply_as_onednn)
    # JAX compiles each operation anew for each size.
    for size in SIZES if keras.backend.backend() == "tensorflow" else SIZES[-1:]:
        generator = np.random.default_rng(size)
        images, kernel = (generator.normal(size=shape).astype("f") for shape in [(2, *size, 6), (3, 3, 6, 4)])
        padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
        by_filter = [correlate(padded, kernel[None, ..., number], "valid") for number in range(4)]
        actual = winograd.convolve(ops.cast(images, dtype), ops.cast(kernel, dtype), tile)
        assert measure_error(ops.cast(actual, "float32"), np.concatenate(by_filter, -1)) < tolerance, size


@pytest.mark.parametrize(
    ("dtype", "batch", "tolerance"), [("float32", 5, 2e-5), ("mixed_bfloat16", 200, 2e-2)]
)
def test_gradients_equal_those_of_conv2d(monkeypatch, dtype, tolerance, batch):
    """On one tile and on several. The first layer's gradient passes through the second's inputs."""
    tiles, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *given: tiles.append(given[-1]) or convolve(*given))
    monkeypatch.setattr(convolution, "MANY_CHANNELS", 1)
    monkeypatch.setattr(convolution.hardware, "has_gpu", lambda: False)
    images, targets = np.random.default_rng(0).normal(size=(2, batch, 7, 3, 6)).astype("float32")

    def find_gradients(kind, dtype):
        keras.utils.set_random_seed(0)
        layers = [kind(6, 3, padding="same", activation="tanh", dtype=dtype) for _ in range(2)]
        model = keras.Sequential([keras.Input((7, 3, 6)), *layers])
        model.compile(keras.optimizers.SGD(1.0), "mse")
        before = model.get_weights()
        model.train_on_batch(images, targets)
        return [old - new for old, new in zip(before, model.get_weights(), strict=True)]

    pairs = zip(find_gradients(Conv3x3, dtype), find_gradients(keras.layers.Conv2D, "float32"), strict=True)
    assert max(measure_error(ours, stock) for ours, stock in pairs) < tolerance
    assert tiles[-1] == (4 if batch == 5 else 8)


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
