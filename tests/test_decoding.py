import numpy as np
import pytest
from random_trees import KINDS, random_scores, random_taxonomy
from scipy.special import softmax

from hier_zoo import InputError, Taxonomy, decode, decoding, score
from hier_zoo.decoding import METHODS, Decoder, answer

PETS = Taxonomy.from_paths([("pet", "cat"), ("pet", "dog"), ("wild", "fox"), ("stone",)], ["group", "kind"])


def brute_force(taxonomy, levels, method, leaves):
    """The leaf id that a method picks among `leaves`, from one image's probabilities."""
    paths = {leaf: [at for at in taxonomy.leaf_paths[leaf] if at >= 0] for leaf in leaves}

    def probability(leaf, level):
        if len(levels[level]) == taxonomy.slot_counts[level]:
            return levels[level][taxonomy.leaf_slots[leaf, level]]
        own = min(level, len(paths[leaf]) - 1)
        return levels[own][paths[leaf][own]]

    def distance(one, other):
        return len(set(enumerate(paths[one])) ^ set(enumerate(paths[other])))

    steps = {leaf: [probability(leaf, level) for level in range(taxonomy.depth)] for leaf in leaves}
    weight = {leaf: np.prod(steps[leaf]) for leaf in leaves}
    merit = {
        "best_path": weight.get,
        "top_down": steps.get,
        "least_risk": lambda leaf: -sum(weight[other] * distance(leaf, other) for other in leaves),
    }
    return max(leaves, key=merit[method])


@pytest.mark.parametrize("method", ["best_path", "top_down", "least_risk"])
@pytest.mark.parametrize("kind", KINDS)
def test_decoders_equal_brute_force(kind, method, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_CELLS", 1)
    for seed in range(8):
        taxonomy, rng = random_taxonomy(kind, seed, depth=1 + seed // 2), np.random.default_rng(seed)
        widths = taxonomy.class_counts if seed % 2 else taxonomy.slot_counts
        levels = [rng.dirichlet(np.ones(width), 18) for width in widths]
        within = taxonomy.leaves[-1][:1] if seed % 3 == 0 else None
        leaves = [leaf for leaf, path in enumerate(taxonomy.leaves) if within in (None, path[:1])]
        expected = [brute_force(taxonomy, image, method, leaves) for image in zip(*levels, strict=True)]
        found = decode(taxonomy, levels, method, within=within)
        np.testing.assert_array_equal(found, taxonomy.leaf_paths[expected])


@pytest.mark.parametrize("kind", KINDS)
def test_independent_is_what_score_reads_from_scores(kind):
    taxonomy, rng = random_taxonomy(kind, 0, depth=4), np.random.default_rng(0)
    truth = rng.integers(taxonomy.num_leaves, size=200)
    for widths in (taxonomy.class_counts, taxonomy.slot_counts):
        levels = [rng.random((200, width)) for width in widths]
        from_ids = score(taxonomy, truth, decode(taxonomy, levels, "independent"))
        assert from_ids.items() <= score(taxonomy, truth, levels).items()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
def test_zeros_empty_batches_and_subtrees(method):
    certain = {"group": [[0, 1, 0]], "kind": [[0, 0, 1]]}
    assert decode(PETS, certain, method).tolist() == [[1, 2]]
    assert decode(PETS, certain, method, within="Pet").tolist() == [[0, 0]]
    assert decode(PETS, certain, method, within="stone").tolist() == [[2, -1]]
    assert decode(PETS, [np.zeros((0, 3))] * 2, method).shape == (0, 2)


def test_a_short_branch_gains_nothing_from_being_short():
    assert decode(PETS, [[[0.6, 0, 0.4]], [[0.5, 0.4, 0.1]]]).tolist() == [[0, 0]]
    assert decode(PETS, [[[0.3, 0, 0.7]], [[0.9, 0.1, 0]]]).tolist() == [[2, -1]]


@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_are_sums_over_paths(kind):
    taxonomy, scales = random_taxonomy(kind, 2, depth=4), [0.5, 2, 1, 3]
    scores = random_scores(taxonomy, np.random.default_rng(0), 50)
    steps = zip(scales, scores.values(), taxonomy.leaf_slots.T, strict=True)
    expected = softmax(sum(scale * table[:, slots].astype(float) for scale, table, slots in steps), axis=1)
    slots, probabilities = answer(taxonomy, scores, level_scales=scales)
    np.testing.assert_array_equal(slots, taxonomy.leaf_slots[expected.argmax(axis=1)])
    for level, table in enumerate(probabilities.values()):
        members = np.eye(table.shape[1])[taxonomy.leaf_slots[:, level]]
        np.testing.assert_allclose(table, expected @ members, atol=2e-6)
    ids, best = Decoder(taxonomy, scales).rank_paths(scores, 3)
    np.testing.assert_array_equal(ids, taxonomy.leaf_paths[np.argsort(-expected)[:, :3]])
    np.testing.assert_allclose(best, -np.sort(-expected)[:, :3], atol=2e-6)


def test_top_k_lists_every_path_when_there_are_fewer():
    found = decode(PETS, [[[0.5, 0.3, 0.2]], [[0.1, 0.3, 0.6]]], top_k=9)
    assert found.tolist() == [[[1, 2], [0, 1], [0, 0], [2, -1]]]


def test_backing_off_keeps_the_deepest_class_that_reaches_the_threshold():
    scores = {"group": np.zeros((1, 3)), "kind": np.log([[0.5, 0.3, 0.1, 0.1]])}
    found = [answer(PETS, scores, threshold=threshold)[0].tolist() for threshold in (0.4, 0.7, 0.9)]
    assert found == [[[0, 0]], [[0, -1]], [[-1, -1]]]


def test_a_large_tree_is_accurate_in_float32_and_no_parent_is_below_its_child():
    taxonomy = Taxonomy.from_paths(
        [[f"{leaf // 4**level}" for level in range(6, -1, -1)] for leaf in range(10_000)]
    )
    scores = random_scores(taxonomy, np.random.default_rng(0), 8, spread=0.01)
    scores = {name: table + 8 for name, table in scores.items()}
    found = list(answer(taxonomy, scores, level_scales=[80] * 7)[1].values())
    exact = decoding.PathScores(taxonomy, [table.astype(float) for table in scores.values()], [80] * 7)
    for level in range(7):
        np.testing.assert_allclose(found[level], exact.slot_probabilities[level].T, atol=1e-6)
        assert level == 0 or np.all(found[level] <= found[level - 1][:, taxonomy.parents[level][:, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "bestpath"}, "Did you mean 'best_path'"),
        ({"within": "fish"}, "'fish' is not in the taxonomy"),
        ({"top_k": 0}, "at least 1"),
        ({"top_k": 2, "method": "top_down"}, "needs method='best_path'"),
        ({"probabilities": [[[-1, 2, 0]]] * 2}, "softmax"),
        ({"probabilities": np.ones((2, 3))}, "one table of scores per level"),
    ],
)
def test_unusable_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        decode(PETS, **{"probabilities": [np.ones((1, 3))] * 2, **options})


@pytest.mark.both_backends
@pytest.mark.parametrize("kind", ["ragged", "ragged_several_parents"])
def test_answer_in_a_graph_equals_numpy(kind):
    import keras

    taxonomy = random_taxonomy(kind, 3, depth=3)
    options = {"level_scales": (0.5, 2.0, 1.0), "threshold": 0.6}
    cases = [{"method": method, **options} for method in METHODS] + [{"within": taxonomy.leaves[0][:1]}]

    def traced(scores):
        return [answer(taxonomy, scores, xp=keras.ops, **case) for case in cases]

    if keras.backend.backend() == "jax":
        import jax

        traced = jax.jit(traced)
    else:
        import tensorflow as tf

        widths = zip(taxonomy.level_names, taxonomy.slot_counts, strict=True)
        traced = tf.function(traced, [{name: tf.TensorSpec((None, width)) for name, width in widths}])
    for count in (1, 40):
        scores = random_scores(taxonomy, np.random.default_rng(count), count)
        for case, (slots, probabilities) in zip(cases, traced(scores), strict=True):
            expected_slots, expected = answer(taxonomy, scores, **case)
            np.testing.assert_array_equal(slots, expected_slots, strict=False)
            for name, table in expected.items():
                np.testing.assert_allclose(probabilities[name], table, atol=1e-6)
