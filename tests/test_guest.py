"""The library leaves its host's process as it was."""

import os
from pathlib import Path

import pytest
from small_models import run_python

USE = """
import ctypes, json, os, random, sys, numpy, PIL.Image
def look():
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "TF_XLA_FLAGS")]
    generators = hash(random.getstate()), numpy.random.get_state()[1].tolist(), numpy.random.get_state()[2]
    cache = sys.modules["jax"].config.jax_compilation_cache_dir if "jax" in sys.modules else None
    return [flags, generators, PIL.Image.MAX_IMAGE_PIXELS, cache]
import keras
tunings, load_library = [], ctypes.CDLL
ctypes.CDLL = lambda name, *args, **kw: tunings.append(name) or load_library(name, *args, **kw)
before = look()
import hier_zoo, small_models
options = small_models.small_options("capsnet")
hier_zoo.train("capsnet", small_models.small_data(), out=sys.argv[1], epochs=1, keep_model=True, **options)
PIL.Image.new("RGB", (9, 9)).save(sys.argv[1] + "/photo.png")
hier_zoo.predict(sys.argv[1], sys.argv[1] + "/photo.png")
after, untuned = look(), None not in tunings
hier_zoo.tune_process()
print(json.dumps([before, after, untuned, look()]))
"""


@pytest.mark.slow
@pytest.mark.both_backends
def test_training_and_predicting_change_nothing_until_the_owner_asks(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TF_XLA_FLAGS"}
    before, after, untuned, tuned = run_python(USE, tmp_path, cwd=Path(__file__).parent, env=environment)
    assert after == before != tuned and untuned
