"""How biologists write names: with an authority, or identified only so far."""

import re
from collections.abc import Collection

_UNIDENTIFIED = re.compile(
    r"(?:spp?|indet|unknown|unidentified|unid|undetermined|undet|n/?a|no cv result|\?+)\.?", re.IGNORECASE
)
_OPEN_SPECIES = re.compile(
    r"(?:cf\.? )?([^\W\d_]+)(?: (?:spp?|indet)\.?| (?:cf|aff)\.? .+| [a-z]+/[a-z/]+|(?: [a-z-]+)? ?\?)"
    r"|cf\.? ([^\W\d_]+) .+",
    re.IGNORECASE,
)
# A year, an abbreviation or brackets tell an authority from a cultivar. A lower rank may follow it.
_AUTHORITY = re.compile(
    r"([A-Z][a-z]+(?: [a-z-]+){0,2}) (?=\([A-Z][^)]*\)(?! [a-z])|[A-Z].*(?:\.|\b[12]\d{3}\b))"
    r"(?!.* (?:subsp|ssp|var|f|cv|x|×)\.? ['A-Za-z]{3}).+"
)
# The Latin ending tells `Vulpes vulpes` from `Carrion crow`.
_BINOMIAL = re.compile(r"[A-Z][a-z]+[\s_]+[a-z-]+(?:a|ae|i|um|us|is|es|ns|or|x)(?![a-z])")


def is_unidentified(name: str) -> bool:
    return bool(_UNIDENTIFIED.fullmatch(name))


def find_open_genus(name: str) -> str | None:
    """Returns the genus of a name whose species is open or in doubt.

    >>> [find_open_genus(name) for name in ("Canis sp.", "Canis cf. lupus", "Canis lupus?", "Canis sp. 2")]
    ['Canis', 'Canis', 'Canis', None]
    """
    match = _OPEN_SPECIES.fullmatch(" ".join(name.split()))
    return match and (match[1] or match[2])


def drop_authority(name: str) -> str:
    """Removes the author from a name.

    >>> list(map(drop_authority, ["Bufo bufo (Linnaeus, 1758)", "Salix alba L.", "Salix alba Tristis"]))
    ['Bufo bufo', 'Salix alba', 'Salix alba Tristis']
    """
    match = _AUTHORITY.fullmatch(" ".join(name.split()))
    return match[1] if match else name


def are_binomials(names: Collection[str]) -> bool:
    """Tells whether most names of several words are Latin names of species."""
    phrases = [name for name in names if re.search(r"[\s_]", name) and not find_open_genus(name)]
    return 2 * sum(bool(_BINOMIAL.match(name)) for name in phrases) > len(phrases)


def are_epithets(names: Collection[str]) -> bool:
    """Tells whether most names are like `lupus` and `major`, which are unique only within a genus."""
    return 2 * sum(name.islower() and " " not in name for name in names) > len(names)
