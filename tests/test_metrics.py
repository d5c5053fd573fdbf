from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from random_trees import KINDS, random_labels, random_scores, random_taxonomy

from hier_zoo import InputError, Taxonomy, metrics, score
from hier_zoo.metrics import counts

PETS = Taxonomy.from_paths(
    [("Cat", "Sphynx"), ("Cat", "Toyger"), ("Dog", "Beagle")]
    + [("Dog", "Poodle", size) for size in ("Standard", "Miniature", "Toy")],
    ["kind", "breed", "size"],
)
TRUTH = ["Cat/Toyger", "Dog/Beagle", "Cat/Sphynx", "Dog/Poodle/Toy", "Dog/Poodle/Toy"]
PREDICTED = ["Cat/Toyger", "Dog/Sphynx", "Cat/Toyger", "Dog/Toyger", "Dog/Beagle/Toy"]


def paths(labels):
    return [tuple(label.split("/")) for label in labels]


def padded(labels):
    return np.array([(*path, "")[:3] for path in paths(labels)])


def assert_scores(found, **expected):
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    "form",
    [
        paths,
        lambda labels: [label.replace("/", " > ") for label in labels],
        padded,
        lambda labels: np.char.encode(padded(labels)),
        lambda labels: pd.DataFrame(
            PETS.encode(paths(labels), paths_only=False), columns=PETS.level_names
        ).astype("category"),
        lambda labels: pd.DataFrame(padded(labels), columns=PETS.level_names).assign(kind_confidence=0.5),
    ],
)
def test_worked_example_of_the_ba_cnn_paper(form):
    found = score(PETS, form(TRUTH), form(PREDICTED))
    assert_scores(found, h_precision=7 / 11, h_recall=7 / 12, exact_match=0.2, consistency=0.4)
    assert_scores(found, accuracy_kind=1, accuracy_breed=0.2, accuracy_size=0.5, h_f1=14 / 23)


def test_golden_values_of_the_ht_capsnet_code():
    golden = np.load(Path(__file__).parent / "golden" / "metrics_small.npz")
    middle = golden["level3_taxonomy"].argmax(axis=0)
    ids = np.column_stack([golden["level2_taxonomy"].argmax(axis=0)[middle], middle, np.arange(len(middle))])
    taxonomy = Taxonomy(ids.astype(str).tolist(), ids, ["a", "b", "c"])
    truth = np.column_stack([golden[f"level{level}_true"] for level in (1, 2, 3)])
    scores = [golden[f"level{level}_scores"] for level in (1, 2, 3)]
    found = score(taxonomy, truth, scores, "per_image") | metrics.mean_average_precision(
        taxonomy, truth, scores
    )
    scalars = [name for name in golden if golden[name].ndim == 0]
    assert len(scalars) == 13
    for name in scalars:
        assert found[name] == pytest.approx(golden[name], abs=1e-6), name
    for ours, theirs in [("accuracy", "accuracy"), ("top2_accuracy", "accuracy_top2"), ("map", "map")]:
        assert [found[f"{ours}_{level}"] for level in "abc"] == pytest.approx(
            golden[f"level_{theirs}"], abs=1e-6
        )


def by_sets(taxonomy, truth, predicted, convention):
    """The definitions, one image at a time."""
    whole = [
        [(level, at) for level, at in enumerate(path) if at >= 0] for path in taxonomy.leaf_paths.tolist()
    ]
    parents = {}
    for path in whole:
        for parent, child in zip([None, *path], path, strict=False):
            parents.setdefault(child, set()).add(parent)
    rows, consistent = [], []
    for true_ids, predicted_ids in zip(truth.tolist(), predicted.tolist(), strict=True):
        true = [(level, at) for level, at in enumerate(true_ids) if at >= 0]
        guess = {(level, at) for level, at in enumerate(predicted_ids) if at >= 0}
        consistent.append(
            all(
                parents[node] & {None, *guess} or (len(parents[node]) > 1 and predicted_ids[node[0] - 1] < 0)
                for node in guess
            )
        )
        scored = taxonomy.depth if true in whole else len(true)
        exact = {node for node in guess if node[0] < scored} == set(true)
        for _ in range(taxonomy.depth if convention == "per_image" else 0):
            guess |= {min(parents[node]) for node in guess if len(parents[node]) == 1} - {None}
        guess = {node for node in guess if node[0] < scored}
        if true:
            rows.append((len(guess & set(true)), len(guess), len(true), exact))
    hits, size, true_size, exact = np.array(rows, float).T
    expected = {"exact_match": exact.mean(), "consistency": np.mean([bool(flag) for flag in consistent])}
    if convention == "pooled":
        precision, recall = hits.sum() / size.sum(), hits.sum() / true_size.sum()
        f1 = 2 * precision * recall / (precision + recall)
    else:
        precision, recall = np.mean(hits[size > 0] / size[size > 0]), np.mean(hits / true_size)
        f1 = np.mean(2 * hits / (size + true_size))
    return expected | {"h_precision": precision, "h_recall": recall, "h_f1": f1}


@pytest.mark.parametrize("convention", counts.CONVENTIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_metrics_equal_their_definitions(kind, convention, monkeypatch):
    monkeypatch.setattr(metrics.scoring, "BLOCK_ROWS", 64)
    for seed in range(10):
        taxonomy, rng = random_taxonomy(kind, seed), np.random.default_rng(seed)
        truth, other = random_labels(taxonomy, rng, 150), random_labels(taxonomy, rng, 150)
        predicted = np.where(rng.random(truth.shape) < 0.6, truth, other)
        found = score(taxonomy, truth, predicted, convention)
        assert_scores(found, **by_sets(taxonomy, truth, predicted, convention))


@pytest.mark.parametrize("kind", ["even", "ragged"])
def test_answers_are_judged_by_their_common_ancestor(kind):
    taxonomy, rng = random_taxonomy(kind, 1, depth=4), np.random.default_rng(0)
    truth, predicted = random_labels(taxonomy, rng, 300), random_labels(taxonomy, rng, 300)
    shared = ((truth == predicted) & (truth >= 0)).sum(axis=1)
    true_depth, depth = (truth >= 0).sum(axis=1), (predicted >= 0).sum(axis=1)
    wrong, given = shared < np.minimum(true_depth, depth), (true_depth > 0) & (depth > 0)
    assert_scores(
        score(taxonomy, truth, predicted),
        mistake_severity=(true_depth - shared)[wrong].mean(),
        answer_precision=1 - wrong[given].mean(),
        answer_depth=depth.mean(),
    )


def test_an_inconsistent_answer_is_its_deepest_class():
    found = score(PETS, ["Toy", "Beagle"], [("Cat", "Beagle", "Toy"), ("Dog", "Sphynx")])
    assert_scores(found, answer_precision=0.5, mistake_severity=2, answered_at_leaf=1)


def test_a_leaf_is_scored_below_its_level_and_an_inner_node_is_not():
    assert_scores(score(PETS, ["Poodle"], ["Toy"]), exact_match=1, h_precision=1, accuracy_size=0)
    assert_scores(score(PETS, ["Beagle"], [("Dog", "Beagle", "Toy")]), exact_match=0, h_precision=2 / 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("convention", counts.CONVENTIONS)
def test_empty_answers(convention):
    assert_scores(
        score(PETS, ["Toy"], [""], convention), h_precision=0, h_f1=0, consistency=1, answer_depth=0
    )
    found = score(PETS, ["Toy", "Toy"], ["", "Poodle"], convention)
    assert_scores(found, h_precision=1, h_recall=1 / 3, answer_precision=1, answered_at_leaf=0)


def test_either_parent_is_consistent():
    shop = Taxonomy.from_paths([("men", "shoes"), ("women", "shoes"), ("kids", "toys")], several_parents=True)
    predicted = [("men", "shoes"), ("women", "shoes"), ("kids", "shoes")]
    assert_scores(score(shop, ["shoes"] * 3, predicted), consistency=2 / 3, accuracy_level2=1)
    assert_scores(score(shop, [("", "shoes")], ["shoes"]), consistency=1, exact_match=1)


def test_scores_without_carried_slots_end_at_a_leaf():
    scores = {"size": [[0.1, 0.2, 0.7]], "breed": [[0.1, 0.1, 0.7, 0.1]], "kind": [[0.2, 0.8]]}
    assert_scores(score(PETS, ["Beagle"], scores), exact_match=1, consistency=1, harmonic_accuracy_top1=1)


def test_tied_scores_do_not_all_rank_first():
    flat = Taxonomy.from_paths([(str(name),) for name in range(10)])
    found = score(flat, np.arange(10), [np.zeros((10, 10))])
    assert_scores(found, accuracy_level1=0.1, harmonic_accuracy_top2=0.2, top5_accuracy_level1=0.5)


def test_per_class_table_and_macro_accuracy_match_scikit_learn():
    from sklearn.metrics import balanced_accuracy_score, precision_recall_fscore_support

    taxonomy, rng = Taxonomy.builtin("cifar10"), np.random.default_rng(0)
    truth, predicted = rng.integers(10, size=(2, 400))
    leaf = taxonomy.level_names[-1]
    table = metrics.per_class(taxonomy, truth, predicted).query("level == @leaf")
    expected = np.transpose(precision_recall_fscore_support(truth, predicted))
    np.testing.assert_allclose(table[["precision", "recall", "f1", "images"]], expected)
    assert table["path"].tolist() == [" > ".join(path) for path in taxonomy.leaves]
    macro = score(taxonomy, truth, predicted)[f"macro_accuracy_{leaf}"]
    assert macro == pytest.approx(balanced_accuracy_score(truth, predicted))


def test_correctness_by_depth():
    table = metrics.correctness_by_depth(PETS, ["Toy"] * 5, ["", "Dog", "Cat", "Toy", "Toy"])
    assert table["answers"].tolist() == [1, 2, 0, 2]
    np.testing.assert_array_equal(table["precision"], [np.nan, 0.5, np.nan, 1])


def test_calibration_error_weighs_bins_by_size():
    error = metrics.calibration_error([1.0, 0.95, 0.95, 0.3], [True, True, False, True])
    assert error == pytest.approx((abs(2.9 - 2) + 0.7) / 4)


@pytest.mark.parametrize(
    ("truth", "prediction", "message"),
    [
        ([0, 1], [0], "2 labels but 1 predictions"),
        ([], [], "nothing to score"),
        ([-1], [0], "nothing to score"),
        ([0], [6], "out of range"),
        (["Dog > Sphynx"], [0], "not in the taxonomy"),
        ([0], {"kind": np.ones((1, 2))}, "lack the levels"),
        ([0], [np.ones((1, 2)), np.ones((1, 4)), np.ones((1, 4))], "3 or 6 columns"),
        ([0], [np.full((1, 2), np.nan), np.ones((1, 4)), np.ones((1, 3))], "NaN"),
    ],
)
def test_unusable_input_is_named(truth, prediction, message):
    with pytest.raises(InputError, match=message):
        score(PETS, truth, prediction)


@pytest.mark.both_backends
@pytest.mark.parametrize("kind", ["ragged", "ragged_several_parents"])
def test_counts_compile_with_xla_and_equal_score(kind):
    import keras

    taxonomy, rng = random_taxonomy(kind, 3, depth=4), np.random.default_rng(0)
    truth, scores = random_labels(taxonomy, rng, 200), random_scores(taxonomy, rng, 200)

    def compiled(true_slots, predicted_slots):
        found = counts.example_counts(taxonomy, true_slots, predicted_slots, keras.ops)
        assert list(found) == counts.count_names(taxonomy)
        totals = {name: keras.ops.sum(values) for name, values in found.items()}
        return {name: counts.summarise(taxonomy, totals, name, keras.ops) for name in counts.CONVENTIONS}

    if keras.backend.backend() == "jax":
        import jax

        compiled = jax.jit(compiled)
    else:
        import tensorflow as tf

        compiled = tf.function(compiled, [tf.TensorSpec((None, 4), tf.int32)] * 2, jit_compile=True)
    predicted = np.column_stack([table.argmax(axis=1) for table in scores.values()]).astype(np.int32)
    for convention, found in compiled(taxonomy.to_slots(truth), predicted).items():
        expected = score(taxonomy, truth, scores, convention)
        for name, value in found.items():
            assert float(value) == pytest.approx(expected[name], abs=1e-6), name
