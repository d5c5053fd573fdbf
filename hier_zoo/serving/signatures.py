"""The SavedModel's signatures. Only the TensorFlow backend imports this."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from hier_zoo._runtime.batches import never_alone
from hier_zoo.decoding import Decoder
from hier_zoo.serving.image_files import read_image

WHOLE, BRIEF = ("name", "probabilities"), ("name", "confidence", "id")


def write_saved_model(model: keras.Model, decoder: Decoder, folder: Path) -> None:
    taxonomy = decoder.taxonomy
    network = keras.Model(model.input, {level: model.output[level] for level in taxonomy.level_names})
    shape = tuple(model.input_shape[1:])

    pixels = tf.TensorSpec((None, *shape), tf.uint8, name="images")
    files = tf.TensorSpec((None,), tf.string, name="files")

    @tf.function(input_signature=[pixels], autograph=False)
    def everything(images: Any) -> dict[str, Any]:
        # Called from Python, a signature does not hold its inputs to their declared shape.
        images = tf.ensure_shape(images, pixels.shape, name="image_size")
        scores = never_alone(partial(network, training=False), tf.cast(images, tf.float32), anywhere=True)
        slots, probabilities = decoder(scores, xp=keras.ops)
        outputs = {}
        for column, (level, names) in enumerate(taxonomy.classes.items()):
            # -1 and the slots that carry a short branch all have the empty name.
            named = (slots[:, column] >= 0) & (slots[:, column] < len(names))
            position = tf.where(named, slots[:, column], 0)
            confidence = tf.gather(probabilities[level], position, batch_dims=1)
            outputs[f"{level}_name"] = tf.where(named, tf.gather(names, position), "")
            outputs[f"{level}_id"] = tf.where(named, position, -1)
            outputs[f"{level}_confidence"] = tf.where(named, confidence, 0.0)
            outputs[f"{level}_probabilities"] = probabilities[level][:, : len(names)]
        return outputs

    @tf.function(input_signature=[files], autograph=False)
    def decoded(files: Any) -> Any:
        return tf.map_fn(
            lambda file: read_image(file, shape), files, fn_output_signature=tf.TensorSpec(shape, tf.uint8)
        )

    def signature(source: Any, kinds: tuple[str, ...]) -> Any:
        def serve(inputs: Any) -> dict[str, Any]:
            outputs = everything(decoded(inputs) if source is files else inputs)
            return {
                f"{level}_{kind}": outputs[f"{level}_{kind}"]
                for level in taxonomy.level_names
                for kind in kinds
            }

        return tf.function(serve, input_signature=[source], autograph=False)

    @tf.function(input_signature=[], autograph=False)
    def classes() -> dict[str, Any]:
        return {level: tf.constant(names) for level, names in taxonomy.classes.items()}

    signatures = {
        "serving_default": signature(pixels, WHOLE),
        "from_files": signature(files, WHOLE),
        "answers": signature(pixels, BRIEF),
        "answers_from_files": signature(files, BRIEF),
        "classes": classes,
    }
    root = tf.Module()
    root.weights, root.serve = (
        [variable.value for variable in network.variables],
        signatures["serving_default"],
    )
    try:
        tf.saved_model.save(root, folder, signatures=signatures)
    except tf.errors.OpError as error:
        raise OSError(re.sub(r"{{.*?}} ?", "", error.message)) from error
