"""Times PyTorch's training step, on the weights and examples that `steps.write_work` saved."""

import resource
import statistics
import time

import numpy as np
import torch
from torch.nn import functional

from experiments.benchmarks.rivals.torch_models import BaCnn, HtCapsNet
from experiments.benchmarks.worker import wait_for_turn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MODELS = {"ba_cnn": BaCnn, "ht_capsnet": HtCapsNet}


def time_step(name, path, epochs, precision, compiles):
    """Trains for `epochs`, of which the first only warms up.

    `precision` is "float32", "bfloat16", or "bfloat16 backbone", which leaves the heads in float32.
    If it `compiles`, the model's forward and backward passes are fused and replayed as CUDA graphs.
    """
    torch.set_flush_denormal(True)  # As TensorFlow does.
    torch.backends.cudnn.benchmark = True
    arrays = dict(np.load(path))
    model = MODELS[name](arrays).to(DEVICE)
    images = torch.tensor(arrays["images"], device=DEVICE)
    labels = torch.tensor(arrays["labels"], device=DEVICE).long()
    require_same_work(model, images, arrays)
    model.backbone.rounds = precision != "float32"
    if compiles:
        model.compile(mode="reduce-overhead")

    if name == "ba_cnn":
        optimizer = torch.optim.SGD(model.parameters(), 0.003, momentum=0.9, nesterov=True, fused=True)
        compute_loss = compute_cross_entropy
    else:
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        compute_loss = compute_mixed_margin_loss
    step_seconds = []
    for epoch in range(epochs):
        if epoch == 1:
            wait_for_turn()
        began = time.perf_counter()
        batches = torch.randperm(len(images), device=DEVICE).split(int(arrays["batch"]))
        for rows in batches:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16"):
                loss = compute_loss(model, images[rows].float(), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if not loss.isfinite():  # This also waits for a GPU.
            raise AssertionError("PyTorch's loss is not finite.")
        step_seconds.append((time.perf_counter() - began) / len(batches))
    usual = statistics.median(step_seconds[1:])
    warm_up = max(0, step_seconds[0] - usual) * len(batches)
    return {"ms": 1000 * usual, "compile_s": warm_up, "peak_gib": measure_peak_gib()}


def require_same_work(model, images, arrays):
    """Raises unless `model` has as many weights as ours, and the same scores in training without dropout."""
    count = sum(weight.numel() for weight in model.parameters())
    if count != arrays["weight_count"]:
        raise AssertionError(f"PyTorch's model has {count} weights, and ours {arrays['weight_count']}.")
    for module in model.modules():
        module.training = not isinstance(module, torch.nn.Dropout)
    with torch.no_grad():
        scores = torch.cat(model(images[: len(arrays["scores"])].float()), 1)
    tolerance = 2e-2 if DEVICE == "cuda" else 1e-3
    np.testing.assert_allclose(scores.cpu(), arrays["scores"], atol=tolerance)
    model.train()


def compute_cross_entropy(model, images, labels):
    levels = zip(model(images), labels.T, strict=True)
    return sum(functional.cross_entropy(logits, ids) for logits, ids in levels) / labels.shape[1]


def compute_mixed_margin_loss(model, images, labels):
    """Computes the margin loss under MixUp, as HT-CapsNet's recipe does."""
    # Drawn on the device, since a copy to a GPU would wait for the steps before it.
    concentration = torch.full((len(images),), 0.2, device=DEVICE)
    shares = torch.distributions.Beta(concentration, concentration, validate_args=False).sample()

    def mix_up(values):
        return torch.lerp(values.roll(-1, 0), values, shares.view(-1, *[1] * (values.ndim - 1)))

    loss = 0.0
    for lengths, ids in zip(model(mix_up(images)), labels.T, strict=True):
        targets = mix_up(functional.one_hot(ids, lengths.shape[1]).float())
        too_short, too_long = (0.9 - lengths).relu().square(), (lengths - 0.1).relu().square()
        loss = loss + (targets * too_short + 0.5 * (1 - targets) * too_long).sum(1).mean()
    return loss / labels.shape[1]


def measure_peak_gib():
    if DEVICE == "cuda":
        return torch.cuda.max_memory_allocated() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
