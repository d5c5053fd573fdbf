"""Rendering, from invented results."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from hier_zoo.errors import InputError
from hier_zoo.reporting.tables import Bold, Table
from hier_zoo.studies import STUDIES, reference, render_tables

TABLE3 = STUDIES["ba_cnn_table3"]


def invented(study, seeds, winner="BA-CNN*", **conditions):
    rng = np.random.default_rng(0)
    records = [
        {**row.key, "metric": metric, "value": 0.8 + 0.1 * (row.model == winner), "seed": seed}
        for row in study.rows
        for metric in study.metrics
        if not metric.endswith("_pct")
        for seed in seeds
    ]
    defaults = {"profile": "paper", "train_images": 50_000, "test_images": 10_000, "protocol": ""}
    frame = pd.DataFrame(records).assign(fold="", hardware="invented", **defaults | conditions)
    return frame.assign(value=frame["value"] + rng.uniform(0, 0.01, len(frame)))


def save(frame, folder, name="ba_cnn_table3", **options):
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / f"{name}.csv", index=False, **options)


def test_ten_seeds_from_two_machines_give_means_gaps_bold_and_the_floors(tmp_path, capsys):
    results = invented(TABLE3, range(10))
    save(results[results["seed"] < 6], tmp_path / "first")
    save(results[results["seed"] > 3].replace("true", "TRUE"), tmp_path / "second", sep=";")
    render_tables(tmp_path, tmp_path)
    summary = render_tables(tmp_path)["ba_cnn_table3"]
    assert set(summary["n"]) == {10}
    cell = "model == 'BA-CNN*' and metric == 'hierarchical_accuracy'"
    values, [ours] = results.query(cell)["value"], summary.query(cell).itertuples()
    assert (ours.ours, ours.spread) == pytest.approx((values.mean(), np.std(values, ddof=1)))
    assert (ours.published, ours.gap) == pytest.approx((0.8829, values.mean() - 0.8829))
    assert set(summary.query("bold and bt_strategy == 'true'")["model"]) == {"BA-CNN*"}
    tests = pd.read_csv(tmp_path / "ba_cnn_table3.pvalues.csv").query("reference_model == 'BA-CNN*'")
    floors = np.where(tests["metric"] == "accuracy_level3", 0.0410, 0.0293)
    assert np.allclose(tests["ours"], floors, atol=5e-5)
    assert tests["published"].notna().sum() >= 30
    assert f"**{ours.ours:.4f} ±" in (tmp_path / "ba_cnn_table3.md").read_text("utf-8")
    assert rf"\textbf{{{ours.ours:.4f} $\pm$" in (tmp_path / "ba_cnn_table3.tex").read_text("utf-8")
    printed = capsys.readouterr().out
    assert "NOT A REPRODUCTION" not in printed
    assert "make reproduce-table3 PAPER=ht_capsnet" in printed


def test_other_profiles_and_data_get_tables_of_their_own(tmp_path, capsys):
    parts = [{}, {"profile": "quick"}, {"train_images": 20}]
    save(pd.concat(invented(TABLE3, [0], **conditions) for conditions in parts), tmp_path)
    summary = render_tables(tmp_path)["ba_cnn_table3"]
    assert set(summary["n"]) == {1}
    assert not summary["bold"].any()
    printed = capsys.readouterr().out
    assert printed.count("NOT A REPRODUCTION") == printed.count("make reproduce-table3 PROFILE=paper") == 2


def test_a_partly_filled_table_shows_every_published_row(tmp_path, capsys):
    save(invented(TABLE3, [0]).query("model == 'BA-CNN' and bt_strategy == 'false'"), tmp_path)
    render_tables(tmp_path)
    printed = capsys.readouterr().out
    assert "Rows with results: 1 of 12." in printed
    assert (printed.count("  published  "), printed.count("  ours, n=1  ")) == (12, 1)
    published, ours, gap = printed.partition("\nBA-CNN, without BT")[2].splitlines()[:3]
    column = published.split().index("0.8724") // 2
    assert float(gap.split()[1 + column]) == pytest.approx(float(ours.split()[2 + column]) - 0.8724, abs=1e-4)


def test_every_published_figure_has_its_row_and_column():
    for study in STUDIES.values():
        cells = {(*row.key.values(), metric) for row in study.rows for metric in study.metrics}
        printed = reference.read_published(study).drop(columns=["value", "spread"])
        assert set(printed.itertuples(index=False, name=None)) <= cells
        assert len(printed) or study.folds


def test_impossible_published_rows():
    found = {}
    for table in (1, 2, 3):
        figures = reference.read_published(STUDIES[f"ht_capsnet_table{table}"])
        for row, cells in figures.groupby(["dataset", "model"]):
            for objection in reference.find_objections(
                dict(zip(cells["metric"], cells["value"], strict=True))
            ):
                found.setdefault(objection.split()[0], []).append(row)
    counts = {first_word: len(rows) for first_word, rows in found.items()}
    assert counts == {"exact": 11, "Acc@5": 2, "Acc@1": 1, "hF1": 3, "hR": 3, "a": 17}
    assert found["Acc@1"] == [("cub200", "VGG16")]


def test_footnotes_search_winner_and_changes_from_the_baseline(tmp_path, capsys):
    for name in ("ht_capsnet_table1", "ht_capsnet_table5", "ba_cnn_table2"):
        results = invented(STUDIES[name], [0]).query("dataset == 'fashion_mnist'")
        results = results.assign(value=np.where(results["model"] == "HT-CapsNet", 3.0, 2.0))
        results.loc[results.eval("variant == 'D=64 A=128' and bt_strategy == 'false'"), "value"] = 4
        save(results, tmp_path, name)
    costs = render_tables(tmp_path)["ht_capsnet_table5"]
    assert costs[costs["metric"].str.endswith("_pct")]["ours"].tolist() == [50] * 20
    printed = capsys.readouterr().out
    assert "cannot be right: exact match is above a level's accuracy" in printed
    assert "D=64 A=128, BT false. Published: D=16 A=2048, BT true" in printed


def test_a_damaged_result_file_is_named(tmp_path):
    save(invented(TABLE3, [0]).assign(value="n/a"), tmp_path)
    with pytest.raises(InputError, match="ba_cnn_table3.csv, line 2"):
        render_tables(tmp_path)


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\x00", b"a,b\n1,2\n"])
def test_another_file_is_no_result_file(tmp_path, content):
    (tmp_path / "ba_cnn_table3.csv").write_bytes(content)
    with pytest.raises(InputError, match="is not a result file"):
        render_tables(tmp_path)


def test_rendering_loads_no_keras(tmp_path):
    save(invented(TABLE3, [0]), tmp_path)
    check = "sys.exit(bool({'keras', 'tensorflow', 'jax'} & set(sys.modules)))"
    code = f"import sys; from hier_zoo.studies import render_tables; render_tables(sys.argv[1]); {check}"
    assert b"BA-CNN*" in subprocess.check_output([sys.executable, "-c", code, tmp_path])


def test_text_stays_text():
    table = Table("50% of $x$", ["a|b", "<b>"], [["[1] x_y", Bold("BA-CNN*")]])
    assert "| a\\|b | \\<b\\> |" in table.as_markdown()
    assert "**BA-CNN\\***" in table.as_markdown()
    assert r"\caption{50\% of \$x\$.}" in table.as_latex()
    assert r"{[}1{]} x\_y & \textbf{BA-CNN*} \\" in table.as_latex()
