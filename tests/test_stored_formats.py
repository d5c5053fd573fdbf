"""Runs saved by released versions, which every later one must open. Never regenerate these folders."""

from pathlib import Path

import numpy as np
import pytest
from small_models import RAGGED, assert_scores_close

import hier_zoo
from hier_zoo.prediction import raw_scores

STORED = Path(__file__).parent / "stored"


@pytest.mark.both_backends
@pytest.mark.parametrize("name", ["format1_ba_cnn", "format1_ht_capsnet"])
def test_a_stored_run_opens_whole_and_scores_as_it_did(name):
    run = hier_zoo.Run.open(STORED / name)
    assert run.taxonomy == run.model.taxonomy == RAGGED
    assert run.calibration is not None and run.calibration == run.model.calibration
    assert len(run.history) == run.settings["recipe"]["epochs"]
    scores = raw_scores(run.model, np.load(STORED / "test_images.npy"))
    assert_scores_close(scores, run.held_out.scores, 1e-4)
