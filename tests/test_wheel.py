"""The main job from a built wheel, away from the clone. The dependencies are this environment's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_a_wheel_trains_reports_and_reproduces(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "hier_zoo", source / "hier_zoo")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]
        return result

    python("-m", "pip", "install", "--no-deps", "--target", site, source)
    assert str(site) in python("-c", "import hier_zoo; print(hier_zoo.__file__)").stdout
    program, small = site / "bin" / "hier-zoo", ["--set", "width=0.06", "--backbone", "base_b", "--epochs", 1]
    trained = python(program, "train", "fashion_mnist_sample", "--out", "run", *small)
    assert "Report:" in trained.stdout and "tensorflow" not in trained.stderr.lower()
    assert "Most severe mistakes" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    table = python(program, "reproduce", "--dataset", "fashion_mnist_sample", "--models", "flat_cnn").stdout
    assert "Flat CNN" in table and "hier-zoo reproduce --paper" in table and "make " not in table
    assert "published" in python(program, "tables", ROOT / "experiments" / "results").stdout
