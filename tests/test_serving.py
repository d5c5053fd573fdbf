"""`predict` and the SavedModel."""

import io

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from small_models import (
    RAGGED,
    SHAPE,
    assert_scores_close,
    assert_served_as_predicted,
    examples,
    run_python,
    serve,
    small_data,
    small_model,
)

import hier_zoo
from hier_zoo import InputError
from hier_zoo.data.images import read_image

IMAGES = examples(count=7, seed=5)[0]
LEVELS = RAGGED.level_names


@pytest.fixture(scope="module")
def model():
    built = small_model("ba_cnn", backbone="base_b", dtype="float32")
    return hier_zoo.train(built, small_data(count=48), epochs=12, learning_rate=0.01, verbose=False).model


@pytest.fixture(scope="module")
def served(model, tmp_path_factory):
    return hier_zoo.export(model, tmp_path_factory.mktemp("export") / "served")


WITHOUT_HIER_ZOO = """
import json, sys
sys.modules["hier_zoo"] = None
import numpy, tensorflow as tf
loaded, images = tf.saved_model.load(sys.argv[1]), numpy.load(sys.argv[2])
def plain(value):
    return [name.decode() for name in value.numpy()] if value.dtype == tf.string else value.numpy().tolist()
outputs = [loaded.signatures["serving_default"](images=images[:count]) for count in (1, 7)]
print(json.dumps([{key: plain(value) for key, value in batch.items()} for batch in outputs]))
"""


@pytest.mark.both_backends
@pytest.mark.slow_on_jax
def test_the_saved_model_answers_alike_in_a_process_without_hier_zoo(model, served, tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    one, seven = run_python(WITHOUT_HIER_ZOO, served, tmp_path / "images.npy")
    by_level = {f"{level}_{kind}" for level in LEVELS for kind in ("name", "probabilities")}
    assert set(one) == by_level | {"answer", "answer_confidence", "status"}
    assert_served_as_predicted(seven, model, IMAGES)
    for level in LEVELS:
        assert one[f"{level}_name"] == seven[f"{level}_name"][:1]
        np.testing.assert_allclose(
            one[f"{level}_probabilities"], seven[f"{level}_probabilities"][:1], atol=1e-4
        )
    assert serve(served, "classes") == RAGGED.classes


@pytest.mark.parametrize("convolves", [True, False])
def test_the_saved_model_doubles_a_lone_image_only_for_convolutions(convolves, tmp_path):
    @keras.saving.register_keras_serializable()
    class BatchSize(keras.layers.Layer):
        def call(self, features):
            return 0 * features + keras.ops.cast(keras.ops.shape(features)[0], "float32")

    images = keras.Input(SHAPE)
    maps = keras.layers.Conv2D(1, 1)(images) if convolves else images
    size = BatchSize()(keras.layers.GlobalAveragePooling2D()(maps)[:, :1])
    # The batch size is the first class's logit, and the second's is 0.
    scores = {"kind": keras.layers.Dense(2, kernel_initializer=keras.initializers.Identity())(size)}
    tree = hier_zoo.Taxonomy.from_paths([("a",), ("b",)], ["kind"])
    folder = hier_zoo.export(hier_zoo.HierarchicalModel(images, scores, taxonomy=tree), tmp_path / "served")
    [[first, second]] = serve(folder, images=IMAGES[:1])["kind_probabilities"]
    assert np.log(first / second) == pytest.approx(2 if convolves else 1, abs=1e-3)


def test_the_saved_model_refuses_images_of_another_size(served):
    import tensorflow as tf

    # A Flatten would take this one: it has as many pixels.
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[7,8,32,3\].*\[\?,16,16,3\]"):
        serve(served, images=IMAGES.reshape(7, 8, 32, 3))


def test_answers_are_paths_whose_confidence_never_rises(model):
    noise = np.random.default_rng(0).integers(0, 256, (300, *SHAPE), np.uint8)
    answers = hier_zoo.predict(model, noise)
    assert answers.index.tolist() == list(range(300))
    assert {tuple(filter(None, row)) for row in answers[LEVELS].to_numpy()} <= set(RAGGED.leaves)
    confidences = answers[[f"{level}_confidence" for level in LEVELS]]
    assert np.array_equal(confidences.isna(), answers[LEVELS] == "")
    assert np.nanmax(np.diff(confidences, axis=1)) <= 1e-6


def test_top_k_and_subtrees(model):
    best, ranked = hier_zoo.predict(model, IMAGES), hier_zoo.predict(model, IMAGES, top_k=2)
    assert ranked["rank"].tolist() == [1, 2] * 7
    pd.testing.assert_frame_equal(ranked[ranked["rank"] == 1].drop(columns="rank"), best)
    assert set(hier_zoo.predict(model, IMAGES, within="Größe")["famille é"]) == {"007"}


def test_backing_off_is_exported(model, tmp_path):
    blends = np.concatenate([IMAGES // 2 + np.roll(IMAGES, shift, axis=0) // 2 for shift in (0, 1, 2)])
    cautious = type(model).from_config(model.get_config())
    cautious.set_weights(model.get_weights())
    cautious.calibration = type(model.calibration)(model.calibration.level_scales, (0.5, 0.9), (0.0, 0.8), 12)
    depths = [
        (hier_zoo.predict(cautious, blends, precision=p)[LEVELS] != "").sum(axis=1) for p in (None, 0.9)
    ]
    assert (depths[1] <= depths[0]).all() and 0 < depths[1].sum() < depths[0].sum()
    outputs = serve(hier_zoo.export(cautious, tmp_path / "served", precision=0.9), images=blends)
    assert_served_as_predicted(outputs, cautious, blends, precision=0.9)


def encoded(mode, format, orientation=1, little_endian=False):
    coarse = np.random.default_rng(orientation).integers(0, 256, (3, 4, 4), np.uint8)
    image = Image.fromarray(coarse).resize((203, 131), Image.Resampling.BICUBIC)
    image = image.convert(mode) if mode.endswith("A") else image.convert("RGB").convert(mode)
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112], exif.endian = orientation, "<" if little_endian else ">"
    image.save(file, format, **({} if format in ("BMP", "GIF") else {"exif": exif.tobytes()}))
    return file.getvalue()


FILES = [encoded("RGB", "JPEG", orientation, orientation % 2) for orientation in range(1, 9)]
FILES += [encoded(mode, "JPEG") for mode in ("L", "CMYK")]
FILES += [encoded(mode, "PNG", 6) for mode in ("RGB", "RGBA", "L", "LA", "P")]
FILES += [encoded("RGB", "WEBP", 8), encoded("RGBA", "WEBP"), encoded("RGB", "GIF")]
FILES += [encoded(mode, "BMP") for mode in ("RGB", "RGBA", "L", "P")]


def read_in_tensorflow(file, shape):
    import tensorflow as tf

    from hier_zoo.serving import image_files

    return image_files.read_image(tf.constant(file), shape).numpy()


@pytest.mark.parametrize("shape", [(16, 24, 3), (20, 12, 1)])
def test_the_saved_model_prepares_files_as_training_does(shape):
    for number, file in enumerate(FILES):
        difference = read_in_tensorflow(file, shape) - read_image(file, shape).astype(int)
        assert np.abs(difference).mean() < 1, number


def test_the_saved_model_takes_files(model, served):
    outputs = serve(served, "from_files", files=FILES)
    expected = serve(served, images=np.stack([read_in_tensorflow(file, SHAPE) for file in FILES]))
    keys = [f"{level}_probabilities" for level in LEVELS]
    assert_scores_close({key: outputs[key] for key in keys}, {key: expected[key] for key in keys}, 1e-4)


def test_brief_answers_are_those_of_predict(model, served):
    expected = hier_zoo.predict(model, IMAGES)
    assert expected[LEVELS[-1]].nunique() > 2
    files = [io.BytesIO() for _ in IMAGES]
    for image, file in zip(IMAGES, files, strict=True):
        Image.fromarray(image).save(file, "PNG")
    from_files = serve(served, "answers_from_files", files=[file.getvalue() for file in files])
    for outputs in (serve(served, "answers", images=IMAGES), from_files):
        assert len(outputs) == 3 * len(LEVELS) + 3
        assert outputs["answer"] == expected["answer"].tolist() and set(outputs["status"]) == {"leaf"}
        ids = RAGGED.encode(expected[LEVELS])
        for level, column in zip(LEVELS, ids.T, strict=True):
            assert outputs[f"{level}_name"] == expected[level].tolist()
            assert outputs[f"{level}_id"].tolist() == column.tolist()
            confidence = f"{level}_confidence"
            np.testing.assert_allclose(outputs[confidence], expected[confidence].fillna(0), atol=1e-4)


def test_one_bad_file_costs_one_row(model, tmp_path):
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    (tmp_path / "3.png").write_text("no image")
    answers, expected = hier_zoo.predict(model, tmp_path), hier_zoo.predict(model, IMAGES)
    assert answers["error"].astype(bool).tolist() == [number == 3 for number in range(7)]
    assert answers.loc[3, "file"].endswith("3.png") and answers.loc[3, "top rank"] == ""
    pd.testing.assert_frame_equal(answers[expected.columns].drop(3), expected.drop(3), atol=1e-5)


def test_export_replaces_only_a_saved_model(model, served, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds more than a SavedModel"):
        hier_zoo.export(model, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
    (served / "assets.extra").mkdir()
    (served / "assets.extra" / "warmup").write_text("mine")
    (served.parent / ".partial-99999999-abc-served" / "new").mkdir(parents=True)
    model.export(served)
    assert (served / "assets.extra" / "warmup").read_text() == "mine"
    assert [file.name for file in served.parent.iterdir()] == ["served"]
