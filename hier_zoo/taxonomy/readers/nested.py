"""JSON: nested objects with names and children, names as keys, or a list of rows."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from hier_zoo.errors import InputError, listed
from hier_zoo.sheets.cells import cell_text
from hier_zoo.taxonomy.labels import PATH_SEPARATOR, NamePath, loose
from hier_zoo.taxonomy.readers import headings
from hier_zoo.taxonomy.readers.conflicts import from_row_paths
from hier_zoo.taxonomy.readers.edges import find_edge_columns, read_edges
from hier_zoo.taxonomy.readers.headings import Levels
from hier_zoo.taxonomy.readers.paths import find_separator, read_paths
from hier_zoo.taxonomy.readers.reading import Reading, clean_name, unknown_form
from hier_zoo.taxonomy.readers.tables import read_frame
from hier_zoo.taxonomy.tree import check_size

_NAME_KEYS = ("name", "labelname", "displayname", "title", "label", "text", "id")
_DETAIL_KEYS = ("id", "index", "size", "count", "code", "label", "title", "description")
_CHILD_KEYS = ("children", "subcategories", "subcategory", "subclasses", "categories", "nodes", "items")


def read_json(text: str, levels: Levels | None, on_conflict: str) -> Reading:
    document = _unwrapped(_parsed(text))
    if (table := _as_table(document)) is not None:
        has_header = isinstance(document, list) and isinstance(document[0], dict)
        return read_frame(table, levels, on_conflict, None, has_header)
    if levels is not None:
        raise InputError("Nested JSON has no columns to choose from. Leave the levels out.")
    if isinstance(document, list) and all(isinstance(line, str) for line in document):
        if separator := find_separator(document):
            return read_paths(pd.Series(document, range(1, len(document) + 1)), separator, on_conflict, [])
        raise unknown_form("it is a plain list")
    found = list(_leaf_paths(document, ()))
    if found and _lists_children(document):
        pairs = pd.DataFrame([(*path, "")[:2] for path in found], range(1, len(found) + 1), dtype=object)
        pairs.columns = ["key", "list"]
        if (edges := find_edge_columns(pairs)) is not None:
            return read_edges(pairs, edges, on_conflict)
    if max(map(len, found), default=0) < 2:
        raise unknown_form("no class in it has children")
    notes = []
    if len({path[0] for path in found}) == 1:
        notes.append(f"The root {found[0][0]!r} only joins the tree and is not a level.")
        found = [path[1:] for path in found]
    policy = "allow" if on_conflict == "error" else on_conflict
    return from_row_paths(list(enumerate(found, start=1)), policy, "nested JSON", notes)


def _parsed(text: str) -> Any:
    # Comment lines and code fences are blanked, so that line numbers stay true.
    text = re.sub(r"(?m)^[ \t]*(?://|```).*", "", text.replace("\r\n", "\n").replace("\r", "\n"))
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        comma = text[: error.pos].rstrip().endswith(",") and text[error.pos : error.pos + 1] in "]}"
        cause = "remove the comma after the last item" if comma else error.msg
        raise InputError(f"Not valid JSON at line {error.lineno}, column {error.colno}: {cause}.") from error
    except RecursionError:
        check_size(depth=len(text))
        raise


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(merged := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"The key {key!r} stands twice in one object. Join the two entries.")
    return merged


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list)


def _unwrapped(document: Any) -> Any:
    """The tree inside `{"version": "3", "categories": [...]}`."""
    if not isinstance(document, dict) or _name_key(document):
        return document
    nested = [key for key, value in document.items() if _is_nested(value)]
    if len(nested) != 1:
        return document
    inner = document[nested[0]]
    has_details = any(isinstance(value, str) or loose(key) == "version" for key, value in document.items())
    if has_details or loose(nested[0]) in (*_CHILD_KEYS, *headings.PATHS, "tree", "data", "edges"):
        return inner
    table = _as_table(inner) if isinstance(inner, list) else None
    return inner if table is not None and table.shape[1] > 1 else document


def _as_table(document: Any) -> pd.DataFrame | None:
    """A list of flat records, a list of lists, or `{"cat": "animal"}`, as a table."""
    if (
        isinstance(document, dict)
        and not _name_key(document)
        and all(isinstance(value, str) for value in document.values())
    ):
        document = [[parent, child] for child, parent in document.items()]
    if not isinstance(document, list) or not document:
        return None
    if all(isinstance(row, list) and not any(map(_is_nested, row)) for row in document):
        check_size(depth=max(map(len, document)))
        rows = [{f"column {place}": cell for place, cell in enumerate(row, start=1)} for row in document]
    elif all(isinstance(row, dict) and not any(map(_is_nested, row.values())) for row in document):
        rows = document
    else:
        return None
    keys = dict.fromkeys(key for row in rows for key in row)
    if len(keys) > 1000 or (len(keys) > len(rows) > 1 and sum(map(len, rows)) == len(keys)):
        return None  # The keys are class names rather than columns.
    cells = {key: [cell_text(row.get(key)).strip() for row in rows] for key in keys}
    return pd.DataFrame(cells, range(1, len(rows) + 1), dtype=object)


def _lists_children(document: Any) -> bool:
    """True for `{"animal": ["pet"], "pet": ["cat"]}`, which may be two levels or edges."""
    return isinstance(document, dict) and all(
        isinstance(value, list) and not any(map(_is_nested, value)) for value in document.values()
    )


def _name_key(node: dict[str, Any]) -> str | None:
    """The key that names this object, or None if its keys are themselves class names."""
    keys = {key.casefold().replace("_", ""): key for key, value in node.items() if isinstance(value, str)}
    name = next((keys[key] for key in _NAME_KEYS if key in keys), None)
    return name or next((key for key in ("name", "id") if type(node.get(key)) is int and len(node) > 1), None)


def _children(node: dict[str, Any], path: NamePath) -> Any:
    nested = {key: value for key, value in node.items() if _is_nested(value)}
    keys = [key for key in nested if loose(key) in _CHILD_KEYS]
    keys = keys or [key for key, value in nested.items() if _holds_nodes(value) and loose(key) != "part"]
    if len(keys) > 1:
        raise InputError(f"{_place(path)} has children under {listed(keys)}. Keep them under one key.")
    return nested[keys[0]] if keys else None


def _holds_nodes(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and _name_key(item) for item in value)


def _leaf_paths(value: Any, path: NamePath) -> Iterator[NamePath]:
    """The paths to the leaves in `value`, which holds the children of `path`."""
    check_size(depth=len(path) - 1)  # One name may be the root.
    if not _is_nested(value) or not value:
        if isinstance(value, str) and value.strip():
            raise InputError(
                f'{_place(path)} holds the text {value[:60]!r}. Write a child as ["{value[:60]}"].'
            )
        if path:
            yield path
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, list):
                raise InputError(f"{_place(path)} holds a list within a list. Give the inner list a name.")
            yield from _leaf_paths(item, path) if isinstance(item, dict) else [_below(path, item)]
    elif key := _name_key(value):
        below = _below(path, value[key])
        yield from _leaf_paths(_children(value, below), below)
    elif "children" in value and _holds_nodes(value["children"]):
        if path:
            raise InputError(f'{_place(path)} holds an object with "children" but no "name".')
        yield from _leaf_paths(value["children"], path)
    else:
        for name, inner in value.items():
            yield from _keyed_paths(name, inner, path)


def _keyed_paths(key: str, value: Any, path: NamePath) -> Iterator[NamePath]:
    """The paths under a key, whose value holds either its children or details about it."""
    if isinstance(value, dict) and value:
        if isinstance(value.get("name"), str):
            return _leaf_paths(value, path)  # The key is an id.
        plain = [loose(name) for name, inner in value.items() if inner is not None and not _is_nested(inner)]
        has_details = "id" in plain or 2 * sum(name in _DETAIL_KEYS for name in plain) > len(plain)
        if has_details or isinstance(value.get("children"), dict) or _holds_nodes(value.get("children")):
            value = _children(value, (*path, key))
    return _leaf_paths(value, _below(path, key))


def _below(path: NamePath, value: Any) -> NamePath:
    if not (name := clean_name(cell_text(value))):
        raise InputError(f"{_place(path)} holds a class without a name.")
    return (*path, name)


def _place(path: NamePath) -> str:
    return repr(PATH_SEPARATOR.join(path)) if path else "The top level"
