"""Machines with an NVIDIA card, and with too little memory, as far as a CPU can stand in for them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from small_models import RAGGED, SHAPE, small_data, small_model, small_options

import hier_zoo
from hier_zoo import InputError, runs
from hier_zoo._runtime import hardware
from hier_zoo.training import memory
from hier_zoo.training.settings import resolve_recipe

ROOT = Path(__file__).parent.parent
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="CUDA's wheels are for Linux")


@pytest.fixture
def card(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'Tesla T4, 550.54.15, 15360'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    hardware.nvidia_cards.cache_clear()
    yield program
    hardware.nvidia_cards.cache_clear()


@on_linux
def test_an_unused_card_is_named_with_this_environments_pip(card, monkeypatch):
    monkeypatch.setattr(hardware, "gpus", list)
    with pytest.warns(match=f"Tesla T4: {re.escape(sys.executable)} -m pip install .*and-cuda.*cudnn"):
        hardware.warn_of_unused_gpu()


@pytest.mark.parametrize(
    ("flags", "onednn", "options", "dtype"),
    [
        ("avx2 avx512_bf16", "1", {"width": 1}, "mixed_bfloat16"),
        ("avx2 avx512_bf16", "1", {"width": 1, "dtype": "float32"}, "float32"),
        ("avx2 avx512_bf16", "1", {"width": 0.25}, "float32"),
        ("avx2 avx512_bf16", "1", {"width": 1, "backbone": "resnet50"}, "float32"),
        ("avx2 avx512_bf16", "0", {"width": 1}, "float32"),
        ("avx2", "1", {"width": 1}, "float32"),
    ],
)
def test_a_cpu_trains_in_bfloat16_only_where_that_is_faster(
    monkeypatch, flags, onednn, options, dtype, pytestconfig
):
    if pytestconfig.getoption("--default-dtype"):
        pytest.skip("The default precision is forced.")
    monkeypatch.setattr(hardware, "gpus", list)
    monkeypatch.setattr(hardware, "cpu_info", lambda _: flags)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)
    assert resolve_recipe("ba_cnn", small_data(), "tuned", options).options["dtype"] == dtype


@on_linux
def test_tensorflow_is_given_the_cards_memory(card, monkeypatch):
    monkeypatch.setattr(hardware, "gpus", lambda: [hardware.Gpu("Tesla T4", 7)])
    assert hardware.memory_bytes() == 15 * hardware.GIB
    assert not hardware.has_native_bfloat16()


@on_linux
@pytest.mark.parametrize(("backend", "extra"), [("tensorflow", "gpu"), ("jax", "jax-gpu")])
def test_make_installs_cuda_where_there_is_a_card(card, backend, extra):
    def plan():
        command = ["make", "--dry-run", "--always-make", "gpu-check"]
        environment = os.environ | {"KERAS_BACKEND": backend, "MAKEFLAGS": ""}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout

    assert f'".[dev,{extra}]"' in plan()
    card.write_text("#!/bin/sh\nexit 9\n")  # The program is there, but no driver answers.
    assert '".[dev]"' in plan()


@pytest.mark.slow
def test_the_default_batch_shrinks_to_the_memory_and_a_resumed_run_keeps_it(monkeypatch, tmp_path):
    options = {**small_options("b_cnn"), "backbone": "base_b", "norm_first": True}
    footprint = memory.estimate_footprint(small_model("b_cnn", **options))

    def train():
        data = small_data(count=512)
        return hier_zoo.train("b_cnn", data, out=tmp_path, epochs=1, keep_model=False, **options)

    with monkeypatch.context() as patch:
        patch.setattr(hardware, "memory_bytes", lambda: footprint.bytes_at(40) / 0.75)
        assert train().settings["recipe"]["batch_size"] == 32
    assert train().settings["recipe"]["batch_size"] == 32


def test_the_estimate_counts_a_transformers_attention():
    tokens = keras.Input((257, 384))
    attention = keras.Model(tokens, keras.layers.MultiHeadAttention(6, 64)(tokens, tokens))
    assert memory.estimate_footprint(attention).values_per_image > 6 * 257**2 + 4 * 257 * 384


@keras.saving.register_keras_serializable("tests")
class Hungry(keras.Layer):
    """Asks the backend for a petabyte in training steps of more than `most_images`."""

    most_images = 100

    def call(self, x, training=False):
        if training and x.shape[0] > self.most_images:
            huge = keras.ops.sort(keras.ops.broadcast_to(x[0, 0], (2**24, 2**24)) + keras.ops.arange(2.0**24))
            return x + huge[1, 1]
        return x

    def compute_output_shape(self, shape):
        return shape


def hungry_model():
    keras.utils.set_random_seed(0)
    images = keras.Input(SHAPE)
    x = Hungry()(keras.layers.GlobalAveragePooling2D()(images / 255))
    heads = zip(RAGGED.level_names, RAGGED.slot_counts, strict=True)
    scores = {name: keras.layers.Dense(count)(x) for name, count in heads}
    return hier_zoo.HierarchicalModel(images, scores, taxonomy=RAGGED)


@pytest.mark.slow
def test_running_out_of_memory_names_a_batch_that_works_and_keeps_the_checkpoint(monkeypatch, tmp_path):
    def train(folder, batch_size):
        options = {"epochs": 2, "batch_size": batch_size, "callbacks": [stop], "keep_model": False}
        return hier_zoo.train(hungry_model(), small_data(), out=tmp_path / folder, **options)

    def interrupt_once(epoch, logs):
        if epoch and not interrupted:
            interrupted.append(epoch)
            raise KeyboardInterrupt

    interrupted, stop = [], keras.callbacks.LambdaCallback(on_epoch_begin=interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train("run", 24)
    checkpoint = (tmp_path / "run" / runs.CHECKPOINT).read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Hungry, "most_images", 7)
        with pytest.raises(InputError, match="out of memory at a batch size of 24.*batch_size=6.*is intact"):
            train("run", 24)
        assert np.isfinite(train("smaller", 6).history["loss"]).all()
    assert (tmp_path / "run" / runs.CHECKPOINT).read_bytes() == checkpoint
    assert len(train("run", 24).history) == 2


def test_determinism_is_not_blamed_on_a_layer():
    from tensorflow.python.framework import config

    config.enable_op_determinism()
    try:
        with pytest.raises(InputError, match="enable_op_determinism.*jit_compile=False"):
            hier_zoo.train(hungry_model(), small_data(), jit_compile=True)
    finally:
        config.disable_op_determinism()
