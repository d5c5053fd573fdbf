"""The one self-contained HTML page about a run."""

import base64
import io
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from hier_zoo.errors import InputError
from hier_zoo.files import PathLike, write_text
from hier_zoo.reporting import plots
from hier_zoo.reporting.canvas import as_svg
from hier_zoo.reporting.review import Review
from hier_zoo.runs import REPORT, Run
from hier_zoo.taxonomy.names import join_path

TABLE_ROWS = 12
PICTURES = 24
THUMBNAIL_SIDE = 224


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
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda share: "–" if np.isnan(share) else f"{share:.1%}"
    environment.filters["count"] = "{:,.0f}".format
    template = resources.files("hier_zoo.reporting").joinpath("report.html").read_text("utf-8")
    html = environment.from_string(template).render(page)
    write_text(target, html.encode(errors="replace").decode())  # A file name need not be valid Unicode.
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
        # The folders above the class's stay private.
        entry["source"] = f"image {row}" if files is None else Path(*Path(files[row]).parts[-2:])
    return list(entries.values())


def encode_thumbnail(pixels: np.ndarray) -> str:
    channels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
    image = Image.fromarray(np.asarray(channels, np.uint8))
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
