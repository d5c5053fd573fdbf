"""Our training step against its rivals', timed in turn so that a busy neighbour slows all."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from experiments.benchmarks.timing import EPOCHS
from experiments.benchmarks.worker import Worker, isolated

TURNS = 3
OURS = "ours"


def race_pytorch(name, machine):
    """On a GPU, `torch.compile` and plain Keras take part too."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "work.npz"))
        isolated("steps.write_work", name, path)
        precisions = ["float32"]
        if "mixed_bfloat16" in machine["dtypes"]:
            precisions += ["bfloat16", "bfloat16 backbone"] if name == "ht_capsnet" else ["bfloat16"]
        timer = ("rivals.torch_steps.time_step", name, path, EPOCHS)
        rivals = {("PyTorch", precision): (*timer, precision, False) for precision in precisions}
        if machine["gpu"]:
            precision = "bfloat16" if "bfloat16" in precisions else "float32"
            rivals["torch.compile", precision] = (*timer, precision, True)
            rivals |= list_plain_sides(name, machine)
        race(name, rivals, machine)


def race_plain_keras(name, machine):
    race(name, list_plain_sides(name, machine), machine)


def list_plain_sides(name, machine):
    sides = {("plain Keras", "XLA"): ("steps.time_plain", name, True)}
    if machine["backend"] == "tensorflow" and not machine["gpu"]:
        sides["plain Keras", "no XLA"] = ("steps.time_plain", name, False)
    return sides


def race(name, rivals, machine):
    """Prints our side against the fastest form of each rival. `rivals` maps (rival, form) to its call."""
    # A GPU's compilations are slow, so there only the default precision is timed.
    dtypes = machine["dtypes"][-1:] if machine["gpu"] else machine["dtypes"]
    sides = rivals | {(OURS, dtype): ("steps.time_ours", name, dtype) for dtype in dtypes}
    turns = take_turn(name, sides, side_by_side=machine["gpu"])
    is_slow = any(row["ms"] > 5000 or row["compile_s"] > 45 for row in turns)
    for _ in range(0 if machine["gpu"] or is_slow else TURNS - 1):
        turns += take_turn(name, sides, side_by_side=False)
    medians = pd.DataFrame(turns).groupby(["who", "form"], as_index=False).median()
    fastest_rivals = medians[medians.who != OURS].sort_values("ms").drop_duplicates("who")
    for own in medians[medians.who == OURS].itertuples():
        print(f"{name}, ours, {own.form}: {own.ms:.2f} ms; the floor is {own.floor_ms:.2f} ms")
        for rival in fastest_rivals.itertuples():
            print(
                f"  {rival.ms / own.ms:.2f} times as fast as {rival.who}, {rival.form} ({rival.ms:.2f} ms), "
                f"in {own.peak_gib / rival.peak_gib:.2f} of the memory",
                flush=True,
            )


def take_turn(name, sides, side_by_side):
    """Times each side once, and returns a row for each that finished. They may warm up `side_by_side`."""
    started = {side: Worker(*call) for side, call in sides.items()} if side_by_side else {}
    for worker in started.values():
        worker.wait_until_warm()
    rows, failed = [], []
    for side, call in sides.items():
        label = f"{name:<16}{', '.join(side):<28}"
        try:
            result = (started.get(side) or Worker(*call)).finish()
        except subprocess.CalledProcessError as error:
            if error.returncode == -signal.SIGKILL:
                print(f"{label}was killed, probably for memory", flush=True)
            else:
                failed.append(", ".join(side))
            continue
        figures = "{ms:9.2f} ms {peak_gib:5.1f} GiB, compiled in {compile_s:3.0f} s".format(**result)
        print(label + figures, flush=True)
        rows.append({"who": side[0], "form": side[1], **result})
    if failed:
        sys.exit(f"{name} has no ratios, because these sides failed: {'; '.join(failed)}.")
    return rows
