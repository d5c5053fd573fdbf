"""Runs with random scores, for testing what reads a run without training one."""

import numpy as np
import pandas as pd
from random_trees import random_labels, random_scores

from hier_zoo import Run, Taxonomy
from hier_zoo.calibration import fit_calibration
from hier_zoo.runs import HeldOut

AWKWARD = Taxonomy.from_paths(
    [
        ("<b>", "=1+1", "$x$"),
        ("<b>", "=1+1", "007"),
        ("<b>", "NA"),
        ("Größe", "a/b", r"$\frac$"),
        ("_", "{{ 7 * 7 }}"),
    ],
    ["$top$ level", "_Größe/<i>", "</svg><script>"],
)


def made_up_run(taxonomy, count=200, lead=2.0, partial=0.1, calibrated=True, epochs=3, **options):
    """The true slots lead the others' scores by `lead`."""
    rng = np.random.default_rng(0)
    labels, scores = (
        random_labels(taxonomy, rng, count, partial),
        random_scores(taxonomy, rng, count, spread=1),
    )
    for table, slots in zip(scores.values(), taxonomy.to_slots(labels).T, strict=True):
        table[np.arange(count), slots] += lead
    numbers = range(1, taxonomy.depth + 1)
    rates = ["exact_match", "consistency", *(f"accuracy_{name}" for name in taxonomy.level_names)]
    columns = ["loss", *rates, *(f"val_{name}" for name in rates if calibrated)]
    columns += [f"attention_{target}_{source}" for target in numbers for source in numbers]
    columns += [f"level_weight_{number}" for number in numbers]
    history = pd.DataFrame(np.sort(rng.random((epochs, len(columns))), axis=0), columns=columns)
    return Run(
        folder=None,
        taxonomy=taxonomy,
        settings={
            "model": "ba_cnn",
            "options": options,
            "recipe": {"name": "tuned", "decoder": "best_path"},
            "seed": 0,
            "data": {"name": "<photos>", "train": 1000, "validation": 100},
        },
        environment={"hardware": "a CPU", "backend": "jax", "versions": {"keras": "3"}},
        history=history.assign(epoch=np.arange(epochs) + 1),
        metrics={"parameters": 1234, "train_seconds": 5.0},
        held_out=HeldOut("test", labels, scores),
        calibration=fit_calibration(taxonomy, scores, labels) if calibrated else None,
    )
