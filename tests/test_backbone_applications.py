import sys

import keras
import numpy as np
import pytest
from small_models import assert_scores_close

from hier_zoo.backbones import BACKBONES, Trunk, applications, rebuilding
from hier_zoo.backbones.catalog import IMAGENET
from hier_zoo.errors import InputError

PIXELS = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype("float32")
APPLICATIONS = {name: record.application for name, record in BACKBONES.items() if record.application}
ONE_OF_EACH_FAMILY = [
    "vgg19",
    "resnet50",
    "resnet50_v2",
    "densenet121",
    "efficientnet_b0",
    "efficientnet_v2_b0",
    "mobilenet",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "convnext_tiny",
    "nasnet_mobile",
    "inception_v3",
    "inception_resnet_v2",
    "xception",
]


def build(name, size=(32, 32), **options):
    return Trunk(backbone=name, **options).build_backbone(size)


def scaled(pixels, scaling):
    ordered = pixels[..., ::-1] if scaling.reverse_channels else pixels
    return ((ordered - scaling.mean) / scaling.std).astype("float32")


def assert_maps_close(first, second):
    """The tolerance follows their size, because an untrained backbone's deep maps can be tiny."""
    assert_scores_close({"map": first}, {"map": second}, 1e-5 * np.abs(second).max())


def last_map(built):
    return keras.ops.convert_to_numpy(built.model(scaled(PIXELS, built.scaling))[-1])


@pytest.mark.parametrize("name", APPLICATIONS)
def test_scaling_is_that_of_preprocess_input(name):
    application = APPLICATIONS[name]
    module = sys.modules[getattr(keras.applications, application.constructor).__module__]
    expected = module.preprocess_input(PIXELS.copy())
    np.testing.assert_allclose(scaled(PIXELS, application.scaling), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("vgg16", 14_714_688),
        ("vgg19", 20_024_384),
        ("resnet50", 23_534_592),
        pytest.param("efficientnet_b7", 63_786_960, marks=pytest.mark.slow),
    ],
)
def test_trainable_counts(name, count):
    backbone = build(name).model
    assert sum(np.prod(weight.shape) for weight in backbone.trainable_weights) == count


def test_narrow_resnet_has_a_stage_per_resolution_and_the_momentum_asked_for():
    built = build("resnet50", (28, 64), width=0.125, momentum=0.8)
    assert built.model.input_shape == (None, 32, 64, 3)
    shapes = [output.shape[1:] for output in built.model.outputs]
    assert shapes == [(16, 32, 8), (8, 16, 32), (4, 8, 64), (2, 4, 128), (1, 2, 256)]
    assert built.scaling is None
    configs = [layer.get_config() for layer in built.model.layers]
    assert {config["momentum"] for config in configs if "momentum" in config} == {0.8}


def test_a_family_that_rescales_inside_wants_raw_pixels_with_random_weights_too():
    built = build("mobilenet_v3_small", width=0.25)
    assert (built.scaling.mean, built.scaling.std) == ((0, 0, 0), (1, 1, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ONE_OF_EACH_FAMILY, "efficientnet_b7"])
def test_every_family_runs_and_reloads(name, tmp_path):
    width = 0.3 if APPLICATIONS[name].takes_width else 1
    backbone = build(name, (28, 45), width=width).model
    areas = [output.shape[1] * output.shape[2] for output in backbone.outputs]
    assert len(areas) >= 4
    assert areas == sorted(set(areas), reverse=True)
    images = np.random.default_rng(0).normal(size=(2, *backbone.input_shape[1:])).astype("float32")
    backbone.save(tmp_path / "backbone.keras")
    reloaded = keras.saving.load_model(tmp_path / "backbone.keras")
    for symbolic, before, after in zip(backbone.outputs, backbone(images), reloaded(images), strict=True):
        assert tuple(before.shape[1:]) == symbolic.shape[1:]
        assert_maps_close(after, before)


@pytest.mark.parametrize("name", ["vgg16", pytest.param("mobilenet_v3_small", marks=pytest.mark.slow)])
def test_faster_layers_leave_the_backbone_as_it_was(name):
    stock = build(name).model
    faster = rebuilding.use_faster_layers(stock)
    assert not {type(layer) for layer in faster.layers} & {
        keras.layers.DepthwiseConv2D,
        keras.layers.BatchNormalization,
    }
    assert any(type(layer) in rebuilding.FASTER.values() for layer in faster.layers)
    for ours, theirs in zip(faster(PIXELS), stock(PIXELS), strict=True):
        assert_maps_close(ours, theirs)


def test_local_weights_give_the_saved_backbone(tmp_path):
    saved = keras.applications.VGG16(include_top=False, weights=None, input_shape=(32, 32, 3))
    saved.save_weights(tmp_path / "vgg.weights.h5")
    built = build("vgg16", weights=tmp_path / "vgg.weights.h5")
    expected = saved(keras.applications.vgg16.preprocess_input(PIXELS.copy()))
    assert_scores_close({"map": last_map(built)}, {"map": expected}, 1e-4)
    with pytest.raises(InputError, match=r"(?s)vgg\.weights\.h5.*VGG19\(include_top=False\)"):
        build("vgg19", weights=tmp_path / "vgg.weights.h5")


@pytest.mark.slow
def test_efficientnet_imagenet_file_is_scaled_the_same_by_path_as_by_download(tmp_path, monkeypatch):
    saved = keras.applications.EfficientNetB0(include_top=False, weights=None, input_shape=(32, 32, 3))
    saved.layers[2].set_weights([np.array(IMAGENET.mean) / 255, np.array(IMAGENET.std) / 255, np.array(0)])
    path = tmp_path / "b0.weights.h5"
    saved.save_weights(path)
    module = sys.modules[keras.applications.EfficientNetB0.__module__]
    monkeypatch.setattr(module.file_utils, "get_file", lambda *args, **kwargs: str(path))
    downloaded = keras.applications.EfficientNetB0(include_top=False, input_shape=(32, 32, 3))
    expected = np.array(downloaded(PIXELS))
    for weights in (path, "imagenet"):
        built = applications.build("b0", APPLICATIONS["efficientnet_b0"], (32, 32), weights, 1, 0.9)
        np.testing.assert_allclose(last_map(built), expected, atol=1e-3 * abs(expected).max())


def test_failed_download_says_how_to_supply_weights(monkeypatch):
    def offline(**kwargs):
        raise Exception("URL fetch failure")

    monkeypatch.setattr(keras.applications, "VGG16", offline)
    with pytest.raises(InputError, match=r"(?s)URL fetch failure.*weights=PATH"):
        build("vgg16", weights="imagenet")


def test_damaged_weights_file_is_named(tmp_path):
    (tmp_path / "cut.weights.h5").write_bytes(b"\x89HDF\r\n")
    with pytest.raises(InputError, match="cut.weights.h5"):
        build("vgg16", weights=tmp_path / "cut.weights.h5")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("vgg_16", {}, "Did you mean 'vgg16'"),
        ("vgg16", {"weights": "imagenet", "width": 0.5}, "only at width=1"),
        ("vgg16", {"weights": "absent.h5"}, "No weights file absent.h5"),
        ("vgg19_style", {"weights": "imagenet"}, "no trained weights"),
        ("convnext_tiny", {"width": 0.5}, "fixed widths"),
    ],
)
def test_refusals(name, options, message):
    with pytest.raises(InputError, match=message):
        build(name, **options)
