"""A run keeps the routing that it began with, whatever the memory or the recipes would choose now."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from hier_zoo import runs
from hier_zoo.layers import SparseRouting
from hier_zoo.models import registry


def record_routing(model: keras.Model) -> dict[str, str]:
    """Returns what a run's environment must remember of the model's routing."""
    is_sparse = any(isinstance(layer, SparseRouting) for layer in model.layers)
    return {"routing": "sparse"} if is_sparse else {}


def recall_routing(folder: Path | None, model: Any, options: Mapping[str, Any]) -> dict[str, str]:
    """Returns the routing of the run in `folder` as a builder option, unless it or `options` name one."""
    if folder is None or not (folder / runs.RECORD).exists() or not _chooses_routing(model):
        return {}
    record = runs.read_record(folder)
    if options.get("routing") or record["settings"]["options"].get("routing"):
        return {}
    return {"routing": record["environment"].get("routing", "dense")}


def _chooses_routing(model: Any) -> bool:
    defaults = registry.entry(model).defaults if isinstance(model, str) else {}
    return "routing" in defaults and defaults["routing"] is None
