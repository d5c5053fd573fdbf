"""What every reader returns, and the wording that their messages share."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hier_zoo.errors import InputError, listed, option
from hier_zoo.taxonomy.labels import NamePath, loose
from hier_zoo.taxonomy.tree import MAX_LEAVES, Taxonomy, check_size

# A path for each row of a file, by the row's number. A row that names no class has the empty path.
RowPaths = list[tuple[int, NamePath]]


@dataclass
class Reading:
    """A taxonomy, with how its file was understood.

    Attributes:
        form: The form of the file, in words.
        notes: What was left out, filled in, merged or settled.
        cautions: Notes on names that were changed or look mistyped, which a reader also warns of.
        row_paths: For a table, the path of each row once conflicts are settled.
        repeats_unchecked: True if the form lets a name stand for several classes without a conflict.
    """

    taxonomy: Taxonomy
    form: str
    notes: list[str] = field(default_factory=list)
    row_paths: list[NamePath] = field(default_factory=list)
    repeats_unchecked: bool = False
    cautions: list[str] = field(default_factory=list)


def rows_text(rows: Sequence[int]) -> str:
    return f"row {rows[0]}" if len(rows) == 1 else f"{len(rows):,} rows ({listed(rows, most=3)})"


def clean_name(text: str) -> str:
    """A name on one line, with its accents composed."""
    if not text.isprintable():
        text = " ".join(filter(None, map(str.strip, re.split(r"[\0\t\n\r]", text))))
    return unicodedata.normalize("NFC", text).strip()


def spelling_key(name: str) -> str:
    """Equal for spellings of one name. Single letters keep their case: `A` and `a` are two characters."""
    return name if len(name) == 1 else loose(name).rstrip(".") or name


def check_leaves(paths: Iterable[NamePath]) -> None:
    """Refuses too large a tree before work is spent on it."""
    distinct = set(paths)
    check_size(depth=max(map(len, distinct), default=0))
    if len(distinct) > MAX_LEAVES:
        check_size(leaves=len(distinct - {path[:end] for path in distinct for end in range(len(path))}))


def unknown_form(found: str) -> InputError:
    return InputError(
        f"No taxonomy was recognised: {found}. The forms are a column per level, a path per line "
        "(A > B > C), parent-child edges and nested JSON. If it is one of them, say which with "
        f"{option('form', 'paths')} (or columns, edges, json)."
    )
