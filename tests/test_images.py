import io
import itertools
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from photo_files import deep_png, noise, write_photo
from PIL import Image

from hier_zoo import InputError
from hier_zoo.data.images import decode_stream, find_images, read_image, upright_size

ROWS, COLUMNS = np.mgrid[:24, :40]
SMOOTH = np.stack([ROWS * 10, COLUMNS * 6, 250 - ROWS * 4 - COLUMNS * 3], axis=-1).astype(np.uint8)


def encoded(image, form, **options):
    image.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def distance(first, second):
    return np.abs(first.astype(float) - second).mean()


@pytest.mark.parametrize(
    ("form", "mode"),
    [(form, "RGB") for form in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")]
    + [("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "P"), ("PNG", "RGBA"), ("WEBP", "RGBA")],
)
def test_formats_give_the_same_picture(form, mode):
    image = Image.fromarray(SMOOTH).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert (
        distance(
            read_image(
                encoded(image, form, quality=95) if form in ("JPEG", "WEBP") else encoded(image, form),
                SMOOTH.shape,
            ),
            SMOOTH,
        )
        < 5
    )


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, form, orientation):
    stored = [
        *(SMOOTH, SMOOTH[:, ::-1], SMOOTH[::-1, ::-1], SMOOTH[::-1]),
        *(SMOOTH.swapaxes(0, 1), np.rot90(SMOOTH), SMOOTH[::-1, ::-1].swapaxes(0, 1), np.rot90(SMOOTH, -1)),
    ][orientation - 1]
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(tmp_path / "photo", form, exif=exif)
    assert distance(read_image(tmp_path / "photo", SMOOTH.shape), SMOOTH) < 4
    assert upright_size(tmp_path / "photo") == (24, 40)


@pytest.mark.parametrize(
    ("form", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")]
)
def test_sixteen_bits_are_scaled_not_clipped(form, dtype):
    deep = np.linspace(0, 65535, 64).reshape(8, 8).astype(dtype)
    pixels = read_image(encoded(Image.fromarray(deep), form), (8, 8, 3))
    assert np.array_equal(pixels, np.rint(deep / 257)[..., None].repeat(3, axis=2))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    "form", ["grey", "grey with alpha", "colour", "colour with alpha", "TIFF", "colour TIFF", "packed TIFF"]
)
def test_sixteen_bit_files_show_what_their_sensor_saw(form, bits):
    is_grey = form in ("grey", "grey with alpha", "TIFF")
    picture = SMOOTH[..., 2:] if is_grey else SMOOTH
    values = np.rint(picture / 255 * (2**bits - 1)).astype(np.uint16)
    if "alpha" in form:
        values = np.dstack([values, np.full(SMOOTH.shape[:2], 65535, np.uint16)])
    if form == "TIFF":
        content = encoded(Image.fromarray(values[..., 0]), "TIFF")
    else:
        content = deep_tiff(values, packed="packed" in form) if "TIFF" in form else deep_png(values)
    assert np.array_equal(read_image(content, picture.shape), picture)


def deep_tiff(values, packed):
    """Pillow writes no 16-bit colour. This is one strip, followed by its tags."""
    strip = zlib.compress(values.astype("<u2").tobytes()) if packed else values.astype("<u2").tobytes()
    height, width, _ = values.shape
    tags = {
        256: width,
        257: height,
        258: 16,
        259: 8 if packed else 1,
        262: 2,
        273: 8,
        277: 3,
        279: len(strip),
    }
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(strip))
        + strip
        + struct.pack("<H", len(tags))
        + entries
        + bytes(4)
    )


def test_a_thermal_band_is_stretched_and_a_flat_picture_is_not():
    levels = np.linspace(0, 255, 64).round().reshape(8, 8, 1)
    assert np.array_equal(read_image(deep_png(29_000 + 4 * levels), (8, 8, 1)), levels)
    assert (read_image(deep_png(np.full((8, 8, 1), 128 * 257)), (8, 8, 1)) == 128).all()


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_saved_model_scales_sixteen_bits_as_training_does(channels):
    from hier_zoo.serving import image_files

    generator = np.random.default_rng(channels)
    for low, high in [(0, 256), (0, 1024), (0, 4096), (0, 16384), (0, 65536), (7800, 8300), (900, 901)]:
        values = generator.integers(low, high, (8, 8, channels))
        if channels % 2 == 0:
            values[..., -1] = generator.integers(0, 65536, (8, 8))
        served = image_files.read_image(deep_png(values), (8, 8, 3)).numpy()
        assert np.abs(served.astype(int) - read_image(deep_png(values), (8, 8, 3))).max() <= 1


def test_pillows_settings_are_left_as_they_were(tmp_path):
    for name in ("a/0.png", "a/1.jpg", "b/0.tif", "b/1.webp"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(noise(name)).save(tmp_path / name)
    script = """
import sys
from PIL import Image, ImageFile, PngImagePlugin, TiffImagePlugin
def read_settings():
    modules = (Image, ImageFile, PngImagePlugin, TiffImagePlugin)
    items = [item for module in modules for item in vars(module).items()]
    return [(name, value) for name, value in items if name.isupper() and isinstance(value, int | None)]
before = read_settings()
assert ("MAX_IMAGE_PIXELS", 89_478_485) in before
import hier_zoo
hier_zoo.load_dataset(sys.argv[1])
assert read_settings() == before
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.filterwarnings("error")
def test_pillows_limit_does_not_turn_a_phone_photo_away(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for form in ("JPEG", "PNG"):
        assert distance(read_image(encoded(Image.fromarray(SMOOTH), form), SMOOTH.shape), SMOOTH) < 5
    assert Image.MAX_IMAGE_PIXELS == 100


def test_transparency_lies_over_white():
    colour, alpha = noise("colour"), noise("alpha")[..., :1]
    pixels = read_image(encoded(Image.fromarray(np.dstack([colour, alpha])), "PNG"), (8, 8, 3))
    assert np.abs(pixels - (colour * (alpha / 255) + 255 - alpha)).max() <= 1
    assert (read_image(encoded(Image.new("P", (8, 8)), "GIF", transparency=0), (8, 8, 3)) == 255).all()
    assert (read_image(encoded(Image.new("LA", (8, 8)), "PNG"), (8, 8, 1)) == 255).all()


def test_grey_follows_itu_601():
    pixels = read_image(encoded(Image.fromarray(SMOOTH), "PNG"), (24, 40, 1))
    assert np.abs(pixels[..., 0] - SMOOTH @ [0.299, 0.587, 0.114]).max() <= 0.51


def test_a_large_jpeg_is_close_to_its_full_decode():
    detail = Image.fromarray(noise("detail", (90, 120))).resize((1203, 901), Image.Resampling.NEAREST)
    content = encoded(detail, "JPEG")
    full = np.asarray(Image.open(io.BytesIO(content)).resize((24, 16), Image.Resampling.BILINEAR))
    assert distance(read_image(content, (16, 24, 3)), full) < 1


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = encoded(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(InputError, match="limit of 250,000,000 pixels"):
        read_image(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], (8, 8, 3))


def test_finding_skips_strays_and_loops_but_not_unsupported_photos(tmp_path):
    wanted = ["A.JPG", "b.heic", "download", "d.png", "sub/c.png"]
    for name in [*wanted, "._A.JPG", "A.CR2", "A.JPG.bak", ".thumbs/t.png", "__MACOSX/x.png"]:
        write_photo(tmp_path / name)
    for name in (".DS_Store", "Thumbs.db", "notes.txt", "README", "b.heic"):
        (tmp_path / name).write_text("text")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    (tmp_path / "sub/up").symlink_to(tmp_path.parent)
    (tmp_path / "itself").symlink_to("itself")
    assert sorted(find_images([tmp_path])) == sorted(tmp_path / name for name in wanted)
    with pytest.raises(InputError, match=r"b\.heic: HEIC files are not supported"):
        read_image(tmp_path / "b.heic", (8, 8, 3))


def test_a_stream_keeps_order_and_one_bad_file_costs_one_row(tmp_path):
    files = [write_photo(tmp_path / f"{n}.png") for n in range(100)]
    files[3].write_bytes(files[3].read_bytes()[:100])
    files[50].unlink()
    results = list(decode_stream(files, (8, 8, 3)))
    assert [file for file, _, _ in results] == files
    assert [row for row, (_, _, reason) in enumerate(results) if reason] == [3, 50]
    assert all(np.array_equal(pixels, noise(file)) for file, pixels, reason in results if not reason)


def test_a_stream_reads_only_a_little_ahead(tmp_path):
    file, taken = write_photo(tmp_path / "a.png"), itertools.count()
    next(decode_stream((file for _ in taken), (8, 8, 3)))
    assert next(taken) < 500
