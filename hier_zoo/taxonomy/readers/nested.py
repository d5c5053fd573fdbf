"""JSON: nested objects with names and children, names as keys, or a list of rows."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from hier_zoo.errors import InputError
from hier_zoo.sheets.cells import cell_text
from hier_zoo.sheets.grid import check_cells
from hier_zoo.taxonomy.names import NamePath, clean_name, fold_name, join_path
from hier_zoo.taxonomy.readers.conflicts import settle_paths
from hier_zoo.taxonomy.readers.edges import find_edge_columns, read_edges
from hier_zoo.taxonomy.readers.reading import Reading, check_size, refuse_form
from hier_zoo.taxonomy.readers.tables import read_frame

_NAME_KEYS = ("name", "labelname", "displayname", "title", "label", "text", "id")
_CHILD_KEYS = {"children", "subcategories", "subcategory", "subclasses", "categories", "nodes", "items"}
_WRAPPER_KEYS = _CHILD_KEYS | {"taxonomy", "hierarchy", "tree", "data", "paths", "edges"}


def read_json(text: str, reading: Reading) -> None:
    document = _parse_json(text)
    if isinstance(document, dict) and not _find_name(document):
        nested = [key for key, value in document.items() if isinstance(value, dict | list)]
        if len(nested) == 1 and fold_name(nested[0]) in _WRAPPER_KEYS:  # {"version": 3, "categories": [...]}
            document = document[nested[0]]
        elif all(isinstance(value, str) for value in document.values()):  # {"cat": "animal"}
            document = [[parent, child] for child, parent in document.items()]
    if isinstance(document, list) and document and all(map(_is_flat, document)):
        read_frame(_make_table(document), isinstance(document[0], dict), reading)
    elif reading.levels:
        raise InputError("Nested JSON has no columns to choose from. Leave the levels out.")
    else:
        _read_nested(list(filter(None, _walk(document, ()))), reading)


def _parse_json(text: str) -> Any:
    # Comment lines and code fences are blanked, so that line numbers stay true.
    text = re.sub(r"(?m)^[ \t]*(?://|```).*", "", re.sub(r"\r\n?", "\n", text))
    try:
        return json.loads(text, object_pairs_hook=_refuse_repeated_keys)
    except json.JSONDecodeError as error:
        comma = text[: error.pos].rstrip().endswith(",") and text[error.pos : error.pos + 1] in "]}"
        cause = "remove the comma after the last item" if comma else error.msg
        raise InputError(f"Not valid JSON at line {error.lineno}, column {error.colno}: {cause}.") from error
    except RecursionError:
        check_size(depth=len(text))
        raise


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise InputError(f"The key {key!r} stands twice in one object. Join the two entries.")
    return dict(pairs)


def _is_flat(row: Any) -> bool:
    values = row.values() if isinstance(row, dict) else row if isinstance(row, list) else ()
    return not any(isinstance(value, dict | list) for value in values)


def _make_table(rows: list[Any]) -> pd.DataFrame:
    """Makes a table of text from records, lists or single values."""
    records = []
    for row in rows:
        values = row if isinstance(row, list) else [row]
        by_place = {f"column {place}": value for place, value in enumerate(values, start=1)}
        records.append(row if isinstance(row, dict) else by_place)
    keys = dict.fromkeys(key for record in records for key in record)
    check_cells("The list", len(keys) * len(records))
    columns = {key: [cell_text(record.get(key)).strip() for record in records] for key in keys}
    return pd.DataFrame(columns, range(1, len(records) + 1), dtype=object)


def _read_nested(paths: list[NamePath], reading: Reading) -> None:
    rows = range(1, len(paths) + 1)
    depth = max(map(len, paths), default=0)
    if depth < 2:
        raise refuse_form("no class in it has children")
    if depth == 2 and reading.form in (None, "edges"):  # {"animal": ["pet"], "pet": ["cat"]} lists edges.
        pairs = pd.DataFrame([(*path, "")[:2] for path in paths], rows, ["key", "value"], dtype=object)
        if edges := find_edge_columns(pairs, reading, other_form="json"):
            read_edges(pairs, edges, reading)
            return
    if len({path[0] for path in paths}) == 1:
        reading.notes.append(f"The root {paths[0][0]!r} only joins the tree and is not a level.")
        paths = [path[1:] for path in paths]
    reading.layout = "nested JSON"
    settle_paths(rows, paths, reading, stated=True)


def _find_name(node: dict[str, Any]) -> str:
    """Returns the name of an object, or "" if its keys are themselves class names."""
    texts = {fold_name(key): value for key, value in node.items() if isinstance(value, str)}
    return next((texts[key] for key in _NAME_KEYS if key in texts), "")


def _walk(value: Any, path: NamePath) -> Iterator[NamePath]:
    """Yields the paths to the leaves in `value`, which holds the children of `path`."""
    check_size(depth=len(path) - 1)  # One name may be the root.
    if not value or isinstance(value, int | float):
        yield path
    elif isinstance(value, list) and not any(isinstance(item, list) for item in value):
        for item in value:
            yield from _walk(item, path) if isinstance(item, dict) else [_extend_path(path, item)]
    elif isinstance(value, dict) and (name := _find_name(value)):
        yield from _walk(_list_children(value), _extend_path(path, name))
    elif isinstance(value, dict) and {"id", "children", "size", "count"}.isdisjoint(value):
        for key, inner in value.items():
            is_id = isinstance(inner, dict) and isinstance(inner.get("name"), str)
            yield from _walk(inner, path if is_id else _extend_path(path, key))
    else:
        raise InputError(
            f"{join_path(path) or 'The top level'} holds {json.dumps(value)[:60]}, not classes. "
            'Write a class as {"name": "pet", "children": [...]} or as "pet": ["cat", "dog"].'
        )


def _list_children(node: dict[str, Any]) -> Any:
    """Returns what a familiar key holds, or else the named objects in any list."""
    lists = {fold_name(key): value for key, value in node.items() if isinstance(value, dict | list)}
    for key in sorted(_CHILD_KEYS & lists.keys()):
        if lists[key]:
            return lists[key]
    lists.pop("part", None)  # Open Images lists the parts of a thing beside its kinds.
    return [item for items in lists.values() for item in items if isinstance(item, dict) and _find_name(item)]


def _extend_path(path: NamePath, value: Any) -> NamePath:
    if not (name := clean_name(cell_text(value))):
        raise InputError(
            f"{join_path(path) or 'The top level'} holds a class without a name. Write its name."
        )
    return (*path, name)
