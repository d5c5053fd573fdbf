"""A taxonomy as an indented tree, for terminals and notebooks."""

from collections.abc import Iterator, Sequence
from html import escape

Nested = dict[str, "Nested"]
MOST_HTML_LEAVES = 2000


def as_text(title: str, leaves: Sequence[Sequence[str]], most_lines: int | None) -> str:
    """Shows as many whole levels as fit in `most_lines`, and counts the leaves below them."""
    depth = max(map(len, leaves)) if most_lines is None else _levels_within(leaves, most_lines)
    lines = list(_text_lines(_nested(leaves), "", depth))
    if most_lines is not None and len(lines) > most_lines:
        lines[most_lines:] = [f"… and {len(lines) - most_lines:,} more"]
    return "\n".join([title, *lines])


def as_html(title: str, leaves: Sequence[Sequence[str]]) -> str:
    """A collapsible list, open if the tree is small."""
    depth = _levels_within(leaves, MOST_HTML_LEAVES)
    return f"<b>{escape(title)}</b>" + _html_items(_nested(leaves), depth, opened=len(leaves) <= 30)


def _nested(leaves: Sequence[Sequence[str]]) -> Nested:
    root: Nested = {}
    for path in leaves:
        node = root
        for name in path:
            node = node.setdefault(name, {})
    return root


def _levels_within(leaves: Sequence[Sequence[str]], most_nodes: int) -> int:
    depth, nodes = max(map(len, leaves)), 0
    for length in range(1, depth + 1):
        nodes += len({tuple(path[:length]) for path in leaves if len(path) >= length})
        if nodes > most_nodes:
            return max(1, length - 1)
    return depth


def _leaf_count(node: Nested) -> int:
    return sum(map(_leaf_count, node.values())) or 1


def _folded(name: str, children: Nested) -> str:
    if not children:
        return name
    count = _leaf_count(children)
    return f"{name} ({count:,} {'leaf' if count == 1 else 'leaves'})"


def _text_lines(node: Nested, indent: str, depth: int) -> Iterator[str]:
    for position, (name, children) in enumerate(node.items(), start=1):
        branch, below = ("└── ", "    ") if position == len(node) else ("├── ", "│   ")
        yield indent + branch + (name if depth > 1 else _folded(name, children))
        if depth > 1:
            yield from _text_lines(children, indent + below, depth - 1)


def _html_items(node: Nested, depth: int, opened: bool) -> str:
    items = [
        f"<details{' open' * opened}><summary>{escape(name)}</summary>"
        f"{_html_items(children, depth - 1, opened)}</details>"
        if children and depth > 1
        else f"<div>{escape(_folded(name, children))}</div>"
        for name, children in node.items()
    ]
    # The classes keep Jupyter from typesetting a name such as $x$.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="margin-left:1.5em">{"".join(items)}</div>'
