"""Models that users add."""

import keras
import numpy as np
import pytest
from click.testing import CliRunner
from small_models import RAGGED, SHAPE, small_data

import hier_zoo
from hier_zoo import InputError
from hier_zoo.cli import main
from hier_zoo.models import registry
from hier_zoo.training import identity

SOURCE = """
import keras, hier_zoo

@keras.saving.register_keras_serializable("thesis")
class Gate(keras.Layer):
    def call(self, x):
        return x * 2

@hier_zoo.register()
def gated(taxonomy, *, input_shape=(16, 16, 3), units=4):
    images = keras.Input(input_shape)
    x = Gate()(keras.layers.Dense(units)(keras.layers.GlobalAveragePooling2D()(images)))
    heads = zip(taxonomy.level_names, taxonomy.slot_counts)
    scores = {name: keras.layers.Dense(count)(x) for name, count in heads}
    return hier_zoo.HierarchicalModel(images, scores, taxonomy=taxonomy)
"""


@pytest.fixture
def define(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))

    def run_source(old="", new=""):
        assert old in SOURCE
        file = tmp_path / f"version{len(list(tmp_path.glob('*.py')))}.py"
        file.write_text(SOURCE.replace(old, new))
        names = {"__name__": "thesis"}
        with keras.saving.custom_object_scope({}):
            exec(compile(file.read_text(), file, "exec"), names)
        return names

    return run_source


def train(out):
    return hier_zoo.train("gated", small_data(), out=out, epochs=1, verbose=False)


def test_an_edited_model_never_gets_the_old_results(define, tmp_path):
    define()
    first = train(tmp_path / "run")
    define("return x * 2", "return x*2  # The same.")
    assert train(tmp_path / "run").metrics == first.metrics
    for edit in [
        ("x * 2", "x * 3"),
        ("units=4", "units=5"),
        ("GlobalAveragePooling2D", "GlobalMaxPooling2D"),
    ]:
        define(*edit)
        with pytest.raises(InputError, match="layers or code have changed"):
            train(tmp_path / "run")


@pytest.mark.both_backends
@pytest.mark.parametrize("name", ["capsnet", pytest.param("resnet50", marks=pytest.mark.slow)])
@pytest.mark.slow_on_jax
def test_an_identity_does_not_depend_on_the_seed_and_leaves_the_model_as_it_was(name):
    def identify(**options):
        model = hier_zoo.build(name, RAGGED, input_shape=SHAPE, width=0.06, **options)
        before = model.get_weights()
        found = identity.identify(model, is_seeded=False)
        assert all(np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True))
        return found

    first = identify()
    assert np.isfinite(first["probe"]).all() and np.ptp(first["probe"][2:]) > 0.1
    assert identity.find_difference(first, identify()) is None
    assert identity.find_difference(first, identify(backbone_size=40))


def own_backbone(activation="relu", seed=0):
    keras.utils.set_random_seed(seed)
    convolution = keras.layers.Conv2D(4, 3, activation=activation)
    return keras.Sequential([keras.Input(SHAPE), keras.layers.Rescaling(1 / 255), convolution])


def test_another_own_backbone_never_gets_the_old_results(tmp_path):
    def train_on(backbone):
        options = {"backbone": backbone, "branch_units": 4, "keep_model": False, "verbose": False}
        return hier_zoo.train("flat_cnn", small_data(), out=tmp_path, epochs=1, **options)

    first = train_on(own_backbone())
    assert train_on(own_backbone()).metrics == first.metrics
    with pytest.raises(InputError, match="layers or code have changed"):
        train_on(own_backbone("tanh"))
    with pytest.raises(InputError, match="starts from other weights"):
        train_on(own_backbone(seed=1))


def test_a_built_model_is_told_by_its_weights_and_resumes_after_ctrl_c(define, tmp_path):
    def train_built(model):
        return hier_zoo.train(model, small_data(), out=tmp_path / "run", epochs=2, callbacks=[stop])

    def interrupt_once(epoch, logs):
        epochs.append(epoch)
        if epochs == [0, 1]:
            raise KeyboardInterrupt

    define()
    epochs, stop = [], keras.callbacks.LambdaCallback(on_epoch_begin=interrupt_once)
    model, other = hier_zoo.build("gated", RAGGED), hier_zoo.build("gated", RAGGED)
    with pytest.raises(KeyboardInterrupt):
        train_built(model)
    first = train_built(model)
    assert epochs == [0, 1, 1]
    assert train_built(model).metrics == first.metrics  # The same cell of a notebook, run again.
    assert train_built(hier_zoo.build("gated", RAGGED)).metrics == first.metrics  # The same script.
    other.set_weights([weight + 0.1 for weight in model.get_weights()])
    with pytest.raises(InputError, match="starts from other weights"):
        train_built(other)


def test_an_unregistered_layer_is_told_of_and_can_be_passed(define, tmp_path, monkeypatch):
    monkeypatch.delitem(keras.saving.get_custom_objects(), "thesis>Gate", raising=False)
    names = define('@keras.saving.register_keras_serializable("thesis")')
    with pytest.warns(match="will not load by itself: it needs your Gate"):
        run = train(tmp_path / "run")
    with pytest.raises(InputError, match="custom_objects={'Gate': Gate}"):
        hier_zoo.load(run.folder)
    loaded = hier_zoo.load(run.folder, custom_objects={"Gate": names["Gate"]})
    assert hier_zoo.evaluate(loaded, small_data())["exact_match"] == run.metrics["exact_match"]


def test_a_model_that_cannot_be_saved_is_refused_before_training(define, tmp_path):
    takes_object = (
        "    def __init__(self, owner=object()):\n        super().__init__()\n        self.owner = owner\n"
    )
    names = define("    def call(", takes_object + "    def call(")
    gate = names["Gate"]
    names["Gate"] = lambda: gate(RAGGED)
    with pytest.raises(InputError, match="could not be saved, so it is not trained"):
        train(tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Dense(count)", "Dense(count, 'softmax')", "ends in a softmax"),
        ("register()", "register", "with its brackets"),
        ("taxonomy=taxonomy)", "taxonomy=taxonomy, objective=hier_zoo.objectives.Objective)", "an instance"),
    ],
)
def test_common_slips_are_named(define, old, new, message):
    with pytest.raises(InputError, match=message):
        define(old, new)
        hier_zoo.build("gated", RAGGED)


def test_the_command_imports_own_models(define, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "nothing")
    (tmp_path / "my_thesis.py").write_text(SOURCE)
    result = CliRunner().invoke(main, ["--import", str(tmp_path / "my_thesis.py"), "models", "gated"])
    assert "units=4" in result.output


@pytest.mark.both_backends
def test_scores_are_float32_whatever_a_builder_returns(define):
    define()
    run = hier_zoo.train("gated", small_data(), dtype="mixed_bfloat16", epochs=1, verbose=False)
    assert run.model.get_layer(index=2).compute_dtype == "bfloat16" and np.isfinite(run.history["loss"][0])
    assert {table.dtype.name for table in run.model.predict_on_batch(small_data().test.images).values()} == {
        "float32"
    }
    with pytest.raises(InputError, match="ends in a softmax"):
        define("Dense(count)", "Dense(count, 'softmax')")
        hier_zoo.build("gated", RAGGED, dtype="mixed_bfloat16")
