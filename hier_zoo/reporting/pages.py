"""What every HTML page shares: it is one file, with its pictures inside and users' text escaped."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from hier_zoo.files import PathLike, write_text

THUMBNAIL_SIDE = 224


def write_page(path: PathLike, template: str, content: Mapping[str, Any]) -> None:
    """Fills a template of the package, such as "reporting/report.html", and writes it to `path`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hier_zoo", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = lambda share: "–" if np.isnan(share) else f"{share:.1%}"
    environment.filters["count"] = "{:,.0f}".format
    html = environment.get_template(template).render(content)
    write_text(path, html.encode(errors="replace").decode())  # A file name need not be valid Unicode.


def shorten_path(file: PathLike) -> str:
    """Returns a photo's name with its own folder. The folders above that stay private."""
    return str(Path(*Path(file).parts[-2:]))


def encode_thumbnail(pixels: np.ndarray) -> str:
    channels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
    image = Image.fromarray(np.asarray(channels, np.uint8))
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
