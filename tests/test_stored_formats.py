"""Runs saved by released versions, which every later one must open. Never regenerate these folders."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from small_models import RAGGED, assert_scores_close, small_data

import hier_zoo
from hier_zoo.inference.prediction import raw_scores

STORED = Path(__file__).parent / "stored"


@pytest.mark.both_backends
@pytest.mark.parametrize("name", ["format1_ba_cnn", "format1_ht_capsnet", "format1_b_cnn"])
def test_a_stored_run_opens_whole_and_scores_as_it_did(name):
    run = hier_zoo.Run.open(STORED / name)
    assert run.taxonomy == run.model.taxonomy == RAGGED
    assert run.calibration is not None and run.calibration == run.model.calibration
    assert len(run.history) == run.settings["recipe"]["epochs"]
    scores = raw_scores(run.model, np.load(STORED / "test_images.npy"))
    assert_scores_close(scores, run.held_out.scores, 1e-4)


def test_a_stored_checkpoint_resumes_to_the_run_that_its_version_finished(tmp_path):
    folder = shutil.copytree(STORED / "format1_b_cnn_unfinished", tmp_path / "run")
    options = {"backbone": "base_b", "width": 1 / 32, "branch_units": 6, "dropout": 0.0, "dtype": "float32"}
    recipe = hier_zoo.Recipe(epochs=4, batch_size=12, optimizer="sgd", learning_rate=0.02, options=options)
    resumed = hier_zoo.train("b_cnn", small_data(), recipe, folder, verbose=False)
    finished = hier_zoo.Run.open(STORED / "format1_b_cnn")
    np.testing.assert_allclose(resumed.history["loss"], finished.history["loss"], rtol=3e-3)
    assert resumed.history["seconds"][:2].tolist() == pytest.approx(finished.history["seconds"][:2].tolist())
