import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from small_models import RAGGED, examples, run_python

import hier_zoo
from hier_zoo.cli import main
from hier_zoo.sheets import read_sheet, write_sheet

PROGRAM = [sys.executable, "-m", "hier_zoo"]


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_help_loads_nothing_heavy():
    code = "import json, sys, hier_zoo.cli; print(json.dumps(list(sys.modules)))"
    assert not {"tensorflow", "keras", "pandas", "numpy"} & set(run_python(code))


def test_from_photos_and_a_sheet_to_answers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["photo", *RAGGED.level_names])
    images, leaves = examples(count=60)
    (tmp_path / "photos").mkdir()
    for number, (image, leaf) in enumerate(zip(images, leaves, strict=True)):
        Image.fromarray(image).save(tmp_path / "photos" / f"{number:02}.png")
        book.active.append([f"photos/{number:02}.png", *RAGGED.leaves[leaf]])
        for cell in book.active[book.active.max_row]:
            cell.data_type = "s"
    book.save(tmp_path / "labels.xlsx")
    table, run = tmp_path / "labels.xlsx", tmp_path / "run"
    small = ["--set", "width=0.125", "--set", "learning-rate=0.003", "--backbone", "base_b", "--epochs", 25]
    small += ["--batch-size", 16]
    reading = ["--levels", ",".join(RAGGED.level_names), "--on-conflict", "separate"]
    assert "exact_match" in command("train", table, "--out", run, *reading, *small)
    assert "famille é" in (run / "report.html").read_text()

    (tmp_path / "photos" / "broken.jpg").write_text("?")
    assert "broken.jpg" in command("predict", run, tmp_path / "photos", "--out", tmp_path / "answers.csv")
    answers = read_sheet(tmp_path / "answers.csv")[RAGGED.level_names].to_numpy()
    right = [
        tuple(filter(None, row)) == RAGGED.leaves[leaf] for row, leaf in zip(answers, leaves, strict=False)
    ]
    assert len(answers) == 61 and np.mean(right) > 0.9
    assert (
        f"{np.mean(right):.4f}" in command("evaluate", run, table).partition("exact_match")[2].splitlines()[0]
    )
    command("export", run, "--out", tmp_path / "served")
    assert (tmp_path / "served" / "saved_model.pb").exists()


def test_listings(tmp_path):
    assert [line.split()[0] for line in command("models").splitlines()] == hier_zoo.list_models()
    assert "routing_iterations=3" in command("models", "ht_capsnet")
    (tmp_path / "tree.txt").write_text("a > b\na > c\nd > e\n")
    assert "│   └── c" in command("taxonomy", tmp_path / "tree.txt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nowhere", "--out", "run"], "not a folder"),
        (["train", "fashion_mnist_sample", "--out", "run", "--model", "vgg"], "Unknown model"),
        (["predict", "nowhere", "photo.jpg"], "no run folder"),
        (["predict", "run", "a.jpg", "--out", "b.jpg"], "must end in"),
        (["taxonomy", "nowhere.csv"], "nowhere.csv"),
    ],
)
def test_mistakes_get_a_message_and_status_2(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in command(*arguments, status=2)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_predict_replaces_only_earlier_answers(suffix, tmp_path):
    answers = pd.DataFrame(
        [["a.jpg", 1, "x", 0.5, ""]], columns=["file", "rank", "a, b", "a, b_confidence", "error"]
    )
    out = tmp_path / f"out.{suffix}"
    write_sheet(out, [answers])
    assert "no run folder" in command("predict", "nowhere", "a.jpg", "--out", out, status=2)
    checked = answers.assign(checked="yes")
    for precious in (answers[["file", "a, b"]], checked, checked[["file", "checked", *answers.columns[1:]]]):
        write_sheet(out, [precious])
        assert "other than earlier answers" in command("predict", "run", "a.jpg", "--out", out, status=2)


def test_a_full_disk_under_standard_output_is_named():
    if not Path("/dev/full").exists():
        pytest.skip("Only Linux has /dev/full.")
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            [*PROGRAM, "taxonomy", "cifar10"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert result.returncode and "No space left" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("use", ["hier_zoo.build", "hier_zoo.cli.start_keras()"])
def test_a_missing_backend_names_its_extra(use):
    code = f"import sys; sys.modules['jax'] = None; import hier_zoo.cli; {use}"
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert result.stderr.strip().endswith("-m pip install 'jax>=0.7'")


@pytest.mark.slow
def test_ctrl_c_says_how_to_continue_and_the_run_then_does(tmp_path):
    small = ["--backbone", "base_b", "--set", "width=0.06", "--epochs", "4"]
    arguments = ["train", "fashion_mnist_sample", "--out", str(tmp_path), *small]
    # A shell's background jobs, such as CI, start with the signal ignored.
    start = "import signal, hier_zoo.cli; signal.signal(2, signal.default_int_handler); hier_zoo.cli.main()"
    with subprocess.Popen(
        [sys.executable, "-c", start, *arguments], stderr=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not (tmp_path / "checkpoint.npz").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130 and "Repeat the command" in said and "Traceback" not in said
    first_epoch = pd.read_csv(tmp_path / "history.csv").iloc[0]
    assert "4 epochs" in command(*arguments)
    assert pd.read_csv(tmp_path / "history.csv").iloc[0].tolist() == pytest.approx(first_epoch.tolist())
