"""The GPU's way of feeding a step, forced on whatever device is here."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
from small_models import small_data, small_options

import hier_zoo
from hier_zoo import runs
from hier_zoo._runtime import hardware
from hier_zoo.training import feeding

pytestmark = pytest.mark.both_backends


def pretend_gpu(monkeypatch, memory=hardware.GIB):
    seen = SimpleNamespace(has_gpu=lambda: True, memory_bytes=lambda: memory, GIB=hardware.GIB)
    monkeypatch.setattr(feeding, "hardware", seen)


def test_only_images_that_fit_one_gpu_are_kept_there(monkeypatch):
    split = small_data().train
    pretend_gpu(monkeypatch, memory=8 * split.images.nbytes)
    assert feeding.resident_inputs(split, devices=1) == (split.images.shape, "uint8")
    assert feeding.resident_inputs(split, devices=2) is None
    pretend_gpu(monkeypatch, memory=7 * split.images.nbytes)
    assert feeding.resident_inputs(split, devices=1) is None


@pytest.mark.parametrize(("steps", "on_jax"), [(1, 1), (176, 22), (188, 47), (1563, 521), (4201, 1)])
def test_dispatches_are_long_and_on_jax_divide_the_epoch(steps, on_jax, monkeypatch):
    pretend_gpu(monkeypatch)
    expected = on_jax if keras.backend.backend() == "jax" else min(steps, 32)
    assert feeding.steps_per_dispatch(steps, resident=True) == expected


def test_resident_images_and_long_dispatches_train_the_same_weights(monkeypatch, tmp_path):
    def train(out):
        settings = {"epochs": 2, "batch_size": 5, "optimizer": "sgd", "mixup": 0.2, "dtype": "float32"}
        options = small_options("capsnet") | settings
        return hier_zoo.train("capsnet", small_data(), out=out, jit_compile=True, keep_model=False, **options)

    checkpoints = []
    monkeypatch.setattr(runs, "write_arrays", lambda path, arrays: checkpoints.append(list(arrays)))
    monkeypatch.setattr(feeding, "hardware", SimpleNamespace(**vars(hardware) | {"has_gpu": lambda: False}))
    monkeypatch.setattr(feeding, "SMALL_EPOCH_BYTES", 1000)  # The row numbers fit, and the images do not.
    streamed, streamed_checkpoint = train(tmp_path / "streamed"), checkpoints[0]
    checkpoints.clear()
    pretend_gpu(monkeypatch)
    monkeypatch.setattr(feeding, "STEPS_PER_DISPATCH", 3)  # An epoch has five steps.
    resident = train(tmp_path / "resident")
    assert checkpoints[0] == streamed_checkpoint
    np.testing.assert_allclose(resident.history["loss"], streamed.history["loss"], rtol=1e-5)
    for ours, theirs in zip(resident.model.get_weights(), streamed.model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
