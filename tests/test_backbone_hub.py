import configparser
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.spatial.distance import cdist
from scipy.special import erf, softmax
from scipy.stats import zscore
from small_models import assert_images_differ
from tiny_transformers import WIDTH, write_dinov2

import hier_zoo
from hier_zoo.backbones import BACKBONES, Trunk, hub, text
from hier_zoo.errors import InputError
from hier_zoo.layers import AttentionPooling
from hier_zoo.models.frozen import FrozenBackbone
from hier_zoo.serving import int8_backbone


def build(name, size=(32, 32), **options):
    return Trunk(backbone=name, **options).build_backbone(size)


def images(height, width):
    return np.random.default_rng(0).normal(size=(2, height, width, 3)).astype("float32")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_dinov2(tmp_path_factory.mktemp("dinov2"))


def reference_tokens(t, image):
    """The transformer in NumPy, for one 42x42 image."""

    def norm(x, key):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * t[f"{key}.weight"] + t[f"{key}.bias"]

    def linear(x, key):
        return x @ t[f"{key}.weight"].reshape(-1, x.shape[-1]).T + t[f"{key}.bias"]

    corners = [(row, column) for row in (0, 14, 28) for column in (0, 14, 28)]
    patches = np.stack([image[r : r + 14, c : c + 14].transpose(2, 0, 1).ravel() for r, c in corners])
    x = np.vstack([t["embeddings.cls_token"][0], linear(patches, "embeddings.patch_embeddings.projection")])
    x = x + t["embeddings.position_embeddings"][0]
    for block in ("encoder.layer.0", "encoder.layer.1"):
        q, k, v = (
            np.hsplit(linear(norm(x, f"{block}.norm1"), f"{block}.attention.attention.{part}"), 2)
            for part in ("query", "key", "value")
        )
        heads = np.hstack([softmax(q[i] @ k[i].T / 8, -1) @ v[i] for i in (0, 1)])
        x = x + t[f"{block}.layer_scale1.lambda1"] * linear(heads, f"{block}.attention.output.dense")
        h = linear(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        x = x + t[f"{block}.layer_scale2.lambda1"] * linear(h * (1 + erf(h / 2**0.5)) / 2, f"{block}.mlp.fc2")
    return norm(x, "layernorm")


@pytest.mark.both_backends
def test_dinov2_equals_a_numpy_transformer(tiny):
    built = build("dinov2_small", (42, 42), weights=tiny)
    outputs = [np.array(output)[1] for output in built.model(images(42, 42))]
    tokens = reference_tokens(load_file(tiny / "model.safetensors"), images(42, 42)[1])
    np.testing.assert_allclose(outputs[-2], tokens[1:].reshape(3, 3, -1), atol=1e-3)
    summary = np.concatenate([tokens[0], tokens[1:].mean(0)])
    np.testing.assert_allclose(outputs[built.summary_index][0, 0], summary, atol=1e-3)


@pytest.mark.both_backends
def test_attention_pooling_equals_keras_attention_and_a_perceptron():
    generator = np.random.default_rng(0)
    tokens = generator.normal(size=(3, 5, 128)).astype("float32")
    pooling = AttentionPooling(16)
    pooling.build(tokens.shape)
    values = [generator.normal(0, 0.2, weight.shape).astype("float32") for weight in pooling.weights]
    pooling.set_weights(values)
    token, *attention_weights, gain, shift, widen, widen_bias, narrow, narrow_bias = values

    attention = keras.layers.MultiHeadAttention(2, 64)
    attention.build((3, 1, 128), tokens.shape)
    attention.set_weights(attention_weights)
    pooled = np.array(attention(token.repeat(3, axis=0), tokens))
    hidden = (zscore(pooled, axis=-1) * gain + shift) @ widen + widen_bias
    expected = pooled + hidden * (1 + erf(hidden / 2**0.5)) / 2 @ narrow + narrow_bias
    np.testing.assert_allclose(pooling(tokens), expected, atol=1e-3)


def test_dinov2_rounds_each_side_to_whole_patches(tiny):
    backbone = build("dinov2_small", (32, 64), weights=str(tiny / "model.safetensors")).model
    assert backbone.input_shape == (None, 28, 70, 3)
    assert [o.shape[1:] for o in backbone.outputs] == [(2, 5, WIDTH), (2, 5, WIDTH), (1, 1, 2 * WIDTH)]


def test_published_weights_are_downloaded_or_the_failure_explained(tiny, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repository, file: str(tiny / file))
    assert build("dinov2_small", (14, 14), weights="pretrained").summary_index == 2

    def offline(*args):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"(?s)facebook/dinov2-small: no route.*weights=FOLDER"):
        build("dinov2_small", (14, 14), weights="imagenet")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "There is no .*model.safetensors"),
        (lambda file: file.write_bytes(file.read_bytes()[:9000]), "Could not read"),
        (lambda file: save_file({"conv1.weight": np.zeros(1)}, file), "is missing"),
        (lambda file: save_file(load_file(file) | {"registers": np.zeros(1)}, file), "unexpected tensor"),
    ],
)
def test_damaged_folder(tiny, tmp_path, damage, message):
    damage(shutil.copytree(tiny, tmp_path / "copy") / "model.safetensors")
    with pytest.raises(InputError, match=f"{message}.*weights=FOLDER"):
        build("dinov2_small", (14, 14), weights=tmp_path / "copy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": None}, "only with trained weights. Pass weights='imagenet'"),
        ({"weights": "imagenet", "width": 0.5}, "only at width=1"),
        ({"weights": "imagenet"}, "pip install keras==.* keras-hub=="),
    ],
)
def test_refusals_come_before_any_download(options, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *args: pytest.fail("downloaded"))
    with pytest.raises(InputError, match=message):
        build("resnet18", (32, 32), **options)


def test_a_shared_name_goes_by_its_weights(tmp_path):
    choices = (None, tmp_path / "keras.weights.h5", "imagenet", tmp_path, tmp_path / "model.safetensors")
    assert [hub.is_hub_weights(weights) for weights in choices] == [False, False, True, True, True]


@pytest.mark.parametrize(("name", "has_random_start"), [("resnet18", False), ("efficientnet_b0", True)])
def test_the_advice_installs_the_hub_extra_into_this_python(name, has_random_start, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(InputError) as refusal:
        build(name, weights="imagenet")
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parent.parent / "setup.cfg")
    extra = setup["options.extras_require"]["hub"].split()
    command = str(refusal.value).splitlines()[-2]
    assert shlex.split(command) == [sys.executable, "-m", "pip", "install", *extra]
    assert ("weights=None" in str(refusal.value)) == has_random_start


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "side"), [("dinov2_small", 140), ("dinov2_base", 168), ("siglip2_base", 224)]
)
def test_published_transformers_give_their_publishers_features(name, side):
    y, x = np.mgrid[:side, :side] / side
    disc = np.where((x - 0.4) ** 2 + (y - 0.6) ** 2 < 0.08, 1.0, -1.0)
    pictures = np.stack([np.sin(9 * x + 4 * y), np.cos(23 * x * y), disc], -1)[None].repeat(2, axis=0)
    expected = np.load(Path(__file__).parent / "golden" / "transformers.npz")[name]
    backbone = build(name, (side, side), weights="imagenet").model
    np.testing.assert_allclose(np.ravel(backbone(pictures)[-1][0]), expected, atol=1e-3)
    backbone.trainable = False  # Some CPUs now round the products.
    assert np.corrcoef(np.ravel(backbone(pictures)[-1][0]), expected)[0, 1] > 0.9995


@pytest.mark.slow
def test_the_published_text_tower_gives_its_publishers_vector():
    repository = BACKBONES["siglip2_base"].repository.name
    files = [
        Path(huggingface_hub.hf_hub_download(repository, file)) for file in (hub.CHECKPOINT, text.TOKENIZER)
    ]
    [vector] = text.embed_texts(["A photo of Größe 12, a type of wren."], *files)
    assert vector @ np.load(Path(__file__).parent / "golden" / "transformers.npz")["siglip2_text"] > 0.9995


@pytest.mark.slow
@pytest.mark.parametrize("vnni", sorted({False, int8_backbone.has_vnni()}))
def test_published_dinov2_keeps_its_features_in_int8(vnni, monkeypatch):
    monkeypatch.setattr(int8_backbone, "has_vnni", lambda: vnni)
    data = hier_zoo.load_dataset("fashion_mnist_sample")
    options = {"weights": "imagenet", "frozen": True, "backbone_size": 84, "input_shape": data.input_shape}
    model = hier_zoo.build("flat_cnn", data.taxonomy, backbone="dinov2_small", **options)
    tables = []
    for model.int8_features in (False, True):
        [features] = FrozenBackbone(model).compute_batches(data.test.images[:16])
        tables.append(features.reshape(16, -1))
    cosines = 1 - cdist(*tables, "cosine").diagonal()
    assert cosines.mean() > 0.98 and (cosines.max() < 0.9999 or not int8_backbone.is_available())


@pytest.mark.slow
def test_published_dinov2_features_tell_garments_apart():
    """Nearest neighbours by its features share their class; chance is one in ten."""
    split = hier_zoo.load_dataset("fashion_mnist_sample").test
    pixels, leaves = np.asarray(split.images)[:200], split.labels[:200, -1]
    options = {"weights": "imagenet", "frozen": True, "backbone_size": 84}
    trunk = Trunk(input_shape=pixels.shape[1:], backbone="dinov2_small", **options).features()
    features = keras.Model(trunk.images, trunk.vectors(1)[0]).predict(pixels, verbose=0)
    distances = cdist(features, features, "cosine") + 2 * np.eye(len(features))
    accuracy = np.mean(leaves[distances.argmin(axis=1)] == leaves)
    assert accuracy > 0.6


RELOAD = """
import sys; sys.modules["keras_hub"] = sys.modules["huggingface_hub"] = None
import hier_zoo.layers, keras, numpy as np
np.save("reloaded.npy", keras.saving.load_model("backbone.keras")(np.load("images.npy"))[-1])
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dinov2_small", "resnet18", "resnet50", "efficientnet_b0"])
def test_published_backbone_reloads_alone_exports_and_trains_in_bfloat16(name, tmp_path):
    if BACKBONES[name].repository.transformer is None:
        pytest.importorskip("keras_hub", exc_type=ImportError)
    tf = pytest.importorskip("tensorflow")
    x = images(56, 70)
    backbone = build(name, (56, 70), weights="imagenet").model
    expected = np.array(backbone(x)[-1])
    assert_images_differ({name: expected}, 1e-3)

    backbone.save(tmp_path / "backbone.keras")
    np.save(tmp_path / "images.npy", x)
    subprocess.run([sys.executable, "-c", RELOAD], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "reloaded.npy"), expected, atol=1e-3)

    backbone.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(x)[-1], expected, atol=1e-3)

    rebuilt = keras.Model.from_config(backbone.get_config())
    rebuilt.set_weights(backbone.get_weights())
    np.testing.assert_allclose(rebuilt(x)[-1], expected, atol=1e-3)

    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        mixed = build(name, (56, 70), weights="imagenet").model
    finally:
        keras.config.set_dtype_policy("float32")
    model = keras.Model(mixed.input, mixed.outputs[-1])
    assert model.output.dtype == "bfloat16"
    model.compile("sgd", "mse", jit_compile=True)
    assert np.corrcoef(model.predict_on_batch(x).astype("float32").ravel(), expected.ravel())[0, 1] > 0.9
    assert np.isfinite(model.train_on_batch(x, expected))
    assert model.jit_compile
