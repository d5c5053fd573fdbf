"""`hier_zoo.export`. A new format gets a module in `serving/`, and is chosen here."""

from pathlib import Path

from hier_zoo.files import PathLike
from hier_zoo.runs import ModelLike, as_model
from hier_zoo.serving import saved_model


def export(
    model: ModelLike, path: PathLike, *, method: str = "best_path", precision: float | None = None
) -> Path:
    """Writes a float32 SavedModel that needs TensorFlow alone, and answers as `hier_zoo.predict` does.

    Args:
        model: A model, a run, a run folder or a `.keras` file.
        path: The folder to write. An earlier SavedModel there is replaced once the new one is whole;
            any other content is refused.
        method: The decoder, as in `predict`. Default: "best_path".
        precision: Answers only as deep as keeps this share of answers right. Default: None, to a leaf.

    Its signatures are `serving_default` (uint8 `images` to names and probabilities by level), `from_files`
    (the same from encoded `files`), `answers` and `answers_from_files` (names, confidences and ids),
    and `classes`. All but the last also give `answer`, `answer_confidence` and `status`.
    """
    saved_model.write(as_model(model), path, method=method, precision=precision)
    return Path(path)
