"""Clocks and child processes. The parent never imports Keras, so it holds no GPU."""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import hier_zoo.cli  # Both sides of a ratio get the same TensorFlow settings.

EPOCHS = 4  # Of each timed training. The first compiles or warms up.
ROOT = Path(__file__).parents[2]
# glibc then reuses a rival's freed tensors, as `tune_process` has it do for ours.
REUSING_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def median_seconds(function, repeats=5):
    def once():
        began = time.perf_counter()
        function()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(repeats))


def python_seconds(*arguments, repeats=1):
    command = [sys.executable, *map(str, arguments)]
    return median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats)


def isolated(name, *arguments):
    """Calls `module.function` of this package in a fresh process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, name, *arguments).result()


def call_rival(name, *arguments):
    """Calls `module.function` of `rivals/` in a fresh process, of the Python that `RIVAL_PYTHON` names.

    The default is this Python. The arguments and the result are JSON data.
    """
    python = os.environ.get("RIVAL_PYTHON") or sys.executable
    command = [python, "-m", f"{__package__}.rivals", name, json.dumps(arguments)]
    environment = os.environ | REUSING_MEMORY
    finished = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(finished.stdout.splitlines()[-1])


def _call(name, *arguments):
    hier_zoo.cli.start_keras()
    module, function = name.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)(*arguments)
