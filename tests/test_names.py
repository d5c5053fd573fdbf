"""Classes with few photos or none. A stand-in text tower gives each name its own photos' features."""

import random

import numpy as np
import pytest
from click.testing import CliRunner
from tiny_transformers import serve_from_a_tiny_hub

import hier_zoo
from hier_zoo import Run, Taxonomy
from hier_zoo._runtime import batches
from hier_zoo.backbones import text
from hier_zoo.cli import main
from hier_zoo.data.pixels import make_test_images
from hier_zoo.inference.prediction import raw_scores
from hier_zoo.models.frozen import make_extractor
from hier_zoo.training.pretrained import names

WORDS = ["ant", "bee", "cod", "eel", "fox", "gnu", "hen", "jay"]
TREE = Taxonomy.from_paths([("wild" if number < 4 else "tame", word) for number, word in enumerate(WORDS)])
PATTERNS = np.random.default_rng(0).integers(40, 215, (8, 4, 4, 3)).repeat(8, axis=1).repeat(8, axis=2)
OPTIONS = {"backbone": "siglip2_base", "backbone_size": 32, "branch_units": 8, "epochs": 1, "verbose": False}


def photograph(leaves, seed):
    noise = np.random.default_rng(seed).integers(-25, 25, (len(leaves), 32, 32, 3))
    return (PATTERNS[leaves] + noise).astype(np.uint8), leaves


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path / "cache"))
    serve_from_a_tiny_hub(tmp_path, monkeypatch)
    return tmp_path / "siglip2_base"


@pytest.fixture
def telling_names(hub, monkeypatch):
    model = hier_zoo.build("flat_cnn", TREE, backbone="siglip2_base", weights="imagenet", frozen=True)
    features = batches.outputs(make_extractor(model), PATTERNS).reshape(8, -1)
    features -= features.mean(axis=0)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    asked = []

    def embed_texts(texts, *_):
        asked.extend(texts)
        return np.array([features[[word in prompt for word in WORDS].index(True)] for prompt in texts])

    monkeypatch.setattr(text, "embed_texts", embed_texts)
    return asked


def test_classes_without_photos_are_answered_from_their_names(telling_names, tmp_path):
    test = photograph(np.arange(8).repeat(5), 1)
    data = hier_zoo.Dataset.from_arrays(*photograph(np.arange(6), 0), TREE, test=test)
    run = hier_zoo.train("flat_cnn", data, out=tmp_path / "run", **OPTIONS)
    assert run.metrics["exact_match"] > 0.9 and run.metrics["probe_exact_match"] <= 0.75
    assert Run.open(run.folder).leaves_from_names == [("tame", "hen"), ("tame", "jay")]
    assert "rest on their names alone" in (run.folder / "report.html").read_text(encoding="utf-8")
    answers = hier_zoo.predict(run.folder, test[0])["answer"]
    assert np.mean(answers == np.array(WORDS)[test[1]]) == run.metrics["exact_match"]
    assert list(hier_zoo.predict(hier_zoo.export(run, tmp_path / "a.onnx"), test[0])["answer"]) == list(
        answers
    )

    assert len(telling_names) == 16
    names.embed_names(Taxonomy.from_paths([*TREE.leaves, ("wild", "Red_fox")]), "imagenet")
    assert telling_names[16:] == ["Red fox wild", "a photo of Red fox, a type of wild."]


def test_names_that_say_nothing_change_nothing(hub):
    data = hier_zoo.Dataset.from_arrays(*photograph(np.arange(7), 0), TREE, test=photograph(np.arange(8), 1))
    state = random.getstate()
    runs = [hier_zoo.train("flat_cnn", data, use_names=use, **OPTIONS) for use in (True, False)]
    assert random.getstate() == state
    assert not runs[0].leaves_from_names
    np.testing.assert_array_equal(runs[0].held_out.scores["level2"], runs[1].held_out.scores["level2"])

    (hub / "tokenizer.model").unlink()
    with pytest.warns(UserWarning, match="names are not used. There is no .*tokenizer.model"):
        hier_zoo.train("flat_cnn", data, weights=hub, **OPTIONS)


def test_random_names_seldom_pass_for_telling_ones():
    generator, own = np.random.default_rng(0), np.arange(20).repeat(3)
    passed = [names._describe_own_photos(generator.normal(size=(20, 20))[own], own) for _ in range(500)]
    assert 0 < sum(passed) < 15


def test_classes_without_photos_take_few_photos_from_the_others():
    scores = np.random.default_rng(0).normal(0, 5, (1000, 300))
    own, without_photos = np.arange(1000) % 20, np.arange(300) >= 20
    scores[own == 3, 25] += 30  # A name that suits one class's photos better than its own.
    head_starts = names._choose_head_starts(scores, own, without_photos)
    lost = scores[:, 20:].max(axis=1) > (scores + head_starts)[np.arange(1000), own]
    assert 10 < lost.sum() < 35 and lost[own == 3].sum() < 10


def test_the_command_builds_a_model_from_names_alone(hub, tmp_path):
    (tmp_path / "tree.csv").write_text("group,kind\n" + "\n".join(map(",".join, TREE.leaves)))
    command = ["from-names", str(tmp_path / "tree.csv"), "--out", str(tmp_path / "named.keras")]
    assert CliRunner().invoke(main, command).exit_code == 0
    assert "must be a new file" in CliRunner().invoke(main, command).output
    model, images = hier_zoo.load(tmp_path / "named.keras"), make_test_images(3, (224, 224, 3))
    features = batches.outputs(make_extractor(model), images).reshape(3, -1)
    cosines = features @ names.embed_names(model.taxonomy, hub).T / np.linalg.norm(features, axis=1)[:, None]
    scores = raw_scores(model, images)["kind"]
    np.testing.assert_allclose(scores - scores[:, :1], 100 * (cosines - cosines[:, :1]), atol=0.02)
