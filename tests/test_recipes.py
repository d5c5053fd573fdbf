import numpy as np
import pytest

from hier_zoo import InputError, Recipe, recipes
from hier_zoo.recipes import level_weights


def paper(model, dataset, family="cnn"):
    return recipes.make_recipe(
        "paper", recipes.Job(model, family, dataset, 50_000, (32, 32, 3), {}, gpu=True)
    )


@pytest.mark.parametrize(
    ("dataset", "stages", "changes"),
    [
        ("cifar10", {0.003: 43, 0.0005: 10, 0.0001: 7}, [11, 21, 31]),
        ("cifar100", {0.001: 56, 0.0002: 15, 0.00005: 9}, [11, 21, 31]),
        ("fashion_mnist", {0.001: 43, 0.0002: 10, 0.00005: 7}, [16, 26, 36]),
    ],
)
def test_ba_cnn_paper_schedules(dataset, stages, changes):
    recipe = paper("ba_cnn", dataset)
    expected = np.repeat(list(stages), list(stages.values()))
    np.testing.assert_allclose(recipe.learning_rates(7), expected.repeat(7), rtol=1e-6)
    weights = np.array(
        [level_weights.branch_training(3, e, recipe.bt_changes()) for e in range(recipe.epochs)]
    )
    assert (np.flatnonzero(np.diff(weights, axis=0).any(axis=1)) + 1).tolist() == changes
    assert (recipe.options.get("weights") == "imagenet") == recipe.standardize == (dataset != "fashion_mnist")


def test_ht_capsnet_paper_schedule():
    recipe = paper("ht_capsnet", "cub200", "capsule")
    expected = [0.001 * 0.95 ** max(0, epoch - 10) for epoch in range(200)]
    np.testing.assert_allclose(recipe.learning_rates(1), expected, rtol=1e-6)
    assert (recipe.batch_size, recipe.mixup, recipe.level_weights) == (32, 0.2, "dynamic")


@pytest.mark.parametrize("depth", range(1, 9))
def test_branch_training_visits_every_level_at_any_depth(depth):
    weights = np.array([level_weights.branch_training(depth, epoch, (11, 21, 31)) for epoch in range(60)])
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert list(dict.fromkeys(weights.argmax(axis=1))) == list(range(depth))
    assert weights[31:, -1].min() == 1


def test_dynamic_weights_follow_the_papers_equation_and_rest_without_errors():
    start = level_weights.by_size([2, 7, 10])
    np.testing.assert_allclose(start, [0.447, 0.316, 0.237], atol=5e-4)
    weights = level_weights.by_error(start, np.array([0.99, 0.95, 0.92]), start)
    np.testing.assert_allclose(weights, [0.114, 0.403, 0.483], atol=5e-4)
    np.testing.assert_array_equal(level_weights.by_error(start, np.ones(3), weights), weights)


@pytest.mark.parametrize(
    "bad", [{"epochs": 0}, {"epochs": 1.5}, {"optimizer": "lion"}, {"shift": 4}, {"flip": "no"}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Recipe(**bad)
