"""Getting a compiled step for a model: its own, or one around a copy that is shared or replicated."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hier_zoo._runtime import batches, devices
from hier_zoo.data.pixels import Images
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.training.step import Plan, Step, assign, values_of


@dataclass(frozen=True)
class Trainer:
    """`step` is trained inside `scope`. `local` is on one device, for inference; it may be `step` itself."""

    step: Step
    local: Step
    scope: devices.Scope

    def scores(self, inputs: Images) -> dict[str, np.ndarray]:
        """Raw scores by level, from the step's current weights."""
        _copy_state(self.step, self.local)
        found = batches.outputs(self.local.network, inputs)
        return {level: found[level] for level in self.step.taxonomy.level_names}


# Inside `reusing_compilation`: at most one (key, trainer, the optimiser's first state).
_reusable: list[list[tuple[Any, Trainer, list[np.ndarray]]]] = []


@contextmanager
def reusing_compilation() -> Iterator[None]:
    """Lets consecutive `train` calls that differ only in seed or BT-Strategy share one compiled step."""
    _reusable.append([])
    try:
        yield
    finally:
        _reusable.pop()


@contextmanager
def trainer_for(model: HierarchicalModel, plan: Plan, architecture: Any) -> Iterator[Trainer]:
    """A trainer that starts from the model's weights; the model has the trained ones when the block ends.

    Models with an equal `architecture` differ only in their weights. None matches no other.
    """
    own, shared = Step(model, plan), bool(_reusable) and architecture is not None
    if not shared and plan.devices == 1:
        yield Trainer(own.prepare(), own, devices.scope(1))
        return
    kept = _reusable[-1] if shared else []
    key = (architecture, replace(plan, recipe=replace(plan.recipe, bt_strategy=False)))
    if not kept or kept[0][0] != key:
        kept.clear()
        scope = devices.scope(plan.devices)
        # Around a copy, so that this run's model stays on one device and no later run changes it.
        with scope():
            step = _step_of_a_copy(model, plan).prepare()
        local = step if plan.devices == 1 else _step_of_a_copy(model, plan)
        kept.append((key, Trainer(step, local, scope), values_of(step.optimizer_state)))
    _, trainer, first_state = kept[0]
    assign(trainer.step.optimizer_state, first_state)
    _copy_state(own, trainer.step)
    yield trainer
    _copy_state(trainer.step, own)


def _step_of_a_copy(model: HierarchicalModel, plan: Plan) -> Step:
    return Step(HierarchicalModel.from_config(model.get_config()), plan)


def _copy_state(source: Step, target: Step) -> None:
    if source is not target:
        assign(target.model_state, values_of(source.model_state))
