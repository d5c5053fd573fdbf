"""`train`, its run folder, and what can go wrong there."""

import errno
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from small_models import binary_tree, examples, small_data, small_model, small_options

import hier_zoo
from hier_zoo import InputError, Run, runs
from hier_zoo._runtime import hardware
from hier_zoo.training import load_for_training, reusing_compilation
from hier_zoo.training.checkpoint import Checkpoint
from hier_zoo.training.folder import locking
from hier_zoo.training.settings import resolve_recipe

DATA = small_data()
SETTINGS = {**small_options("ba_cnn"), "backbone": "base_b", "epochs": 4, "mixup": 0.2, "verbose": False}
SETTINGS |= {"level_weights": "dynamic", "dtype": "float32"}


def train(out=None, data=DATA, **changes):
    return hier_zoo.train("ba_cnn", data, out=out, **SETTINGS | changes)


def same_weights(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first.get_weights(), second.get_weights(), strict=True))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != ".lock"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"))


KILLED_WHILE_SAVING = """
import os, signal, sys, numpy, hier_zoo.training.loop, test_training
hier_zoo.training.loop.CHECKPOINT_SHARE, save, saves = float("inf"), numpy.savez, []
def save_or_die(path, **arrays):
    saves.append(save(path, **arrays))
    if len(saves) == 3:
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
numpy.savez = save_or_die
test_training.train(sys.argv[1])
"""


@pytest.mark.both_backends
@pytest.mark.slow_on_jax
def test_a_run_killed_while_saving_resumes_to_the_same_weights(finished, tmp_path):
    folder = tmp_path / "run"
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, str(folder)]
    result = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert result.returncode == -signal.SIGKILL, result.stderr
    with pytest.raises(InputError, match="repeat the call"):
        hier_zoo.load(folder)
    before = pd.read_csv(folder / runs.HISTORY)

    damaged = shutil.copytree(folder, tmp_path / "damaged")
    (damaged / runs.CHECKPOINT).write_bytes((folder / runs.CHECKPOINT).read_bytes()[:5000])
    with pytest.raises(InputError, match="checkpoint.npz is missing or damaged.*Delete it"):
        train(damaged)

    resumed = train(folder)
    assert resumed.history["seconds"][:2].tolist() == pytest.approx(before["seconds"][:2].tolist())
    assert same_weights(resumed.model, finished.model)
    assert resumed.history.drop(columns="seconds").equals(finished.history.drop(columns="seconds"))
    assert set(contents(folder)) == set(contents(finished.folder))


def test_the_folder_holds_the_whole_run(finished):
    assert set(contents(finished.folder)) == {
        runs.RECORD, runs.HISTORY, runs.MODEL, runs.SCORES, runs.PHOTOS, runs.RESULT, runs.REPORT
    }  # fmt: skip
    opened = Run.open(finished.folder)
    assert (opened.metrics, opened.settings) == (finished.metrics, finished.settings)
    pd.testing.assert_frame_equal(opened.history, finished.history)
    assert opened.calibration == opened.model.calibration
    evaluated = hier_zoo.evaluate(finished.folder, DATA)
    assert evaluated == pytest.approx({name: finished.metrics[name] for name in evaluated}, abs=1e-5)
    assert finished.metrics["consistency"] == 1


def test_pixels_are_standardised_by_the_training_split_alone(finished):
    expected = [DATA.train.images.mean(), DATA.train.images.std()]
    np.testing.assert_allclose(finished.model.get_layer("pixels").get_weights(), expected, rtol=1e-5)


def test_another_run_never_overwrites_a_folder(finished, tmp_path):
    before = contents(finished.folder)
    assert train(finished.folder).metrics == finished.metrics
    other_pixels = replace(DATA, train=replace(DATA.train, images=DATA.train.images[::-1]))
    for changes, message in [
        ({"epochs": 5}, "epochs is 4 there and 5 here"),
        ({"seed": 1}, "seed is 0"),
        ({"data": other_pixels}, "the images, their labels"),
    ]:
        with pytest.raises(InputError, match=message):
            train(finished.folder, **changes)
    assert contents(finished.folder) == before
    (tmp_path / runs.MODEL).write_text("mine")
    with pytest.raises(InputError, match="already holds model.keras"):
        train(tmp_path)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with locking(tmp_path), pytest.raises(InputError, match="Another process"):
        train(tmp_path)


def test_a_full_disk_is_named_and_the_run_then_finishes(finished, tmp_path, monkeypatch):
    def full(self, path):
        Path(path).write_text("part")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="model.keras: No space left"):
        patch.setattr(hier_zoo.HierarchicalModel, "save", full)
        train(tmp_path)
    assert set(contents(tmp_path)) == {runs.RECORD, runs.HISTORY, runs.CHECKPOINT}
    assert same_weights(train(tmp_path).model, finished.model)


def test_a_loss_that_turns_nan_stops_the_run_and_is_not_saved(tmp_path):
    with pytest.raises(InputError, match="loss became (nan|inf) in epoch 1.*learning_rate"):
        train(tmp_path, optimizer="sgd", learning_rate=1e30)
    assert not contents(tmp_path)


def test_damaged_or_foreign_models_are_named(finished, tmp_path):
    whole = (finished.folder / runs.MODEL).read_bytes()
    (tmp_path / "cut.keras").write_bytes(whole[: len(whole) // 2])
    for name, message in [
        ("cut.keras", "not a whole .keras"),
        ("absent", "no run folder"),
        ("", "not a run"),
    ]:
        with pytest.raises(InputError, match=message):
            hier_zoo.load(tmp_path / name)
    for call in (hier_zoo.evaluate, hier_zoo.train):
        with pytest.raises(InputError, match="another taxonomy: leaf 0 is =1"):
            call(finished.model, small_data(binary_tree(3)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"recipe": hier_zoo.Recipe(options={"widht": 1})}, "Did you mean 'width'"),
        ({"recipe": "best"}, "Unknown recipe"),
        ({"input_shape": (8, 8, 3)}, "the images are"),
        ({"data": examples()}, "must be a Dataset"),
        ({"level_weights": [1, 2]}, "Level weights need"),
    ],
)
def test_bad_arguments_are_named_before_training(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path, **changes)
    assert not contents(tmp_path)


def test_a_built_model_must_fit_the_data():
    with pytest.raises(InputError, match=r"Build it with input_shape=\(16, 16, 3\)"):
        hier_zoo.train(small_model("ba_cnn", input_shape=(20, 20, 1)), DATA)


@pytest.mark.both_backends
def test_a_reused_compilation_gives_the_runs_of_fresh_ones(finished):
    with reusing_compilation():
        other = train(seed=1, bt_strategy=True)
        kept = other.model.get_weights()
        again = train()
    assert same_weights(again.model, finished.model) and not same_weights(other.model, again.model)
    assert all(np.array_equal(a, b) for a, b in zip(kept, other.model.get_weights(), strict=True))
    assert other.history["level_weight_1"].round(2).tolist() == [0.98, 0.1, 0, 0]


@pytest.mark.slow
def test_patience_stops_early_and_keeps_the_best_epoch():
    data = replace(DATA, test=None)
    run = train(data=data, epochs=40, patience=3, decoder="independent", learning_rate=0.02)
    accuracies = run.history["val_accuracy_a/species"]
    assert len(accuracies) == accuracies.argmax() + 4 < 40
    assert run.held_out.split == "validation" and run.metrics["accuracy_a/species"] == accuracies.max()


def test_a_paper_recipe_without_validation_says_it_is_uncalibrated():
    run = hier_zoo.train(
        small_model("b_cnn"), replace(DATA, validation=None), "paper", epochs=1, verbose=False
    )
    assert run.model.calibration is None and "uncalibrated" in repr(run)
    with pytest.raises(InputError, match="needs a calibrated model"):
        hier_zoo.predict(run, DATA.test, precision=0.9)


def test_training_further_keeps_the_pixel_statistics(finished):
    model = hier_zoo.load(finished.folder)
    darker = replace(DATA, train=replace(DATA.train, images=DATA.train.images // 2))
    hier_zoo.train(model, darker, epochs=1, learning_rate=0.0, verbose=False)
    assert model.get_layer("pixels").get_weights() == finished.model.get_layer("pixels").get_weights()


@pytest.mark.slow
def test_a_run_resumed_on_another_machine_keeps_its_precision_and_records_both(
    finished, tmp_path, monkeypatch, capsys
):
    def train_on(machine, dtype):
        monkeypatch.setattr(hardware, "describe", lambda: machine)
        monkeypatch.setattr(hardware, "fastest_dtype", lambda _: dtype)
        settings = {name: value for name, value in SETTINGS.items() if name not in ("dtype", "verbose")}
        return hier_zoo.train("ba_cnn", DATA, out=tmp_path, keep_model=False, **settings)

    def save_and_die(self, path, step):
        save(self, path, step)
        raise KeyboardInterrupt

    save = Checkpoint.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_die)
        train_on("laptop", "float32")
    assert same_weights(train_on("server", "mixed_bfloat16").model, finished.model)
    assert Run.open(tmp_path).machines == ["laptop (tensorflow)", "server (tensorflow)"]
    said = capsys.readouterr().err
    assert re.search(r"Resuming after epoch 1 of 4.\nEpoch 2/4: loss .*; \d\d:\d\d left", said)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"backbone": "efficientnet_b0"}, "imagenet"),
        ({"backbone": "dinov2_small"}, "imagenet"),
        ({"backbone": "efficientnet_b0", "weights": None}, None),
        ({"backbone": "efficientnet_b0", "width": 0.25}, None),
        ({"backbone": "base_c"}, None),
    ],
)
@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_a_pretrained_backbone_named_alone_starts_pretrained(options, weights, recipe):
    assert resolve_recipe("ba_cnn", DATA, recipe, options).options.get("weights") == weights


def test_photos_are_loaded_at_the_size_that_the_model_needs(tmp_path):
    for number in range(10):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 256, (250, 300, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
    assert load_for_training("ba_cnn", tmp_path, "tuned", {}).input_shape == (224, 224, 3)
    assert load_for_training("ba_cnn", tmp_path, "tuned", {"width": 0.5}).input_shape == (64, 64, 3)
    options = {"backbone": "dinov2_small"}
    data = load_for_training("ba_cnn", tmp_path, "tuned", options)
    assert data.input_shape[0] == resolve_recipe("ba_cnn", data, "tuned", options).options["backbone_size"]
    assert load_for_training(small_model("b_cnn", data.taxonomy), tmp_path, "tuned", {}).input_shape[0] == 16
