"""`hier_zoo.data.images.read_image` again, in TensorFlow ops, so that it runs inside a SavedModel."""

from typing import Any

import tensorflow as tf

from hier_zoo.data.bit_depth import find_black_and_white
from hier_zoo.data.copies import GREY

# An EXIF entry for the orientation, one 16-bit value, in each byte order; and where that value lies.
ORIENTATION_ENTRIES = (((0x12, 1, 3, 0, 1, 0, 0, 0), 8), ((1, 0x12, 0, 3, 0, 0, 0, 1), 9))
# By orientation, from 0: whether to transpose, then to mirror left-right, then top-bottom.
TURNS = [[0, 0, 0], [0, 0, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 0, 1]]
PNG_BITS_AT = 24
BMP_HEADER_BYTES = 14 + 255 + 1024  # With room for any information header, and the palette.


def read_image(file: Any, shape: tuple[int, ...]) -> Any:
    """Reads JPEG, PNG, WebP, BMP or GIF bytes as uint8 pixels of `shape`."""
    image = tf.cond(
        tf.io.is_jpeg(file),
        lambda: tf.io.decode_jpeg(file, channels=3, dct_method="INTEGER_ACCURATE"),
        lambda: _lay_over_white(
            tf.cond(_is_deep_png(file), lambda: _decode_deep_png(file), lambda: _decode(file))
        ),
    )
    transposed, mirrored, upended = tf.unstack(tf.gather(TURNS, _read_orientation(file)) > 0)
    size = tf.where(transposed, shape[1::-1], shape[:2])
    small = tf.image.resize(tf.ensure_shape(image, (None, None, 3)), size, antialias=True)
    small = tf.cond(transposed, lambda: tf.transpose(small, (1, 0, 2)), lambda: small)
    small = tf.where(mirrored, small[:, ::-1], small)
    small = tf.where(upended, small[::-1], small)
    if shape[2] == 1:
        small = tf.reduce_sum(small * GREY, axis=-1, keepdims=True)
    return tf.ensure_shape(tf.saturate_cast(tf.round(small), tf.uint8), shape)


def _is_deep_png(file: Any) -> Any:
    """Whether the header says PNG, with 16 bits a channel."""
    header = tf.io.decode_raw(file, tf.uint8, fixed_length=PNG_BITS_AT + 1)
    return (header[0] == 0x89) & (header[PNG_BITS_AT] == 16)


def _decode_deep_png(file: Any) -> Any:
    values = tf.cast(tf.io.decode_png(file, dtype=tf.uint16), tf.float32)
    colours = tf.where(tf.shape(values)[-1] < 3, 1, 3)
    colour, alpha = values[..., :colours], values[..., colours:]
    black, white = find_black_and_white(tf.reduce_min(colour), tf.reduce_max(colour), tf.where)
    scaled = tf.round(255 * (colour - black) / (white - black))
    return tf.cast(tf.concat([scaled, alpha // 256], axis=-1), tf.uint8)


def _decode(file: Any) -> Any:
    """Decodes 8-bit pixels. TensorFlow ignores a BMP's palette, and takes its filler byte for alpha."""
    image = tf.io.decode_image(file, expand_animations=False)

    def as_bmp() -> Any:
        content = tf.cast(tf.io.decode_raw(file, tf.uint8, fixed_length=BMP_HEADER_BYTES), tf.int32)
        header_size, bits, compression = content[14], content[28], content[30]
        palette = tf.cast(tf.reshape(content[14 + header_size :][:1024], (256, 4))[:, 2::-1], tf.uint8)
        channels = tf.where(compression == 0, 3, 4)
        return tf.cond(
            bits == 8,
            lambda: tf.gather(palette, tf.cast(image[..., 0], tf.int32)),
            lambda: image[..., :channels],
        )

    return tf.cond(tf.strings.substr(file, 0, 2) == "BM", as_bmp, lambda: image)


def _lay_over_white(image: Any) -> Any:
    """Turns grey or colour, with or without alpha, into RGB."""
    channels = tf.shape(image)[-1]
    colour = tf.gather(image, tf.where(channels < 3, [0, 0, 0], [0, 1, 2]), axis=-1)

    def blended() -> Any:
        opacity = tf.cast(image[..., -1:], tf.float32) / 255
        return tf.cast(tf.round(255 + opacity * (tf.cast(colour, tf.float32) - 255)), tf.uint8)

    return tf.cond(channels % 2 == 0, blended, lambda: colour)


def _read_orientation(file: Any) -> Any:
    """Finds the first orientation entry by its bytes: TensorFlow has no EXIF reader."""
    content = tf.concat([tf.io.decode_raw(file, tf.uint8), tf.zeros(16, tf.uint8)], axis=0)
    values = []
    for entry, offset in ORIENTATION_ENTRIES:
        starts = tf.where(tf.equal(content[:-16], entry[0]))
        windows = tf.gather(content, starts + tf.range(offset + 1, dtype=tf.int64))
        values.append(windows[tf.reduce_all(tf.equal(windows[:, :8], entry), axis=1)][:, offset])
    first = tf.cast(tf.concat([*values, tf.ones(1, tf.uint8)], axis=0)[0], tf.int32)
    return tf.where(first < len(TURNS), first, 1)
