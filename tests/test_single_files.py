"""ONNX and LiteRT files: the same answers as Keras, without Keras, and clear errors."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image
from small_models import (
    RAGGED,
    assert_images_differ,
    assert_scores_close,
    examples,
    responsive_model,
    run_python,
    settle_batch_norms,
    small_model,
)
from tiny_transformers import serve_from_a_tiny_hub

import hier_zoo
from hier_zoo import ExportedModel, InputError
from hier_zoo.calibration import Calibration
from hier_zoo.data.pixels import make_test_images
from hier_zoo.inference.prediction import raw_scores
from hier_zoo.serving import onnx_graph, writing

ROOT = Path(__file__).parent.parent
SUFFIXES = [".onnx", ".tflite"]


def assert_same_table(found, expected):
    pd.testing.assert_frame_equal(found, expected, atol=1e-4, rtol=0)


def assert_answers_as_keras(model, path, images):
    hier_zoo.export(model, path)
    exported = ExportedModel(path)
    expected = raw_scores(model, images)
    tolerance = 1e-4 * max(1, *(np.abs(table).max() for table in expected.values()))
    assert_scores_close(raw_scores(exported, images), expected, tolerance)
    assert_same_table(hier_zoo.predict(exported, images), hier_zoo.predict(model, images))
    assert_same_table(hier_zoo.predict(exported, images[:1]), hier_zoo.predict(model, images[:1]))


def settled_model(name, **options):
    model = responsive_model(name, **options)
    model.compile("sgd")
    settle_batch_norms(model, *examples(shape=model.input_shape[1:]))
    return model


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, (image, leaf) in enumerate(zip(*examples(count=120), strict=True)):
        path = folder / f"group{leaf // 3}" / f"kind{leaf}" / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    """A blend on a frozen backbone, with a calibration and a test for unfamiliar photos."""
    layers = [keras.Input((16, 16, 3)), keras.layers.Rescaling(1 / 64, -2), keras.layers.Conv2D(64, 5, 4)]
    keras.utils.set_random_seed(0)
    options = {"backbone": keras.Sequential(layers), "frozen": True, "branch_units": 128, "dtype": "float32"}
    out = tmp_path_factory.mktemp("run")
    return hier_zoo.train("b_cnn", photos, out=out, epochs=1, validation=0.3, verbose=False, **options)


@pytest.fixture(scope="module", params=SUFFIXES)
def file(request, run, tmp_path_factory):
    return hier_zoo.export(run, tmp_path_factory.mktemp("export") / f"birds{request.param}")


@pytest.fixture
def mixed_images():
    return np.concatenate([examples(count=9, seed=5)[0], make_test_images(3, (16, 16, 3))])


def test_a_file_gives_the_table_of_its_run(run, file, mixed_images):
    assert set(hier_zoo.predict(run, mixed_images)["status"]) == {"leaf", "unfamiliar"}
    opened = ExportedModel(file)
    for options in [{}, {"top_k": 2}, {"within": "group1"}, {"method": "top_down"}]:
        expected = hier_zoo.predict(run, mixed_images, **options)
        assert_same_table(hier_zoo.predict(opened, mixed_images, **options), expected)
    assert opened.calibration == run.calibration and opened.taxonomy == run.taxonomy


def test_evaluate_gives_the_share_of_photos_that_predict_turns_away(run, file, mixed_images):
    data = hier_zoo.Dataset.from_arrays(mixed_images, examples(count=12)[1], run.taxonomy)
    turned_away = (hier_zoo.predict(run, mixed_images)["status"] == "unfamiliar").mean()
    assert 0 < turned_away < 1
    for model in (run, file):
        assert hier_zoo.evaluate(model, data, "train")["unfamiliar"] == pytest.approx(turned_away)


def test_the_files_own_outputs_are_those_answers(run, file, mixed_images):
    outputs, table = ExportedModel(file).run(mixed_images), hier_zoo.predict(run, mixed_images)
    for level, names in run.taxonomy.classes.items():
        assert [names[number] for number in outputs[f"{level}_id"]] == list(table[level])
        np.testing.assert_allclose(outputs[f"{level}_confidence"], table[f"{level}_confidence"], atol=1e-4)
        np.testing.assert_allclose(outputs[f"{level}_probabilities"].sum(axis=1), 1, atol=1e-4)
    assert list(outputs["status"] == 2) == list(table["status"] == "unfamiliar")


def test_threads_may_share_an_open_file(file):
    opened, batches = ExportedModel(file), [examples(count=count, seed=count)[0] for count in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(opened.run, batches))
    for outputs, batch in zip(together, batches, strict=True):
        np.testing.assert_array_equal(outputs["level2_scores"], opened.run(batch)["level2_scores"])


def test_the_commands_on_a_file_import_no_keras(run, file, photos, tmp_path):
    code = """if True:
        import json, sys
        from hier_zoo.cli import main
        file, photos, out = sys.argv[1:]
        main(["predict", file, photos, "--out", out], standalone_mode=False)
        main(["evaluate", file, photos], standalone_mode=False)
        print(json.dumps(sorted({"keras", "tensorflow", "jax"} & sys.modules.keys())))"""
    assert run_python(code, file, photos, tmp_path / "answers.csv") == []
    assert list(pd.read_csv(tmp_path / "answers.csv")["level2"]) == list(
        hier_zoo.predict(run, photos)["level2"]
    )


def test_damaged_and_foreign_files_are_refused(file, tmp_path, mixed_images):
    whole, copy = file.read_bytes(), tmp_path / file.name
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for content in (b"", b"<html>Not found</html>", whole[: len(whole) // 2], whole[:-1], flipped):
        copy.write_bytes(content)
        with pytest.raises(InputError, match="Export or copy it again"):
            hier_zoo.predict(copy, mixed_images)
    with pytest.raises(InputError, match="There is no file"):
        hier_zoo.predict(tmp_path / f"absent{file.suffix}", mixed_images)
    with pytest.raises(InputError, match="is an export"):
        hier_zoo.load(file)


def test_a_wrong_conversion_is_noticed_and_the_earlier_file_stays(run, tmp_path, monkeypatch):
    path = hier_zoo.export(run, tmp_path / "birds.onnx")
    earlier = path.read_bytes()

    def add_as_maximum(graph, node, *rest):
        node.type = "UnsortedSegmentMax"
        onnx_graph.HANDLERS["UnsortedSegmentMax"](graph, node, *rest)

    monkeypatch.setitem(onnx_graph.HANDLERS, "UnsortedSegmentSum", add_as_maximum)
    with pytest.raises(InputError, match="differ from the Keras model's"):
        hier_zoo.export(run, path)
    assert path.read_bytes() == earlier and list(tmp_path.iterdir()) == [path]


def test_what_cannot_be_exported_is_refused_at_once(run, tmp_path, monkeypatch):
    (tmp_path / "theirs.onnx").write_bytes(b"another model")
    refusals = [
        ("theirs.onnx", {}, "other than an earlier export"),
        ("served", {"int8": True}, "ends in .onnx or .tflite"),
        ("a.onnx", {"data": "photos"}, "goes with int8"),
        ("a.onnx", {}, "holds at most 10"),
    ]
    monkeypatch.setattr(writing, "MOST_WEIGHTS", 10)
    for name, options, message in refusals:
        with pytest.raises(InputError, match=message):
            hier_zoo.export(run, tmp_path / name, **options)
    with pytest.raises(InputError, match="does not suit"):
        run.model.export(tmp_path / "served", format="onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["theirs.onnx"]


def test_int8_is_smaller_and_prints_its_cost_on_the_runs_own_photos(run, file, tmp_path, capsys):
    small = hier_zoo.export(run.folder, tmp_path / file.name, int8=True)
    count, after, before = re.search(
        r"On (\d+) held.* is (\S+) in int8 and (\S+)", capsys.readouterr().err
    ).groups()
    assert (int(count), float(before)) == (len(run.held_out.labels), round(run.metrics["exact_match"], 4))
    assert float(after) > 0.9 and small.stat().st_size < 0.8 * file.stat().st_size


@pytest.mark.both_backends
def test_a_file_keeps_the_precision_that_it_was_exported_with(tmp_path):
    model, (images, _), precision = responsive_model("b_cnn"), examples(), 0.9
    confidences = np.sort(hier_zoo.predict(model, images)["answer_confidence"])
    widest_gap = np.diff(confidences).argmax()
    threshold = float(confidences[widest_gap : widest_gap + 2].mean())
    model.calibration = Calibration((1.0,) * RAGGED.depth, (precision,), (threshold,), images=100)
    expected = hier_zoo.predict(model, images, precision=precision)
    assert set(expected["status"]) == {"leaf", "unsure"}
    exported = ExportedModel(hier_zoo.export(model, tmp_path / "a.ONNX", precision=precision))
    assert_same_table(hier_zoo.predict(exported, images), expected)
    assert list(exported.run(images)["status"] == 1) == list(expected["status"] == "unsure")
    assert set(hier_zoo.predict(exported, images, method="best_path")["status"]) == {"leaf"}


def test_an_onnx_file_is_standard_and_names_its_classes(tmp_path):
    model = responsive_model("ht_capsnet")
    assert_answers_as_keras(model, tmp_path / "a.onnx", examples()[0])
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
    [record] = onnx.load(tmp_path / "a.onnx").metadata_props
    assert json.loads(record.value)["classes"] == {
        level: list(names) for level, names in RAGGED.classes.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", hier_zoo.list_models())
def test_every_model_answers_as_in_keras(name, tmp_path):
    model = settled_model(name)
    for suffix in SUFFIXES:
        assert_answers_as_keras(model, tmp_path / f"a{suffix}", examples()[0])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_sparse_routing_and_bfloat16_models_convert(suffix, tmp_path):
    images = examples()[0]
    exact = settled_model("ht_capsnet", routing="sparse")
    assert_answers_as_keras(exact, tmp_path / f"a{suffix}", images)
    rounded = small_model("ht_capsnet", routing="sparse", dtype="mixed_bfloat16")
    rounded.set_weights(exact.get_weights())
    exported = ExportedModel(hier_zoo.export(rounded, tmp_path / f"a{suffix}"))
    assert_scores_close(raw_scores(exported, images), raw_scores(exact, images), 1e-4)


@pytest.mark.slow
def test_the_grouped_convolutions_of_convnext_convert(tmp_path):
    layers = [
        keras.Input((16, 16, 3)),
        keras.layers.Conv2D(8, 3),
        keras.layers.Conv2D(8, 3, groups=8, activation="gelu"),
    ]
    model = small_model("flat_cnn", backbone=keras.Sequential(layers), width=1)
    assert_answers_as_keras(model, tmp_path / "a.onnx", examples()[0])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("method", ["top_down", "least_risk", "independent"])
def test_every_decoder_converts(method, suffix, tmp_path):
    model, images = settled_model("b_cnn"), examples()[0]
    outputs = ExportedModel(hier_zoo.export(model, tmp_path / f"a{suffix}", method=method)).run(images)
    expected = hier_zoo.predict(model, images, method=method)
    for level, names in RAGGED.classes.items():
        assert [[*names, ""][number] for number in outputs[f"{level}_id"]] == list(expected[level])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_transformers_convert_and_int8_does_not_depend_on_the_batch(suffix, tmp_path, monkeypatch):
    serve_from_a_tiny_hub(tmp_path, monkeypatch)
    backbone = {"backbone": "siglip2_and_dinov2", "weights": "imagenet", "backbone_size": 48, "width": 1}
    model, images = small_model("b_cnn", **backbone), examples()[0]
    assert_answers_as_keras(model, tmp_path / f"a{suffix}", images)
    small = ExportedModel(hier_zoo.export(model, tmp_path / f"b{suffix}", int8=True))
    together, alone = raw_scores(small, images), raw_scores(small, images[3:4])
    assert_images_differ(together, 1e-4)
    for level in together:
        np.testing.assert_allclose(alone[level], together[level][3:4], atol=1e-4)


@pytest.mark.slow
def test_the_manuals_light_install_predicts(run, photos, tmp_path):
    manual = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "light"], check=True)
    programs = tmp_path / "light" / "bin"
    [block] = re.findall(r"```sh\n(pip install.*?)```", manual, re.DOTALL)
    for line in block.splitlines():
        if line.startswith("pip install"):
            subprocess.run(f"{programs}/{line}", shell=True, check=True, cwd=ROOT)
    assert not list(tmp_path.glob("light/lib/*/site-packages/keras"))
    file = hier_zoo.export(run, tmp_path / "birds.onnx")
    command = [programs / "hier-zoo", "predict", file, photos, "--out", "answers.xlsx"]
    subprocess.run(command, check=True, cwd=tmp_path)
    assert list(pd.read_excel(tmp_path / "answers.xlsx")["level2"]) == list(
        hier_zoo.predict(run, photos)["level2"]
    )


def test_a_run_folder_does_not_name_the_folders_above_it_and_its_photos(run, photos):
    stored = np.load(run.folder / "scores.npz")["files"]
    assert all((run.folder / file).is_file() and photos.parent.name not in file for file in stored)
