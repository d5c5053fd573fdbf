"""Training a model into a run."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

import keras

from hier_zoo import runs
from hier_zoo._runtime import hardware
from hier_zoo._runtime.devices import check_count, uses_xla
from hier_zoo._runtime.process import borrowing_generators
from hier_zoo.data import Dataset
from hier_zoo.data.trained_photos import TrainedPhotos
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike
from hier_zoo.models import build, origin, saving
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.recipes import Recipe
from hier_zoo.runs import Run
from hier_zoo.training import identity, memory, pipelines, settings
from hier_zoo.training.fitting import Fitting
from hier_zoo.training.folder import claim, locking
from hier_zoo.training.inputs import prepare_data
from hier_zoo.training.kept_choices import recall_choices, record_routing
from hier_zoo.training.pretrained.choice import describe_cost
from hier_zoo.training.starting.earlier import EarlierRun
from hier_zoo.training.starting.start import Start
from hier_zoo.training.user_callbacks import check_callbacks


def train(
    model: str | HierarchicalModel,
    data: Any,
    recipe: str | Recipe = "tuned",
    out: PathLike | None = None,
    *,
    seed: int = 0,
    effort: str | None = None,
    start_from: Run | PathLike | None = None,
    renames: Mapping[str, str] | PathLike | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    taxonomy: Any = None,
    validation_data: Any = None,
    verbose: bool = True,
    jit_compile: bool | None = None,
    devices: int = 1,
    keep_model: bool = True,
    **overrides: Any,
) -> Run:
    """Trains a model, calibrates it on validation images and scores it on the test split.

    Args:
        model: A name from `list_models`, or a built model, which is trained in place. The loss, loss
            weights and optimiser that it was compiled with are used, unless this call sets its own.
        data: A `Dataset`; a built-in dataset's name, a folder or a table, which is then loaded at the
            size that the model needs; or a `tf.data` pipeline of `(images, labels)`.
        recipe: "tuned", "paper", "ba_cnn_paper", "ht_capsnet_paper" or a `Recipe`. Default: "tuned".
        out: The run folder. The same call resumes an unfinished run there and returns a finished one;
            a folder that holds a different run is refused. Default: None, which saves nothing.
        seed: Varies the weights, the order and the augmentation, but not the splits. Default: 0.
        effort: Picks a frozen pretrained backbone: "fast" (an 88 MB download), "standard" (1.8 GB) or
            "strong" (the same, at a larger size). Default: None, which is "standard" for a folder or
            a table of photos unless you give `backbone` or `width`, and otherwise from scratch.
        start_from: A finished run's folder, whose tree may differ. Its model's options and weights are
            taken over, with classes matched by name, and no photo that it trained on is held out. A
            trained backbone then gets a seventh of the tuned recipe's epochs. Default: None.
        renames: With `start_from`: a dict from old class names to new ones, or a table's file with the
            columns old and new. Default: None.
        callbacks: Keras callbacks, such as `EarlyStopping` or `TensorBoard`. Default: None.
        taxonomy: The tree of a folder, a table or a pipeline. Default: None, for the built model's
            or the data's own.
        validation_data: For a pipeline: another one, or `(images, labels)`. Default: None.
        verbose: Shows the progress and the time left. Default: True.
        jit_compile: Whether to use XLA. Default: None, which is on except for TensorFlow on a CPU.
        devices: How many GPUs share each batch. Default: 1.
        keep_model: False leaves the model and the report out of the folder. Default: True.
        overrides: Any field of `hier_zoo.Recipe`, such as `epochs` or `batch_size`, and any option of
            `hier_zoo.build`, such as `backbone` or `width`. Their `help()` lists them; the recipe
            chooses those that you leave out.

    Returns:
        A `Run`, with the trained `model`, its `metrics` and its `history`.

    Example:
        >>> import hier_zoo
        >>> data = hier_zoo.load_dataset("fashion_mnist_sample").subset(train=200, test=50)
        >>> run = hier_zoo.train("b_cnn", data, backbone="base_b", width=0.06, epochs=1, verbose=False)
        >>> len(run.history), run.held_out.split
        (1, 'test')
    """
    if not isinstance(model, str | HierarchicalModel):
        raise InputError(f"model must be a name or come from hier_zoo.build, not {type(model).__name__}.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise InputError(f"seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    callbacks = keras.tree.flatten(callbacks or [])
    folder = None if out is None else Path(out)
    overrides = {**overrides, "effort": effort}
    earlier = None if start_from is None else EarlierRun.open(start_from, folder)
    if earlier:
        overrides = earlier.add_options(model, recipe, overrides)
    elif renames is not None:
        raise InputError("renames maps the classes of an earlier run, so it needs start_from (--start-from).")
    pipeline = data if pipelines.is_pipeline(data) else None
    data = prepare_data(model, data, recipe, overrides, taxonomy, validation_data)
    start = Start(earlier, data, renames, verbose) if earlier else None
    data = start.leave_out_seen(data) if start else data
    compiled = settings.honour_compile(model, recipe, overrides)
    may_shrink_batch = recipe == "tuned" and "batch_size" not in overrides
    kept = recall_choices(folder, model, recipe, overrides)
    overrides = kept.overrides | overrides

    may_cut_epochs = recipe == "tuned" and "epochs" not in overrides
    recipe = settings.resolve_recipe(model, data, recipe, overrides)
    if earlier and may_cut_epochs:
        recipe = earlier.shorten(recipe)
    data = _hold_out_validation(data, recipe, overrides, pipeline is not None, bool(callbacks), start)
    check_callbacks(callbacks, has_schedule=recipe.schedule != "constant" and compiled.optimizer is None)
    hardware.warn_of_unused_gpu()
    check_count(devices, recipe.batch_size)
    xla = uses_xla(devices, jit_compile)
    options, augments, int8 = recipe.options, recipe.augments, recipe.int8_features

    @cache  # A finished run of the zoo's is returned without it.
    def get_model() -> HierarchicalModel:
        if not isinstance(model, str):
            return model
        photos = sum(len(split or ()) for split in (data.train, data.validation, data.test))
        if verbose and (cost := describe_cost(options, photos, augments, int8)):
            print(cost, file=sys.stderr)
        with borrowing_generators(int(seed)):
            built = build(model, data.taxonomy, **{**options, **kept.builder_options})
            if start:
                start.load_weights(built, options)
        return built

    if may_shrink_batch and kept.batch_size:
        recipe = replace(recipe, batch_size=min(recipe.batch_size, kept.batch_size))
    elif may_shrink_batch:
        recipe = replace(recipe, batch_size=memory.fit_batch_size(get_model(), recipe.batch_size, devices))

    run_settings = settings.record_settings(model, data, recipe, seed, compiled, callbacks)
    run = Run(folder, data.taxonomy, run_settings, settings.record_environment(xla, devices))
    run.leaves_without_images = data.leaves_without_images
    if start:
        run.settings["start_from"] = start.earlier.identify(start.changes)
        run.environment["start_from"] = str(start.earlier.folder)
    is_zoos = identity.is_described_by_settings(model, options)
    if folder and is_zoos:
        run.environment["identity"] = {"start": origin.digest_given_start(options)}
    elif folder:
        saving.check_saving(get_model())
        run.environment["identity"] = identity.identify(get_model(), is_seeded=isinstance(model, str))
    # A shared step is compiled around a copy, which a user's layers may not allow nor callbacks expect.
    architecture = (model, data.taxonomy) if is_zoos and not callbacks else None

    with locking(folder) if folder else nullcontext():
        if folder:
            claim(folder, run, is_its_result=_is_result_of(model, folder))
        if folder and (folder / runs.RESULT).exists():
            return _open_finished(folder, model, verbose)
        run.model = get_model()
        run.environment |= record_routing(run.model)
        fresh_weights = start.replaced if start else {}
        Fitting(
            run,
            data,
            pipeline,
            recipe,
            compiled,
            callbacks,
            xla,
            devices,
            architecture,
            verbose,
            fresh_weights,
        ).complete_run()
        if folder:
            _store(run, folder, data, keep_model, start)
    return run


def _hold_out_validation(
    data: Dataset,
    recipe: Recipe,
    overrides: Mapping[str, Any],
    is_pipeline: bool,
    has_callbacks: bool,
    start: Start | None,
) -> Dataset:
    if is_pipeline and (overrides.get("validation") or recipe.balance_classes):
        raise InputError(
            "A pipeline is used as it is. Hold out images as validation_data=, and balance its classes "
            "in the pipeline."
        )
    # A blend is fitted by cross-validation, so that every photo trains, unless something needs the split.
    needs_split = recipe.patience or has_callbacks or "validation" in overrides or data.test is None
    can_blend = recipe.blend and recipe.options.get("frozen") and not recipe.augments
    if not is_pipeline and (needs_split or not can_blend):
        # The split does not depend on the seed, so that runs can be compared.
        data = (
            start.hold_out_validation(data, recipe.validation)
            if start
            else data.with_validation(recipe.validation)
        )
    if recipe.patience and data.validation is None:
        if start and recipe.validation and not is_pipeline:
            raise InputError(
                "patience needs validation images that the earlier run did not train on. Leave it out."
            )
        remedy = "validation_data=" if is_pipeline else "validation=0.1"
        raise InputError(f"patience needs validation images. Pass {remedy}.")
    return data


def _is_result_of(model: str | HierarchicalModel, folder: Path) -> bool:
    """Whether a built model is the one that the folder's run trained, as when a cell is run again."""
    if isinstance(model, str) or origin.is_untrained(model) or not (folder / runs.MODEL).exists():
        return False
    stored = runs.read_record(folder)["environment"].get("identity", {})
    return stored.get("end") == origin.digest_weights(model)


def _open_finished(folder: Path, model: str | HierarchicalModel, verbose: bool) -> Run:
    if verbose:
        print(f"The run in {folder} is already finished.", file=sys.stderr)
    run = Run.open(folder)
    if not isinstance(model, str):
        model.set_weights(run.model.get_weights())
        model.calibration, model.familiarity = run.calibration, run.model.familiarity
        model.int8_features = run.model.int8_features
        run.model = model
    return run


def _store(run: Run, folder: Path, data: Dataset, keep_model: bool, start: Start | None) -> None:
    if keep_model:
        from hier_zoo.reporting.report import write_report  # Matplotlib is slow to import.

        run.environment["identity"]["end"] = origin.digest_weights(run.model)
        saving.save(run.model, folder / runs.MODEL)
        trained = start.trained_photos.add(data.train) if start else TrainedPhotos.from_split(data.train)
        runs.write_arrays(folder / runs.PHOTOS, trained.to_arrays())
        split = getattr(data, run.held_out.split) if run.held_out else None
        write_report(run, images=split and split.images, files=split and split.files)
    run.write_result(folder)
