"""The look that all plots share."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

BLUE, RED, GREY = "#1f6fb2", "#d1342c", "#9aa0a6"
STYLE: Any = {
    # Names are users' text: "$x$" must not become a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
}
styled = matplotlib.rc_context(STYLE)


class Plot(Figure):
    """A matplotlib figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def make_panels(
    rows: int, columns: int, size: tuple[float, float] = (3.6, 2.9), **shared: Any
) -> tuple[Plot, Any]:
    """Makes a figure and its `(rows, columns)` axes, each of about `size` inches."""
    figure = Plot((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def pick_colours(count: int) -> np.ndarray:
    """Picks `(count, 4)` colours, as distinct as their number allows."""
    if count <= 20:
        return matplotlib.colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))
    return matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, count))


def shorten(name: str, most: int = 32) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"


@styled
def as_svg(figure: Figure) -> str:
    """Writes an `<svg>` element whose text stays text, to be drawn with the browser's fonts."""
    buffer = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    document = buffer.getvalue()
    return document[document.index("<svg") :]
