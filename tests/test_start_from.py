"""Continuing from an earlier run whose tree differs."""

import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import keras
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from small_models import (
    RAGGED,
    SHAPE,
    assert_scores_close,
    examples,
    responsive_model,
    small_data,
    small_options,
)

import hier_zoo
from hier_zoo import Dataset, InputError, Run, Taxonomy
from hier_zoo.cli import main
from hier_zoo.data.trained_photos import TrainedPhotos
from hier_zoo.taxonomy.changes import compare_trees
from hier_zoo.training import fitting
from hier_zoo.training.starting.earlier import EarlierRun
from hier_zoo.training.starting.start import Start
from hier_zoo.training.starting.transfer import transfer_weights

STORED = Path(__file__).parent / "stored"
OLD = Taxonomy.from_paths([("a", "s0"), ("a", "s1"), ("b", "s2"), ("b", "s3")])
REORDERED = Taxonomy.from_paths([OLD.leaves[leaf] for leaf in (3, 1, 2, 0)])
# The same numbers of classes, with s1 moved, s2 removed and s4 added.
CHANGED = Taxonomy.from_paths([("b", "s3"), ("b", "s1"), ("a", "s4"), ("a", "s0")])
SLOW = pytest.mark.slow


def carry_over(name, taxonomy, **options):
    """Returns a model of OLD, and one of `taxonomy` that started from it."""
    options = {"input_shape": SHAPE, **small_options(name), "width": 1 / 64, **options}
    earlier, model = responsive_model(name, OLD, **options), hier_zoo.build(name, taxonomy, **options)
    return earlier, model, transfer_weights(earlier, model, options, compare_trees(OLD, taxonomy))


def scores_by_name(model, names):
    """Scores of a training step's forward pass, where batch norm lets the images differ."""
    scores, classes = model(examples(OLD)[0].astype("float32"), training=True), model.taxonomy.classes
    columns = {
        name: np.array(scores[level])[:, n] for level in classes for n, name in enumerate(classes[level])
    }
    return {"named": np.stack([columns[name] for name in names], axis=1)}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hd_capsnet", {"backbone": "base_b"}),
        ("ht_capsnet", {"backbone": "base_b", "mask": False}),  # Its mask depends on the parents' order.
        ("ht_capsnet", {"backbone": "base_b", "routing": "sparse"}),
        ("capsnet", {}),
        pytest.param("hd_capsnet", {"routing": "sparse"}, marks=SLOW),
        pytest.param("ht_capsnet", {"backbone": "base_b", "routing": "sparse"}, marks=SLOW),
        pytest.param("condition_cnn", {"dropout": 0.0}, marks=SLOW),
        pytest.param("flat_cnn", {"dropout": 0.0}, marks=SLOW),
        *(pytest.param(name, {}, marks=SLOW) for name in ("ml_capsnet", "buh_capsnet", "h_capsnet")),
    ],
)
def test_reordered_classes_score_as_they_did(name, options):
    earlier, model, transfer = carry_over(name, REORDERED, **options)
    names = ["a", "b", "s0", "s1", "s2", "s3"]
    assert not transfer.fresh_layers
    assert_scores_close(scores_by_name(model, names), scores_by_name(earlier, names), 1e-4)
    for decoder, before in zip(
        *(getattr(m.objective, "decoders", []) for m in (model, earlier)), strict=True
    ):
        kernel, old_kernel = (stack.get_weights()[0] for stack in (decoder, before))
        if len(kernel) == 4 * 6:  # The leaves' capsules.
            np.testing.assert_array_equal(kernel.reshape(4, -1), old_kernel.reshape(4, -1)[[3, 1, 2, 0]])


@pytest.mark.parametrize(
    ("name", "taxonomy", "fresh_layers"),
    [
        ("ba_cnn", CHANGED, 0),
        ("b_cnn", Taxonomy.from_paths([("top", *leaf) for leaf in [*CHANGED.leaves, ("c", "s5")]]), 5),
    ],
)
def test_kept_and_moved_classes_keep_their_scores(name, taxonomy, fresh_layers):
    earlier, model, transfer = carry_over(name, taxonomy, backbone="base_b", dropout=0.0)
    assert len(transfer.fresh_layers) == fresh_layers
    names = ["a", "b", "s0", "s1", "s3"]
    assert_scores_close(scores_by_name(model, names), scores_by_name(earlier, names), 1e-4)
    assert not np.allclose(scores_by_name(model, ["s4"])["named"], scores_by_name(earlier, ["s2"])["named"])


def test_sparse_capsules_keep_their_scores_as_the_tree_grows():
    grown = Taxonomy.from_paths([("c", "s5"), ("a", "s4"), *REORDERED.leaves])
    earlier, model, transfer = carry_over("hd_capsnet", grown, backbone="base_b", routing="sparse")
    names = ["a", "b", "s0", "s1", "s2", "s3"]
    assert not transfer.fresh_layers
    assert_scores_close(scores_by_name(model, names), scores_by_name(earlier, names), 1e-4)


def write_photos(root, taxonomy):
    for leaf in taxonomy.leaves:
        root.joinpath(*leaf).mkdir(parents=True)
        for number in range(10):
            cells = np.random.default_rng([int(leaf[-1][1]), number]).integers(0, 256, (4, 4, 3), np.uint8)
            Image.fromarray(cells).resize((32, 32)).save(root.joinpath(*leaf, f"{leaf[-1]}_{number}.png"))
    return root


def stems(split):
    return {Path(file).stem for file in split.files}


def read_all(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def march(tmp_path_factory):
    root = tmp_path_factory.mktemp("march")
    data = hier_zoo.load_dataset(write_photos(root / "photos", OLD))
    options = {"backbone": "base_b", "width": 1 / 64, "branch_units": 6, "validation": 0, "epochs": 1}
    hier_zoo.train("flat_cnn", data, out=root / "run", verbose=False, **options)
    return root / "run", data


def test_the_command_continues_resumes_and_holds_out_nothing_that_was_trained_on(
    march, tmp_path, monkeypatch
):
    earlier, old_data = march
    before, photos = read_all(earlier), write_photos(tmp_path / "photos", CHANGED)
    (photos / "a/s0").rename(photos / "a/zero")
    (tmp_path / "renames.csv").write_text("old,new\ns0,zero\n")
    for number, file in enumerate(sorted(photos.rglob("*.png"))):  # Each draws a new lot.
        Image.open(file).save(file.with_suffix(".jpg" if number % 2 else ".bmp"), quality=95)
        file.unlink()
    test = hier_zoo.load_dataset(photos, test=0.5).test
    unseen = stems(test) - stems(old_data.train)
    assert 0 < len(unseen) < len(test)

    plain = ["train", str(photos), "--test", "0.5", "--out", str(tmp_path / "run")]
    start = ["--renames", str(tmp_path / "renames.csv"), "--start-from"]
    with pytest.warns(UserWarning, match=f"{len(test) - len(unseen)} of the {len(test)} test images"):
        with monkeypatch.context() as patch:
            patch.setattr(fitting.Fitting, "_score", Mock(side_effect=KeyboardInterrupt))
            result = CliRunner().invoke(main, [*plain, *start, str(earlier)], catch_exceptions=False)
        assert "5 kept, 1 new, 1 removed, 1 moved, 1 renamed" in result.output and result.exit_code == 130
        refused = CliRunner().invoke(main, [*plain, "--model", "flat_cnn", "--set", "width=0.02"])
        assert f"it started from {earlier}" in refused.output
        moved = shutil.copytree(earlier, tmp_path / "archive")
        assert CliRunner().invoke(main, [*plain, *start, str(moved)], catch_exceptions=False).exit_code == 0

    run = Run.open(tmp_path / "run")
    assert len(run.held_out.labels) == len(unseen) and len(run.history) == 4
    assert run.environment["start_from"] == str(earlier) and read_all(earlier) == before
    assert run.model.options["branch_units"] == 6
    assert (
        run.model.get_layer("pixels").get_weights()
        == hier_zoo.load(earlier).get_layer("pixels").get_weights()
    )
    with np.load(tmp_path / "run/photos.npz") as stored:  # A third run must avoid the first one's too.
        assert TrainedPhotos(**stored).mark_seen(old_data.train).all()


def test_a_group_that_was_trained_on_stays_seen():
    images, leaves = examples(OLD, 8)
    trained = TrainedPhotos.from_split(
        Dataset.from_arrays(images[:2], leaves[:2], OLD, groups=["p", "q"]).train
    )
    later = Dataset.from_arrays(images[1:6], leaves[1:6], OLD, groups=["r", "r", "p", "s", None]).train
    assert trained.mark_seen(later).tolist() == [True, True, True, False, False]


def test_kept_classes_without_photos_are_named(march):
    earlier, data = march
    fewer = replace(data, train=data.train.take(data.train.labels[:, 1] > 0))
    with pytest.warns(UserWarning, match=r"will fade.*\(1\): a > s0"):
        Start(EarlierRun.open(earlier), fewer, None, verbose=False)


def test_starts_that_cannot_work_are_refused(march, tmp_path):
    earlier, data = march
    other_tree = Taxonomy.from_paths([("x",), ("y",)])
    other_names = Dataset.from_arrays(data.train.images, data.train.labels[:, 0], other_tree)
    for message, arguments in {
        "never changed": {"out": earlier / "again"},
        "model='flat_cnn'": {"model": "ba_cnn"},
        "backbone is 'base_b'": {"effort": "fast"},
        r"image_size=\(32, 32, 3\)": {"data": small_data(OLD)},
        "No class has the name": {"data": other_names},
        "not a run folder": {"start_from": tmp_path},
        "needs start_from": {"start_from": None, "renames": {}},
    }.items():
        with pytest.raises(InputError, match=message):
            hier_zoo.train(**{"model": "flat_cnn", "data": data, "start_from": earlier, **arguments})
    assert not (earlier / "again").exists()


@pytest.mark.parametrize("name", ["ba_cnn", pytest.param("ht_capsnet", marks=SLOW)])
def test_a_released_run_is_scored_only_on_images_that_it_provably_held_out(name, tmp_path):
    grown = Taxonomy.from_paths([*RAGGED.leaves, ("alone too",)], RAGGED.level_names)
    (images, leaves), (test_images, test_leaves) = examples(count=24), examples(seed=1)
    test = np.concatenate([test_images, images[:2]]), [*test_leaves, 6, 6]  # Relabelled to the new class.
    data = Dataset.from_arrays(images[2:], leaves[2:], grown, test=test)
    options = {"epochs": 1, "learning_rate": 0.0, "verbose": False}
    with pytest.warns(UserWarning, match="2 of the 14 test images are left out.*may have"):
        run = hier_zoo.train(name, data, out=tmp_path, start_from=STORED / f"format1_{name}", **options)
    assert len(run.held_out.labels) == 12 and run.settings["data"]["validation"] == 0
    earlier = hier_zoo.load(STORED / f"format1_{name}")
    np.testing.assert_array_equal(*(model.get_layer("block1_conv1").kernel for model in (run.model, earlier)))
    with np.load(tmp_path / "photos.npz") as stored:
        assert TrainedPhotos(**stored).mark_seen(small_data().validation).all()


def test_a_blend_is_fitted_again_and_its_folds_are_not_flattered_by_the_earlier_heads(tmp_path):
    def train(taxonomy, **options):
        """Labels that only memory can get right."""
        noise = np.random.default_rng(0).integers(0, 256, (100, 4, 4, 3))
        labels = [taxonomy.leaves.index(OLD.leaves[row % 4]) for row in range(100)]
        data = Dataset.from_arrays(noise[:60], labels[:60], taxonomy, test=(noise[60:], labels[60:]))
        backbone = keras.Sequential(
            [keras.Input((4, 4, 3)), keras.layers.Rescaling(1 / 64, -2), keras.layers.Flatten()]
        )
        return hier_zoo.train("flat_cnn", data, backbone=backbone, batch_size=60, verbose=False, **options)

    earlier = train(OLD, out=tmp_path, frozen=True, epochs=8, learning_rate=0.03, dropout=0.0)
    assert earlier.history["exact_match"].iloc[-1] > 0.9
    run = train(REORDERED, start_from=earlier, epochs=1)
    assert run.history["exact_match"][0] > 0.9 and run.model.get_layer("blend")
    leaf_probabilities = np.exp(run.held_out.scores["level2"])
    assert leaf_probabilities.max(axis=1).mean() < 0.5
