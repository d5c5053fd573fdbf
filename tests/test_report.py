import base64
import io
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from made_up_runs import AWKWARD, made_up_run
from PIL import Image
from random_trees import random_taxonomy
from small_models import small_data

from hier_zoo import InputError, Run, Taxonomy, predict, score, train
from hier_zoo.decoding import answer
from hier_zoo.reporting.report import write_report
from hier_zoo.reporting.review import Review
from hier_zoo.runs import HeldOut


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags = "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_names_stay_text_and_pictures_show_the_mistaken_images(tmp_path):
    run = replace(made_up_run(AWKWARD, lead=1), folder=tmp_path)
    images = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None, None, None], (200, 300, 300, 1))
    page = Page(write_report(run, images, [f'/home/me/<u>"/{row}.jpg' for row in range(200)]))
    assert (tmp_path / "report.html").exists()
    for name in [*AWKWARD.level_names, *(name for path in AWKWARD.leaves for name in path), "<photos>"]:
        assert name in page.text
    assert not {"script", "i", "u", "photos", "link"} & {tag for tag, _ in page.tags}
    assert "/home/me" not in page.text
    links = [
        value for _, found in page.tags for name, value in found.items() if name.endswith(("src", "href"))
    ]
    assert all(link.startswith(("data:", "#")) for link in links)
    pictures = [found for tag, found in page.tags if tag == "img"]
    assert len(pictures) == 24
    for picture in pictures:
        shown = Image.open(io.BytesIO(base64.b64decode(picture["src"].partition(",")[2])))
        assert shown.size == (224, 224)
        assert picture["alt"][5:] == f"{shown.getpixel((0, 0))}.jpg"
    slots, _ = answer(AWKWARD, run.held_out.scores, level_scales=run.calibration.level_scales)
    exact = score(AWKWARD, run.held_out.labels, AWKWARD.to_ids(slots))["exact_match"]
    assert f"{exact:.1%}right at every level" in page.text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("taxonomy", "options", "expected"),
    [
        (random_taxonomy("even", 0, depth=1), {"epochs": 1, "calibrated": False}, "Not calibrated"),
        (random_taxonomy("ragged_several_parents", 0, depth=4), {"partial": 1}, "no labels at this level"),
        (
            Taxonomy.from_paths([("鳥", "雀"), ("鳥", "鷹")], ["類", "種"]),
            {"lead": 99, "count": 3},
            "None among",
        ),
    ],
)
def test_unusual_runs(tmp_path, taxonomy, options, expected):
    page = Page(write_report(made_up_run(taxonomy, **options), path=tmp_path / "page.html"))
    assert expected in page.text
    assert "nan" not in page.text.split() and "nan%" not in page.text


def test_a_run_without_held_out_images_says_so(tmp_path):
    run = replace(made_up_run(AWKWARD, calibrated=False), held_out=None)
    assert "No images were held out" in Page(write_report(run, path=tmp_path / "page.html")).text
    with pytest.raises(InputError, match="no folder"):
        write_report(run)


def test_classes_without_training_images_are_named(tmp_path):
    run = made_up_run(AWKWARD)
    assert "without training images" not in Page(write_report(run, path=tmp_path / "page.html")).text
    run = replace(run, held_out=None, leaves_without_images=[("<b>", "NA"), ("_", "{{ 7 * 7 }}")])
    text = Page(write_report(run, path=tmp_path / "page.html")).text
    assert "2 of the 5 leaves had no training image" in text
    assert "<b> > NA" in text and "_ > {{ 7 * 7 }}" in text


def test_images_of_another_split_are_refused(tmp_path):
    with pytest.raises(InputError, match="held out 200 images, but 3 images"):
        write_report(made_up_run(AWKWARD), np.zeros((3, 4, 4, 3), np.uint8), path=tmp_path / "page.html")


def test_findings_on_a_worked_example():
    taxonomy = Taxonomy.from_paths([("pet", "cat"), ("pet", "dog"), ("wild", "fox")])
    scores = {
        "level1": np.array([[9.0, 0], [9, 0], [9, 0], [0, 1], [9, 0], [0, 9]]),
        "level2": np.array([[0.0, 0, 1], [0, 5, 0], [0, 5, 0], [0, 0, 1], [0, 1, 0], [0, 0, 1]]),
    }
    scores["level2"][0, 0] = 0.5
    held_out = HeldOut("test", taxonomy.encode(["cat"] * 4 + ["dog", "fox"]), scores)
    review = Review(replace(made_up_run(taxonomy, calibrated=False), held_out=held_out))
    assert (review.metrics["exact_match"], review.score_baseline()["exact_match"]) == (3 / 6, 2 / 6)
    assert review.find_worst_leaves(5)[["class", "recall"]].to_numpy().tolist() == [["cat", 0.25]]
    assert review.count_confusions(1).to_numpy().tolist() == [["pet > cat", "pet > dog", 2, 0.5]]
    assert review.find_severest_mistakes(5)["severity"].to_dict() == {3: 2, 1: 1, 2: 1}
    assert review.find_severest_mistakes(1).index.tolist() == [3]


@pytest.mark.parametrize("name", ["flat_cnn", "b_cnn"])
def test_an_uncalibrated_run_is_reviewed_as_predict_answers(name, tmp_path):
    data = replace(small_data(), validation=None)
    options = {"backbone": "base_b", "width": 1 / 32, "epochs": 1, "validation": 0.0, "verbose": False}
    if name == "b_cnn":  # A flat model's level weights do not make a model flat.
        options["level_weights"] = [0] * (data.taxonomy.depth - 1) + [1]
    run = train(name, data, out=tmp_path, **options)
    answers = predict(tmp_path, data.test)
    levels = data.taxonomy.level_names
    confidence = answers[[f"{level}_confidence" for level in levels]].to_numpy()
    named = ~np.isnan(confidence)
    misread = replace(run, folder=None)
    misread.model = SimpleNamespace(flat=name != "flat_cnn")
    assert np.abs(Review(misread).answers.confidence - confidence)[named].max() > 1e-3
    reviews = [Review(run), Review(Run.open(tmp_path))]
    if name == "flat_cnn":
        (tmp_path / "model.keras").unlink()
        reviews.append(Review(Run.open(tmp_path)))
    for review in reviews:
        np.testing.assert_allclose(review.answers.confidence[named], confidence[named], atol=1e-5)
        assert data.taxonomy.names(review.predicted)[levels[-1]].tolist() == answers[levels[-1]].tolist()


def test_the_command_refuses_an_answer_file_before_it_loads_keras():
    code = (
        "import sys; from click.testing import CliRunner; from hier_zoo.cli import main; "
        "result = CliRunner().invoke(main, ['predict', 'run', 'a.jpg', '--out', 'b.jpg']); "
        "assert 'must end in' in result.output and 'keras' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_stored_run_is_reported_without_keras_or_pyplot(tmp_path):
    code = (
        "import sys; from hier_zoo import Run, figures; "
        "figures.write_report(Run.open(sys.argv[1]), path=sys.argv[2]); "
        "assert not {'keras', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    folder = Path(__file__).parent / "stored" / "format1_ba_cnn"
    subprocess.run([sys.executable, "-c", code, folder, tmp_path / "page.html"], check=True)
    exact = Run.open(folder).metrics["exact_match"]
    assert f"{exact:.1%}right at every level" in Page(tmp_path / "page.html").text
