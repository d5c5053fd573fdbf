"""Reading which classes of an earlier tree have another name now."""

import os
import re
from collections.abc import Mapping
from typing import Any

from hier_zoo.errors import InputError, listed, nearest
from hier_zoo.files import PathLike
from hier_zoo.sheets.reading import read_grid
from hier_zoo.taxonomy.names import clean_name
from hier_zoo.taxonomy.nodes import Node, Nodes

# In place of a name: the other class has no counterpart.
NONE = "(none)"
_OLD_HEADING = re.compile(r"(old|from|before|earlier|former|previous)[\W_]*(name|class|label|path)?s?", re.I)
_NEW_HEADING = re.compile(r"(new|to|after|now|current)[\W_]*(name|class|label|path)?s?", re.I)

Rename = tuple[Node | None, Node | None]


def read_renames(renames: Any, old: Nodes, new: Nodes) -> list[Rename]:
    """Returns pairs of an old and a new node, from a table's file, a dict from old name to new, or None."""
    if renames is None:
        return []
    if isinstance(renames, Mapping):
        rows = [("renames", str(before), str(after)) for before, after in renames.items()]
    elif isinstance(renames, str | os.PathLike):
        rows = _read_rows(renames, old, new)
    else:
        raise InputError(f"renames must be a file or a dict of old and new names, not {renames!r}.")
    pairs = []
    for place, before, after in rows:
        if not (before and after):  # A table of all the classes has blanks for the unchanged and the new.
            continue
        old_node = _find_node(old, before, f"{place}: the earlier run's tree")
        new_node = _find_node(new, after, f"{place}: the new tree")
        pairs.append((old_node, new_node))
    return pairs


def _read_rows(path: PathLike, old: Nodes, new: Nodes) -> list[tuple[str, str, str]]:
    """Returns each row's place, old name and new name."""
    grid = read_grid(os.path.expanduser(path))  # noqa: PTH111
    for number, row in grid.rows.items():
        if any(map(_OLD_HEADING.fullmatch, row)) and any(map(_NEW_HEADING.fullmatch, row)):
            table = grid.table(number)
            columns = [list(filter(pattern.fullmatch, table)) for pattern in (_OLD_HEADING, _NEW_HEADING)]
            table = table[[*columns[0], *columns[1]]]
            break
    else:
        table = grid.table(grid.header_row(), header=False)
        first_row = table.iloc[0].tolist()
        # Headings of the user's own leave the direction open, and so do names that fit neither way.
        if len(first_row) == 2 and not (old.find(first_row[0]) or new.find(first_row[1])):
            table = table[[]]
    if len(table.columns) != 2:
        raise InputError(
            f"{grid.source} must have one column of old class names and one of new ones. "
            "Give those two the headings old and new."
        )
    return [(f"{grid.source}, row {number}", before, after) for number, before, after in table.itertuples()]


def _find_node(nodes: Nodes, text: str, tree: str) -> Node | None:
    text = clean_name(text)
    found = nodes.find(text)
    if len(found) > 1:
        paths = [repr(nodes.describe(node)) for node in found]
        raise InputError(f"{tree} has several classes named {text!r}. Write one of {listed(paths)}.")
    if not found and text.casefold() != NONE:
        guess = nearest(text, (path[-1] for path in nodes.paths.values()))
        hint = f" Did you mean {guess!r}?" if guess else ""
        raise InputError(f"{tree} has no class {text!r}.{hint}")
    return found[0] if found else None
