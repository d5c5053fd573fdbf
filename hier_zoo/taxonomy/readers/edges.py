"""Parent-child edges: two columns of names, or a table of id, parent id and name."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, permutations
from typing import NamedTuple

import pandas as pd

from hier_zoo.errors import InputError, listed, option
from hier_zoo.taxonomy.labels import NamePath
from hier_zoo.taxonomy.readers import headings
from hier_zoo.taxonomy.readers.conflicts import settle
from hier_zoo.taxonomy.readers.reading import Reading, clean_name, rows_text, spelling_key
from hier_zoo.taxonomy.tree import Taxonomy, check_size

_NO_PARENT = {"", "-", "0", "-1", "null", "none", "nil", "na", "n/a", "nan", "\\n"}

# The rows that put a node under each of its parents, by node.
Parents = dict[str, dict[str, list[int]]]


class EdgeColumns(NamedTuple):
    parent: str
    child: str
    name: str | None = None


def linked_share(parents: pd.Series, children: pd.Series) -> float:
    """The share of the parents that another row lists as a child."""
    distinct = {
        parent.removesuffix(".0") for parent in parents.unique() if parent.casefold() not in _NO_PARENT
    }
    linked = distinct.intersection(
        child.removesuffix(".0") for child in children[children != parents].tolist()
    )
    return len(linked) / max(len(distinct), 1)


def find_edge_columns(frame: pd.DataFrame, forced: bool = False) -> EdgeColumns | None:
    """The columns that hold edges, or None if the table is of another form."""
    columns = [heading for heading, column in frame.items() if (column != "").any()]
    parents = [heading for heading in columns if headings.says(heading, headings.PARENTS)]
    if parents and len(columns) > 1:
        pairs = [(parent, child) for parent in parents for child in columns if child not in parents]
    elif len(columns) in (2, 3) and (forced or sum(map(headings.names_level, columns)) < 2):
        # Without telling headings, the children are the column that repeats less.
        distinct = frame[columns].nunique()
        pairs = [pair for pair in permutations(columns, 2) if distinct[pair[0]] <= distinct[pair[1]]]
    else:
        return None
    if not pairs:
        return None
    shares = {pair: linked_share(frame[pair[0]], frame[pair[1]]) for pair in pairs}
    parent, child = max(pairs, key=lambda pair: (shares[pair], headings.says(pair[1], headings.CHILDREN)))
    share = shares[parent, child]
    rest = [heading for heading in columns if heading not in (parent, child, *parents)]
    coded = headings.says(child, headings.IDS) or headings.holds_numbers(frame[child])
    texts = [heading for heading in rest if not headings.holds_numbers(frame[heading])]
    if not forced:
        if not parents and len(columns) == 3 and (bool(texts) != coded or share < 0.25):
            return None
        labelled = bool(parents) and (coded or all(map(headings.is_remark, texts)))
        if not labelled and share == 0:
            return None
        if not labelled and share < 0.25:
            raise InputError(
                f"A few names of {parent!r} are also in {child!r}, so the rows may be edges or two levels. "
                f"Choose with {option('form', 'edges')} or {option('form', 'columns')}."
            )
    return EdgeColumns(parent, child, _name_column(frame, parent, child, texts) if coded else None)


def read_edges(frame: pd.DataFrame, columns: EdgeColumns, on_conflict: str) -> Reading:
    notes: list[str] = []
    parents = _parents(frame, columns, notes)
    names = (
        {node: node for node in parents} if columns.name is None else _names_by_id(frame, columns, parents)
    )
    order = _top_down(parents, names)
    shown = {node: name if name == node else f"{name} (id {node})" for node, name in names.items()}
    disputed = {node: above for node, above in parents.items() if len(above) > 1}
    claims = {
        shown[node]: {shown[up]: rows for up, rows in above.items()} for node, above in disputed.items()
    }
    winners = settle([claims], on_conflict, notes)[0]
    for node, above in disputed.items():
        if winner := winners.get(shown[node]):
            parents[node] = {up: rows for up, rows in above.items() if shown[up] == winner}
    paths = [tuple(names[node] for node in path) for path in _leaf_paths(parents, order, names, notes)]
    taxonomy = Taxonomy.from_paths(paths, several_parents=on_conflict == "several_parents")
    roles = ", ".join(f"{role} in {heading!r}" for role, heading in columns._asdict().items() if heading)
    unchecked = columns.name is not None and on_conflict == "error"
    return Reading(taxonomy, f"parent-child edges ({roles})", notes, repeats_unchecked=unchecked)


def _name_column(frame: pd.DataFrame, parent: str, child: str, texts: Sequence[str]) -> str | None:
    texts = [heading for heading in texts if not headings.is_remark(heading)]
    named = [heading for heading in texts if headings.says(heading, headings.NAMES)] or texts
    named = [heading for heading in named if headings.words(heading) == ["name"]] or named
    if len(named) > 1:
        raise InputError(
            f"It is not clear which column holds the names. {headings.columns_text(frame)}\n"
            f"Give parent, id and name, as in {option('levels', [parent, child, named[0]])}, "
            f"with {option('form', 'edges')}."
        )
    return named[0] if named else None


def _nodes(column: pd.Series, are_ids: bool) -> list[str]:
    # pandas writes the ids of a column with a gap as 1.0.
    cleaned = {text: clean_name(text).removesuffix(".0" * are_ids) for text in column.unique()}
    return [cleaned[text] for text in column.tolist()]


def _parents(frame: pd.DataFrame, columns: EdgeColumns, notes: list[str]) -> Parents:
    """Every node, in file order. A top node has no parents."""
    are_ids = columns.name is not None
    uppers, lowers = _nodes(frame[columns.parent], are_ids), _nodes(frame[columns.child], are_ids)
    children = dict.fromkeys(lowers)
    meant = {}
    if len(strangers := [upper for upper in dict.fromkeys(uppers) if upper not in children]) > 1:
        spellings = {spelling_key(child): child for child in children}
        meant = {upper: spellings.setdefault(spelling_key(upper), upper) for upper in strangers}
        notes.extend(f"{upper!r} was read as {usual!r}." for upper, usual in meant.items() if upper != usual)
    meant |= {
        upper: "" for upper in strangers if upper.casefold() in _NO_PARENT - {"0"} or are_ids and upper == "0"
    }
    parents: Parents = {}
    for row, written, lower in zip(frame.index.tolist(), uppers, lowers, strict=True):
        if upper := meant.get(written, written):
            parents.setdefault(upper, {})
        if lower:
            above = parents.setdefault(lower, {})
            if upper:
                above.setdefault(upper, []).append(row)
    for node, above in parents.items():
        if list(above) == [node]:  # Databases mark a top node as its own parent.
            above.clear()
    if not parents:
        raise InputError("No row names a class.")
    return parents


def _names_by_id(frame: pd.DataFrame, columns: EdgeColumns, parents: Parents) -> dict[str, str]:
    names: dict[str, str] = {}
    ids = _nodes(frame[columns.child], are_ids=True)
    for row, node, name in zip(frame.index, ids, map(clean_name, frame[columns.name]), strict=True):
        if bool(node) != bool(name):
            raise InputError(f"Row {row} needs both {columns.child!r} and {columns.name!r}.")
        if node and names.setdefault(node, name) != name:
            raise InputError(f"The id {node} names both {names[node]!r} and, in row {row}, {name!r}.")
    unlisted = [node for node in parents if node not in names]
    if unlisted and sum(not above for above in parents.values()) > 1:
        rows = [row for above in parents.values() for row in above.get(unlisted[-1], ())]
        raise InputError(f"The parent id {unlisted[-1]} in {rows_text(rows)} has no row of its own. Add one.")
    return names | {node: node for node in unlisted}


def _top_down(parents: Parents, names: Mapping[str, str]) -> list[str]:
    """The nodes, each after its parents. Refuses cycles."""
    inner = {upper: parents[upper] for above in parents.values() for upper in above}
    leaves = [node for node in parents if node not in inner]
    check_size(leaves=len(leaves))
    try:
        return [*TopologicalSorter(inner).static_order(), *leaves]
    except CycleError as error:
        cycle = error.args[1]
        rows = [parents[lower][upper][0] for upper, lower in pairwise(cycle)]
        raise InputError(
            f"The edges form a cycle: {listed([names[node] for node in cycle], separator=' > ')} "
            f"(row {listed(rows)}). Remove one of these rows."
        ) from error


def _leaf_paths(
    parents: Parents, order: Sequence[str], names: Mapping[str, str], notes: list[str]
) -> list[NamePath]:
    """Every path to every leaf, with the leaves in file order."""
    inner = {upper for above in parents.values() for upper in above}
    tops = [node for node, above in parents.items() if not above]
    root = tops[0] if len(tops) == 1 and inner else None
    if root is not None:
        notes.append(f"The root {names[root]!r} only joins the tree and is not a level.")
    leaves = [node for node in parents if node not in inner]
    # Paths can double at every level, so they are counted before any is made.
    depths: dict[str, int] = {}
    counts: dict[str, int] = {}
    for node in order:
        depths[node] = max((depths[upper] for upper in parents[node]), default=0) + (node != root)
        counts[node] = sum(counts[upper] for upper in parents[node]) or 1
        check_size(depth=depths[node])
    check_size(leaves=sum(counts[leaf] for leaf in leaves))
    paths: dict[str, list[NamePath]] = {}
    for node in order:
        above = [path for upper in parents[node] for path in paths[upper]] or [()]
        paths[node] = [()] if node == root else [(*path, node) for path in above]
    return [path for leaf in leaves for path in paths[leaf]]
