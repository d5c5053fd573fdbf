"""Which columns of a table are the levels, and in which order."""

from itertools import pairwise

import pandas as pd

from hier_zoo.errors import InputError, option
from hier_zoo.taxonomy.readers import biology, cells, headings
from hier_zoo.taxonomy.readers.nesting import Nesting
from hier_zoo.taxonomy.readers.reading import MAX_DEPTH, Reading, check_size

# In a wider table, such as an export, some unfamiliar column is likely to fit the tree by chance.
_WIDEST_PLAIN_TABLE = 10


def choose_levels(frame: pd.DataFrame, has_header: bool, reading: Reading) -> list[str]:
    """Returns the level columns, coarsest first. Refuses a table that leaves a doubt."""
    lists_photos = reading.row_per_photo or any(cells.holds_files(column) for _, column in frame.items())
    nesting = Nesting(frame)
    candidates = _find_candidates(frame, nesting, lists_photos, reading.row_per_photo)
    check_size(depth=sum(headings.names_level(heading) or not has_header for heading in candidates))
    named = _order_named(frame[candidates], nesting, lists_photos)
    doubtful = _find_doubtful(frame, candidates, named, nesting, lists_photos)
    columns = [heading for heading in candidates if heading in named + doubtful][:MAX_DEPTH]
    if not columns:
        raise InputError(f"No column seems to hold classes. Name the levels with {option('levels')}.")
    if len(columns) == 1 and not reading.row_per_photo:
        raise InputError(f"It is a plain list. For a single level, use {option('levels', columns)}.")
    if has_header and not named and len(columns) > 1 and frame[columns].isin(["0", "1", ""]).all(axis=None):
        raise InputError("It has a column of 0 and 1 for each class. Write each row's class in one column.")
    if not doubtful:
        return named
    ordered = nesting.sort(columns, fixed=named)
    stands_in_order = ordered in (columns, columns[::-1])
    if stands_in_order and (not has_header or _is_tree(frame, ordered, named, nesting)):
        return ordered
    has_species = any(map(biology.holds_species, named))
    if has_species and len(named) > 1:
        return named
    example = named if named and (has_species or lists_photos) else ordered
    advice = option("levels", example)
    if not nesting.is_chain(example):
        advice += f" with {option('on_conflict', 'separate')}"
    raise InputError(
        f"It is not clear which columns are the levels. {cells.describe_columns(frame)}\n"
        f"Name them from coarse to fine, as in {advice}."
    )


def _find_candidates(
    frame: pd.DataFrame, nesting: Nesting, lists_photos: bool, row_per_photo: bool
) -> list[str]:
    """Finds the columns that could be levels. Numbers count only under the heading of a level."""
    filled = [heading for heading, column in frame.items() if cells.could_hold_classes(column)]
    worded = [heading for heading in filled if not cells.holds_numbers(frame[heading])]
    if lists_photos:
        captions = [heading for heading in worded if cells.holds_captions(frame[heading])]
        if not row_per_photo:  # A taxonomy may show a picture of each class.
            captions = [heading for heading in captions if not _names_pictured_classes(frame[heading])]
        worded = [heading for heading in worded if heading not in captions] or worded
    is_named_in_words = sum(map(headings.names_level, worded)) > 1
    candidates = []
    for heading in filled:
        # Numbers beside names are their ids, as in `label, group, species` or eBird's `taxon_order`.
        is_id = is_named_in_words and (lists_photos or headings.find_rank(heading) is not None)
        is_coded = headings.names_level(heading) and not is_id
        if heading in worded or (is_coded and not any(nesting.mirrors(heading, other) for other in worded)):
            candidates.append(heading)
    return candidates or filled


def _names_pictured_classes(column: pd.Series) -> bool:
    heading = str(column.name)
    return headings.names_leaf(heading) and not headings.says(heading, "title") and _are_short_names(column)


def _are_short_names(column: pd.Series) -> bool:
    names = column[column != ""]
    return names.is_unique and names.str.count(" ").mean() <= 1


def _order_named(frame: pd.DataFrame, nesting: Nesting, lists_photos: bool) -> list[str]:
    """Orders the columns that are headed as levels: by their numbers or ranks, or else by their cells."""
    named = list(filter(headings.names_level, frame.columns))
    by_number = {headings.find_level_number(heading): heading for heading in reversed(named)}
    numbered = [by_number[number] for number in sorted(key for key in by_number if key is not None)]
    ranked = biology.order_ranks(frame[named], nesting, lists_photos)
    stated = max(numbered, ranked, key=len)
    worded = [heading for heading in named if not biology.repeats_rank(heading, stated)]
    if len(stated) > 1:
        worded = [heading for heading in worded if _fits(heading, stated, nesting)]
    return nesting.sort([heading for heading in named if heading in stated + worded], fixed=stated)


def _find_doubtful(
    frame: pd.DataFrame, candidates: list[str], named: list[str], nesting: Nesting, lists_photos: bool
) -> list[str]:
    """Finds the columns that may be levels although their headings do not say so."""
    has_species = any(map(biology.holds_species, named))
    others = [heading for heading in candidates if not headings.names_level(heading)]
    if named and frame.shape[1] > _WIDEST_PLAIN_TABLE:
        others = [heading for heading in others if headings.says(heading, headings.VERNACULAR)]
    if has_species:
        others = [heading for heading in others if not headings.says(heading, headings.VERNACULAR)]
    if len(named) > 1 or has_species or (named and lists_photos):
        others = [heading for heading in others if not headings.says(heading, headings.TRAITS)]
    if named and lists_photos:  # Such as the name of the project, in every row.
        others = [heading for heading in others if nesting.count_names(heading) > 1]
    if len(named) < 2:
        return others
    fitting = [heading for heading in others if _fits(heading, named, nesting)]
    if fitting or lists_photos or has_species or not frame[named].duplicated().any():
        return fitting
    # Without a column that tells the rows apart, as in `gender, category, type`, classes would merge.
    return [heading for heading in candidates if not frame[[*named, heading]].duplicated().any()][:1]


def _fits(heading: str, named: list[str], nesting: Nesting) -> bool:
    """Tells whether a column could be one more level among the named ones."""
    if nesting.count_names(heading) < 2:
        return False
    is_below_species = any(
        biology.holds_species(level) and nesting.compare(heading, level) >= 0 for level in named
    )
    if is_below_species and not headings.says(heading, headings.VARIETIES):
        return False
    if any(nesting.mirrors(heading, level) for level in named) and not headings.names_leaf(heading):
        return False
    return all(nesting.lies_within(heading, level) or nesting.lies_within(level, heading) for level in named)


def _is_tree(frame: pd.DataFrame, ordered: list[str], named: list[str], nesting: Nesting) -> bool:
    """Tells whether each unfamiliar column subdivides its neighbour, and is no translation or free text."""
    pairs = [pair for pair in pairwise(ordered) if not set(pair) <= set(named)]
    is_translated = len(ordered) > 2 and any(nesting.mirrors(*pair) for pair in pairs)
    # Any text that differs from row to row fits below the last level, so something must vouch for it.
    leaf = ordered[-1]
    is_bare_tree = len(ordered) == frame.shape[1] and _are_short_names(frame[leaf])
    is_vouched = len(named) < 2 or leaf in named or headings.names_leaf(leaf) or is_bare_tree
    return all(map(nesting.is_chain, pairs)) and is_vouched and not is_translated
