"""A run keeps what was chosen for it when it began, whatever this machine or version would choose."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras

from hier_zoo import runs
from hier_zoo.layers import SparseRouting
from hier_zoo.models import registry
from hier_zoo.recipes import Recipe

# A run from before the tuned recipe had these went without them.
LATER_FIELDS = ("int8_features", "use_names")


@dataclass(frozen=True)
class KeptChoices:
    """What an earlier call chose, and this one leaves open.

    Attributes:
        overrides: Go beneath the call's own.
        builder_options: Are given to `build`, but were never among the run's settings.
        batch_size: The run's, which may have been cut to fit its first machine.
    """

    overrides: dict[str, Any] = field(default_factory=dict)
    builder_options: dict[str, Any] = field(default_factory=dict)
    batch_size: int | None = None


def recall_choices(
    folder: Path | None, model: Any, recipe: str | Recipe, overrides: Mapping[str, Any]
) -> KeptChoices:
    """Reads the choices of the run in `folder`, if there is one."""
    if folder is None or not (folder / runs.RECORD).exists():
        return KeptChoices()
    record = runs.read_record(folder)
    stored_options, stored_recipe = record["settings"]["options"], record["settings"]["recipe"]
    given = {**getattr(recipe, "options", {}), **overrides}
    kept, builder_options = {}, {}
    if isinstance(model, str) and "dtype" not in given:
        kept["dtype"] = stored_options.get("dtype")
    if _chooses_routing(model) and not (given.get("routing") or stored_options.get("routing")):
        kept["routing"] = None  # As in the stored settings, which name none.
        builder_options["routing"] = record["environment"].get("routing", "dense")
    if recipe == "tuned":
        kept |= {name: stored_recipe.get(name, False) for name in LATER_FIELDS}
    return KeptChoices(kept, builder_options, stored_recipe["batch_size"])


def record_routing(model: keras.Model) -> dict[str, str]:
    """Returns what a run's environment must remember of the model's routing."""
    is_sparse = any(isinstance(layer, SparseRouting) for layer in model.layers)
    return {"routing": "sparse"} if is_sparse else {}


def _chooses_routing(model: Any) -> bool:
    defaults = registry.entry(model).defaults if isinstance(model, str) else {}
    return "routing" in defaults and defaults["routing"] is None
