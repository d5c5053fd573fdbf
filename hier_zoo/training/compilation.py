"""Getting a compiled step for a model: its own, or one around a copy that is shared or replicated."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hier_zoo._runtime import batches, devices
from hier_zoo._runtime.compilation_cache import retry_past_bad_entry
from hier_zoo._runtime.process import borrowing_generators
from hier_zoo._runtime.variables import assign, values_of
from hier_zoo.data.pixels import Images
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.training.step import Plan, Step


@dataclass(frozen=True)
class Trainer:
    """`step` is trained inside `scope`. `local` is on one device, for inference; it may be `step` itself."""

    step: Step
    local: Step
    scope: devices.Scope

    def compute_scores(self, inputs: Images) -> dict[str, np.ndarray]:
        """Returns raw scores by level, from the step's current weights."""
        _copy_state(self.step, self.local)
        forward = self.local.forward
        run = partial(batches.outputs, forward, inputs)
        outputs = retry_past_bad_entry(run, self.step.optimizer, forward.make_predict_function)
        return {level: outputs[level] for level in self.step.taxonomy.level_names}


@dataclass
class _Shelf:
    """The latest trainer, with what it was made for and its optimiser's state before any step."""

    key: Any = None
    trainer: Trainer | None = None
    first_state: Any = None


_shelves: list[_Shelf] = []  # One for each open `reusing_compilation`.


@contextmanager
def reusing_compilation() -> Iterator[None]:
    """Lets consecutive `train` calls that differ only in seed or BT-Strategy share one compiled step."""
    _shelves.append(_Shelf())
    try:
        yield
    finally:
        _shelves.pop()


@contextmanager
def borrowing_trainer(model: HierarchicalModel, plan: Plan, architecture: Any) -> Iterator[Trainer]:
    """Yields a trainer that starts from the model's weights. The model has the trained ones afterwards.

    Models with an equal `architecture` differ only in their weights. None matches no other.
    """
    own = Step(model, plan)
    is_shared = bool(_shelves) and architecture is not None
    if not is_shared and plan.devices == 1:
        yield Trainer(own.prepare(), own, devices.replicating_scope(1))
        return

    shelf = _shelves[-1] if is_shared else _Shelf()
    key = (architecture, replace(plan, recipe=replace(plan.recipe, bt_strategy=False)))
    # Off the shelf while in use, so that a trainer which fails is freed and not used again.
    trainer, shelf.trainer = shelf.trainer if shelf.key == key else None, None
    if trainer is None:
        trainer = _make_trainer_of_a_copy(model, plan)
        shelf.key, shelf.first_state = key, values_of(trainer.step.optimizer_state)
    assign(trainer.step.optimizer_state, shelf.first_state)
    _copy_state(own, trainer.step)
    yield trainer
    _copy_state(trainer.step, own)
    shelf.trainer = trainer


def _make_trainer_of_a_copy(model: HierarchicalModel, plan: Plan) -> Trainer:
    """With a copy, this run's model stays on one device, and no later run changes it."""

    def make_step() -> Step:
        with borrowing_generators():
            return Step(HierarchicalModel.from_config(model.get_config()), plan)

    scope = devices.replicating_scope(plan.devices)
    with scope():
        step = make_step().prepare()
    return Trainer(step, step if plan.devices == 1 else make_step(), scope)


def _copy_state(source: Step, target: Step) -> None:
    if source is not target:
        assign(target.model_state, values_of(source.model_state))
