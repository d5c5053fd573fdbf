"""A user's photos on a frozen backbone: the default, the cache, the blend and "none of these"."""

import re
import sqlite3
from dataclasses import replace

import huggingface_hub
import keras
import numpy as np
import pytest
from PIL import Image
from scipy.special import logsumexp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from small_models import RAGGED, serve, small_options
from tiny_transformers import serve_from_a_tiny_hub

import hier_zoo
from hier_zoo import InputError, Run, Taxonomy
from hier_zoo._runtime import batches
from hier_zoo.layers import Blend
from hier_zoo.training.pretrained import feature_store, linear
from hier_zoo.training.pretrained.features import FeatureCache
from hier_zoo.training.settings import resolve_recipe

TREE = Taxonomy.from_paths([(f"g{leaf // 3}", f"s{leaf}") for leaf in range(12)])
SIDE = 4


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path / "cache"))


def pixel_backbone():
    """Its features are the pixels, so a test chooses them."""
    layers = [keras.Input((SIDE, SIDE, 3)), keras.layers.Rescaling(1 / 32, -4), keras.layers.Flatten()]
    return keras.Sequential(layers)


def clusters(per_class, seed, noise=32.0):
    """Species near their genus, under correlated noise. All are dark in their last row."""
    fixed, drawn = np.random.default_rng(0), np.random.default_rng(seed)
    size = SIDE * SIDE * 3
    means = 128 + 14 * fixed.normal(size=(4, size)).repeat(3, axis=0) + 9 * fixed.normal(size=(12, size))
    mixing = fixed.normal(size=(size, size)) * np.geomspace(2, 0.3, size)[:, None] / np.sqrt(size)
    leaves = np.arange(12).repeat(per_class)
    values = means[leaves] + noise * drawn.normal(size=(len(leaves), size)) @ mixing
    images = values.clip(0, 255).astype(np.uint8).reshape(-1, SIDE, SIDE, 3)
    images[:, -1] = 0
    return images, leaves


def train_on_pixels(name, data, **options):
    options = {**small_options(name), "epochs": 4, "verbose": False, "dtype": "float32", **options}
    del options["width"]
    return hier_zoo.train(name, data, backbone=pixel_backbone(), frozen=True, **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    data = hier_zoo.Dataset.from_arrays(*clusters(8, 1), TREE, test=clusters(60, 2))
    return data, train_on_pixels("ba_cnn", data, out=tmp_path_factory.mktemp("run"))


def test_few_photos_all_train_and_match_scikit_learns_lda(trained):
    data, run = trained
    assert (run.settings["data"]["train"], run.settings["data"]["validation"]) == (96, 0)
    assert run.calibration.images == 96 and run.metrics["calibration_error"] < 0.1
    (images, leaves), (test_images, test_leaves) = clusters(8, 1), clusters(60, 2)
    oracle = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(images.reshape(96, -1), leaves)
    expected = oracle.score(test_images.reshape(720, -1), test_leaves)
    assert 0.5 < expected < 0.98 and run.metrics["exact_match"] > expected - 0.02
    assert run.metrics["probe_exact_match"] > expected - 0.05
    assert hier_zoo.evaluate(run.folder, data)["exact_match"] == pytest.approx(
        run.metrics["exact_match"], abs=0.005
    )


def strangers():
    images = np.random.default_rng(3).integers(0, 256, (20, SIDE, SIDE, 3), np.uint8)
    images[:, -1] = 255
    return images


def test_unfamiliar_photos_get_no_answer_from_the_run_the_file_and_the_saved_model(trained, tmp_path):
    data, run = trained
    images = np.concatenate([strangers(), data.test.images[::4]])
    precision = run.calibration.highest_precision
    answers = hier_zoo.predict(run, images, precision=precision)
    assert (answers["status"][:20] == "unfamiliar").all() and (answers["answer"][:20] == "").all()
    assert (answers["level2"][:20] != "").all() and answers["answer_confidence"][:20].isna().all()
    assert set(answers["status"][20:]) == {"leaf", "unsure"}
    for row in answers[20:].itertuples():
        assert (row.status == "leaf") == bool(row.level2) and row.answer == (row.level2 or row.level1)
        expected = row.level2_confidence if row.level2 else row.level1_confidence
        assert row.answer_confidence == pytest.approx(expected, nan_ok=True)
    assert hier_zoo.predict(run.folder, images, precision=precision)["status"].equals(answers["status"])
    served = serve(hier_zoo.export(run, tmp_path / "served", precision=precision), "answers", images=images)
    assert (served["status"], served["answer"]) == (list(answers["status"]), list(answers["answer"]))
    np.testing.assert_allclose(served["answer_confidence"], answers["answer_confidence"].fillna(0), atol=1e-4)


def test_the_report_shows_the_probe_and_the_unfamiliar_test_photos(trained, tmp_path):
    data, _ = trained
    images = np.concatenate([strangers()[:3], data.test.images[3:40]])
    data = replace(data, test=replace(data.test.take(slice(40)), images=images))
    run = train_on_pixels("flat_cnn", data, out=tmp_path / "run", validation=0.2, epochs=1)
    assert Run.open(run.folder).held_out.unfamiliar.tolist() == [True] * 3 + [False] * 37
    page = (run.folder / "report.html").read_text()
    assert "3 of the 40 test images" in page and page.count("<b>Nearest</b>") == 3
    assert f'<td class="quiet">{run.metrics["probe_exact_match"]:.1%}</td>' in page and "<th>Probe" in page


def test_one_photo_a_class_and_labels_that_stop_early_still_train():
    images, leaves = clusters(1, 1, noise=1)
    labels = TREE.leaf_paths[leaves].copy()
    labels[:3, 1] = -1  # Nothing is known of the first genus' species.
    data = hier_zoo.Dataset.from_arrays(images[:11], labels[:11], TREE, test=clusters(1, 2, noise=1))
    run = train_on_pixels("b_cnn", data, epochs=1, batch_size=4)
    answers = hier_zoo.predict(run, data.test)
    assert answers["level2"][3:11].tolist() == [f"s{leaf}" for leaf in range(3, 11)]
    assert (answers["level1"][:3] == "g0").all() and "s11" not in set(answers["level2"])
    assert answers["level2_confidence"][:3].max() < 0.6


def test_our_lda_is_scikit_learns():
    images, leaves = clusters(20, 1)
    features = images[:, :-1].reshape(240, -1).astype("float32")
    fitted = linear.fit_classifiers(TREE, features, TREE.leaf_slots[leaves], [slice(0, 36)], [1], False)
    [ours] = [member for member in fitted if member.name == "LDA with shrinkage 0.2"]
    oracle = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2).fit(features.astype(float), leaves)
    scores = ours.score(features) * 240 / (240 - 12)  # Theirs is the covariance's biased estimate.
    np.testing.assert_allclose(
        scores - scores[:, :1], (d := oracle.decision_function(features)) - d[:, :1], atol=0.02
    )


@pytest.mark.both_backends
def test_the_blend_gives_each_class_the_probability_of_its_paths():
    random, paths = np.random.default_rng(0), RAGGED.leaf_slots
    features = random.normal(size=(3, 1, 1, 5)).astype("float32")
    heads = [random.normal(size=(3, count)).astype("float32") for count in RAGGED.slot_counts]
    kernel, bias, shares = 60 * random.normal(size=(5, len(paths))), random.normal(size=len(paths)), [1, 0, 2]
    layer = Blend(paths.tolist())
    layer(features, heads)
    layer.set_weights([kernel, bias, np.array(shares)])
    totals = features[:, 0, 0] @ kernel + bias + heads[0][:, paths[:, 0]] + 2 * heads[2][:, paths[:, 2]]
    for table, slots in zip(layer(features, heads), paths.T, strict=True):
        expected = [logsumexp(totals[:, slots == slot], axis=1) for slot in range(slots.max() + 1)]
        np.testing.assert_allclose(table, (expected - logsumexp(totals, axis=1)).T, atol=1e-3)


def test_only_new_photos_are_computed_and_the_cache_is_bounded(monkeypatch, tmp_path):
    model = hier_zoo.build(
        "flat_cnn", TREE, input_shape=(SIDE, SIDE, 3), backbone=pixel_backbone(), frozen=True
    )
    cache, split = FeatureCache(model, False), hier_zoo.Dataset.from_arrays(*clusters(5, 1), TREE).train
    computed, run_batches = [], batches.batches
    monkeypatch.setattr(batches, "batches", lambda *both: computed.append(len(both[1])) or run_batches(*both))

    def count_computed(rows):
        computed.clear()
        features = cache.replace_images(split.take(rows), "").images
        np.testing.assert_allclose(features.ravel(), split.images[rows].ravel() / 32 - 4, atol=1e-2)
        return sum(computed)

    assert [count_computed(rows) for rows in (slice(30), slice(40), slice(39, 0, -1))] == [30, 10, 0]
    monkeypatch.setattr(feature_store, "MOST_BYTES", 25 * SIDE * SIDE * 3 * 4)
    assert [count_computed(rows) for rows in (slice(5), slice(40, 60), slice(5), slice(5, 8))] == [
        0,
        20,
        0,
        3,
    ]
    database = sqlite3.connect(tmp_path / "cache" / "features.sqlite")
    assert database.execute("SELECT count(*) FROM vectors").fetchone() == (25,)
    database.close()
    (tmp_path / "cache" / "features.sqlite").write_text("damaged" * 100)
    with pytest.raises(InputError, match="features.sqlite.*delete it"):
        count_computed(slice(5))


@pytest.fixture
def photos(tmp_path):
    for number in range(24):
        (folder := tmp_path / "photos" / ("red", "green")[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 60, (230, 240, 3), np.uint8)
        pixels[..., number % 2] += 190
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("model", "options", "backbone", "side"),
    [
        ("ba_cnn", {}, "siglip2_and_dinov2", None),
        ("ht_capsnet", {}, "siglip2_and_dinov2", None),
        ("capsnet", {}, None, 64),
        ("ba_cnn", {"effort": "fast"}, "dinov2_small", 140),
        ("ba_cnn", {"effort": "strong"}, "siglip2_and_dinov2", 224),
        ("ba_cnn", {"backbone": "base_c"}, "base_c", 64),
        ("ba_cnn", {"width": 0.5}, None, 64),
        ("ba_cnn", {"weights": None}, None, 64),
        ("resnet50", {}, None, 64),
    ],
)
def test_which_backbone_photos_get(photos, model, options, backbone, side):
    chosen = resolve_recipe(model, hier_zoo.load_dataset(photos), "tuned", options).options
    assert (chosen.get("backbone"), chosen.get("backbone_size")) == (backbone, side)


def test_built_in_data_arrays_and_paper_recipes_download_nothing_new(photos):
    arrays = hier_zoo.Dataset.from_arrays(*clusters(1, 1), TREE)
    for data, recipe in [
        (hier_zoo.load_dataset("fashion_mnist_sample"), "tuned"),
        (arrays, "tuned"),
        (hier_zoo.load_dataset(photos), "paper"),
    ]:
        assert "weights" not in resolve_recipe("ba_cnn", data, recipe, {}).options


def test_photos_get_the_default_backbone_and_its_saved_model_needs_no_network(
    photos, tmp_path, monkeypatch, capsys
):
    def offline(*_):
        raise ConnectionError("no route")

    asked = serve_from_a_tiny_hub(tmp_path / "hub", monkeypatch)
    run = hier_zoo.train("ba_cnn", photos, out=tmp_path / "run", epochs=1, validation=0.3)
    said = capsys.readouterr().err
    assert re.search(
        r"Downloading google/siglip2.* \(1,501 MB\) and facebook/dinov2-base.*\n.*should take", said
    )
    assert len(set(asked)) == 2 and run.metrics["exact_match"] == 1

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    answers = hier_zoo.predict(tmp_path / "run", [photos / "red" / "0.jpg", photos / "green" / "1.jpg"])
    assert answers["answer"].tolist() == ["red", "green"]
    with pytest.raises(
        InputError, match=r"(?s)no route.*weights=FOLDER.*FOLDER/siglip2_base.*backbone='base_c'"
    ):
        hier_zoo.train("ba_cnn", photos)
    advised = resolve_recipe("ba_cnn", hier_zoo.load_dataset(photos), "tuned", {"weights": tmp_path / "hub"})
    local = hier_zoo.build("ba_cnn", run.taxonomy, **advised.options)
    assert local.get_layer("siglip2_and_dinov2").count_params() > 0
