"""A table of text cells, written for a terminal, Markdown or LaTeX."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: rf"\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "±": r"$\pm$",
    }
)


class Bold(str):
    """A cell to set in bold."""


@dataclass(frozen=True)
class Table:
    """Rows of cells under a title. `lead` is read before the figures, `notes` after them."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    lead: Sequence[str] = ()
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """Aligned columns. Bold is shown by asterisks, which survive a log file."""
        cells = self._escape_cells(str, "*{}*")
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([self.title, *self.lead, "", *lines, "", *self.notes]).rstrip() + "\n"

    def as_markdown(self) -> str:
        cells = self._escape_cells(_escape_markdown, "**{}**")
        cells.insert(1, ["---"] * len(self.header))
        grid = "\n".join(f"| {' | '.join(row)} |" for row in cells)
        title, *lead = map(_escape_markdown, [self.title, *self.lead])
        notes = map(_escape_markdown, self.notes)
        return "\n\n".join([f"## {title}", *lead, grid, *notes]) + "\n"

    def as_latex(self) -> str:
        """A `table` float that needs no package."""
        header, *rows = (
            " & ".join(row) + r" \\" for row in self._escape_cells(_escape_latex, r"\textbf{{{}}}")
        )
        caption = _escape_latex(" ".join([f"{self.title}.", *self.lead]))
        lines = [
            r"\begin{table}\scriptsize",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}\hline",
            header + r"\hline",
            *rows,
            r"\hline\end{tabular}",
            *(rf"\par {_escape_latex(note)}" for note in self.notes),
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def _escape_cells(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        return [
            [bold.format(escape(cell)) if isinstance(cell, Bold) else escape(cell) for cell in row]
            for row in [self.header, *self.rows]
        ]


def format_figure(value: float, spread: float, decimals: int) -> str:
    """Writes a value with its spread, unless that is zero or NaN."""
    return f"{value:.{decimals}f}" + (f" ±{spread:.{decimals}f}" if spread > 1e-9 else "")


def _escape_markdown(text: str) -> str:
    # An underscore within a word is plain text already, and reads better unescaped.
    return re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)
