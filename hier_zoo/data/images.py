"""Finding image files and turning them into pixels, the same way for training and for prediction."""

import io
import os
import re
import struct
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from hier_zoo.data.bit_depth import load_eight_bits
from hier_zoo.errors import InputError, option
from hier_zoo.files import PathLike

MAX_SIDE = 4096
MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM")
READABLE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
    | {".jp2", ".ppm", ".pgm", ".pbm", ".pnm"}
)
RAW_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"}
)
# These are found like any photo, so that they are reported and not silently left out.
UNREADABLE_SUFFIXES = RAW_SUFFIXES | {".heic", ".heif", ".hif", ".jxl", ".psd"}
IMAGE_SUFFIXES = READABLE_SUFFIXES | UNREADABLE_SUFFIXES
SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})

# JPEGs are decoded at 1/2, 1/4 or 1/8 scale while that leaves this many times the target size.
_DRAFT_MARGIN = 4
_FILES_PER_TASK = 16
_SMALL_FILE_BYTES = 1 << 16
_LIFTING_LIMIT = threading.Lock()
_MOST_THREADS = 8
_METADATA = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

File = TypeVar("File", bound=PathLike | bytes)


class UnreadableImage(InputError):
    """`reason` says what is wrong without naming the file."""

    def __init__(self, file: PathLike | bytes, reason: str) -> None:
        super().__init__(file, reason)
        self.name = "the image" if isinstance(file, bytes) else os.fspath(file)
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}."


def image_shape(image_size: Any) -> tuple[int, int, int]:
    """Returns `(height, width, channels)` from a side, a pair or a triple."""
    sizes = list(image_size) if isinstance(image_size, tuple | list) else [image_size] * 2
    shape = [*sizes, 3] if len(sizes) == 2 else sizes
    valid = all(isinstance(size, Integral) and 1 <= int(size) <= MAX_SIDE for size in shape)
    if not valid or shape[2:] not in ([1], [3]):
        raise InputError(
            f"{option('image_size')} must be a side from 1 to {MAX_SIDE}, (height, width), or "
            f"(height, width, channels) with 1 or 3 channels, not {image_size!r}."
        )
    return int(shape[0]), int(shape[1]), int(shape[2])


def suffix_of(file: PathLike) -> str:
    """Returns the extension in lower case, at a fraction of the cost of building a `Path`."""
    _, dot, extension = os.fspath(file).rpartition(".")
    return dot + extension.lower()


def find_images(paths: PathLike | Iterable[PathLike]) -> Iterator[Path]:
    """Yields the files given, and the images at any depth in the folders given, in order of name."""
    given = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    for path in given:
        if path.is_dir():
            yield from (folder / name for folder, names in walk_images(path) for name in names)
        else:
            yield path


def walk_images(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Yields each folder with the names of its images. Links are followed, unless they lead back up."""
    real = folder.resolve()
    if any(visited.is_relative_to(real) for visited in above):
        return
    names, subfolders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                    continue
                # Unlike entry.is_dir, Path.is_dir does not raise on a link to itself.
                if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                    subfolders.append(entry.name)
                elif suffix_of(entry.name) in IMAGE_SUFFIXES or _is_image_inside(entry):
                    names.append(entry.name)
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    yield folder, sorted(_drop_raw_twins(names))
    for name in sorted(subfolders):
        yield from walk_images(folder / name, (*above, real))


def _is_image_inside(entry: os.DirEntry[str]) -> bool:
    """Downloads often have no extension, or one such as `.jpg?w=800`. A `.bak` or `.thm` is no photo."""
    if re.fullmatch(r"\.[a-z]\w*~?", suffix_of(entry.name)):
        return False
    try:
        with _open_image(entry.path):
            return True
    except UnreadableImage:
        return False


def _drop_raw_twins(names: list[str]) -> list[str]:
    """Drops a RAW or HEIC file that has a readable copy beside it, as cameras and converters leave them."""
    unreadable = {name for name in names if suffix_of(name) in UNREADABLE_SUFFIXES}
    if not unreadable:
        return names
    stems = {name.rpartition(".")[0] for name in names if name not in unreadable}
    return [name for name in names if name not in unreadable or name.rpartition(".")[0] not in stems]


@contextmanager
def _open_image(file: PathLike | bytes) -> Iterator[Image.Image]:
    """Reads the header only. Whatever goes wrong, here or in the block, becomes `UnreadableImage`."""
    suffix = "" if isinstance(file, bytes) else suffix_of(file)
    convert = f"{suffix[1:].upper()} files are not supported; convert it to JPEG or PNG"
    too_large = f"it is over the limit of {MAX_PIXELS:,} pixels, or Pillow's for its format; scale it down"
    try:
        if suffix in RAW_SUFFIXES:  # Many would open as a TIFF, and give their thumbnail.
            raise ValueError(convert)
        with _open_stream(file) as stream, _read_header(stream) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
            yield image
    except UnidentifiedImageError as error:
        reason = convert if suffix in UNREADABLE_SUFFIXES else "it is empty, damaged or not an image"
        raise UnreadableImage(file, reason) from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(file, too_large) from error
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImage(file, reason) from error


def _open_stream(file: PathLike | bytes) -> IO[bytes]:
    if isinstance(file, bytes):
        return io.BytesIO(file)
    if not os.path.isfile(file):  # noqa: PTH113
        hint = ", and addresses are not downloaded" if "://" in os.fspath(file) else ""
        raise ValueError(f"there is no such file{hint}")
    return open(file, "rb", buffering=_SMALL_FILE_BYTES)  # noqa: PTH123


def _read_header(stream: IO[bytes]) -> Image.Image:
    try:
        return Image.open(stream, formats=_list_installed_formats())
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        # Pillow turns away the 200-megapixel photos that phones take, and has no limit per call.
        with _LIFTING_LIMIT:
            host_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            try:
                return Image.open(stream, formats=_list_installed_formats())
            finally:
                Image.MAX_IMAGE_PIXELS = host_limit


@cache
def _list_installed_formats() -> list[str]:
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def upright_size(file: PathLike) -> tuple[int, int]:
    """Returns `(height, width)` after EXIF rotation, from the header."""
    with _open_image(file) as image:
        # Pillow turns a TIFF itself, and would decode a whole PNG to look for EXIF data at its end.
        turned = image.format != "TIFF" and "exif" in image.info and _read_orientation(image) > 4
        return image.size if turned else (image.height, image.width)


def read_image(file: PathLike | bytes, shape: Sequence[int]) -> np.ndarray:
    """Reads one image as uint8 `(height, width, channels)`, with 1 or 3 channels.

    It is turned upright, scaled to 8 bits, laid over white, converted to RGB or ITU-R 601 grey, and
    resized once (bilinear, antialiased) without regard to its aspect ratio.
    """
    height, width, channels = shape
    if channels not in (1, 3):
        raise InputError(f"Image files give 1 or 3 channels, not {channels}. Pass the images as an array.")
    with _open_image(file) as opened:
        draft = opened.draft(None, (_DRAFT_MARGIN * max(height, width),) * 2)
        image = _lay_over_white(load_eight_bits(opened))
        orientation = _read_orientation(opened)
        # A grey image is smaller to resize before it is repeated over three channels.
        if image.mode not in ("L", "RGB" if channels == 3 else "L"):
            image = image.convert("RGB" if channels == 3 else "L")
        # Turning after the resize gives the same picture, and moves far fewer pixels.
        size = (height, width) if orientation > 4 else (width, height)
        if size != image.size:
            image = image.resize(size, Image.Resampling.BILINEAR, box=draft[1] if draft else None)
        if orientation in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
        pixels = np.asarray(image).reshape(height, width, -1)
        return pixels.repeat(channels, axis=2) if image.mode == "L" else pixels.copy()


def _read_orientation(image: Image.Image) -> int:
    if image.format in ("JPEG", "PNG") and image.info.keys().isdisjoint(_METADATA):
        return 1  # Asking Pillow takes a tenth of the time that a small file needs.
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Damaged metadata does not spoil the picture.
        return 1
    return orientation if orientation in _UPRIGHT else 1


def _lay_over_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image.convert("RGB") if image.mode == "LAB" else image


def count_cores() -> int:
    """Returns how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decode_stream(
    files: Iterable[File], shape: Sequence[int]
) -> Iterator[tuple[File, np.ndarray | None, str | None]]:
    """Yields `(file, pixels, None)` or `(file, None, reason)` for each file, decoding a little ahead."""

    def decode(file: File) -> tuple[File, np.ndarray | None, str | None]:
        try:
            return file, read_image(file, shape), None
        except UnreadableImage as error:
            return file, None, error.reason

    threads = min(count_cores(), _MOST_THREADS)
    remaining = iter(files)
    pending: deque[Future[list[tuple[File, np.ndarray | None, str | None]]]] = deque()
    pool = ThreadPoolExecutor(threads)  # Pillow releases the GIL to decode and to resize.
    try:
        while task := list(islice(remaining, _FILES_PER_TASK)):
            pending.append(pool.submit(list, map(decode, task)))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
