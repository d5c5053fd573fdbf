import json

import numpy as np
import pytest
from random_trees import KINDS, random_scores, random_taxonomy

from hier_zoo import InputError, Taxonomy, score
from hier_zoo.calibration import Calibration, fit_calibration
from hier_zoo.decoding import Decoder, answer
from hier_zoo.metrics import calibration_error

CIFAR10 = Taxonomy.builtin("cifar10")


def drawn(taxonomy, scales, count, seed, spread=2.0):
    """Random scores, and labels drawn from the distribution that `scales` gives them."""
    rng = np.random.default_rng(seed)
    scores = random_scores(taxonomy, rng, count, spread)
    steps = zip(scales, scores.values(), taxonomy.leaf_slots.T, strict=True)
    totals = sum(scale * table[:, slots] for scale, table, slots in steps)
    return scores, taxonomy.leaf_paths[(totals + rng.gumbel(size=totals.shape)).argmax(axis=1)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unit", [1, 50])
def test_the_true_scales_are_recovered(kind, unit):
    taxonomy, scales = random_taxonomy(kind, 1, depth=3), unit * np.array([0.5, 1.5, 1.0])
    scores, labels = drawn(taxonomy, scales, 5000, 0, spread=2 / unit)
    labels[:1500, 1:] = -1
    labels[:100] = -1
    calibration = fit_calibration(taxonomy, scores, labels)
    np.testing.assert_allclose(calibration.level_scales, scales, rtol=0.12)
    assert calibration.images == 4900


@pytest.mark.parametrize("partial", [0, 4000])
def test_confidence_and_precision_hold_on_new_images(partial):
    scales = [1.0, 0.5, 1.0]
    scores, labels = drawn(CIFAR10, scales, 6000, 0)
    labels[:partial, 1:] = -1
    calibration = fit_calibration(CIFAR10, scores, labels)
    scores, labels = drawn(CIFAR10, scales, 20_000, 1)
    ids, confidence = Decoder(CIFAR10, calibration.level_scales).rank_paths(scores, 1)
    assert calibration_error(confidence[:, 0], (ids[:, 0] == labels).all(axis=1)) < 0.02
    for precision in (0.8, 0.9, 0.97):
        threshold = calibration.threshold(precision)
        slots, _ = answer(CIFAR10, scores, level_scales=calibration.level_scales, threshold=threshold)
        assert score(CIFAR10, labels, slots)["answer_precision"] == pytest.approx(precision, abs=0.015)
    assert calibration.threshold(0.3) == 0


@pytest.mark.parametrize("count", [1, 10, 1000])
def test_a_perfectly_separated_set_promises_no_more_than_its_size_allows(count):
    leaves = np.arange(count) % 10
    steps = zip(CIFAR10.slot_counts, CIFAR10.leaf_slots[leaves].T, strict=True)
    scores = [0.1 + 0.8 * np.eye(width)[slots] for width, slots in steps]
    calibration = fit_calibration(CIFAR10, scores, leaves)
    confidence = Decoder(CIFAR10, calibration.level_scales).rank_paths(scores, 1)[1]
    assert 1 - confidence.mean() == pytest.approx(0.9 / (count + 1), rel=0.3)
    with pytest.raises(InputError, match=f"out of reach.* {count:,} validation images"):
        calibration.threshold(0.9999)


def test_ten_images_switch_no_level_off():
    for seed in range(20):
        scales = fit_calibration(CIFAR10, *drawn(CIFAR10, [1, 1, 1], 10, seed)).level_scales
        assert 0.2 < min(scales) <= max(scales) < 5


@pytest.mark.filterwarnings("error")
def test_scores_that_say_nothing_give_chance_confidence():
    rng = np.random.default_rng(0)
    leaves = rng.integers(10, size=500)
    for spread in (0, 5):
        scores = random_scores(CIFAR10, rng, 500, spread)
        scales = fit_calibration(CIFAR10, scores, leaves).level_scales
        assert Decoder(CIFAR10, scales).rank_paths(scores, 1)[1].mean() == pytest.approx(0.1, abs=0.03)


def test_round_trip_through_json_is_exact_and_compact():
    calibration = fit_calibration(CIFAR10, *drawn(CIFAR10, [1, 1, 1], 3000, 0))
    text = json.dumps(calibration.to_dict())
    assert Calibration.from_dict(json.loads(text)) == calibration
    assert len(text) < 8000
    assert np.all(np.diff(calibration.precisions) > 0) and np.all(np.diff(calibration.thresholds) > 0)
    with pytest.raises(InputError, match="such as 0.95, not 95"):
        calibration.threshold(95)


def test_a_few_confident_mistakes_do_not_make_a_sharpened_model_timid():
    taxonomy, generator = Taxonomy.from_paths([(str(leaf),) for leaf in range(20)]), np.random.default_rng(0)
    logits = generator.normal(0, 8, (2000, 20))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)  # Drawn from their softmax.
    labels[:60] = logits[:60].argmin(axis=1)
    plain, sharp = (fit_calibration(taxonomy, [logits], labels, sharpens) for sharpens in (False, True))
    assert plain.level_scales[0] < 0.6 and 0.7 < sharp.level_scales[0] < 1.2
