"""The GPU's way of feeding a step, forced on whatever device is here."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
from small_models import small_data, small_options

import hier_zoo
from hier_zoo import runs
from hier_zoo._runtime import devices, hardware, tf_data

pytestmark = pytest.mark.both_backends


def pretend_gpu(monkeypatch, memory=hardware.GIB, present=True):
    seen = vars(hardware) | {"has_gpu": lambda: present, "memory_bytes": lambda: memory}
    monkeypatch.setattr(devices, "hardware", SimpleNamespace(**seen))


def test_only_images_that_fit_one_gpu_are_kept_there(monkeypatch):
    split = small_data().train
    pretend_gpu(monkeypatch, memory=8 * split.images.nbytes)
    assert devices.can_keep_resident(split.images, 1, xla=True)
    assert not devices.can_keep_resident(split.images, 1, xla=False)
    assert not devices.can_keep_resident(split.images, 2, xla=True)
    pretend_gpu(monkeypatch, memory=7 * split.images.nbytes)
    assert not devices.can_keep_resident(split.images, 1, xla=True)


@pytest.mark.parametrize(("steps", "on_jax"), [(1, 1), (176, 22), (188, 47), (1563, 521), (4201, 1)])
def test_dispatches_are_long_and_on_jax_divide_the_epoch(steps, on_jax, monkeypatch):
    pretend_gpu(monkeypatch)
    expected = on_jax if keras.backend.backend() == "jax" else min(steps, 32)
    assert devices.choose_steps_per_dispatch(steps, resident=True) == expected


@pytest.mark.slow_on_jax
def test_resident_images_and_long_dispatches_train_the_same_weights(monkeypatch, tmp_path):
    def train(out):
        settings = {"epochs": 2, "batch_size": 5, "optimizer": "sgd", "mixup": 0.2, "dtype": "float32"}
        options = small_options("capsnet") | settings
        return hier_zoo.train("capsnet", small_data(), out=out, jit_compile=True, keep_model=False, **options)

    checkpoints = []
    monkeypatch.setattr(runs, "write_arrays", lambda path, arrays: checkpoints.append(list(arrays)))
    pretend_gpu(monkeypatch, present=False)
    monkeypatch.setattr(tf_data, "SMALL_EPOCH_BYTES", 3000)  # The row numbers fit, and the images do not.
    streamed, streamed_checkpoint = train(tmp_path / "streamed"), checkpoints[0]
    checkpoints.clear()
    pretend_gpu(monkeypatch)
    monkeypatch.setattr(devices, "STEPS_PER_DISPATCH", 3)  # An epoch has five steps.
    resident = train(tmp_path / "resident")
    assert checkpoints[0] == streamed_checkpoint
    np.testing.assert_allclose(resident.history["loss"], streamed.history["loss"], rtol=1e-5)
    for ours, theirs in zip(resident.model.get_weights(), streamed.model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
