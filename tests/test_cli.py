import numpy as np
import openpyxl
import pytest
from click.testing import CliRunner
from PIL import Image
from small_models import RAGGED, examples, run_python

import hier_zoo
from hier_zoo.cli import main
from hier_zoo.sheets import read_sheet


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
    small = ["--set", "width=0.06", "--set", "learning-rate=0.01", "--backbone", "base_b", "--epochs", 15]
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


def test_ctrl_c_says_how_to_continue(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("hier_zoo.data.load_dataset", interrupted)
    assert "Repeat the command" in command("train", "photos", "--out", "run", status=130)
