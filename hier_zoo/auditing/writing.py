"""An audit's two files: the table, and beside it the page with the pictures."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from hier_zoo.auditing import findings
from hier_zoo.auditing.findings import Photos
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike
from hier_zoo.reporting.pages import encode_thumbnail, shorten_path, write_page
from hier_zoo.sheets import write_sheet
from hier_zoo.taxonomy.names import join_path

MOST_PICTURED = 200
# The page says which table it was written with, so that a table that was edited since is not replaced.
_SIGNATURE = re.compile(rb'<meta name="hier_zoo audit" content="(\w+)">')


def locate_page(out: PathLike) -> Path:
    return Path(out).with_suffix(".html")


def check_targets(out: PathLike, sources: Iterable[Any] = ()) -> None:
    """Raises unless the table and its page would replace nothing but an untouched earlier audit.

    `sources` are what the audit reads: paths, or anything else.
    """
    table = Path(out)
    if table.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError(
            f"out (--out) must end in .csv, .tsv or .xlsx, not be {str(table)!r}. The page is put beside it."
        )
    page, advice = locate_page(table), "It is left as it is: choose another name for out (--out)."
    signature = _SIGNATURE.search(page.read_bytes()) if page.is_file() else None
    if table.exists():
        paths = [Path(source).expanduser() for source in sources if isinstance(source, str | os.PathLike)]
        if any(path.exists() and path.samefile(table) for path in paths):
            raise InputError(f"{table} is what the audit reads. {advice}")
        if not (signature and table.is_file() and signature[1].decode() == _digest_file(table)):
            raise InputError(f"{table} exists, and is not an earlier audit as that was written. {advice}")
    if page.exists() and not signature:
        raise InputError(f"The page would replace {page}, which is not an earlier audit's. {advice}")


def write_audit(out: PathLike, name: str, photos: Photos, found: pd.DataFrame, table: pd.DataFrame) -> None:
    """Writes `table` to `out`, and beside it the page of `found`, which has the same rows."""
    check_targets(out)  # Computing the features may have taken hours.
    write_sheet(out, [table.round(4).astype({"distance": object})])  # Or blanks would turn 2 into 2.0.
    problems = (findings.WRONG_LABEL, findings.NO_CLASS, findings.DISPUTED_COPY, findings.LEAKED_COPY)
    sections = []
    for problem in problems:
        rows = found[found["problem"] == problem]
        entries = [_describe_finding(photos, row) for row in rows.head(MOST_PICTURED).to_dict("records")]
        sections.append({"count": len(rows), "entries": entries})
    page = {
        "name": name,
        "photos": len(photos.labels),
        "sections": sections,
        "table": Path(out).name,
        "digest": _digest_file(Path(out)),
    }
    write_page(locate_page(out), "auditing/page.html", page)


def _describe_finding(photos: Photos, finding: dict[str, Any]) -> dict[str, Any]:
    shown = [finding[column] for column in ("photo", "copy") if pd.notna(finding[column])]
    return {
        "photos": [_describe_photo(photos, photo) for photo in shown],
        "suggested": join_path(finding["suggested"]) if finding["problem"] == findings.WRONG_LABEL else "",
        "confidence": finding["confidence"],
    }


def _describe_photo(photos: Photos, photo: int) -> dict[str, str]:
    [label] = photos.list_paths(photos.labels[[photo]])
    file, part = photos.places.loc[photo, ["file", "split"]]
    return {
        "picture": encode_thumbnail(photos.get_pixels(photo)),
        "label": join_path(label),
        "split": part,
        "source": shorten_path(file),
    }


def _digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
