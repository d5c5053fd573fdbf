"""Results as tables. Nothing here imports Keras."""

from pathlib import Path
from typing import Any

import pandas as pd

from hier_zoo.data.official.catalog import CATALOG, SAMPLE
from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike, write_text
from hier_zoo.metrics import statistics
from hier_zoo.reporting.tables import Bold, Table, figure
from hier_zoo.studies import reference, summary
from hier_zoo.studies.ba_cnn import SCORES, STARRED
from hier_zoo.studies.catalog import STUDIES, namesake
from hier_zoo.studies.planning import rows_on
from hier_zoo.studies.profiles import PROFILES, sizes
from hier_zoo.studies.results import CONDITIONS, ROW, merged, read_results
from hier_zoo.studies.study import Row, Study

_DERIVED = (".summary.csv", ".pvalues.csv")


def render_tables(results_folder: PathLike, out: PathLike | None = None) -> dict[str, pd.DataFrame]:
    """Prints a table for every study with results at any depth below `results_folder`.

    Folders or result files copied there from several machines are merged. With `out`, the tables are
    also written as Markdown, LaTeX and CSV. Returns each study's summary, by name.
    """
    folder = Path(results_folder).expanduser()
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Pass one that holds results, such as runs.")
    files = sorted(folder.rglob("[!.]*_table*.csv"), key=lambda file: (file.stat().st_mtime_ns, file))
    summaries = {}
    for name, study in STUDIES.items():
        own = [file for file in files if name in file.name and not file.name.endswith(_DERIVED)]
        if own:
            results = merged(map(read_results, own), study.timed)
            summaries[name] = render_study(study, results, None if out is None else Path(out).expanduser())
    if absent := [name for name in STUDIES if name not in summaries]:
        print(f"No results in {folder} for: {', '.join(absent)}.")
    return summaries


def render_study(study: Study, results: pd.DataFrame, out: Path | None) -> pd.DataFrame:
    """One table for each set of conditions among the results."""
    columns = [*CONDITIONS, *(["hardware"] if study.timed else [])]
    tables, summaries, tests = [], [], []
    for values, block in results.groupby(columns):
        conditions = dict(zip(columns, values, strict=True))
        require_known(f"profile in the results of {study.name}", conditions["profile"], PROFILES)
        figures = summary.summarise(study, block)
        tables.append(_score_table(study, block, figures))
        summaries.append(figures.assign(**conditions))
        if study.tested and not (p_values := summary.p_values(study, block)).empty:
            tables.append(_test_table(tables[-1], p_values))
            tests.append(p_values.assign(**conditions))
    print("", *(table.as_text() for table in tables), sep="\n")
    everything = pd.concat(summaries, ignore_index=True)
    if out is not None:
        texts = {
            "md": "\n".join(table.as_markdown() for table in tables),
            "tex": "\n".join(table.as_latex() for table in tables),
            "summary.csv": everything.round(6).to_csv(index=False, lineterminator="\n"),
        }
        if tests:
            texts["pvalues.csv"] = pd.concat(tests).round(6).to_csv(index=False, lineterminator="\n")
        for suffix, text in texts.items():
            write_text(out / f"{study.name}.{suffix}", text)
        print(f"Written to {out / study.name}.{{{','.join(texts)}}}")
    return everything


def _score_table(study: Study, results: pd.DataFrame, figures: pd.DataFrame) -> Table:
    conditions = results.iloc[0]
    planned = [
        row for row in rows_on(study, conditions["dataset"]) if row.quick or conditions["profile"] == "paper"
    ]
    ours, theirs = _by_row(figures), _by_row(reference.published(study))
    rows = [row for row in planned if tuple(row.key.values()) in ours]
    lines: list[list[str]] = []
    footnotes: dict[str, int] = {}
    for row in rows:
        key = tuple(row.key.values())
        printed = theirs.get(key, {})
        objections = reference.objections({metric: cell.value for metric, cell in printed.items()})
        marks = "".join(f" [{footnotes.setdefault(text, len(footnotes) + 1)}]" for text in objections)
        lines += _row_lines(study, row, ours[key], printed, marks)
    notes = [f"[{number}] This published row cannot be right: {text}." for text, number in footnotes.items()]
    if len(rows) < len(planned):
        notes.append(f"Only {len(rows)} of the table's {len(planned)} rows have results.")
    if study.folds:
        notes.append(_search_note(figures))
    if study.tested:
        notes.append(_bold_note(results))
    notes += [*study.notes, f"Hardware: {'; '.join(dict.fromkeys(results['hardware']))}.", *namesake(study)]
    title = f"{study.title} ({conditions['dataset']}, {conditions['profile']} profile)"
    return Table(title, ["Model", "", *study.metrics.values()], lines, _caveats(study, conditions), notes)


def _by_row(figures: pd.DataFrame) -> dict[tuple[str, ...], dict[str, Any]]:
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for cell in figures.itertuples():
        rows.setdefault(tuple(getattr(cell, name) for name in ROW), {})[str(cell.metric)] = cell
    return rows


def _row_lines(
    study: Study, row: Row, ours: dict[str, Any], printed: dict[str, Any], marks: str
) -> list[list[str]]:
    """Published, ours and the gap, one above the other."""
    theirs_line, ours_line, gap_line = ([""] * len(study.metrics) for _ in range(3))
    for column, metric in enumerate(study.metrics):
        decimals = 4 if study.paper == "ba_cnn" and metric in SCORES else 2
        if metric in printed:
            theirs_line[column] = figure(printed[metric].value, printed[metric].spread, decimals)
        if metric in ours:
            cell = ours[metric]
            text = figure(cell.ours, cell.spread, decimals)
            ours_line[column] = Bold(text) if cell.bold else text
            gap_line[column] = "" if pd.isna(cell.gap) else f"{cell.gap:+z.{decimals}f}"
    ours_line.insert(0, f"ours, n={max(cell.n for cell in ours.values())}")
    if not printed:
        return [[row.label, *ours_line]]
    return [[row.label, f"published{marks}", *theirs_line], ["", *ours_line], ["", "gap", *gap_line]]


def _caveats(study: Study, conditions: pd.Series) -> list[str]:
    """Why a table is not a reproduction, if it is not."""
    facts = CATALOG[conditions["dataset"]]
    used = f"{conditions['train_images']} training and {conditions['test_images']} test images"
    most_train, most_test = sizes(study, "paper")
    official = f"{most_train or facts.train} training and {most_test or facts.test} test images"
    reasons = []
    if conditions["dataset"] == SAMPLE:
        reasons.append("These rows were run on the packaged Fashion-MNIST sample, not on the paper's data.")
    if conditions["profile"] == "quick":
        reasons.append(f"Narrow models were trained briefly from random weights, with {used}.")
    elif used != official:
        reasons.append(f"This copy of the data gave {used}; the official one gives {official}.")
    if not reasons:
        return []
    settings = [f"Settings that replace the paper's: {conditions['protocol']}."] * bool(
        conditions["protocol"]
    )
    remedy = f"For a reproduction, run on a GPU: {study.command(profile='paper')}"
    return [f"NOT A REPRODUCTION. {reasons[0]}", *reasons[1:], *settings, remedy]


def _bold_note(results: pd.DataFrame) -> str:
    blocks = [scores for _, _, scores in summary.paired_scores(results) if scores.shape[1] > 1]
    needed = max((statistics.runs_needed(scores.shape[1]) for scores in blocks), default=0)
    if all(len(scores) < statistics.runs_needed(scores.shape[1]) for scores in blocks):
        return "Nothing is bold: the paper's tests need " + (f"{needed} seeds." if blocks else "two models.")
    return (
        "Bold, within each BT setting: our best mean and those not significantly behind it, where any model "
        "is (Friedman, then Wilcoxon with Bonferroni's correction, at 5%). ± is the standard deviation."
    )


def _search_note(figures: pd.DataFrame) -> str:
    scores = figures[figures["metric"] == "hierarchical_accuracy"]
    best = scores[scores["n"] == scores["n"].max()].sort_values("ours", ascending=False).iloc[0]
    note = f"Our best by hierarchical accuracy: {best['variant']}, BT {best['bt_strategy']}."
    if best["dataset"] in STARRED:
        branch, attention, bt_strategy = STARRED[best["dataset"]]
        note += f" Published: D={branch} A={attention}, BT {str(bt_strategy).lower()}."
    return note


def _test_table(scores: Table, p_values: pd.DataFrame) -> Table:
    lines = []
    tests = p_values.groupby(["bt_strategy", "reference_model", "model"], sort=False)
    for (bt_strategy, leader, model), found in tests:
        cells = dict.fromkeys(SCORES, "")
        for test in found.itertuples():
            text = f"{test.ours:.4f}" + ("" if pd.isna(test.published) else f" ({test.published:.4f})")
            cells[test.metric] = Bold(text) if test.ours < statistics.ALPHA else text
        name = f"{leader} against {model}" if leader else "Friedman"
        lines.append([name, bt_strategy, str(found["n"].min()), *cells.values()])
    note = (
        "Ours, with the published value in brackets; bold is below 0.05. Pairs are Wilcoxon tests by seed, "
        "multiplied by k(k-1)/2 for the k models of a BT setting, the Flat CNN counting for level 3 only."
    )
    return Table(
        f"p-values for {scores.title}", ["Test", "BT", "n", *SCORES.values()], lines, scores.lead[:1], [note]
    )
