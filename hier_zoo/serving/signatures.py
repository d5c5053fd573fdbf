"""The SavedModel's signatures. Only the TensorFlow backend imports this."""

import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from hier_zoo._runtime.batches import never_alone
from hier_zoo.decoding import STATUSES, name_column
from hier_zoo.serving.answers import Answerer
from hier_zoo.serving.image_files import read_image

# What a signature returns for each level.
WHOLE = ("name", "probabilities")
BRIEF = ("name", "confidence", "id")


def save_with_signatures(answerer: Answerer, folder: Path) -> None:
    scorer, taxonomy = answerer.scorer, answerer.decoder.taxonomy
    answer_key = name_column("answer", taxonomy)
    summary_keys = (answer_key, f"{answer_key}_confidence", name_column("status", taxonomy))
    shape = tuple(scorer.input_shape[1:])

    pixels = tf.TensorSpec((None, *shape), tf.uint8, name="images")
    files = tf.TensorSpec((None,), tf.string, name="files")

    @tf.function(input_signature=[pixels], autograph=False)
    def score(images: Any) -> dict[str, Any]:
        return scorer(tf.cast(images, tf.float32), training=False)

    # A transformer has no convolution, and would only take twice as long for one photo.
    doubles_lone_image = _has_convolution(score.get_concrete_function().graph)

    @tf.function(input_signature=[pixels], autograph=False)
    def answer(images: Any) -> dict[str, Any]:
        # Called from Python, a signature does not hold its inputs to their declared shape.
        images = tf.ensure_shape(images, pixels.shape, name="image_size")
        scores = never_alone(score, images, anywhere=True) if doubles_lone_image else score(images)
        outputs, status, answer_level = answerer.decode(scores)
        deepest_name, deepest_confidence = "", 0.0
        for column, (level, names) in enumerate(taxonomy.classes.items()):
            name = tf.gather(["", *names], outputs[f"{level}_id"] + 1)
            outputs[f"{level}_name"] = name
            is_deepest = answer_level == column
            deepest_name = tf.where(is_deepest, name, deepest_name)
            deepest_confidence = tf.where(is_deepest, outputs[f"{level}_confidence"], deepest_confidence)
        summary = (deepest_name, deepest_confidence, tf.gather(STATUSES, status))
        return outputs | dict(zip(summary_keys, summary, strict=True))

    @tf.function(input_signature=[files], autograph=False)
    def read_files(files: Any) -> Any:
        return tf.map_fn(
            lambda file: read_image(file, shape), files, fn_output_signature=tf.TensorSpec(shape, tf.uint8)
        )

    def make_signature(source: Any, kinds: tuple[str, ...]) -> Any:
        def serve(inputs: Any) -> dict[str, Any]:
            outputs = answer(read_files(inputs) if source is files else inputs)
            keys = [f"{level}_{kind}" for level in taxonomy.level_names for kind in kinds]
            return {key: outputs[key] for key in [*keys, *summary_keys]}

        return tf.function(serve, input_signature=[source], autograph=False)

    @tf.function(input_signature=[], autograph=False)
    def list_classes() -> dict[str, Any]:
        return {level: tf.constant(names) for level, names in taxonomy.classes.items()}

    signatures = {
        "serving_default": make_signature(pixels, WHOLE),
        "from_files": make_signature(files, WHOLE),
        "answers": make_signature(pixels, BRIEF),
        "answers_from_files": make_signature(files, BRIEF),
        "classes": list_classes,
    }
    root = tf.Module()
    root.weights = [variable.value for variable in scorer.variables]
    root.serve = signatures["serving_default"]
    try:
        tf.saved_model.save(root, folder, signatures=signatures)
    except tf.errors.OpError as error:
        raise OSError(re.sub(r"{{.*?}} ?", "", error.message)) from error


def _has_convolution(graph: tf.Graph) -> bool:
    definition = graph.as_graph_def()
    nested = [node for function in definition.library.function for node in function.node_def]
    return any(re.search(r"Conv[23]D|Conv$|DepthwiseConv", node.op) for node in [*definition.node, *nested])
