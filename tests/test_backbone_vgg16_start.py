import h5py
import huggingface_hub
import keras
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy.signal import correlate
from small_models import binary_tree

import hier_zoo
from hier_zoo.backbones import vgg16_start
from hier_zoo.errors import InputError

TORCH_INDICES = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)


def vgg16():
    return keras.applications.VGG16(include_top=False, weights=None, input_shape=(32, 32, 3))


def convolutions(model):
    return {layer.name: layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D)}


def first_convolution(channels=3):
    layer = keras.layers.Conv2D(64, 3)
    layer.build((None, 5, 6, channels))
    return {"block1_conv1": layer}


@pytest.fixture(scope="module")
def trained():
    model = vgg16()
    for layer in convolutions(model).values():
        layer.bias.assign(np.random.default_rng(0).normal(size=layer.bias.shape))
    return model


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    """The same weights in each format."""
    folder = tmp_path_factory.mktemp("vgg16")
    trained.save_weights(folder / "keras3.weights.h5")
    tensors = {"head.fc.weight": np.zeros((2, 2), "float32")}
    with h5py.File(folder / "keras1.h5", "w") as legacy:
        for index, (name, layer) in zip(TORCH_INDICES, convolutions(trained).items(), strict=True):
            kernel, bias = layer.get_weights()
            legacy[f"{name}/{name}_W_1:0"], legacy[f"{name}/{name}_b_1:0"] = kernel, bias
            tensors[f"features.{index}.weight"] = np.einsum("hwio->oihw", kernel).copy()
            tensors[f"features.{index}.bias"] = bias
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("file", ["keras3.weights.h5", "keras1.h5", "model.safetensors"])
def test_each_format_loads_every_convolution(trained, folder, file):
    model = hier_zoo.build("flat_cnn", binary_tree(1), weights=folder / file, branch_units=8)
    loaded = [weight for layer in convolutions(model).values() for weight in layer.get_weights()]
    assert len(loaded) == 26
    assert all(map(np.array_equal, loaded, trained.get_weights()))


def test_grey_start_equals_grey_fed_as_colour(trained, folder):
    layers = first_convolution(channels=1)
    vgg16_start.load(layers, str(folder / "model.safetensors"))
    grey = np.random.default_rng(0).normal(size=(5, 6, 1)).astype("float32")
    kernel, bias = trained.get_weights()[:2]
    expected = correlate(grey.repeat(3, -1), kernel[..., 7], "valid")[..., 0] + bias[7]
    np.testing.assert_allclose(np.array(layers["block1_conv1"](grey[None]))[0, ..., 7], expected, atol=1e-5)


@pytest.mark.parametrize("file", ["keras1.h5", "model.safetensors"])
def test_truncated_file(folder, file, tmp_path):
    (tmp_path / file).write_bytes((folder / file).read_bytes()[:100_000])
    with pytest.raises(InputError, match=f"Could not read .*{file}.*weights=PATH"):
        vgg16_start.load(first_convolution(), tmp_path / file)


def test_another_model_is_refused(tmp_path):
    tensors = {"features.0.weight": np.zeros((64, 3, 3, 3)), "features.0.bias": np.zeros(64)}
    save_file(tensors, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="does not hold the 13 convolutions of VGG16: it has 1,"):
        vgg16_start.load(first_convolution(), tmp_path / "other.safetensors")


def test_unavailable_weights(monkeypatch):
    def offline(*args):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"(?s)timm/vgg16.tv_in1k: no route.*weights=PATH"):
        vgg16_start.load(first_convolution(), "imagenet")
    with pytest.raises(InputError, match="No weights file absent.h5"):
        vgg16_start.load(first_convolution(), "absent.h5")


@pytest.mark.slow
def test_published_weights_equal_the_kerashub_conversion():
    keras_hub = pytest.importorskip("keras_hub", exc_type=ImportError)
    layers = convolutions(vgg16())
    vgg16_start.load(layers, "imagenet")
    oracle = keras_hub.models.Backbone.from_preset(f"hf://{vgg16_start.REPOSITORY}")
    for name, layer in layers.items():
        assert all(map(np.array_equal, layer.get_weights(), oracle.get_layer(name).get_weights()))


@pytest.mark.slow
def test_base_c_starts_from_the_published_file():
    model = hier_zoo.build("flat_cnn", binary_tree(1), weights="imagenet", branch_units=8)
    path = huggingface_hub.hf_hub_download(vgg16_start.REPOSITORY, "model.safetensors")
    with safe_open(path, "np") as file:
        for index, layer in zip(TORCH_INDICES, convolutions(model).values(), strict=True):
            kernel, bias = layer.get_weights()
            assert np.array_equal(
                np.einsum("hwio->oihw", kernel), file.get_tensor(f"features.{index}.weight")
            )
            assert np.array_equal(bias, file.get_tensor(f"features.{index}.bias"))
