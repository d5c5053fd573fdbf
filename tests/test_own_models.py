"""Models that users add."""

import keras
import pytest
from click.testing import CliRunner
from small_models import RAGGED, small_data

import hier_zoo
from hier_zoo import InputError
from hier_zoo.cli import main
from hier_zoo.models import registry
from hier_zoo.training import own_models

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


@pytest.mark.parametrize("name", ["h_capsnet", "resnet50"])
def test_a_design_does_not_depend_on_the_seed_or_on_earlier_models(name):
    def design(seed, **options):
        keras.utils.set_random_seed(seed)
        return own_models.design(hier_zoo.build(name, RAGGED, width=0.06, **options))

    assert design(0) == design(1) != design(0, momentum=0.5)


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
