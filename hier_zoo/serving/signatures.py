"""The SavedModel's signatures. Only the TensorFlow backend imports this."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from hier_zoo.prediction import Decoder
from hier_zoo.serving.image_files import read_image


def write_saved_model(decoder: Decoder, folder: Path) -> None:
    model, taxonomy = decoder.model, decoder.model.taxonomy
    network = keras.Model(model.input, {level: model.output[level] for level in taxonomy.level_names})
    shape = tuple(model.input_shape[1:])

    @tf.function(input_signature=[tf.TensorSpec((None, *shape), tf.uint8, name="images")], autograph=False)
    def from_pixels(images: Any) -> dict[str, Any]:
        slots, probabilities = decoder(network(tf.cast(images, tf.float32), training=False), xp=keras.ops)
        outputs = {}
        for column, (level, names) in enumerate(taxonomy.classes.items()):
            # -1 and the slots that carry a short branch all have the empty name.
            position = tf.where(slots[:, column] < 0, len(names), tf.minimum(slots[:, column], len(names)))
            outputs[f"{level}_name"] = tf.gather([*names, ""], position)
            outputs[f"{level}_probabilities"] = probabilities[level][:, : len(names)]
        return outputs

    @tf.function(input_signature=[tf.TensorSpec((None,), tf.string, name="files")], autograph=False)
    def from_files(files: Any) -> dict[str, Any]:
        pixels = tf.TensorSpec(shape, tf.uint8)
        return from_pixels(tf.map_fn(lambda file: read_image(file, shape), files, fn_output_signature=pixels))

    @tf.function(input_signature=[], autograph=False)
    def classes() -> dict[str, Any]:
        return {level: tf.constant(names) for level, names in taxonomy.classes.items()}

    root = tf.Module()
    root.weights, root.serve = [variable.value for variable in network.variables], from_pixels
    signatures = {"serving_default": from_pixels, "from_files": from_files, "classes": classes}
    try:
        tf.saved_model.save(root, folder, signatures=signatures)
    except tf.errors.OpError as error:
        raise OSError(error.message) from error
