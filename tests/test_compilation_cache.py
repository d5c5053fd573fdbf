import os

import keras
import pytest
from small_models import run_python

from hier_zoo import compilation_cache

COMPILE = """
import json, keras, numpy, hier_zoo.layers
model = keras.Sequential([keras.Input((3,)), *(keras.layers.Dense(3, "tanh") for _ in range(20))])
model.set_weights([numpy.full(weight.shape, 0.3) for weight in model.weights])
model.compile("sgd", "mse", jit_compile=True)
print(json.dumps(model.fit(numpy.ones((2, 3)), numpy.zeros((2, 3)), epochs=2, verbose=0).history["loss"]))
"""


@pytest.mark.slow
@pytest.mark.both_backends
def test_a_second_process_reuses_the_compilation_and_survives_a_truncated_one(tmp_path):
    environment = os.environ | {"HIER_ZOO_CACHE": str(tmp_path / "my cache")}

    def steps():
        entries = tmp_path.glob("my cache/compiled/*/*")
        return {
            entry: entry.stat().st_mtime_ns
            for entry in entries
            if entry.match("*.pb") or "train" in entry.name
        }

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
