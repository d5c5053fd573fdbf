"""Plots of tables and arrays. `hier_zoo.figures` draws them from runs."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from hier_zoo.metrics import calibration_error, reliability
from hier_zoo.metrics.counts import is_edge
from hier_zoo.reporting.canvas import BLUE, GREY, RED, Plot, make_panels, pick_colours, shorten, styled
from hier_zoo.taxonomy import Taxonomy

MOST_TREE_LABELS = 120
MOST_LEGEND_ENTRIES = 20


@styled
def draw_curves(history: pd.DataFrame, level_names: Sequence[str]) -> Plot:
    """Draws loss, accuracy per level and whole-path metrics over the epochs."""
    figure, ((loss, levels, paths),) = make_panels(1, 3, (3.6, 3.2 + 0.09 * len(level_names)))
    _plot_history(loss, history, {"training": "loss"}, "Training loss")
    _plot_history(levels, history, {name: f"accuracy_{name}" for name in level_names}, "Accuracy")
    _plot_history(paths, history, {"exact match": "exact_match", "consistency": "consistency"}, "Whole paths")
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "ncols": 2}
    for axes in (levels, paths):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _add_legend(axes, axes.lines, **below)
    if "val_exact_match" in history:
        keys = [Line2D([], [], color=GREY), Line2D([], [], color=GREY, linestyle="--")]
        loss.legend(keys, ["training", "validation"], **below)
    return figure


@styled
def draw_attention_over_epochs(histories: Mapping[str, pd.DataFrame], level_names: Sequence[str]) -> Plot:
    """Draws the mean weight that each level gives each branch: a row per run, a panel per level."""
    figure, grid = make_panels(len(histories), len(level_names), (3.2, 2.7), sharey=True)
    for row, (run_name, history) in zip(grid, histories.items(), strict=True):
        for target, (axes, name) in enumerate(zip(row, level_names, strict=True), start=1):
            columns = {source: f"attention_{target}_{at}" for at, source in enumerate(level_names, start=1)}
            _plot_history(axes, history, columns, f"Attention of {shorten(name)}")
            axes.set_ylim(-0.02, 1.02)
        row[0].set_ylabel(f"{run_name}\nmean weight")
    _add_legend(figure, grid[0, 0].lines, title="Branch", loc="outside right upper")
    return figure


@styled
def draw_attention_by_class(weights: Mapping[str, np.ndarray], level_names: Sequence[str]) -> Plot:
    """Draws a panel per level and a bar per class, from each class's `(level, branch)` mean weights."""
    figure, (row,) = make_panels(1, len(level_names), (3.2, 1.1 + 0.24 * len(weights)), sharey=True)
    table = np.stack(list(weights.values()))
    positions = np.arange(len(weights))
    starts = table.cumsum(axis=2) - table
    for target, axes in enumerate(row):
        bars = [
            axes.barh(positions, table[:, target, source], left=starts[:, target, source], color=colour)
            for source, colour in enumerate(pick_colours(len(level_names)))
        ]
        axes.set(title=f"Attention of {shorten(level_names[target])}", xlabel="mean weight", xlim=(0, 1))
    row[0].set_yticks(positions, map(shorten, weights))
    row[0].set_ylim(len(weights) - 0.5, -0.5)
    figure.legend(bars, list(map(shorten, level_names)), title="Branch", loc="outside right upper")
    return figure


@styled
def draw_predicted_tree(taxonomy: Taxonomy, predicted_ids: np.ndarray, title: str) -> Plot:
    """Draws the classes in columns, joined as predicted: the more often, the more opaque."""
    heights = _place_classes(taxonomy)
    tall = 1.4 + 0.17 * np.clip(taxonomy.num_leaves, 12, MOST_TREE_LABELS)
    longest = max(len(shorten(name)) for names in taxonomy.classes.values() for name in names)
    wide = max(5, (1.7 + 0.06 * longest) * taxonomy.depth)
    figure, ((axes,),) = make_panels(1, 1, (wide, tall))

    def join(level: int, parents: np.ndarray, children: np.ndarray, **look: Any) -> None:
        ends = np.column_stack([heights[level - 1][parents], heights[level][children]])
        segments = np.stack([np.broadcast_to([level - 1, level], ends.shape), ends], axis=2)
        axes.add_collection(LineCollection(list(segments), **look))

    for level in range(1, taxonomy.depth):
        parents, children, _ = _count_pairs(taxonomy.leaf_paths, level)
        # Thousands of lines would merge into a grey wall that hides the predictions.
        strength = min(1.0, 2 * MOST_TREE_LABELS / max(1, len(children)))
        join(level, parents, children, colors=GREY, linewidths=0.5, linestyles=":", alpha=strength)
        parents, children, counts = _count_pairs(predicted_ids, level)
        hues = np.where(is_edge(taxonomy, level, parents, children)[:, None], to_rgb(BLUE), to_rgb(RED))
        # The floor keeps a pair that was predicted once visible.
        opacity = 0.12 + 0.88 * counts / counts.max(initial=1)
        join(level, parents, children, colors=np.column_stack([hues, opacity]), linewidths=1.6)
    backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    for level, names in enumerate(taxonomy.classes.values()):
        axes.plot(np.full(len(names), level), heights[level], "o", color="#333", markersize=3)
        if len(names) > MOST_TREE_LABELS:
            continue
        is_last = level == taxonomy.depth - 1
        place = {"xytext": (5 if is_last else -5, 0), "ha": "left" if is_last else "right", "va": "center"}
        for at in _choose_labelled(taxonomy, level, heights[level]):
            point = (level, heights[level][at])
            axes.annotate(shorten(names[at]), point, textcoords="offset points", bbox=backing, **place)
    axes.set(title=title, xlim=(-0.5, taxonomy.depth - 0.5), yticks=[])
    axes.set_ylim(taxonomy.num_leaves, -1)
    axes.set_xticks(range(taxonomy.depth), map(shorten, taxonomy.level_names))
    axes.spines[:].set_visible(False)
    keys = [Line2D([], [], color=BLUE), Line2D([], [], color=RED), Line2D([], [], color=GREY, linestyle=":")]
    labels = ["in the taxonomy", "not in it", "never predicted"]
    figure.legend(keys, labels, loc="outside lower center", ncols=3)
    return figure


@styled
def draw_against_width(table: pd.DataFrame, width_name: str, value_name: str) -> Plot:
    """Draws a line per `curve` through the mean `value` at each `width`; bars are standard deviations."""
    figure, ((axes,),) = make_panels(1, 1, (5.6 + 0.07 * table["curve"].str.len().max(), 3.8))
    groups = table.groupby("curve", sort=False)
    for (name, rows), colour, marker in zip(groups, pick_colours(len(groups)), cycle("os^Dv+x")):
        values = rows.groupby("width")["value"]
        mean = values.mean()
        spread = values.std().fillna(0)
        axes.plot(mean.index, mean, color=colour, marker=marker, fillstyle="none", label=name)
        axes.vlines(mean.index, mean - spread, mean + spread, color=colour)
    widths = sorted(set(table["width"]))
    axes.set_xscale("log")
    axes.set_xticks(widths, [f"{width:g}" for width in widths])
    axes.minorticks_off()
    axes.set(xlabel=width_name, ylabel=value_name)
    if table["value"].max() > 1000:
        axes.yaxis.set_major_formatter(EngFormatter())
    axes.grid(alpha=0.25)
    figure.legend(axes.lines, list(table["curve"].unique()), loc="outside right upper")
    return figure


@styled
def draw_activation_maps(
    images: np.ndarray, maps: Mapping[str, np.ndarray], names: Mapping[str, np.ndarray]
) -> Plot:
    """Draws a column per image: itself, then each level's `(n, height, width)` map with its class."""
    figure, grid = make_panels(1 + len(maps), len(images), (1.6, 1.7))
    for at, column in enumerate(grid.T):
        column[0].imshow(images[at].astype(np.uint8).squeeze(), cmap="gray", vmin=0, vmax=255)
        for axes, level in zip(column[1:], maps, strict=True):
            axes.imshow(images[at].mean(axis=-1), cmap="gray", vmin=0, vmax=255)
            if names[level][at]:
                heat = maps[level][at]
                axes.imshow(heat, cmap="turbo", vmin=0, vmax=1, alpha=0.5, interpolation="bilinear")
                axes.set_title(shorten(names[level][at], 20), fontsize=9)
    for axes, level in zip(grid[1:, 0], maps, strict=True):
        axes.set_ylabel(shorten(level, 20))
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    return figure


@styled
def draw_embeddings(taxonomy: Taxonomy, points: Mapping[str, np.ndarray], true_ids: np.ndarray) -> Plot:
    """Draws a panel per level of `(n, 2)` points, coloured by true class, and grey where there is none."""
    figure, (row,) = make_panels(1, len(points), (4, 4.8))
    for axes, (name, xy) in zip(row, points.items(), strict=True):
        true = true_ids[:, taxonomy.level_names.index(name)]
        known = true >= 0
        present, ranks = np.unique(true[known], return_inverse=True)
        palette = pick_colours(len(present))
        axes.scatter(*xy[~known].T, s=6, color="#ddd", linewidths=0)
        axes.scatter(*xy[known].T, s=9, c=palette[ranks], linewidths=0)
        axes.set(title=shorten(name), xticks=[], yticks=[], frame_on=False)
        if 0 < len(present) <= MOST_LEGEND_ENTRIES:
            keys = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in palette]
            labels = [shorten(taxonomy.classes[name][at], 24) for at in present]
            axes.legend(keys, labels, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, fontsize=8)
    return figure


@styled
def draw_reliability_diagram(confidence: np.ndarray, correct: np.ndarray) -> Plot:
    """Draws accuracy against confidence; a dot's area grows with its number of answers."""
    figure, ((axes,),) = make_panels(1, 1, (3.6, 3.4))
    bins = reliability(confidence, correct)
    areas = 8 + 300 * bins["answers"] / len(correct)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.scatter(bins["confidence"], bins["accuracy"], s=areas, color=BLUE, alpha=0.8, clip_on=False)
    title = f"Calibration error {calibration_error(confidence, correct):.3f}"
    axes.set(title=title, xlabel="confidence", ylabel="share right", xlim=(0, 1.03), ylim=(0, 1.05))
    return figure


def _plot_history(axes: Any, history: pd.DataFrame, columns: Mapping[str, str], title: str) -> None:
    marker = "." if len(history) <= 12 else ""
    for (label, column), colour in zip(columns.items(), pick_colours(len(columns)), strict=True):
        axes.plot(history["epoch"], history[column], color=colour, marker=marker, label=shorten(label))
        if f"val_{column}" in history:
            axes.plot(history["epoch"], history[f"val_{column}"], "--", color=colour, marker=marker and "x")
    axes.set(title=title, xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(alpha=0.25)


def _add_legend(owner: Any, lines: Sequence[Line2D], **placement: Any) -> None:
    solid = [line for line in lines if line.get_linestyle() == "-"]
    owner.legend(solid, [line.get_label() for line in solid], **placement)


def _count_pairs(ids: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives the distinct parents and children in `ids` at `level`, and how often each pair occurs."""
    pairs = ids[:, level - 1 : level + 1]
    distinct, counts = np.unique(pairs[(pairs >= 0).all(axis=1)], axis=0, return_counts=True)
    return distinct[:, 0], distinct[:, 1], counts


def _choose_labelled(taxonomy: Taxonomy, level: int, heights: np.ndarray) -> list[int]:
    """Gives the classes whose names have room. Where a large tree crowds them, those with more leaves win."""
    if taxonomy.num_leaves <= MOST_TREE_LABELS:
        return list(range(len(heights)))
    line_height = taxonomy.num_leaves / MOST_TREE_LABELS
    sizes = np.bincount(taxonomy.leaf_slots[:, level])[: len(heights)]
    chosen: list[int] = []
    for at in np.argsort(-sizes, kind="stable").tolist():
        if (np.abs(heights[chosen] - heights[at]) >= line_height).all():
            chosen.append(at)
    return chosen


def _place_classes(taxonomy: Taxonomy) -> list[np.ndarray]:
    """Gives each class's height by level: the middle of its paths. With several parents, an even spread."""
    tree_order = np.lexsort(taxonomy.leaf_slots.T[::-1])
    rank = np.argsort(tree_order)
    heights = []
    for slots, classes in zip(taxonomy.leaf_slots.T, taxonomy.class_counts, strict=True):
        middles = (np.bincount(slots, rank) / np.bincount(slots))[:classes]
        spread = (middles.argsort().argsort() + 0.5) * len(rank) / classes
        heights.append(middles if taxonomy.is_tree else spread)
    return heights
