"""What every exported form computes: from pixels to the ids and probabilities of an answer."""

from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from hier_zoo._runtime.common import Tensor
from hier_zoo.decoding import Decoder, summarize_answers
from hier_zoo.familiarity import FEATURES, Familiarity
from hier_zoo.serving.float32 import copy_in_float32


@dataclass(frozen=True)
class Answerer:
    """A model's layers in float32, with its decoder and its test for unfamiliar photos."""

    scorer: keras.Model
    decoder: Decoder
    familiarity: Familiarity | None

    @classmethod
    def from_model(cls, model: Any, decoder: Decoder) -> "Answerer":
        copy = copy_in_float32(model)
        outputs = copy.list_outputs(with_features=model.familiarity is not None)
        return cls(keras.Model(copy.input, outputs), decoder, model.familiarity)

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        scores = self.scorer(ops.cast(images, "float32"), training=False)
        by_level, status, _ = self.decode(scores)
        raw = {f"{level}_scores": scores[level] for level in self.decoder.taxonomy.level_names}
        return by_level | raw | {"status": status}

    def decode(self, scores: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Returns each level's id, confidence and probabilities; the status; and the answer's level."""
        taxonomy = self.decoder.taxonomy
        if self.familiarity:
            unfamiliar = self.familiarity.rejects(scores[FEATURES], ops)
        else:
            unfamiliar = ops.zeros(ops.shape(scores[taxonomy.level_names[0]])[:1], "bool")
        slots, probabilities = self.decoder(scores, ops, unfamiliar)
        by_level = {}
        for column, (level, names) in enumerate(taxonomy.classes.items()):
            # -1 and the slots that carry a short branch name no class.
            slot = slots[:, column]
            is_named = (slot >= 0) & (slot < len(names))
            table = probabilities[level][:, : len(names)]
            is_chosen = ops.equal(slot[:, None], ops.arange(len(names), dtype="int32"))
            by_level[f"{level}_id"] = ops.where(is_named, slot, -1)
            by_level[f"{level}_confidence"] = ops.sum(table * ops.cast(is_chosen, "float32"), axis=1)
            by_level[f"{level}_probabilities"] = table
        status, answer_level = summarize_answers(taxonomy, slots, unfamiliar, ops)
        return by_level, status, answer_level
