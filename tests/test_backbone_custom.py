import keras
import numpy as np
import pytest
from keras import layers

from hier_zoo.backbones import custom
from hier_zoo.errors import InputError

PIXELS = np.random.default_rng(0).uniform(0, 255, (2, 8, 12, 3)).astype("float32")


def shapes(built):
    return [output.shape[1:] for output in built.model.outputs]


def test_free_sides_take_the_size_and_pixels_stay_raw():
    model = keras.Sequential([keras.Input((None, None, 3)), layers.Conv2D(4, 2, 2)])
    built = custom.wrap(model, (8, 12))
    assert shapes(built) == [(4, 6, 4)]
    features = built.model(((PIXELS - built.scaling.mean) / built.scaling.std).astype("float32"))
    np.testing.assert_allclose(keras.tree.flatten(features)[0], model(PIXELS))


def test_a_fixed_input_wins_and_a_vector_becomes_a_map():
    model = keras.Sequential([keras.Input((6, 6, 1)), layers.Flatten(), layers.Dense(5)])
    built = custom.wrap(model, (8, 12))
    assert (built.model.input_shape, shapes(built), built.scaling.mean) == (
        (None, 6, 6, 1),
        [(1, 1, 5)],
        (0,),
    )


def test_dict_outputs_go_by_size_then_declared_order_and_reload(tmp_path):
    images = keras.Input((8, 12, 3), name="images")
    outputs = {
        "pooled": layers.GlobalAveragePooling2D()(images),
        "stage9": layers.Conv2D(9, 1)(images),
        "stage10": layers.Conv2D(10, 1)(images),
    }
    built = custom.wrap(keras.Model({"images": images}, outputs), (8, 12))
    assert shapes(built) == [(8, 12, 9), (8, 12, 10), (1, 1, 3)]
    built.model.save(tmp_path / "backbone.keras")
    reloaded = keras.saving.load_model(tmp_path / "backbone.keras")
    for before, after in zip(built.model(PIXELS), reloaded(PIXELS), strict=True):
        np.testing.assert_allclose(after, before)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.convolution = layers.Conv2D(4, 1)

    def build(self, shape):
        self.convolution.build(shape)

    def call(self, images):
        return self.convolution(images)


@pytest.mark.parametrize("make", [Subclassed, lambda: keras.Sequential([layers.Conv2D(4, 1)])])
def test_unbuilt_models_are_built_for_rgb(make):
    built = custom.wrap(make(), (8, 12))
    assert shapes(built) == [(8, 12, 4)]
    assert built.model.count_params() == 16


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [keras.Input((10,)), layers.Dense(2)], "must have one input"),
        (lambda: [keras.Input((4, 4, 3)), layers.Reshape((16, 3))], "pool or reshape tokens"),
        (lambda: [keras.Input((None, None, 3)), layers.Conv2D(2, 9)], r"cannot take images of shape \(4, 4"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InputError, match=message):
        custom.wrap(keras.Sequential(make()), (4, 4))
