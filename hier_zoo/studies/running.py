"""Running a study."""

import hashlib
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from filelock import FileLock

import hier_zoo
from hier_zoo.data.dataset import Dataset
from hier_zoo.data.official import MissingData, load_official
from hier_zoo.data.official.catalog import SAMPLE
from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike, write_text
from hier_zoo.studies import planning, profiles
from hier_zoo.studies.catalog import find_study, namesake
from hier_zoo.studies.measures import measure
from hier_zoo.studies.planning import Names, Seeds, Trial
from hier_zoo.studies.rendering import render_study
from hier_zoo.studies.results import COLUMNS, merged, read_results, write_results
from hier_zoo.studies.study import Study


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
    seeds: Seeds | None = None,
    shard: str | tuple[int, int] | None = None,
    out: PathLike = "runs",
    results: PathLike | None = None,
) -> Outcome:
    """Trains the rows of a paper's table, and prints them beside the published figures.

    Finished runs are kept, so the same call resumes, and a wider one adds to them.

    Args:
        profile: "paper" (the default on a GPU) or "quick".
        data: A local copy: an archive, or a folder that holds all the datasets needed.
        dataset: Some of the table's datasets, or "fashion_mnist_sample" for the same rows on the sample.
        models: Names as in the paper ("BA-CNN*") or in the zoo ("ba_cnn").
        seeds: A count, or a list such as `[3, 4]` or "0-4,7".
        shard: "index/count", counted from 0: one machine's part of the runs.
        out: Everything is written below `out/<paper>_table<N>/<profile>/`.
        results: A folder of result files, such as experiments/results, to add these runs to as well.
    """
    from hier_zoo._runtime.hardware import has_gpu

    study, gpu = find_study(paper, table), has_gpu()
    profile = str(profile or ("paper" if gpu else "quick")).casefold()
    require_known("profile", profile, profiles.PROFILES)
    trials = planning.plan(study, profile, dataset, models, seeds)
    trials = trials if shard is None else planning.share(trials, shard)
    folder = Path(out).expanduser() / study.name / profile
    forecasts = _forecasts(study, trials, profile, gpu)
    count = "1 run" if len(trials) == 1 else f"{len(trials):,} runs"
    estimate = f"Profile {profile}, {count}: roughly {_duration(sum(forecasts))}"
    basis = "one recent GPU" if gpu else "two CPU cores"
    print(
        study.title, *namesake(study), f"{estimate} on {basis}, less any already done.", sep="\n", flush=True
    )

    # Marine-tree cannot be fetched, so it is missed before anything else is downloaded.
    names = sorted({trial.row.dataset for trial in trials}, key=lambda name: (name != "marine_tree", name))
    sources = {name: _Source(study, profile, _loaded(study, name, data), folder) for name in names}
    failed = _run_missing(trials, forecasts, sources)
    files = (sources[trial.row.dataset].result_file(trial) for trial in trials)
    frames = [read_results(file) for file in files if file.exists()]
    figures = merged(frames or [pd.DataFrame(columns=COLUMNS)], study.timed)
    if frames:
        with FileLock(folder / ".lock"):
            everything = _add(study, figures, folder)
            if results is not None:
                _add(study, figures, Path(results).expanduser())
            render_study(study, everything, folder)
    if failed:
        print(f"{len(failed)} of {len(trials)} runs failed. The same command tries them again:")
        print(*(f"  {label}: {cause}" for label, cause in failed.items()), sep="\n")
    return Outcome(figures, folder, failed)


def _loaded(study: Study, name: str, path: PathLike | None) -> Dataset:
    try:
        return load_official(name, path or None)
    except MissingData as error:
        others = ",".join(other for other in study.datasets if other != name)
        without = f"To run the table without it: {study.command(dataset=others)}\n" if others else ""
        sample = f"To run the same rows on the packaged sample: {study.command(dataset=SAMPLE)}"
        raise InputError(f"{error.problem}\n{without}{sample}") from error


class _Source:
    """Runs of a study on one dataset. Their folder is named by pixels and protocol, so none goes stale."""

    def __init__(self, study: Study, profile: str, data: Dataset, folder: Path) -> None:
        self.study, self.profile = study, profile
        self.data = data.subset(*profiles.sizes(study, profile))
        protocol = " ".join(f"{name}={value}" for name, value in profiles.protocol(study, profile).items())
        train, test = self.data.train, self.data.test
        assert test is not None  # Every official dataset has one.
        self.conditions = {"train_images": len(train), "test_images": len(test), "protocol": protocol}
        content = hashlib.sha256(f"{train.fingerprint()} {test.fingerprint()} {protocol}".encode())
        self.folder = folder / f"{data.name}-{content.hexdigest()[:8]}"

    def result_file(self, trial: Trial) -> Path:
        return self.folder / trial.folder / f"{self.study.name}.csv"

    def run(self, trial: Trial) -> pd.DataFrame:
        data = profiles.trial_data(self.study, trial, self.profile, self.data)
        run = hier_zoo.train(
            trial.row.builder,
            data,
            recipe=f"{self.study.paper}_paper",
            out=self.folder / trial.folder,
            seed=trial.seed,
            verbose=False,
            keep_model=False,
            **profiles.overrides(self.study, trial.row, self.profile),
        )
        figures = measure(self.study, run, data)
        frame = pd.DataFrame({"metric": list(figures), "value": list(figures.values())}).assign(
            **trial.row.key,
            **self.conditions,
            seed=trial.seed,
            fold="" if trial.fold is None else trial.fold,
            profile=self.profile,
            hardware=f"{run.environment['hardware']} ({run.environment['backend']})",
        )
        write_results(self.result_file(trial), frame)
        return frame


def _run_missing(trials: list[Trial], forecasts: list[float], sources: dict[str, _Source]) -> dict[str, str]:
    from hier_zoo.training import reusing_compilation

    done = [sources[trial.row.dataset].result_file(trial).exists() for trial in trials]
    waiting = [number for number, finished in enumerate(done) if not finished]
    if any(done):
        print(f"{sum(done):,} of them are already done.", flush=True)
    failed: dict[str, str] = {}
    spent, forecast, ahead = 0.0, 0.0, sum(forecasts[number] for number in waiting)
    with reusing_compilation():
        for number in waiting:
            trial, started = trials[number], time.monotonic()
            source, label = sources[trial.row.dataset], f"{trial.row.dataset}, {trial.label}"
            print(f"[{number + 1}/{len(trials)}] {label}: ", end="", flush=True)
            ahead -= forecasts[number]
            try:
                source.run(trial)
            except Exception as error:  # Out of memory, a missing download: the other runs may be fine.
                log = source.folder / f"{trial.folder}.error.txt"
                write_text(log, traceback.format_exc())
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                failed[label] = f"{cause} (see {log})"
                print(f"failed: {cause}", flush=True)
                continue
            (source.folder / f"{trial.folder}.error.txt").unlink(missing_ok=True)
            seconds = time.monotonic() - started
            spent, forecast = spent + seconds, forecast + forecasts[number]
            left = f"; about {_duration(ahead * spent / forecast)} left" if number != waiting[-1] else ""
            print(f"{_duration(seconds)}{left}", flush=True)
    return failed


def _forecasts(study: Study, trials: list[Trial], profile: str, gpu: bool) -> list[float]:
    forecasts, compiled = [], None
    for trial in trials:
        model = (trial.row.dataset, trial.row.model, trial.row.variant, trial.fold)
        compiling = profiles.compilation_seconds(study, trial.row, profile, gpu) if model != compiled else 0
        forecasts.append(compiling + profiles.estimated_seconds(study, trial, profile, gpu))
        compiled = model
    return forecasts


def _add(study: Study, figures: pd.DataFrame, folder: Path) -> pd.DataFrame:
    file = folder / f"{study.name}.csv"
    everything = merged([read_results(file), figures] if file.exists() else [figures], study.timed)
    write_results(file, everything)
    return everything


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"
