"""What a PyTorch user would write: frozen backbones from Transformers, and a linear probe on one."""

import statistics
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from torch.nn.functional import interpolate
from transformers import Dinov2Model, SiglipVisionModel

SIGLIP = "google/siglip2-base-patch16-224"
BATCH, TURNS = 8, 3
IMAGENET_MEAN, IMAGENET_STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def load_backbone(repository, side, dtype):
    """Returns a function from uint8 images to the backbone's summary of each."""
    kind = SiglipVisionModel if repository == SIGLIP else Dinov2Model
    model = kind.from_pretrained(repository).to(dtype).eval()

    @torch.inference_mode()
    def extract(images):
        x = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
        if x.shape[-1] != side:
            x = interpolate(x, (side, side), mode="bicubic", antialias=True)
        if repository == SIGLIP:
            return model((2 * x - 1).to(dtype)).pooler_output.float().numpy()
        tokens = model(((x - IMAGENET_MEAN) / IMAGENET_STD).to(dtype)).last_hidden_state.float()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy()

    return extract


def list_dtypes():
    """Without native bfloat16, PyTorch emulates it, many times slower."""
    flags = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    return ["float32", "bfloat16"] if "avx512_bf16" in flags else ["float32"]


def time_features(parts, images_file, features_file, dtype):
    """Returns photos a second, and stores the features."""
    images = np.load(images_file)
    backbones = [load_backbone(repository, side, getattr(torch, dtype)) for repository, side in parts]

    def extract(batch):
        return np.hstack([normalize(backbone(batch)) for backbone in backbones])

    extract(images[:BATCH])
    seconds = []
    for _ in range(TURNS):
        began = time.perf_counter()
        features = [extract(images[start : start + BATCH]) for start in range(0, len(images), BATCH)]
        seconds.append(time.perf_counter() - began)
    np.save(features_file, np.concatenate(features))
    return len(images) / statistics.median(seconds)


def fit_probe(folder):
    """Returns the test accuracy of logistic regression on SigLIP 2. A photo's folder is its class."""
    extract = load_backbone(SIGLIP, 224, getattr(torch, list_dtypes()[-1]))

    def read(file):
        return np.asarray(Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC))

    def load_split(name):
        files = sorted(Path(folder, name).rglob("*.jpg"))
        batches = [files[start : start + BATCH] for start in range(0, len(files), BATCH)]
        features = np.concatenate([extract(np.stack([read(file) for file in batch])) for batch in batches])
        return normalize(features), [file.parent.name for file in files]

    return LogisticRegression(C=100, max_iter=300).fit(*load_split("train")).score(*load_split("test"))
