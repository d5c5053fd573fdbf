import json
import os
from pathlib import Path

import keras
import pytest
from small_models import run_python

from hier_zoo._runtime import compilation_cache

COMPILE = """
import json, keras, numpy, hier_zoo.layers
model = keras.Sequential([keras.Input((3,)), *(keras.layers.Dense(3, "tanh") for _ in range(20))])
model.set_weights([numpy.full(weight.shape, 0.3) for weight in model.weights])
model.compile("sgd", "mse", jit_compile=True)
print(json.dumps(model.fit(numpy.ones((2, 3)), numpy.zeros((2, 3)), epochs=2, verbose=0).history["loss"]))
"""
TRAIN = """
import json, sys, hier_zoo, small_models
settings = small_models.small_options("capsnet") | json.loads(sys.argv[1])
run = hier_zoo.train("capsnet", small_models.small_data(), jit_compile=True, verbose=False, **settings)
print(run.history["loss"][0])
"""


def compiled_steps(cache):
    entries = cache.glob("compiled/*/*")
    return {
        entry: entry.stat().st_mtime_ns for entry in entries if entry.match("*.pb") or "train" in entry.name
    }


@pytest.mark.slow
@pytest.mark.both_backends
def test_other_seeds_epochs_and_rates_reuse_the_compiled_step(tmp_path):
    def train(**settings):
        environment = os.environ | {"HIER_ZOO_CACHE": str(tmp_path)}
        return run_python(TRAIN, json.dumps(settings), env=environment, cwd=Path(__file__).parent)

    loss, written = train(epochs=2), compiled_steps(tmp_path)
    assert train(epochs=3, learning_rate=0.05) != loss
    train(epochs=2, seed=1)
    assert written and compiled_steps(tmp_path) == written


@pytest.mark.slow
@pytest.mark.both_backends
def test_a_second_process_reuses_the_compilation_and_survives_a_truncated_one(tmp_path):
    environment = os.environ | {"HIER_ZOO_CACHE": str(tmp_path / "my cache")}

    def steps():
        return compiled_steps(tmp_path / "my cache")

    losses, written = run_python(COMPILE, env=environment), steps()
    assert written and losses[1] < losses[0]
    assert (run_python(COMPILE, env=environment), steps()) == (losses, written)
    for entry in written:
        os.truncate(entry, entry.stat().st_size // 2)
    assert run_python(COMPILE, env=environment) == losses


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="TensorFlow's flags")
def test_the_users_own_cache_wins_and_the_oldest_entries_go(tmp_path, monkeypatch):
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path))
    monkeypatch.setenv("TF_XLA_FLAGS", "--other")
    monkeypatch.setattr(compilation_cache, "MOST_BYTES", 25)
    (tmp_path / "compiled" / "old").mkdir(parents=True)
    for age in range(3):
        (entry := tmp_path / "compiled" / "old" / str(age)).write_bytes(bytes(10))
        os.utime(entry, (100 - age, 100 - age))
    compilation_cache.enable("one processor")
    compilation_cache.enable("another")
    assert sorted(entry.name for entry in tmp_path.glob("compiled/*/*")) == ["0", "1"]
    assert os.environ["TF_XLA_FLAGS"].startswith("--other ")
    assert os.environ["TF_XLA_FLAGS"].count(str(tmp_path)) == 1
    monkeypatch.setenv("TF_XLA_FLAGS", own := f"{compilation_cache.TENSORFLOW_FLAG}mine")
    compilation_cache.enable("")
    assert os.environ["TF_XLA_FLAGS"] == own
