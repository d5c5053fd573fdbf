import os
import tempfile

import pytest

import hier_zoo  # noqa: F401  Before TensorFlow, so that oneDNN is on whichever tests are collected.

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Test models are tiny, so optimising their machine code takes longer than running it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="Fail unless the backend sees a GPU.")
    parser.addoption("--default-dtype", help="The precision that `train` takes, as on another machine.")


def pytest_sessionstart(session):
    if dtype := session.config.getoption("--default-dtype", default=None):
        from hier_zoo._runtime import hardware

        hardware.fastest_dtype = lambda _: dtype
    if session.config.getoption("--require-gpu", default=False):
        from hier_zoo._runtime import hardware

        if not hardware.has_gpu():
            cards = [card.name for card in hardware.nvidia_cards()] or "none"
            pytest.exit(f"The backend sees no GPU. The cards that nvidia-smi lists: {cards}.", 1)


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    os.environ["HIER_ZOO_CACHE"] = cache.name
