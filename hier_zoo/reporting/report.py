"""The one self-contained HTML page about a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError
from hier_zoo.files import PathLike
from hier_zoo.reporting import plots
from hier_zoo.reporting.canvas import as_svg
from hier_zoo.reporting.pages import encode_thumbnail, shorten_path, write_page
from hier_zoo.reporting.review import Review
from hier_zoo.runs import REPORT, Run
from hier_zoo.taxonomy.names import join_path

TABLE_ROWS = 12
PICTURES = 24


def write_report(
    run: Run,
    images: Any = None,
    files: Sequence[PathLike] | np.ndarray | None = None,
    path: PathLike | None = None,
) -> Path:
    """Writes a run's report as one HTML page, and returns its path.

    Args:
        images: Those of the split in `run.held_out`, to picture the mistakes. Default: no pictures.
        files: Their files, to name the mistakes. Default: they are numbered.
        path: Default: `report.html` in the run's folder.
    """
    target = Path(path) if path else run.folder and run.folder / REPORT
    if target is None:
        raise InputError("This run has no folder to hold a report. Pass path='report.html'.")
    page = {
        "run": run,
        "curves": as_svg(plots.draw_curves(run.history, run.taxonomy.level_names)),
        "without_images": [join_path(leaf) for leaf in run.leaves_without_images],
        "answers_from_names": bool(run.leaves_from_names),
    }
    if run.held_out is not None:
        page |= _collect_findings(Review(run), images, files)
    write_page(target, "reporting/report.html", page)
    return target


def _collect_findings(review: Review, images: Any, files: Any) -> dict[str, Any]:
    for name, items in (("images", images), ("files", files)):
        if items is not None and len(items) != len(review.truth):
            raise InputError(
                f"The run held out {len(review.truth):,} images, but {len(items):,} {name} were given."
            )
    confidence, correct = review.answers.judge_leaves(review.taxonomy.to_slots(review.truth))
    can_be_checked = review.calibration is not None and len(correct) > 0
    return {
        "review": review,
        "labelled": (review.truth >= 0).sum(axis=0),
        "baseline": review.score_baseline(),
        "worst": review.find_worst_leaves(TABLE_ROWS).to_dict("records"),
        "confusions": review.count_confusions(TABLE_ROWS).to_dict("records"),
        "mistakes": _add_pictures(review.find_severest_mistakes(PICTURES), images, files),
        "unfamiliar": _add_pictures(review.find_unfamiliar(PICTURES), images, files),
        "reliability": as_svg(plots.draw_reliability_diagram(confidence, correct)) if can_be_checked else "",
    }


def _add_pictures(table: pd.DataFrame, images: Any, files: Any) -> list[dict[str, Any]]:
    """Turns rows that are indexed by image into entries with a `picture` and a `source`."""
    entries = table.to_dict("index")
    for row, entry in entries.items():
        entry["picture"] = "" if images is None else encode_thumbnail(images[row])
        entry["source"] = f"image {row}" if files is None else shorten_path(files[row])
    return list(entries.values())
