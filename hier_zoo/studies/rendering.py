"""Results as tables. Nothing here imports Keras."""

from pathlib import Path
from typing import Any

import pandas as pd

from hier_zoo.data.official.catalog import CATALOG, SAMPLE
from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike, write_text
from hier_zoo.metrics import statistics
from hier_zoo.reporting.tables import Bold, Table, format_figure
from hier_zoo.studies import reference, summary
from hier_zoo.studies.ba_cnn import SCORES, STARRED
from hier_zoo.studies.catalog import STUDIES, point_to_namesake
from hier_zoo.studies.planning import select_rows
from hier_zoo.studies.profiles import PROFILES, limit_images
from hier_zoo.studies.results import CONDITIONS, ROW, merge_results, read_results
from hier_zoo.studies.study import Row, Study

NOT_A_REPRODUCTION = "NOT A REPRODUCTION."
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
            results = merge_results(study, map(read_results, own))
            summaries[name] = render_study(study, results, None if out is None else Path(out).expanduser())
    if absent := [name for name in STUDIES if name not in summaries]:
        print(f"No results in {folder} for: {', '.join(absent)}.")
    return summaries


def render_study(study: Study, results: pd.DataFrame, out: Path | None) -> pd.DataFrame:
    """Prints a table for each set of conditions among the results, and returns their summary."""
    columns = [*CONDITIONS, *(["hardware"] if study.timed else [])]
    tables, summaries, tests = [], [], []
    for values, block in results.groupby(columns):
        conditions = dict(zip(columns, values, strict=True))
        require_known(f"profile in the results of {study.name}", conditions["profile"], PROFILES)
        figures = summary.summarise(study, block)
        tables.append(_tabulate_scores(study, block, figures))
        summaries.append(figures.assign(**conditions))
        p_values = summary.compute_p_values(study, block) if study.tested else pd.DataFrame()
        if not p_values.empty:
            tables.append(_tabulate_tests(tables[-1], p_values))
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


def _tabulate_scores(study: Study, results: pd.DataFrame, figures: pd.DataFrame) -> Table:
    """Lays out our figures beside the published ones. The paper profile also shows the rows not yet run."""
    conditions = results.iloc[0]
    planned = select_rows(study, conditions["profile"], conditions["dataset"])
    ours = _group_by_row(figures)
    theirs = _group_by_row(reference.read_published(study))
    lines: list[list[str]] = []
    footnotes: dict[str, int] = {}
    for row in planned:
        key = tuple(row.key.values())
        if key not in ours and conditions["profile"] != "paper":
            continue
        published = theirs.get(key, {})
        marks = ""
        for objection in reference.find_objections(
            {metric: cell.value for metric, cell in published.items()}
        ):
            number = footnotes.setdefault(objection, len(footnotes) + 1)
            marks += f" [{number}]"
        lines += _format_row(study, row, ours.get(key, {}), published, marks)
    notes = [f"[{number}] This published row cannot be right: {text}." for text, number in footnotes.items()]
    if study.folds:
        notes.append(_name_search_winner(figures))
    if study.tested:
        notes.append(_explain_bold(results))
    notes += [
        *study.notes,
        f"Hardware: {'; '.join(dict.fromkeys(results['hardware']))}.",
        *point_to_namesake(study),
    ]
    lead = _list_caveats(study, conditions)
    if len(ours) < len(planned):
        lead.append(f"Rows with results: {len(ours)} of {len(planned)}.")
    title = f"{study.title} ({conditions['dataset']}, {conditions['profile']} profile)"
    return Table(title, ["Model", "", *study.metrics.values()], lines, lead, notes)


def _group_by_row(figures: pd.DataFrame) -> dict[tuple[str, ...], dict[str, Any]]:
    """Gives each line of `figures` by its row's key, and then by its metric."""
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for cell in figures.itertuples():
        key = tuple(getattr(cell, name) for name in ROW)
        rows.setdefault(key, {})[str(cell.metric)] = cell
    return rows


def _format_row(
    study: Study, row: Row, ours: dict[str, Any], published: dict[str, Any], marks: str
) -> list[list[str]]:
    """Gives up to three lines of cells: the published figures, ours, and the gap."""
    published_cells, our_cells, gap_cells = {}, {}, {}
    for metric in study.metrics:
        decimals = 4 if study.paper == "ba_cnn" and metric in SCORES else 2
        if cell := published.get(metric):
            published_cells[metric] = format_figure(cell.value, cell.spread, decimals)
        if cell := ours.get(metric):
            text = format_figure(cell.ours, cell.spread, decimals)
            our_cells[metric] = Bold(text) if cell.bold else text
            if pd.notna(cell.gap):
                gap_cells[metric] = f"{cell.gap:+z.{decimals}f}"
    run_count = max((cell.n for cell in ours.values()), default=0)
    by_source = {f"published{marks}": published_cells, f"ours, n={run_count}": our_cells, "gap": gap_cells}
    lines: list[list[str]] = []
    for source, cells in by_source.items():
        if cells:
            label = "" if lines else row.label
            lines.append([label, source, *(cells.get(metric, "") for metric in study.metrics)])
    return lines


def _list_caveats(study: Study, conditions: pd.Series) -> list[str]:
    """Says why a table is not a reproduction, if it is not."""
    facts = CATALOG[conditions["dataset"]]
    used = f"{conditions['train_images']} training and {conditions['test_images']} test images"
    most_train, most_test = limit_images(study, "paper")
    official = f"{most_train or facts.train} training and {most_test or facts.test} test images"
    caveats = []
    if conditions["dataset"] == SAMPLE:
        caveats.append("These rows were run on the packaged Fashion-MNIST sample, not on the paper's data.")
    if conditions["profile"] == "quick":
        caveats.append(f"Narrow models were trained briefly from random weights, with {used}.")
    elif used != official:
        caveats.append(f"This copy of the data gave {used}; the official one gives {official}.")
    if not caveats:
        return []
    caveats[0] = f"{NOT_A_REPRODUCTION} {caveats[0]}"
    if conditions["protocol"]:
        caveats.append(f"Settings that replace the paper's: {conditions['protocol']}.")
    return [*caveats, f"For a reproduction, run: {study.command(profile='paper')}"]


def _explain_bold(results: pd.DataFrame) -> str:
    blocks = [scores for _, _, scores in summary.pair_scores(results) if scores.shape[1] > 1]
    needed = max((statistics.count_runs_needed(scores.shape[1]) for scores in blocks), default=0)
    if all(len(scores) < statistics.count_runs_needed(scores.shape[1]) for scores in blocks):
        lacking = f"{needed} seeds" if blocks else "two models"
        return f"Nothing is bold: the paper's tests need {lacking}."
    return (
        "Bold, within each BT setting: our best mean and those not significantly behind it, where any model "
        "is (Friedman, then Wilcoxon with Bonferroni's correction, at 5%). ± is the standard deviation."
    )


def _name_search_winner(figures: pd.DataFrame) -> str:
    scores = figures[figures["metric"] == "hierarchical_accuracy"]
    with_all_folds = scores[scores["n"] == scores["n"].max()]
    best = with_all_folds.sort_values("ours", ascending=False).iloc[0]
    note = f"Our best by hierarchical accuracy: {best['variant']}, BT {best['bt_strategy']}."
    if best["dataset"] in STARRED:
        branch, attention, bt_strategy = STARRED[best["dataset"]]
        note += f" Published: D={branch} A={attention}, BT {str(bt_strategy).lower()}."
    return note


def _tabulate_tests(scores: Table, p_values: pd.DataFrame) -> Table:
    lines = []
    tests = p_values.groupby(["bt_strategy", "reference_model", "model"], sort=False)
    for (bt_strategy, leader, model), found in tests:
        cells = dict.fromkeys(SCORES, "")
        for test in found.itertuples():
            text = f"{test.ours:.4f}"
            if pd.notna(test.published):
                text += f" ({test.published:.4f})"
            cells[test.metric] = Bold(text) if test.ours < statistics.ALPHA else text
        name = f"{leader} against {model}" if leader else "Friedman"
        lines.append([name, bt_strategy, str(found["n"].min()), *cells.values()])
    note = (
        "Ours, with the published value in brackets; bold is below 0.05. Pairs are Wilcoxon tests by seed, "
        "multiplied by k(k-1)/2 for the k models of a BT setting, the Flat CNN counting for level 3 only."
    )
    header = ["Test", "BT", "n", *SCORES.values()]
    caveat = [line for line in scores.lead if line.startswith(NOT_A_REPRODUCTION)]
    return Table(f"p-values for {scores.title}", header, lines, caveat, [note])
