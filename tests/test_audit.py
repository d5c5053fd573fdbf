"""Planted faults, on a backbone whose features are the pixels."""

import html
import tracemalloc
from dataclasses import replace

import keras
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from tiny_transformers import serve_from_a_tiny_hub

import hier_zoo
from hier_zoo import Dataset, InputError, Taxonomy
from hier_zoo.auditing import findings, neighbours, verdicts
from hier_zoo.auditing.writing import check_targets
from hier_zoo.cli import main
from hier_zoo.sheets import read_sheet
from hier_zoo.training.pretrained.features import FeatureCache

TREE = Taxonomy.from_paths([(f"g{leaf // 3}", f"s{leaf}") for leaf in range(6)])
SHAPE = (8, 8, 3)


def draw(leaves, seed=0):
    """Each leaf is a pattern of its own, under noise."""
    patterns = np.random.default_rng(99).normal(128, 35, (20, *SHAPE))
    noise = np.random.default_rng(seed).normal(0, 25, (len(leaves), *SHAPE))
    return (patterns[leaves] + noise).clip(0, 255).astype(np.uint8)


def find(images, labels, taxonomy=TREE, **options):
    """Audits without Keras."""
    data = Dataset.from_arrays(images, labels, taxonomy, **options)
    splits = {part: split for part in ("train", "test") if (split := getattr(data, part))}
    features = np.concatenate([split.images.reshape(len(split), -1) for split in splits.values()])
    photos = findings.Photos(taxonomy, splits)
    return findings.tabulate_findings(photos, findings.find_problems(photos, features / np.float32(32) - 4))


def rows_with(table, problem):
    return table[table["problem"] == problem].set_index("row").sort_index()


def audit_pixels(data, out):
    layers = [keras.Input(SHAPE), keras.layers.Rescaling(1 / 32, -4), keras.layers.Flatten()]
    return hier_zoo.audit(data, out, backbone=keras.Sequential(layers), verbose=False)


def test_changed_labels_come_first_with_their_true_class_and_distance():
    leaves = np.arange(120) % 6
    labels = leaves.copy()
    labels[[0, 7, 14]] = [1, 5, 0]
    table = find(draw(leaves), labels)
    assert table["confidence"].is_monotonic_decreasing and table["confidence"].min() > 0.9
    assert table.sort_values("row")[["file", "label", "suggested", "distance"]].to_numpy().tolist() == [
        ["train image 0", "s1", "s0", 1],
        ["train image 7", "s5", "s1", 2],
        ["train image 14", "s0", "s2", 1],
    ]


def test_clean_data_gives_an_empty_table_and_labels_without_signal_are_not_blamed():
    leaves = np.arange(120) % 6
    table = find(draw(leaves), leaves)
    assert table.empty and list(table)[:5] == ["file", "label", "suggested", "distance", "confidence"]
    assert find(draw(leaves * 0), leaves).empty


def test_confidence_is_the_posterior_under_known_noise():
    generator, classes, count = np.random.default_rng(0), 5, 20_000
    posterior = generator.dirichlet(np.full(classes, 0.1), count)
    truth = (generator.random((count, 1)) > posterior.cumsum(axis=1)).sum(axis=1)
    labels = np.where(generator.random(count) < 0.1, generator.integers(classes, size=count), truth)
    masses = np.stack([np.ones(count), posterior[np.arange(count), labels]], axis=1)
    doubt = verdicts._compute_doubt(masses[None], np.tile([classes, 1], (count, 1)), np.full(count, 100))
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1)):
        band = (low <= doubt) & (doubt <= high)
        assert np.mean((labels != truth)[band]) == pytest.approx(doubt[band].mean(), abs=0.04)


@pytest.mark.parametrize("noise", [0, 2, 9], ids=["identical", "saved again", "a burst"])
def test_copies_do_not_vouch_for_each_others_label(noise):
    leaves = np.arange(90) % 6
    versions = draw([0], 5) + np.random.default_rng(1).normal(0, noise, (8, *SHAPE))
    images = np.concatenate([draw(leaves), versions.clip(0, 255).astype(np.uint8)])
    wrong = rows_with(find(images, [*leaves, *[4] * 8]), "wrong label")
    assert list(wrong.index) == list(range(90, 98)) and set(wrong["suggested"]) == {"s0"}


def test_copies_and_groups_share_a_fold_and_every_class_is_divided():
    generator = np.random.default_rng(0)
    groups = generator.permutation(np.arange(60).repeat(3))
    folds = verdicts.deal_folds(groups // 2, groups)
    assert sorted(np.concatenate(folds)) == list(range(180))
    assert all(set(np.bincount(groups[fold] // 2)) <= {0, 3} for fold in folds)


def test_copies_across_splits_and_labels_and_strays_are_told_apart():
    leaves = np.arange(90) % 6
    images = np.concatenate([draw(leaves), draw([11, 12], 3)])
    test_images = np.concatenate([images[[4]] // 10 * 9 + 12, images[[8]], draw([0], 4)])
    with pytest.warns(UserWarning, match="have a copy"):
        table = find(images, [*leaves, 0, 0], test=(test_images, [4, 5, 0]))
    assert list(rows_with(table, "no class").index) == [90, 91]
    leaked = rows_with(table, "copy in another split")
    assert leaked["copy_of"].to_dict() == {0: "train image 4", 1: "train image 8"}
    [disputed] = rows_with(table, "copy with another label").to_dict("records")
    assert (disputed["file"], disputed["label"], disputed["suggested"]) == ("test image 1", "s5", "s2")
    assert table["problem"][0] == "wrong label" and len(table) == 6


def test_short_branches_coarse_labels_and_shared_names():
    tree = Taxonomy.from_paths([("a", "x", "same"), ("a", "y"), ("b", "z", "same"), ("b", "z", "w"), ("c",)])
    leaves = np.arange(100) % 5
    labels = tree.leaf_paths[leaves]
    labels[0, 1:] = labels[1] = -1  # Right as far as they go.
    labels[2] = [0, -1, -1]
    labels[3] = tree.leaf_paths[4]
    table = find(draw(leaves), labels, tree).sort_values("row")
    assert table[["row", "label", "suggested"]].to_numpy().tolist() == [
        [2, "a", "b > z > same"],
        [3, "c", "w"],
    ]


def test_a_class_with_several_parents_is_right_under_each():
    paths = [("a", "x"), ("b", "x"), ("a", "y"), ("b", "z")]
    labels = np.arange(80) % 4
    assert find(draw(np.maximum(labels, 1)), labels, Taxonomy.from_paths(paths, several_parents=True)).empty


def test_a_class_that_cannot_be_checked_is_named_and_not_blamed():
    leaves = [*np.arange(60) % 5, 5]
    with pytest.warns(UserWarning, match="cannot be checked.*g1 > s5"):
        assert find(draw(leaves), leaves).empty
    with pytest.raises(InputError, match="two classes or more"):
        find(draw([0] * 9), [0] * 9)
    with pytest.raises(InputError, match="one group"):
        find(draw(leaves), leaves, groups=["site"] * 61)


def test_memory_does_not_grow_with_the_square_of_the_photos(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK_CELLS", 100_000)
    monkeypatch.setattr(neighbours, "SAMPLE_ROWS", 100)
    leaves = np.arange(3000) % 6
    images = draw(leaves)[:, :2, :2]
    find(images[:60], leaves[:60])  # Imports take memory too.
    tracemalloc.start()
    find(images, leaves)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(leaves) ** 2


def test_users_text_stays_text_and_only_an_untouched_audit_is_replaced(tmp_path):
    names = ["=1+1", "<script>alert(1)</script>", "plain"]
    leaves = np.arange(45) % 3
    data = Dataset.from_arrays(
        draw(leaves), [1, *leaves[1:]], Taxonomy.from_paths([("top", name) for name in names]), name="<i>"
    )
    files = np.array([f'/home/private/"><b>/{row}.jpg' for row in range(45)], object)
    data, out = replace(data, train=replace(data.train, files=files)), tmp_path / "audit.csv"
    audit_pixels(data, out)
    audit_pixels(data, out)
    assert read_sheet(out)[["file", "label", "suggested"]].to_numpy().tolist() == [[files[0], *names[1::-1]]]
    assert "'=1+1" in out.read_text("utf-8")
    page = (tmp_path / "audit.html").read_text("utf-8")
    assert html.escape(names[1]) in page and page.count("data:image/jpeg") == 1
    assert not any(text in page for text in ("<script>", "<i>", '"><b>/', "private"))

    with pytest.raises(InputError, match="is what the audit reads"):
        check_targets(out, [str(tmp_path / "." / "audit.csv")])
    edited = out.read_bytes().replace(b"wrong label", b"checked")
    out.write_bytes(edited)
    with pytest.raises(InputError, match="not an earlier audit as that was written"):
        audit_pixels(data, out)
    assert out.read_bytes() == edited


@pytest.mark.parametrize(
    ("existing", "out", "message"),
    [("a.jpg", "a.jpg", "must end in"), ("a.xlsx", "a.xlsx", "exists"), ("a.html", "a.csv", "would replace")],
)
def test_other_files_are_not_replaced(tmp_path, existing, out, message):
    (tmp_path / existing).write_text("mine")
    with pytest.raises(InputError, match=message):
        hier_zoo.audit(tmp_path, tmp_path / out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_command_leaves_the_photos_alone_and_shares_features_with_train(tmp_path, monkeypatch):
    serve_from_a_tiny_hub(tmp_path / "hub", monkeypatch)
    leaves, photos = np.arange(24) % 2, tmp_path / "photos"
    files = {f"s{leaves[row]}/{row}.png": image for row, image in enumerate(draw(leaves))}
    for name, image in (files | {"s1/copy.png": files["s0/0.png"]}).items():
        (photos / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(photos / name)
    before = {file: file.read_bytes() for file in photos.rglob("*.png")}
    arguments = ["audit", str(photos), "--effort", "fast", "--out", str(tmp_path / "audit.xlsx")]
    with pytest.warns(UserWarning, match="copy with another label"):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert "1  copy with another label" in result.output
        [pair] = read_sheet(tmp_path / "audit.xlsx").query("copy_of != ''")[["file", "copy_of"]].values
        assert set(pair) == {str(photos / "s0/0.png"), str(photos / "s1/copy.png")}
        assert {file: file.read_bytes() for file in photos.rglob("*.*")} == before

        monkeypatch.setattr(FeatureCache, "_compute", lambda *_: pytest.fail("Features were computed again."))
        hier_zoo.train("flat_cnn", photos, effort="fast", epochs=1, blend=False, verbose=False)
