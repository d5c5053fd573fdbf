"""Parent-child edges: two columns of names, or a table of id, parent id and name."""

from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, permutations
from typing import NamedTuple

import pandas as pd

from hier_zoo.errors import InputError, listed, option
from hier_zoo.taxonomy.names import NamePath, clean_name
from hier_zoo.taxonomy.readers import cells, headings
from hier_zoo.taxonomy.readers.conflicts import Claims, caution_repeats, fold_spelling, settle_claims
from hier_zoo.taxonomy.readers.reading import Reading, check_size, describe_rows

_NO_PARENT = {"", "-", "-1", "null", "none", "nil", "na", "n/a", "nan", "\\n"}


class EdgeColumns(NamedTuple):
    parent: str
    child: str
    name: str | None = None


def find_edge_columns(
    frame: pd.DataFrame, reading: Reading, other_form: str = "columns"
) -> EdgeColumns | None:
    """Finds the columns that hold edges, or returns None for a table of `other_form`."""
    is_forced = reading.form == "edges"
    if reading.levels and len(reading.levels) in (2, 3):
        return EdgeColumns(*cells.find_columns(frame, reading.levels))
    columns = [heading for heading, column in frame.items() if any(column)]
    parents = [heading for heading in columns if headings.says(heading, headings.PARENTS)]
    pairs = [(parent, child) for parent in parents for child in columns if child not in parents]
    if not parents and len(columns) <= 3 and (is_forced or sum(map(headings.names_level, columns)) < 2):
        # Without telling headings, the children are the column that repeats less.
        distinct = frame.nunique()
        pairs = [pair for pair in permutations(columns, 2) if distinct[pair[0]] <= distinct[pair[1]]]
    if is_forced and (reading.levels or not pairs):
        raise InputError(f"Name the columns of the parent, the child and any name with {option('levels')}.")
    if not pairs:
        return None
    links = {(parent, child): _measure_links(frame[parent], frame[child]) for parent, child in pairs}
    parent, child = max(pairs, key=lambda pair: (links[pair], headings.says(pair[1], headings.CHILDREN)))
    are_ids = headings.says(child, headings.IDS) or cells.holds_numbers(frame[child])
    rest = [frame[heading] for heading in columns if heading not in (child, parent, *parents)]
    rest = list(filter(cells.could_hold_classes, rest))
    texts = [column.name for column in rest if not cells.holds_numbers(column)]
    is_certain = is_forced or (bool(parents) and (are_ids or not texts))
    if not is_certain and (not links[parent, child] or (texts and not are_ids)):
        return None
    if not is_certain and links[parent, child] < 0.25:
        raise InputError(
            f"A few names of {parent!r} are also in {child!r}, so the rows may be levels or edges. "
            f"Choose {option('form', other_form)} or {option('form', 'edges')}."
        )
    names = [heading for heading in texts if heading.casefold() == "name"]
    names = names or [heading for heading in texts if headings.says(heading, headings.NAMES)] or texts
    if are_ids and len(names) > 1:
        raise InputError(
            f"Any of {listed(names)} could hold the names. Give parent, id and name, "
            f"as in {option('levels', [parent, child, names[0]])} with {option('form', 'edges')}."
        )
    return EdgeColumns(parent, child, names[0] if are_ids and names else None)


def _measure_links(parents: pd.Series, children: pd.Series) -> float:
    """Returns the share of the parents that another row lists as a child."""
    uppers = {_read_node(text) for text in parents.unique() if text.casefold() not in _NO_PARENT}
    lowers = {text.removesuffix(".0") for text in children[children != parents].unique()}
    return len(uppers & lowers) / max(len(uppers), 1)


def _read_node(text: str, is_id: bool = True) -> str:
    return clean_name(text).removesuffix(".0" if is_id else "")  # pandas writes ids with a gap as 1.0.


def read_edges(frame: pd.DataFrame, columns: EdgeColumns, reading: Reading) -> None:
    roles = ", ".join(f"{role} in {heading!r}" for role, heading in columns._asdict().items() if heading)
    reading.layout = f"parent-child edges ({roles})"
    parents, names = _collect_nodes(frame, columns)
    tops = [node for node, above in parents.items() if not above]
    if columns.name and len(tops) > 1 and (unlisted := parents.keys() - names.keys()):
        rows = describe_rows([row for above in parents.values() for row in above.get(min(unlisted), ())])
        raise InputError(f"The parent id {min(unlisted)} in {rows} has no row of its own. Add one.")
    _refuse_cycles(parents, names)
    settle_claims([parents], reading)
    root = tops[0] if len(tops) == 1 and len(parents) > 1 else None
    if root:
        reading.notes.append(f"The root {names.get(root, root)!r} only joins the tree and is not a level.")
    reading.paths = _trace_paths(parents, root)
    if columns.name:
        reading.paths = [tuple(names.get(node, node) for node in path) for path in reading.paths]
        if reading.on_conflict == "error":
            caution_repeats(reading.paths, reading)


def _collect_nodes(frame: pd.DataFrame, columns: EdgeColumns) -> tuple[Claims, dict[str, str]]:
    """Returns the parents of every node, in file order, and the name of every node that has a row."""
    are_ids = columns.name is not None
    children = [_read_node(text, are_ids) for text in frame[columns.child].tolist()]
    uppers = _read_parents(frame[columns.parent].tolist(), children, are_ids)
    titles = map(clean_name, frame[columns.name]) if are_ids else children
    parents: Claims = {}
    names: dict[str, str] = {}
    for row, parent, child, name in zip(frame.index.tolist(), uppers, children, titles, strict=True):
        if bool(child) != bool(name):
            raise InputError(f"Row {row} needs both {columns.child!r} and {columns.name!r}.")
        if names.setdefault(child, name) != name:
            raise InputError(f"The id {child} names both {names[child]!r} and, in row {row}, {name!r}.")
        if parent and parent not in parents:
            parents[parent] = {}
        if child:
            above = parents.setdefault(child, {})
            if parent:
                above.setdefault(parent, []).append(row)
    for node, above in parents.items():
        if node in above and len(above) == 1:  # Databases mark a top node as its own parent.
            above.clear()
    return parents, names


def _read_parents(texts: list[str], children: list[str], are_ids: bool) -> list[str]:
    """Returns each row's parent, spelled as in its own row, or "" for none."""
    nodes = {text: _read_node(text, are_ids) for text in dict.fromkeys(texts)}
    unlisted = set(nodes.values()).difference(children)
    # A lone parent without a row is the root, and no misspelling.
    spellings = {fold_spelling(child): child for child in children} if len(unlisted) > 1 else {}
    for text, node in nodes.items():
        if node in unlisted:
            is_top = node.casefold() in _NO_PARENT or (are_ids and node == "0")
            nodes[text] = "" if is_top else spellings.setdefault(fold_spelling(node), node)
    return [nodes[text] for text in texts]


def _refuse_cycles(parents: Claims, names: dict[str, str]) -> None:
    inner = {parent: parents[parent] for above in parents.values() for parent in above}
    check_size(leaves=len(parents) - len(inner))
    try:
        TopologicalSorter(inner).prepare()
    except CycleError as error:
        cycle = error.args[1]
        rows = [parents[child][parent][0] for parent, child in pairwise(cycle)]
        raise InputError(
            f"The edges form a cycle: {listed([names[node] for node in cycle], separator=' > ')} "
            f"(row {listed(rows)}). Remove one of these rows."
        ) from error


def _trace_paths(parents: Claims, root: str | None) -> list[NamePath]:
    """Climbs from each leaf, in file order, along every path to the top."""
    inner = {parent for above in parents.values() for parent in above}
    unfinished: list[NamePath] = [(node,) for node in reversed(parents) if node not in inner]
    paths: list[NamePath] = []
    while unfinished:
        path = unfinished.pop()
        if above := parents[path[0]]:
            unfinished += [(parent, *path) for parent in reversed(above)]
        else:
            paths.append(path[1:] if root else path)
        check_size(depth=len(path) - 1, leaves=len(paths))
    return paths
