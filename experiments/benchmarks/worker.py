"""Calls a function of this package in a fresh process, whose peak memory is then its own.

A rival's Python runs this file too, so it imports nothing else at the top.
"""

import json
import os
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[2]
RIVALS = "rivals."
WARM = b"Warmed up.\n"
# Neither backend then takes the whole card at once.
SHARING_A_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
# glibc then reuses a rival's freed tensors, as `tune_process` has it do for ours.
REUSING_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


class Worker:
    """Starts `module.function`. Those of `rivals/` get the Python that `RIVAL_PYTHON` names, if any."""

    def __init__(self, name, *arguments):
        python, environment = sys.executable, os.environ | SHARING_A_GPU
        if name.startswith(RIVALS):
            python, environment = os.environ.get("RIVAL_PYTHON") or python, environment | REUSING_MEMORY
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([python, "-m", __name__, name], cwd=ROOT, env=environment, **pipes)
        pickle.dump(arguments, self.process.stdin)
        self.process.stdin.flush()

    def wait_until_warm(self):
        """Returns once the function has called `wait_for_turn`, or has ended."""
        for line in self.process.stdout:
            if line == WARM:
                return

    def finish(self):
        """Gives the function its turn, and returns its result."""
        with self.process:
            self.process.stdin.close()
            lines = self.process.stdout.readlines()
        if self.process.returncode:
            raise subprocess.CalledProcessError(self.process.returncode, self.process.args)
        return json.loads(lines[-1])


def isolated(name, *arguments):
    return Worker(name, *arguments).finish()


def wait_for_turn():
    """Holds a worker between its warm-up and what is timed, so that it is timed alone."""
    os.write(sys.stdout.fileno(), WARM)
    sys.stdin.buffer.read()


def main(name):
    arguments = pickle.load(sys.stdin.buffer)
    if not name.startswith(RIVALS):
        import_module("hier_zoo.cli").start_keras()
    module, _, function = name.rpartition(".")
    result = getattr(import_module(f"{__package__}.{module}"), function)(*arguments)
    print(json.dumps(result, default=float))


if __name__ == "__main__":
    main(sys.argv[1])
