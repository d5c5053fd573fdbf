"""What a column's heading and cells say about its role."""

import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from hier_zoo.errors import InputError, listed, nearest
from hier_zoo.taxonomy import scientific
from hier_zoo.taxonomy.labels import loose
from hier_zoo.taxonomy.tree import MAX_DEPTH

Levels = Sequence[str | int]


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Biological ranks from coarse to fine, in English, Latin, German, French and Spanish.
_RANKS = [
    _set(names)
    for names in (
        "kingdom regnum reich regne reino",
        "phylum stamm embranchement filo",
        "class classis klasse classe clase",
        "order ordo ordnung ordre orden",
        "family familia familie famille",
        "tribe tribus tribu",
        "genus gattung genre genero",
        "species art espece especie",
    )
]
_SCIENTIFIC = _set("scientific sci taxon latin binomial wissenschaftlicher scientifique cientifico")
VERNACULAR = _set("common english vernacular deutscher vernaculaire comun")
FIELDWORK = _set("site locality location station observer recorder collector")
_RANK_PREFIXES = {"super": -0.3, "": 0.0, "sub": 0.2, "unter": 0.2, "infra": 0.4}
SPECIES = len(_RANKS) - 1
_LEVEL = re.compile(
    r"(?:sub|super|unter|ober|haupt|waren|main|master|top|grand)*"
    r"(?:[ck]ategor\w+|level|lvl|tier|ebene|niveau|nivel|group|groupe|gruppe|grupo|type|typ|tipo|class|"
    r"department|division|section|segment|coarse|medium|fine|leaf|label|taxon|make|model|breed|parent|child)"
)
_COARSE = "super|ober|haupt|main|master|top|coarse|grand|parent"
_NUMBERED = re.compile(r"(?:l|cat|rank|depth|" + _LEVEL.pattern + r") (\d+)(?: name)?")
IDS = _set("id ids index idx no nr num number code key uid uuid sku wnid")
NAMES = _set("name names title label nom nombre bezeichnung")
PARENTS = _set("parent parents broader hypernym pid from")
CHILDREN = _set("child children narrower hyponym node to target")
PATHS = _set("path paths breadcrumb breadcrumbs hierarchy taxonomy lineage")
_REMARKS = _set(
    "note notes comment comments remark remarks description bemerkung notiz kommentar url link date count "
    "file filename filepath image photo source author photographer status split"
)
_NOT_WORDS = re.compile(r"[-+#]?\d[\d.,:/ -]*(?:[eE][-+]?\d+)?%?")
_FILE = re.compile(r"https?://.*|.*\.(?:jpe?g|png|webp|tiff?|bmp|gif|heic)", re.IGNORECASE)


def words(heading: str) -> list[str]:
    """`masterCategory_2` as master, category, 2."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", heading))
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).casefold())


def says(heading: str, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(words(heading))


def level_number(heading: str) -> int | None:
    match = _NUMBERED.fullmatch(" ".join(words(heading)))
    return int(match[1]) if match else None


def rank(heading: str) -> float | None:
    """The place of a biological rank, from the top."""
    word = "".join(word for word in words(heading) if word not in NAMES)
    for prefix, shift in _RANK_PREFIXES.items():
        for place, names in enumerate(_RANKS):
            if word.startswith(prefix) and word.removeprefix(prefix) in names:
                return place + shift
    return None


def is_binomial(first: str, second: str) -> bool:
    """True for a genus and a species column. The second may hold epithets, which recur across genera."""
    return (rank(first), rank(second)) == (SPECIES - 1, SPECIES)


def holds_species(column: pd.Series) -> bool:
    """True for a column headed `Species`, or `Scientific name` above such names."""
    word = "".join(word for word in words(str(column.name)) if word not in NAMES)
    return rank(word) == SPECIES or (word in _SCIENTIFIC and scientific.are_binomials(sample(column)))


def names_level(heading: str) -> bool:
    if level_number(heading) is not None or rank(heading) is not None:
        return True
    parts = words(heading)
    is_level = any(map(_LEVEL.fullmatch, [*parts, "".join(parts)]))
    return is_level and not says(heading, IDS) and parts[-1] not in _REMARKS


def fineness(heading: str) -> int:
    """A hint of order: `main group`, `category`, `subcategory`, and last a heading such as `product`."""
    text = "".join(words(heading))
    if not names_level(heading):
        return MAX_DEPTH
    return len(re.findall("sub|unter|fine|leaf|child", text)) - len(re.findall(_COARSE, text))


def is_remark(heading: str) -> bool:
    """True for ids, notes and the like, which stand beside the levels."""
    return says(heading, IDS | _REMARKS) and not names_level(heading)


def is_heading(text: str) -> bool:
    vocabulary = IDS | NAMES | PATHS | _REMARKS | {"target"}
    return names_level(text) or any(word in vocabulary for word in words(text)[-1:])


def holds_numbers(column: pd.Series) -> bool:
    return _mostly(column, _NOT_WORDS)


def holds_files(column: pd.Series) -> bool:
    return _mostly(column, _FILE)


def sample(column: pd.Series) -> list[str]:
    """Up to about 1,000 filled cells, from all over the column."""
    filled = column[column != ""]
    return filled.iloc[:: max(1, len(filled) // 1000)].tolist()


def _mostly(column: pd.Series, pattern: re.Pattern[str]) -> bool:
    cells = sample(column)
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) > 0.7 * len(cells)


def find_columns(frame: pd.DataFrame, levels: Levels) -> list[str]:
    """The columns that the user named, by heading or by number from 1."""
    known = {loose(heading): heading for heading in reversed(frame.columns)}
    known |= {heading: heading for heading in frame.columns}
    found = []
    for level in map(str, levels):
        heading = known.get(level) or known.get(loose(level)) or known.get(f"column {level}")
        if heading is None and level.isdecimal() and 1 <= int(level) <= frame.shape[1]:
            heading = frame.columns[int(level) - 1]
        if heading is None:
            guess = nearest(level, frame.columns)
            hint = f" Did you mean {guess!r}?" if guess else ""
            raise InputError(f"There is no column {level!r}.{hint} {columns_text(frame)}")
        found.append(heading)
    if len(set(found)) < len(found):
        raise InputError(f"The levels {list(levels)} name a column twice.")
    return found


def columns_text(frame: pd.DataFrame) -> str:
    """Each column with its number of distinct values and an example."""
    lines = [
        f"{heading}: {column[column != ''].nunique():,} distinct, such as {cells[0][:40]!r}"
        for heading, column in frame.iloc[:, :200].items()
        if (cells := sample(column))
    ]
    return "The columns are:\n  " + listed(lines, most=40, separator="\n  ")
