"""A taxonomy as an indented tree, for terminals and notebooks."""

from collections.abc import Iterator, Sequence
from html import escape

Nested = dict[str, "Nested"]
MOST_HTML_LEAVES = 2000


def draw_text(title: str, leaves: Sequence[Sequence[str]], most_lines: int | None) -> str:
    """Shows as many whole levels as fit in `most_lines`, and counts the leaves below them."""
    depth = max(map(len, leaves)) if most_lines is None else _count_fitting_levels(leaves, most_lines)
    lines = list(_draw_lines(_nest_paths(leaves), "", depth))
    if most_lines is not None and len(lines) > most_lines:
        lines[most_lines:] = [f"… and {len(lines) - most_lines:,} more"]
    return "\n".join([title, *lines])


def draw_html(title: str, leaves: Sequence[Sequence[str]]) -> str:
    """Draws a collapsible list, open if the tree is small."""
    depth = _count_fitting_levels(leaves, MOST_HTML_LEAVES)
    return f"<b>{escape(title)}</b>" + _draw_items(_nest_paths(leaves), depth, opened=len(leaves) <= 30)


def _nest_paths(leaves: Sequence[Sequence[str]]) -> Nested:
    root: Nested = {}
    for path in leaves:
        node = root
        for name in path:
            node = node.setdefault(name, {})
    return root


def _count_fitting_levels(leaves: Sequence[Sequence[str]], most_nodes: int) -> int:
    depth, nodes = max(map(len, leaves)), 0
    for length in range(1, depth + 1):
        nodes += len({tuple(path[:length]) for path in leaves if len(path) >= length})
        if nodes > most_nodes:
            return max(1, length - 1)
    return depth


def _count_leaves(node: Nested) -> int:
    return sum(map(_count_leaves, node.values())) or 1


def _summarise_node(name: str, children: Nested) -> str:
    if not children:
        return name
    count = _count_leaves(children)
    return f"{name} ({count:,} {'leaf' if count == 1 else 'leaves'})"


def _draw_lines(node: Nested, indent: str, depth: int) -> Iterator[str]:
    for position, (name, children) in enumerate(node.items(), start=1):
        branch, below = ("└── ", "    ") if position == len(node) else ("├── ", "│   ")
        yield indent + branch + (name if depth > 1 else _summarise_node(name, children))
        if depth > 1:
            yield from _draw_lines(children, indent + below, depth - 1)


def _draw_items(node: Nested, depth: int, opened: bool) -> str:
    items = [
        f"<details{' open' * opened}><summary>{escape(name)}</summary>"
        f"{_draw_items(children, depth - 1, opened)}</details>"
        if children and depth > 1
        else f"<div>{escape(_summarise_node(name, children))}</div>"
        for name, children in node.items()
    ]
    # The classes keep Jupyter from typesetting a name such as $x$.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="margin-left:1.5em">{"".join(items)}</div>'
