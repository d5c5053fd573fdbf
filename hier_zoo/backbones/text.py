"""SigLIP 2's text tower, which places a text among the features of the photos that it describes."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import safetensors
from sentencepiece import SentencePieceProcessor

from hier_zoo._runtime import batches
from hier_zoo._runtime.process import borrowing_generators
from hier_zoo.backbones import transformer
from hier_zoo.backbones.catalog import SIGLIP
from hier_zoo.backbones.checkpoints import CHECKPOINT
from hier_zoo.errors import InputError
from hier_zoo.familiarity import scale_to_unit_length
from hier_zoo.layers.transformer import EPSILON

TOKENIZER = "tokenizer.model"
PREFIX = "text_model."
# 256,000 rows, of which only those in use are read.
VOCABULARY = f"{PREFIX}embeddings.token_embedding.weight"


def embed_texts(texts: Sequence[str], checkpoint: Path, tokenizer_file: Path) -> np.ndarray:
    """Returns a unit vector for each text."""
    try:
        tokenizer = SentencePieceProcessor(model_file=str(tokenizer_file))
        with safetensors.safe_open(checkpoint, framework="np") as file:
            names = [name for name in list(file.keys()) if name.startswith(PREFIX) and name != VOCABULARY]
            tensors = {name.removeprefix(PREFIX): file.get_tensor(name) for name in names}
            positions = tensors[SIGLIP.positions]
            tokens = _tokenize(texts, tokenizer, len(positions))
            used, numbers = np.unique(tokens, return_inverse=True)
            rows = file.get_slice(VOCABULARY)
            vocabulary = np.concatenate([rows[token : token + 1] for token in used.tolist()])
    except (OSError, RuntimeError, KeyError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{TOKENIZER} and {CHECKPOINT} in {checkpoint.parent} hold no text tower: {error}"
        ) from error
    with borrowing_generators():  # Keras draws starting weights before it is given the trained ones.
        tower = _build_tower(tensors, vocabulary)
    last_tokens = batches.outputs(tower, numbers.reshape(tokens.shape).astype("int32"))[:, 0]
    vectors = last_tokens @ tensors["head.weight"].T + tensors["head.bias"]
    return scale_to_unit_length(vectors)


def _tokenize(texts: Sequence[str], tokenizer: SentencePieceProcessor, length: int) -> np.ndarray:
    """The tower learned from lower-case text, padded with token 0, and attends to the padding too."""
    tokens = np.zeros((len(texts), length), np.int64)
    for row, text in zip(tokens, texts, strict=True):
        ids = [*tokenizer.encode(text.lower())[: length - 1], tokenizer.eos_id()]
        row[: len(ids)] = ids
    return tokens


def _build_tower(tensors: transformer.Checkpoint, vocabulary: np.ndarray) -> keras.Model:
    positions = tensors[SIGLIP.positions]
    numbers = keras.Input((len(positions),), dtype="int32")
    tokens = keras.layers.Embedding(*vocabulary.shape, weights=vocabulary)(numbers) + positions
    blocks = sum(key.endswith(".layer_norm1.weight") for key in tensors)
    for number in range(blocks):
        tokens = transformer.add_block(tokens, SIGLIP, f"{SIGLIP.blocks}.{number}", tensors)
    last = keras.layers.Cropping1D((len(positions) - 1, 0))(tokens)
    norm = keras.layers.LayerNormalization(epsilon=EPSILON)
    transformer.load_layer(norm, last, transformer.pop_pair(tensors, "final_layer_norm"))
    tower = keras.Model(numbers, norm(last))
    tower.trainable = False
    return tower
