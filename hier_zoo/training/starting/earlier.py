"""The run that another starts from. Its folder is only ever read."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from hier_zoo import runs
from hier_zoo.errors import InputError, option
from hier_zoo.models import registry
from hier_zoo.recipes import Recipe
from hier_zoo.runs import Run
from hier_zoo.taxonomy.changes import Changes
from hier_zoo.training.pretrained.choice import apply_effort

# A trained backbone gets this share of the tuned recipe's epochs.
EPOCH_SHARE = 1 / 7
_OWN_BACKBONE = "a Keras model"  # How the record of one begins.


@dataclass(frozen=True)
class EarlierRun:
    """A finished run whose model can be built again for another tree."""

    folder: Path
    run: Run

    @classmethod
    def open(cls, start_from: Any, out: Path | None = None) -> Self:
        """Reads the run `start_from`, for a new one that goes into `out`."""
        location = start_from.folder if isinstance(start_from, Run) else start_from
        if not isinstance(location, str | os.PathLike):
            raise InputError("start_from must be a run's folder, or a run that was trained with out=.")
        folder = Path(location).expanduser()
        if out and out.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The run in {folder} is never changed, so give the new one a folder beside it.")
        earlier = cls(folder, Run.open(folder))
        if not (folder / runs.MODEL).exists():
            raise InputError(f"The run in {folder} did not keep its model, so nothing can start from it.")
        if earlier.model_name not in registry.list_models():
            raise InputError(
                f"The model of {folder}, {earlier.model_name}, has no registered builder to build it for "
                "another tree. If the builder is yours, import its file first (hier-zoo --import FILE.py)."
            )
        return earlier

    @property
    def model_name(self) -> str:
        return self.run.settings["model"]

    @property
    def options(self) -> dict[str, Any]:
        """Every option that shaped its model, so that no recipe chooses one anew."""
        defaults = registry.entry(self.model_name).defaults
        stored = self.run.settings["options"]
        options = {name: stored.get(name, default) for name, default in defaults.items() if name != "dtype"}
        if "routing" in options:
            options["routing"] = options["routing"] or self.run.environment.get("routing", "dense")
        return options

    def add_options(self, model: Any, recipe: str | Recipe, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the overrides of a call of `train`, with this run's options where the call gives none."""
        if model != self.model_name:
            raise InputError(
                f"start_from builds the model of {self.folder} again, so name that one: "
                f"{option('model', self.model_name)}."
            )
        overrides = apply_effort(model, recipe, overrides, from_photos=False)
        given, options = {**getattr(recipe, "options", {}), **overrides}, self.options
        if str(options.get("backbone")).startswith(_OWN_BACKBONE) and "backbone" not in given:
            raise InputError(f"{self.folder} has a backbone of your own. Pass that Keras model as backbone=.")
        for name in ("backbone", "width", "input_shape"):
            if name in given and registry.as_json(given[name]) != registry.as_json(options.get(name)):
                raise InputError(
                    f"{name} is {options.get(name)!r} in {self.folder}, whose weights do not fit "
                    f"{registry.as_json(given[name])!r}. Leave it out, or train without start_from."
                )
        inherited = {name: value for name, value in options.items() if name not in given}
        # The blend's cross-validation would be misled by a backbone that has learnt the photos.
        if not options.get("frozen") or self.run.settings["recipe"].get("blend") is False:
            inherited |= {} if isinstance(recipe, Recipe) else {"blend": False}
        return inherited | overrides

    def shorten(self, recipe: Recipe) -> Recipe:
        """Cuts the epochs of a recipe that goes on training this run's trained backbone."""
        if recipe.options.get("frozen") or self.options.get("frozen"):
            return recipe
        return replace(recipe, epochs=max(1, round(EPOCH_SHARE * recipe.epochs)))

    def identify(self, changes: Changes) -> dict[str, str]:
        """Returns what tells this start from any other, wherever the folder is moved."""
        with (self.folder / runs.MODEL).open("rb") as file:
            model = hashlib.file_digest(file, "sha256")
        classes = hashlib.sha256(repr(sorted(changes.origins.items())).encode())
        return {"model": model.hexdigest()[:16], "classes": classes.hexdigest()[:16]}
