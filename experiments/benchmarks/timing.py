"""Clocks and child processes. The parent never imports Keras, so it holds no GPU."""

import multiprocessing
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import hier_zoo.cli  # Both sides of a ratio get the same TensorFlow settings.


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


def _call(name, *arguments):
    hier_zoo.cli.start_keras()
    module, function = name.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)(*arguments)
