"""Random checkpoints in the layouts of DINOv2 and SigLIP: two blocks, two heads, and 3x3 positions."""

import string

import huggingface_hub
import numpy as np
from safetensors.numpy import save_file
from sentencepiece import SentencePieceTrainer

WIDTH = 128


def write_checkpoint(folder, layers, others):
    """`layers` have a weight of the given shape and a bias."""
    shapes = dict(others)
    for key, shape in layers.items():
        shapes |= {f"{key}.weight": shape, f"{key}.bias": shape[:1]}
    random = np.random.default_rng(0)
    tensors = {
        key: random.normal(0, 1 if len(shape) == 1 else 0.1, shape).astype("float32")
        for key, shape in shapes.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    return folder


def write_dinov2(folder):
    layers = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    others = {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 10, WIDTH)}
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{part}"] = (WIDTH, WIDTH)
        layers |= {f"{block}.mlp.fc1": (32, WIDTH), f"{block}.mlp.fc2": (WIDTH, 32)}
        layers |= {f"{block}.norm{i}": (WIDTH,) for i in (1, 2)}
        others |= {f"{block}.layer_scale{i}.lambda1": (WIDTH,) for i in (1, 2)}
    return write_checkpoint(folder, layers, others)


def write_siglip(folder):
    layers = {"embeddings.patch_embedding": (WIDTH, 3, 16, 16), "head.attention.out_proj": (WIDTH, WIDTH)}
    layers |= {"post_layernorm": (WIDTH,), "head.layernorm": (WIDTH,)}
    for block in ("encoder.layers.0", "encoder.layers.1"):
        layers |= {f"{block}.self_attn.{part}_proj": (WIDTH, WIDTH) for part in ("q", "k", "v", "out")}
        layers |= {f"{block}.layer_norm{i}": (WIDTH,) for i in (1, 2)}
    for block in ("encoder.layers.0", "encoder.layers.1", "head"):
        layers |= {f"{block}.mlp.fc1": (32, WIDTH), f"{block}.mlp.fc2": (WIDTH, 32)}
    others = {"embeddings.position_embedding.weight": (9, WIDTH), "head.probe": (1, 1, WIDTH)}
    others |= {
        "head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "head.attention.in_proj_bias": (3 * WIDTH,),
    }
    layers, others = (
        {f"vision_model.{key}": shape for key, shape in part.items()} for part in (layers, others)
    )
    block = "text_model.encoder.layers.0"
    layers |= {f"{block}.self_attn.{part}_proj": (WIDTH, WIDTH) for part in ("q", "k", "v", "out")}
    layers |= {f"{block}.layer_norm{i}": (WIDTH,) for i in (1, 2)}
    layers |= {f"{block}.mlp.fc1": (32, WIDTH), f"{block}.mlp.fc2": (WIDTH, 32)}
    layers |= {"text_model.final_layer_norm": (WIDTH,), "text_model.head": (WIDTH, WIDTH)}
    others["text_model.embeddings.token_embedding.weight"] = (64, WIDTH)
    others["text_model.embeddings.position_embedding.weight"] = (48, WIDTH)
    write_checkpoint(folder, layers, others)
    with (folder / "tokenizer.model").open("wb") as file:
        alphabet = iter([string.ascii_lowercase + string.digits])
        settings = {"model_type": "char", "vocab_size": 64, "minloglevel": 2}
        SentencePieceTrainer.train(sentence_iterator=alphabet, model_writer=file, **settings)
    return folder


def serve_from_a_tiny_hub(folder, monkeypatch):
    """Makes the Hub's client hand out these checkpoints. Returns the list of repositories asked for."""
    siglip, dinov2 = write_siglip(folder / "siglip2_base"), write_dinov2(folder / "dinov2_base")
    asked = []

    def download(repository, file):
        asked.append(repository)
        return str((siglip if "siglip" in repository else dinov2) / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    return asked
