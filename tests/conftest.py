import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Test models are tiny, so optimising their machine code takes longer than running it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="Fail unless the backend sees a GPU.")


def pytest_sessionstart(session):
    if session.config.getoption("--require-gpu", default=False):
        from hier_zoo import hardware

        if not hardware.has_gpu():
            pytest.exit("The backend sees no GPU. For TensorFlow: .venv/bin/pip install -e '.[gpu]'", 1)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIER_ZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
