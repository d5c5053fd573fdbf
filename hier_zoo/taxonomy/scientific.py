"""How biologists write names: with an authority, or identified only so far."""

import re
from collections.abc import Collection

_UNIDENTIFIED = re.compile(
    r"(?:spp?|indet|unknown|unidentified|unid|undetermined|undet|n/?a|\?+)\.?", re.IGNORECASE
)
_GENUS_ONLY = re.compile(
    r"(?:cf\.? )?([^\W\d_]+)(?: (?:spp?|indet)\.?| (?:cf|aff)\.? .+|(?: [a-z-]+)? ?\?)|cf\.? ([^\W\d_]+) .+",
    re.IGNORECASE,
)
# A year, an abbreviation or brackets tell an authority from a cultivar. A lower rank may follow it.
_AUTHORITY = re.compile(
    r"([A-Z][a-z]+(?: [a-z-]+){1,2}) (?=\([A-Z]|[A-Z].*(?:\.|\b[12]\d{3}\b))"
    r"(?!.* (?:subsp|ssp|var|f|cv|x|×)\.? ['A-Za-z]{3}).+"
)


def _spaced(name: str) -> str:
    """Names copied from the web often hold no-break spaces."""
    return " ".join(name.split())


def is_unidentified(name: str) -> bool:
    return bool(_UNIDENTIFIED.fullmatch(name))


def sure_genus(name: str) -> str | None:
    """The genus of a name whose species is open or in doubt.

    >>> [sure_genus(name) for name in ("Canis sp.", "Canis cf. lupus", "Canis lupus?", "Canis sp. 2")]
    ['Canis', 'Canis', 'Canis', None]
    """
    match = _GENUS_ONLY.fullmatch(_spaced(name))
    return match and (match[1] or match[2])


def without_authority(name: str) -> str:
    """The name without its author.

    >>> list(map(without_authority, ["Bufo bufo (Linnaeus, 1758)", "Salix alba L.", "Salix alba Tristis"]))
    ['Bufo bufo', 'Salix alba', 'Salix alba Tristis']
    """
    match = _AUTHORITY.fullmatch(_spaced(name))
    return match[1] if match else name


def are_binomials(names: Collection[str]) -> bool:
    return 2 * sum(bool(re.match(r"[A-Z][a-z]+[\s_]+[a-z]", name)) for name in names) > len(names)


def are_epithets(names: Collection[str]) -> bool:
    """True for a column such as `lupus, major`, whose names are unique only within a genus."""
    return 2 * sum(name.islower() and " " not in name for name in names) > len(names)


def meant(names: Collection[str]) -> dict[str, str]:
    """The names of one level that are no class of their own: "" for an open one, or else the plain name.

    `Carex sp.` stays a class while no species of Carex is named.
    """
    sure = {name for name in names if not sure_genus(name)}
    genera = {words[0].casefold() for words in map(str.split, sure) if len(words) > 1}
    found = {}
    for name in names:
        if is_unidentified(name) or (sure_genus(name) or "").casefold() in genera:
            found[name] = ""
        elif name != without_authority(name) in sure:
            found[name] = without_authority(name)
    return found
