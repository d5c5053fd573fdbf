"""Clocks. The parent never imports Keras, so it holds no GPU."""

import statistics
import subprocess
import sys
import time

EPOCHS = 4  # Of each timed training. The first compiles or warms up.


def median_seconds(function, repeats=5):
    def once():
        began = time.perf_counter()
        function()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(repeats))


def python_seconds(*arguments, repeats=1):
    command = [sys.executable, *map(str, arguments)]
    return median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats)
