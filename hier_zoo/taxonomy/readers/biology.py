"""Tables of biological ranks: their order, their synonyms, and rows identified only so far."""

import re

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, listed
from hier_zoo.taxonomy import scientific
from hier_zoo.taxonomy.names import NamePath, fold_name
from hier_zoo.taxonomy.readers import cells, headings
from hier_zoo.taxonomy.readers.headings import CLASS, FAMILY, GENUS, ORDER, SPECIES, TRIBE, find_rank
from hier_zoo.taxonomy.readers.nesting import Nesting
from hier_zoo.taxonomy.readers.reading import Reading, describe_rows


def holds_species(heading: str) -> bool:
    return headings.names_level(heading) and headings.names_leaf(heading)


def repeats_rank(heading: str, stated: list[str]) -> bool:
    """Tells whether `order_ranks` passed over a column because it is incomplete or says nothing new."""
    is_second_name = holds_species(heading) and any(map(holds_species, stated))
    return is_second_name or (len(stated) > 1 and find_rank(heading) not in (None, CLASS))


def order_ranks(frame: pd.DataFrame, nesting: Nesting, lists_photos: bool) -> list[str]:
    """Returns the columns that are named after ranks, in the order of the ranks."""
    # Of `Species (English)` and `Species (Latin)`, the second names the rank.
    preferred = sorted(frame.columns, key=lambda heading: headings.says(heading, headings.VERNACULAR))
    ranks = {rank: heading for heading in reversed(preferred) if (rank := find_rank(heading)) is not None}
    taxa = list(filter(headings.names_taxon, frame.columns))
    # Without its genus, an epithet does not tell one species from another.
    has_epithets = SPECIES in ranks and scientific.are_epithets(cells.sample_names(frame[ranks[SPECIES]]))
    if taxa and (SPECIES not in ranks or (has_epithets and GENUS not in ranks)):
        ranks[SPECIES] = taxa[0]
    # In machine learning, `class` is the finest level.
    lower = [ranks[rank] for rank in (ORDER, FAMILY) if rank in ranks]
    if CLASS in ranks and lower and all(nesting.compare(heading, ranks[CLASS]) < 0 for heading in lower):
        del ranks[CLASS]
    major = sorted(rank for rank in ranks if rank % 1 == 0 and rank != TRIBE)
    for rank in ranks.keys() - major if len(major) > 1 else ():
        # Exports fill minor ranks for some taxa only, so such a rank counts only if it is complete.
        finer = [other for other in major if other > rank] or (major[-1:] if lists_photos else [])
        needed = (frame[[ranks[other] for other in finer]] != "").any(axis=1)
        if headings.says(ranks[rank], "iconic") or frame[ranks[rank]][needed].isin(["", "NA"]).any():
            del ranks[rank]
    return [ranks[rank] for rank in sorted(ranks)]


def drop_synonyms(frame: pd.DataFrame, levels: list[str], reading: Reading) -> pd.DataFrame:
    """Leaves out the rows that a Darwin Core checklist marks as other names of an accepted taxon."""
    status = next((heading for heading in frame if fold_name(heading) == "taxonomicstatus"), None)
    if status is None or {"scientificname", "specificepithet"}.isdisjoint(map(fold_name, levels)):
        return frame
    synonyms = frame[status].str.contains("synonym|invalid|misapplied|unaccepted", case=False)
    if synonyms.any():
        reading.notes.append(f"Left out as synonyms: {describe_rows(frame.index[synonyms].tolist())}.")
    return frame[~synonyms]


def refuse_section_rows(names: np.ndarray, rows: np.ndarray) -> None:
    """Refuses rows such as `MAMMALS`, which head a part of a species list and would become classes."""
    parents = set(names[(names[:, 1:] != "").any(axis=1), 0])
    sections = np.array([name.isupper() and name not in parents for name in names[:, 0]])
    if sections[0] and sections.sum() > 1 and not all(map(str.isupper, parents)):
        raise InputError(
            f"The capitals in {describe_rows(rows[sections].tolist())}, such as {names[0, 0]}, may be "
            "section headings or classes. Delete the headings, and write classes in small letters."
        )


def end_open_rows(names: np.ndarray, levels: list[str], reading: Reading) -> None:
    """Empties the cells that identify nothing new, and joins a species with and without its authority."""
    changes: dict[str, str] = {}
    for level in reversed(range(len(levels))):
        rows = np.flatnonzero((names[:, level] != "") & (names[:, level + 1 :] == "").all(axis=1))
        paths = list(map(tuple, names[rows, : level + 1]))
        meanings = _read_species(paths, levels) if holds_species(levels[level]) else {}
        meanings |= {path: "" for path in dict.fromkeys(paths) if scientific.is_unidentified(path[-1])}
        names[rows, level] = [meanings.get(path, path[-1]) for path in paths]
        changes |= {path[-1]: meaning for path, meaning in meanings.items()}
    reading.cautions += [f"{name!r} was read as {plain!r}." for name, plain in changes.items() if plain]
    if stops := [repr(name) for name, plain in changes.items() if not plain]:
        reading.cautions.append(f"Not classes, but labels that stop one rank higher: {listed(stops)}.")


def _read_species(paths: list[NamePath], levels: list[str]) -> dict[NamePath, str]:
    """Finds the paths whose last name means a species without its authority, or "" for a higher taxon."""
    written = {path[-1] for path in paths}
    are_latin = scientific.are_binomials(written)
    may_be_latin = are_latin or headings.says(levels[-1], headings.SCIENTIFIC)
    has_genus = are_latin and GENUS in map(find_rank, levels)
    species = {name for name in map(scientific.drop_authority, written) if " " in name}
    genera = {name.split()[0] for name in species if not scientific.find_open_genus(name)}
    meanings = {}
    for path in dict.fromkeys(paths):
        *above, name = path
        plain = scientific.drop_authority(name)
        is_uninomial = may_be_latin and plain.isalpha() and plain.istitle()
        higher = plain if is_uninomial else scientific.find_open_genus(name)
        # A hybrid, or a choice of two species, has no parent if the two belong to different ones.
        lacks_parent = above[-1:] == [""] and bool(higher or re.search(r" sp\.| [x×] |/", name))
        parents = [parent.partition(" (")[0] for parent in above]  # eBird writes `Anatidae (Ducks)`.
        # `Carex sp.` stays a class where nothing else stands for its genus.
        if lacks_parent or (higher and (has_genus or higher in parents or higher.title() in genera)):
            meanings[path] = ""
        elif plain != name and plain in written:
            meanings[path] = plain
    return meanings
