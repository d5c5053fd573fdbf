import json
import os
from pathlib import Path

import keras
import pytest
from small_models import run_python

from hier_zoo._runtime import compilation_cache, hardware

TRAIN = """
import json, sys, hier_zoo, small_models
hier_zoo.tune_process()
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
def test_later_runs_reuse_the_compiled_step_and_survive_a_damaged_one(tmp_path):
    cache = tmp_path / "my cache"

    def train(**settings):
        environment = os.environ | {"HIER_ZOO_CACHE": str(cache)}
        return run_python(TRAIN, json.dumps(settings), env=environment, cwd=Path(__file__).parent)

    loss, written = train(epochs=2), compiled_steps(cache)
    assert train(epochs=3, learning_rate=0.05, seed=1) != loss
    assert written and compiled_steps(cache) == written
    for entry in written:
        os.truncate(entry, entry.stat().st_size // 2)
    assert train(epochs=2) == loss


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="TensorFlow's flags")
def test_each_card_has_a_cache_the_users_own_wins_and_the_oldest_entries_go(tmp_path, monkeypatch):
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path))
    monkeypatch.setenv("TF_XLA_FLAGS", "--other")
    monkeypatch.setattr(compilation_cache, "MOST_BYTES", 25)
    (tmp_path / "compiled" / "old").mkdir(parents=True)
    for age in range(3):
        (entry := tmp_path / "compiled" / "old" / str(age)).write_bytes(bytes(10))
        os.utime(entry, (100 - age, 100 - age))
    flags = set()
    for card in ("Tesla T4", "NVIDIA A100"):
        monkeypatch.setattr(hardware, "nvidia_cards", lambda card=card: [hardware.Card(card, "1.0", 0)])
        compilation_cache.enable()
        flags.add(os.environ["TF_XLA_FLAGS"])
    assert len(flags) == 2
    assert sorted(entry.name for entry in tmp_path.glob("compiled/*/*")) == ["0", "1"]
    assert os.environ["TF_XLA_FLAGS"].startswith("--other ")
    assert os.environ["TF_XLA_FLAGS"].count(str(tmp_path)) == 1
    monkeypatch.setenv("TF_XLA_FLAGS", own := f"{compilation_cache.TENSORFLOW_FLAG}mine")
    compilation_cache.enable()
    assert os.environ["TF_XLA_FLAGS"] == own
