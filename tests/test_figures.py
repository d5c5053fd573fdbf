from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from made_up_runs import AWKWARD, made_up_run
from matplotlib.colors import to_rgb
from random_trees import random_taxonomy
from threadpoolctl import threadpool_limits

import hier_zoo
from hier_zoo import InputError, Taxonomy, figures
from hier_zoo.reporting.canvas import RED, as_svg
from hier_zoo.runs import HeldOut

IMAGES = np.random.default_rng(0).integers(256, size=(10, 16, 16, 3), dtype=np.uint8)
LEAF_IDS = np.arange(10) % AWKWARD.num_leaves


def texts(figure):
    return {element.text for element in ElementTree.fromstring(as_svg(figure)).iterfind(".//{*}text")}


@pytest.fixture(scope="module")
def model():
    import keras

    keras.utils.set_random_seed(0)
    return hier_zoo.build("ba_cnn", AWKWARD, input_shape=(16, 16, 3), backbone="base_b", width=0.06)


def test_names_are_drawn_as_typed():
    run = made_up_run(AWKWARD)
    tree = figures.predicted_tree(run)
    assert {name for path in AWKWARD.leaves for name in path} | set(AWKWARD.level_names) <= texts(tree)
    assert tree._repr_png_().startswith(b"\x89PNG")
    assert set(AWKWARD.level_names) <= texts(figures.curves(run)) & texts(figures.attention_over_epochs(run))


def test_the_tree_marks_inconsistent_pairs_and_weighs_by_count():
    taxonomy = Taxonomy.from_paths([("pet", "cat"), ("wild", "fox")])
    scores = {"level1": np.eye(2)[[0, 0, 0, 0]], "level2": np.eye(2)[[0, 0, 0, 1]]}
    run = replace(made_up_run(taxonomy), held_out=HeldOut("test", taxonomy.encode([0] * 4), scores))
    (axes,) = figures.predicted_tree(run).axes
    (*_, usual_opacity), (*odd_hue, odd_opacity) = axes.collections[1].get_colors()
    assert tuple(odd_hue) == to_rgb(RED) and odd_opacity < usual_opacity == 1
    assert axes.collections[1].get_segments()[1].tolist() == [[0, 0], [1, 1]]
    assert axes.get_title() == "ba_cnn: consistency 75.0%"
    assert figures.predicted_tree(run, "best_path").axes[0].get_title().endswith("100.0%")


@pytest.mark.parametrize(("kind", "depth"), [("even", 1), ("ragged_several_parents", 4)])
def test_other_shapes_of_tree_show_every_class(kind, depth):
    taxonomy = random_taxonomy(kind, 0, depth)
    (axes,) = figures.predicted_tree(made_up_run(taxonomy)).axes
    assert len({text.xy for text in axes.texts}) == sum(taxonomy.class_counts)


def test_a_large_tree_names_its_larger_classes_where_names_would_overlap():
    sizes = {"beetles": 600, "stylops": 1, "fleas": 3, "moths": 600}
    taxonomy = Taxonomy.from_paths(
        (order, f"{order}{n}") for order, size in sizes.items() for n in range(size)
    )
    (axes,) = figures.predicted_tree(made_up_run(taxonomy)).axes
    assert {text.get_text() for text in axes.texts} == {"beetles", "fleas", "moths"}


def test_width_curves_split_by_other_options_and_average_seeds():
    base = made_up_run(AWKWARD, calibrated=False)

    def run(value, **options):
        return replace(base, settings=base.settings | {"options": options}, metrics={"exact_match": value})

    cases = [(0.2, 64, 8), (0.4, 64, 8), (0.1, 16, 8), (0.9, 16, 32)]
    runs = [run(value, branch_units=width, attention_units=units) for value, width, units in cases]
    small, large = figures.accuracy_against_width(runs).axes[0].lines
    np.testing.assert_allclose(small.get_xydata(), [[16, 0.1], [64, 0.3]])
    assert large.get_label() == "ba_cnn, attention_units=32"
    with pytest.raises(InputError, match="must set width"):
        figures.accuracy_against_width(runs, option="width")


def test_a_run_without_attention_or_held_out_images_is_named():
    run = made_up_run(AWKWARD, calibrated=False)
    with pytest.raises(InputError, match="no attention"):
        figures.attention_over_epochs(replace(run, history=run.history[["epoch"]]))
    with pytest.raises(InputError, match="no held-out"):
        figures.predicted_tree(replace(run, held_out=None))


@pytest.mark.both_backends
def test_gradients_equal_finite_differences():
    import keras

    from hier_zoo.inference.probes import compute_gradients
    from hier_zoo.models.model import HierarchicalModel

    keras.utils.set_random_seed(0)
    images = keras.Input((16, 16, 3))
    hidden = keras.layers.Dense(8, "tanh")(keras.layers.Flatten()(images / 255))
    widths = zip(AWKWARD.level_names, AWKWARD.slot_counts, strict=True)
    smooth = HierarchicalModel(
        images, {name: keras.layers.Dense(n)(hidden) for name, n in widths}, taxonomy=AWKWARD
    )
    pixels, slots = IMAGES[:3].astype(np.float32), AWKWARD.leaf_slots[[0, 2, 3]]
    step = np.random.default_rng(1).normal(size=pixels.shape).astype(np.float32)
    above, below = smooth(pixels + step), smooth(pixels - step)
    for level, (name, gradient) in enumerate(compute_gradients(smooth, pixels, slots).items()):
        change = np.asarray(above[name] - below[name])[np.arange(3), slots[:, level]] / 2
        np.testing.assert_allclose((gradient * step).sum(axis=(1, 2, 3)), change, atol=1e-5)


@pytest.mark.both_backends
def test_attention_by_class_shows_each_class_its_own_mean(model):
    from hier_zoo.inference.probes import compute_attention

    figure = figures.attention_by_class(model, IMAGES, LEAF_IDS, classes=["=1+1", "NA"])
    expected = compute_attention(model, IMAGES)[LEAF_IDS < 2].mean(axis=0)
    drawn = [[bars[0].get_width() for bars in axes.containers] for axes in figure.axes]
    np.testing.assert_allclose(drawn, expected, atol=1e-6)
    assert {"=1+1", "NA"} <= texts(figure)
    with pytest.raises(InputError, match="no images of the classes .'NA'"):
        figures.attention_by_class(model, IMAGES[:1], LEAF_IDS[:1], classes="NA")


def test_activation_maps_and_tsne_have_a_panel_per_level(model):
    import sklearn.manifold  # noqa: F401  Only a library that is loaded can have its threads limited.

    panels = figures.activation_maps(model, IMAGES[:2]).axes
    assert len(panels) == 2 * 4 and panels[2].images[1].get_array().max() == 1
    assert panels[2].get_title() in AWKWARD.classes["$top$ level"]
    with threadpool_limits(1):  # Threads that wait for each other crawl on a busy machine.
        figure = figures.tsne(model, IMAGES, LEAF_IDS)
    assert [len(axes.collections[1].get_offsets()) for axes in figure.axes] == [10, 10, 6]
    assert {"$x$", "_", *AWKWARD.level_names} <= texts(figure)


def test_parameters_are_those_of_the_built_models():
    options = {"input_shape": (16, 16, 3), "backbone": "base_b", "width": 0.06}
    (line,) = figures.parameters_against_width(AWKWARD, ["flat_cnn"], [8], **options).axes[0].lines
    weights = hier_zoo.build("flat_cnn", AWKWARD, branch_units=8, **options).trainable_weights
    assert line.get_xydata().tolist() == [[8, sum(weight.numpy().size for weight in weights)]]
