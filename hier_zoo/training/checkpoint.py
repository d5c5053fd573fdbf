"""What a run has reached. With the step's variables, it is all that resuming needs."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from hier_zoo import runs
from hier_zoo._runtime.variables import assign, values_of
from hier_zoo.training.step import Step

History = list[dict[str, float]]


@dataclass
class Checkpoint:
    """The epochs so far and, under `patience`, the weights of the best one."""

    history: History = field(default_factory=list)
    best_weights: list[np.ndarray] = field(default_factory=list)

    def save(self, path: Path, step: Step) -> None:
        state = values_of([*step.model_state, *step.optimizer_state])
        arrays = {f"state{number}": value for number, value in enumerate(state)}
        arrays |= {f"best{number}": value for number, value in enumerate(self.best_weights)}
        runs.write_arrays(path, {"history": json.dumps(self.history), **arrays})

    @classmethod
    def restore(cls, path: Path, step: Step) -> Self:
        """Reads a checkpoint, and gives `step` its variables."""
        with runs.reading(path, "Delete it to start this run again."), np.load(path) as stored:
            state = [stored[name] for name in stored if name.startswith("state")]
            best = [stored[name] for name in stored if name.startswith("best")]
            assign([*step.model_state, *step.optimizer_state], state)
            return cls(json.loads(stored["history"].item()), best)
