"""Our training step against a rival's, timed in turn so that a busy neighbour slows both."""

import tempfile
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import pandas as pd

from experiments.benchmarks.timing import EPOCHS, call_rival, isolated

TURNS = 3


def race_pytorch(name, machine):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "work.npz"))
        isolated("steps.write_work", name, path)
        time_step = partial(call_rival, "torch_steps.time_step", name, path)
        precisions = ["float32"]
        if "mixed_bfloat16" in machine["dtypes"]:
            precisions += ["bfloat16", "bfloat16 backbone"] if name == "ht_capsnet" else ["bfloat16"]
        rivals = {f"PyTorch, {precision}": partial(time_step, precision, EPOCHS) for precision in precisions}
        race(name, rivals, machine)


def race_plain_keras(name, machine):
    rivals = {"plain Keras, XLA": partial(isolated, "steps.time_plain", name, True)}
    if machine["backend"] == "tensorflow" and not machine["gpu"]:
        rivals["plain Keras"] = partial(isolated, "steps.time_plain", name, False)
    race(name, rivals, machine)


def race(name, rivals, machine):
    """Prints each of our precisions against the fastest of `rivals`, which maps a label to its timer."""
    ours = {
        f"ours, {dtype}": partial(isolated, "steps.time_ours", name, dtype) for dtype in machine["dtypes"]
    }
    turns = take_turn(name, rivals | ours)
    is_slow = any(row["ms"] > 5000 or row["compile_s"] > 45 for row in turns)
    for _ in range(0 if machine["gpu"] or is_slow else TURNS - 1):
        turns += take_turn(name, rivals | ours)
    medians = pd.DataFrame(turns).groupby("side").median()
    finished_rivals = medians[medians.index.isin(rivals)]
    if finished_rivals.empty:
        return
    rival = medians.loc[finished_rivals.ms.idxmin()]
    for side, own in medians[medians.index.isin(ours)].iterrows():
        print(
            f"{name}, {side}: {rival.ms / own.ms:.2f} times as fast as {rival.name} "
            f"({own.ms:.1f} : {rival.ms:.1f} ms), in {own.peak_gib / rival.peak_gib:.2f} of the memory; "
            f"{own.ms / own.floor_ms:.1f} times the floor of {own.floor_ms:.1f} ms",
            flush=True,
        )


def take_turn(name, timers):
    """Times each side once, and returns a row for each that finished."""
    rows = []
    for side, timer in timers.items():
        try:
            result = timer()
        except BrokenProcessPool:
            print(f"{name:<16}{side:<28}was killed, probably for memory", flush=True)
            continue
        figures = "{ms:9.1f} ms {peak_gib:5.1f} GiB, compiled in {compile_s:3.0f} s".format(**result)
        print(f"{name:<16}{side:<28}{figures}", flush=True)
        rows.append({"side": side, **result})
    return rows
