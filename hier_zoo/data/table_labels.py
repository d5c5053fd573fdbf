"""The label columns of a table of photos."""

import re
from pathlib import Path
from statistics import median_low

import numpy as np
import pandas as pd

from hier_zoo.data.matching import Label, Matcher
from hier_zoo.errors import InputError, listed, nearest, option
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import NamePath, fold_name
from hier_zoo.taxonomy.readers import cells, headings
from hier_zoo.taxonomy.readers.reading import Reading
from hier_zoo.taxonomy.readers.tables import read_frame

_LABEL_HEADINGS = ("label", "labels", "class", "classname", "category")


def read_own_labels(
    frame: pd.DataFrame, has_header: bool, file: Path, reading: Reading
) -> tuple[Taxonomy, np.ndarray]:
    """Builds the tree that the table's columns spell out, and returns it with each row's class ids."""
    try:
        read_frame(frame, has_header, reading)
        taxonomy = Taxonomy.from_reading(reading)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    reading.warn(file)
    unknown = [-1] * taxonomy.depth
    ids = {
        leaf[:end]: leaf_ids[:end] + unknown[end:]
        for leaf, leaf_ids in zip(taxonomy.leaves, taxonomy.leaf_paths.tolist(), strict=True)
        for end in range(len(leaf) + 1)
    }
    return taxonomy, np.array([ids[path] for path in reading.paths], np.int32)


def match_labels(frame: pd.DataFrame, taxonomy: Taxonomy, file: Path) -> np.ndarray:
    """Returns each row's class ids, from the columns that are named like levels or hold their classes."""
    matcher = Matcher(taxonomy)
    level_depths = {fold_name(level): depth for depth, level in enumerate(taxonomy.level_names, start=1)}
    named = {
        heading: level_depths[fold_name(heading)] for heading in frame if fold_name(heading) in level_depths
    }
    columns = _choose_columns(frame, named, matcher, file)
    codes = frame.groupby(columns, sort=False).ngroup().to_numpy()
    distinct = frame[columns].drop_duplicates()
    labels = []
    for (row, *texts), count in zip(distinct.itertuples(), np.bincount(codes), strict=True):
        names: NamePath = ()
        depth = None
        for heading, text in zip(columns, texts, strict=True):
            if text:
                path = _split_label(text, matcher)
                names = path if len(path) > 1 else names + path
                depth = named.get(heading)
        place = f"row {row}" + (f" and {count - 1:,} more" if count > 1 else "")
        labels.append(Label(names, place, depth))
    other_column = option("label_column", columns[-2]) if len(columns) > 1 else option("label_column")
    ids = matcher.encode(
        labels,
        f"These labels in {file} ({', '.join(columns)}) name no single class of the taxonomy",
        "Correct them or the taxonomy; a label may also be a coarser class, or blank. Write an ambiguous one "
        f"as 'parent > class'. If {columns[-1]!r} is no label, choose the column with {other_column}.",
    )
    return ids[codes]


def _choose_columns(frame: pd.DataFrame, named: dict[str, int], matcher: Matcher, file: Path) -> list[str]:
    """Returns the label columns, coarsest first. One whose names do not match is kept, to be refused."""
    if frame.shape[1] == 1 or matcher.taxonomy.depth in named.values():
        return sorted(named, key=named.__getitem__) or list(frame)
    finest = matcher.taxonomy.depth
    depths = dict(named)
    unmatched = []
    reaches_leaves = False
    for heading, column in frame.items():
        nodes = [_find_node(text, matcher) for text in cells.sample_names(column)]
        found = [node for node in nodes if node]
        if 2 * len(found) <= len(nodes):
            if heading not in named and cells.could_hold_classes(column):
                unmatched.append(heading)
        elif _are_finest(found, matcher.leaves):
            depths.setdefault(heading, finest)
            reaches_leaves = True
        else:
            depths.setdefault(heading, min(median_low(map(len, found)), finest - 1))
    columns = _choose_among_rivals(depths, file)
    obvious = [heading for heading in unmatched if fold_name(heading) in _LABEL_HEADINGS]
    worded = [heading for heading in unmatched if not cells.holds_numbers(frame[heading])]
    if not reaches_leaves:
        # The leaves may be there under other spellings, such as `cats` for `cat`.
        suspects = [heading for heading in worded if not headings.says(heading, headings.TRAITS)] or obvious
    elif headings.names_level(columns[-1]) or headings.says(columns[-1], headings.NAMES, headings.PATHS):
        suspects = []
    else:
        # A column such as `prediction` must not stand in for a `label` that is spelled otherwise.
        suspects = [heading for heading in obvious if heading in worded]
    if suspects:
        likeness = {heading: _measure_likeness(frame[heading], matcher) for heading in suspects}
        columns.append(max(suspects, key=lambda heading: (likeness[heading], heading in obvious)))
    if not columns:
        raise InputError(
            f"{file}: none of {listed(list(map(repr, frame)))} seems to hold the taxonomy's classes. "
            f"Name the column with {option('label_column')}."
        )
    return columns


def _are_finest(nodes: list[NamePath], leaves: set[NamePath]) -> bool:
    """Tells whether a column holds leaves, and not a coarse level at which many branches end."""
    leaf_depths = [len(node) for node in nodes if node in leaves]
    inner_depths = [len(node) for node in nodes if node not in leaves]
    return len(leaf_depths) > len(inner_depths) and max(leaf_depths) > min(inner_depths, default=0)


def _choose_among_rivals(depths: dict[str, int], file: Path) -> list[str]:
    """Picks one column for each depth by its heading, such as `label` before `guess`."""
    columns = []
    for depth in sorted(set(depths.values())):
        rivals = [heading for heading in depths if depths[heading] == depth]
        best = [heading for heading in rivals if fold_name(heading) in _LABEL_HEADINGS]
        best = best or [heading for heading in rivals if headings.find_rank(heading) is not None]
        best = best or list(filter(headings.names_level, rivals)) or rivals
        if len(best) > 1:
            finest = max([best[0], *depths], key=depths.__getitem__)
            raise InputError(
                f"{file}: any of {listed(list(map(repr, best)))} could hold the label. "
                f"Name the finest label column, as in {option('label_column', finest)}."
            )
        columns += best
    return columns


def _find_node(text: str, matcher: Matcher) -> NamePath:
    """Returns a class that a cell may mean, or the empty path."""
    name = _split_label(text, matcher)[-1]
    steps = matcher.interpret_name(name)
    nodes = matcher.find_nodes(steps[-1]) if steps else []
    return nodes[-1] if nodes else ()


def _measure_likeness(column: pd.Series, matcher: Matcher) -> float:
    """Returns the share of some cells that resemble the name of a leaf."""
    names = [leaf[-1] for leaf in matcher.taxonomy.leaves[:5000]]
    texts = cells.sample_names(column)[:10]
    return sum(nearest(text, names) is not None for text in texts) / len(texts)


def _split_label(text: str, matcher: Matcher) -> NamePath:
    """Splits a path that is written with > or /, unless the whole text is a class's name."""
    if matcher.find_spellings(text):
        return (text,)
    steps = tuple(name.strip() for name in re.split(r"[/\\|]", text))
    if all(map(matcher.find_spellings, steps)):
        return steps
    # `a > b` and `a>b` are paths; `<b>` and `>5 kg` are names.
    steps = tuple(name.strip() for name in text.split(" > " if " > " in text else ">"))
    return steps if all(steps) else (text,)
