"""The one self-contained HTML page about a run."""

import base64
import io
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from hier_zoo.errors import InputError
from hier_zoo.files import PathLike, write_text
from hier_zoo.reporting import plots
from hier_zoo.reporting.canvas import as_svg
from hier_zoo.reporting.review import Review
from hier_zoo.runs import REPORT, Run

TABLE_ROWS = 12
PICTURES = 24
THUMBNAIL_SIDE = 224


def write_report(
    run: Run,
    images: Any = None,
    files: Sequence[PathLike] | np.ndarray | None = None,
    path: PathLike | None = None,
) -> Path:
    """Writes the report to `path`, by default `report.html` in the run's folder, and returns that.

    `images` and `files` are those of the split in `run.held_out`, to picture and name the mistakes.
    """
    target = Path(path) if path else run.folder and run.folder / REPORT
    if target is None:
        raise InputError("This run has no folder to hold a report. Pass path='report.html'.")
    page = {"run": run, "curves": as_svg(plots.curves(run.history, run.taxonomy.level_names))}
    if run.held_out is not None:
        page |= _findings(Review(run), images, files)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda share: "–" if np.isnan(share) else f"{share:.1%}"
    environment.filters["count"] = "{:,.0f}".format
    template = resources.files("hier_zoo.reporting").joinpath("report.html").read_text("utf-8")
    # A file name need not be valid Unicode.
    write_text(target, environment.from_string(template).render(page).encode(errors="replace").decode())
    return target


def _findings(review: Review, images: Any, files: Any) -> dict[str, Any]:
    for name, given in (("images", images), ("files", files)):
        if given is not None and len(given) != len(review.truth):
            raise InputError(
                f"The run held out {len(review.truth):,} images, but {len(given):,} {name} were given."
            )
    mistakes = review.find_severest_mistakes(PICTURES)
    rows = mistakes.index.to_numpy()
    pictures = [""] * len(rows) if images is None or not len(rows) else list(map(_thumbnail, images[rows]))
    sources = [f"image {row}" if files is None else str(Path(*Path(files[row]).parts[-2:])) for row in rows]
    confidence, correct = review.answers.judge_leaves(review.taxonomy.to_slots(review.truth))
    can_be_checked = review.calibration is not None and len(correct) > 0
    return {
        "review": review,
        "labelled": (review.truth >= 0).sum(axis=0),
        "flat": review.score_flat_reading(),
        "worst": review.find_worst_leaves(TABLE_ROWS).to_dict("records"),
        "confusions": review.count_confusions(TABLE_ROWS).to_dict("records"),
        "mistakes": mistakes.assign(picture=pictures, source=sources).to_dict("records"),
        "reliability": as_svg(plots.reliability_diagram(confidence, correct)) if can_be_checked else "",
    }


def _thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(
        np.asarray(pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0], np.uint8)
    )
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
