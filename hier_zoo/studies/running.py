"""Running a study."""

import hashlib
import os
import statistics
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from tqdm import tqdm

from hier_zoo import runs
from hier_zoo.data.dataset import Dataset
from hier_zoo.data.official import MissingData, load_official
from hier_zoo.data.official.catalog import SAMPLE
from hier_zoo.errors import InputError, option, require_known
from hier_zoo.files import PathLike, write_text
from hier_zoo.studies import planning, profiles
from hier_zoo.studies.catalog import find_study, point_to_namesake
from hier_zoo.studies.measures import measure
from hier_zoo.studies.planning import Names, Seeds, Trial
from hier_zoo.studies.rendering import render_study
from hier_zoo.studies.results import COLUMNS, add_results, merge_results, read_results, write_results
from hier_zoo.studies.study import Study

PUBLISHED_WEIGHTS = "imagenet"


@dataclass(frozen=True, eq=False)
class Outcome:
    """The figures of the runs asked for, where they are, and the cause of each run that failed."""

    results: pd.DataFrame
    folder: Path
    failed: Mapping[str, str]


def reproduce(
    paper: str = "ba_cnn",
    table: int = 3,
    *,
    profile: str | None = None,
    data: PathLike | None = None,
    dataset: Names | None = None,
    models: Names | None = None,
    bt: bool | None = None,
    seeds: Seeds | None = None,
    shard: str | tuple[int, int] | None = None,
    weights: PathLike = PUBLISHED_WEIGHTS,
    out: PathLike = "runs",
    results: PathLike | None = None,
) -> Outcome:
    """Trains the rows of a paper's table, and prints them beside the published figures.

    The same call resumes a killed run at its last epoch. A wider call adds to the finished runs.

    Args:
        paper: "ba_cnn" (the default) or "ht_capsnet".
        table: The table's number in that paper. Default: 3.
        profile: "paper" or "quick". Default: "paper" on a GPU, otherwise "quick".
        data: A local copy: an archive, or a folder that holds all the datasets needed. Default: download.
        dataset: Some of the table's datasets, or "fashion_mnist_sample" for the same rows on the
            packaged sample. Default: all of the table's.
        models: Names as in the paper ("BA-CNN*") or in the zoo ("ba_cnn"). Default: all.
        bt: True for the rows with the BT-Strategy, False for those without. The Flat CNN is in both.
            Default: both kinds.
        seeds: A count, or a list such as `[3, 4]` or "0-4,7". Default: as many as the paper ran in
            the paper profile, and 1 in the quick one.
        shard: "index/count", counted from 0: one machine's part of the runs. Default: all of them.
        weights: A local file of VGG16's ImageNet weights, for the rows that start from them.
            Default: "imagenet", which downloads them.
        out: Everything is written below `out/<paper>_table<N>/<profile>/`. Default: "runs".
        results: A folder of result files, such as experiments/results, to add these runs to as well.
            Default: none.
    """
    from hier_zoo._runtime.hardware import has_gpu

    study = find_study(paper, table)
    profile = str(profile or ("paper" if has_gpu() else "quick")).casefold()
    require_known("profile", profile, profiles.PROFILES)
    trials = planning.plan(study, profile, dataset=dataset, models=models, bt=bt, seeds=seeds)
    if shard is not None:
        trials = planning.take_shard(trials, shard)
    if weights != PUBLISHED_WEIGHTS and not Path(weights).expanduser().is_file():
        raise InputError(f"There is no weights file {weights}. Name one, or leave it out to download VGG16.")
    count = "1 run" if len(trials) == 1 else f"{len(trials):,} runs"
    print(study.title, *point_to_namesake(study), f"Profile {profile}, {count}.", sep="\n", flush=True)

    folder = Path(out).expanduser() / study.name / profile
    # Marine-tree cannot be fetched, so it is missed before anything else is downloaded.
    names = sorted({trial.row.dataset for trial in trials}, key=lambda name: (name != "marine_tree", name))
    runners = {
        name: _Runner(study, profile, _load_data(study, name, data), weights, folder) for name in names
    }
    failed = _run_unfinished(trials, runners)

    files = [runners[trial.row.dataset].result_file(trial) for trial in trials]
    frames = [read_results(file) for file in files if file.exists()]
    figures = merge_results(study, frames or [pd.DataFrame(columns=COLUMNS)])
    if frames:
        with FileLock(folder / ".lock"):
            everything = add_results(study, figures, folder)
            if results is not None:
                add_results(study, figures, Path(results).expanduser())
            render_study(study, everything, folder)
    if failed:
        print(f"{len(failed)} of {len(trials)} runs failed. The same command tries them again:")
        for label, cause in failed.items():
            print(f"  {label}: {cause}")
    return Outcome(figures, folder, failed)


def _load_data(study: Study, name: str, path: PathLike | None) -> Dataset:
    try:
        return load_official(name, path or None)
    except MissingData as error:
        others = ",".join(other for other in study.datasets if other != name)
        without = f"To run the table without it: {study.command(dataset=others)}\n" if others else ""
        sample = f"To run the same rows on the packaged sample: {study.command(dataset=SAMPLE)}"
        raise InputError(f"{error.problem}\n{without}{sample}") from error


class _Runner:
    """Runs a study's trials on one dataset.

    Their folder is named by the pixels and the protocol, so that no result goes stale.
    """

    def __init__(self, study: Study, profile: str, data: Dataset, weights: PathLike, folder: Path) -> None:
        self.study = study
        self.profile = profile
        self.weights = os.fspath(weights)
        self.data = data.subset(*profiles.limit_images(study, profile))
        protocol = " ".join(
            f"{name}={value}" for name, value in profiles.choose_protocol(study, profile).items()
        )
        train, test = self.data.train, self.data.test
        assert test is not None  # Every official dataset has one.
        self.conditions = {"train_images": len(train), "test_images": len(test), "protocol": protocol}
        content = hashlib.sha256(f"{train.fingerprint()} {test.fingerprint()} {protocol}".encode())
        self.folder = folder / f"{data.name}-{content.hexdigest()[:8]}"

    def result_file(self, trial: Trial) -> Path:
        return self.folder / trial.folder / f"{self.study.name}.csv"

    def run(self, trial: Trial) -> runs.Run:
        """Trains or resumes `trial`, and writes its result file."""
        from hier_zoo.training import train

        data = profiles.select_data(self.study, trial, self.profile, self.data)
        run = train(
            trial.row.builder,
            data,
            recipe=self.study.recipe,
            out=self.folder / trial.folder,
            seed=trial.seed,
            keep_model=False,
            **self._choose_overrides(trial),
        )
        figures = measure(self.study, run, data)
        frame = pd.DataFrame({"metric": list(figures), "value": list(figures.values())}).assign(
            **trial.row.key,
            **self.conditions,
            seed=trial.seed,
            fold="" if trial.fold is None else trial.fold,
            profile=self.profile,
            hardware=" then ".join(run.machines),
        )
        write_results(self.result_file(trial), frame)
        return run

    def _choose_overrides(self, trial: Trial) -> dict[str, Any]:
        """Gives the profile's arguments of `train`, and the user's weights if the row starts from VGG16."""
        from hier_zoo.training.settings import resolve_recipe

        overrides = profiles.choose_overrides(self.study, trial.row, self.profile)
        options = resolve_recipe(trial.row.builder, self.data, self.study.recipe, overrides).options
        if options.get("backbone") != "base_c" or options.get("weights") != PUBLISHED_WEIGHTS:
            return overrides
        folder = self.folder / trial.folder
        if (folder / runs.RECORD).exists():
            begun_with = runs.read_record(folder)["settings"]["options"]["weights"]
            if begun_with != self.weights:
                raise InputError(
                    f"This row began with {option('weights', begun_with)}. Give that again to resume it, "
                    f"or delete {folder} to start over."
                )
        return overrides if self.weights == PUBLISHED_WEIGHTS else {**overrides, "weights": self.weights}


def _run_unfinished(trials: list[Trial], runners: dict[str, _Runner]) -> dict[str, str]:
    """Runs the trials that have no result yet. Returns the cause of each failure, by label."""
    from hier_zoo.training import reusing_compilation

    waiting = [trial for trial in trials if not runners[trial.row.dataset].result_file(trial).exists()]
    done = len(trials) - len(waiting)
    if done:
        print(f"Already done: {done:,}.", flush=True)
    failed: dict[str, str] = {}
    durations: list[float] = []
    with reusing_compilation():
        for number, trial in enumerate(waiting, start=done + 1):
            runner = runners[trial.row.dataset]
            label = f"{trial.row.dataset}, {trial.label}"
            time_left = _describe_time_left(durations, runs_left=len(trials) - number + 1)
            print(f"[{number}/{len(trials)}] {label}{time_left}", flush=True)
            log = runner.folder / f"{trial.folder}.error.txt"
            started = time.monotonic()
            try:
                run = runner.run(trial)
            except Exception as error:  # Out of memory, a missing download: the other runs may be fine.
                write_text(log, traceback.format_exc())
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                failed[label] = f"{cause} (see {log})"
                print(f"Failed: {cause}", flush=True)
                continue
            log.unlink(missing_ok=True)
            # A resumed run spent part of its time in an earlier call.
            durations.append(max(time.monotonic() - started, run.metrics["train_seconds"]))
    return failed


def _describe_time_left(durations: list[float], runs_left: int) -> str:
    if not durations:
        return ""
    seconds = statistics.fmean(durations) * runs_left
    return f" (about {tqdm.format_interval(seconds)} left in all)"
