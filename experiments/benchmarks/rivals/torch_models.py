"""BA-CNN and HT-CapsNet in eager PyTorch, written for speed, and made from the weights of ours.

They have our own savings in arithmetic: folded scorers, votes by one product, parents summed before the
agreement, and one mask for all rounds. `arrays` maps "layer/weight" to Keras' array.
"""

import torch
from torch import nn
from torch.nn import functional

POOLED_BLOCKS = 4


def make_parameter(array):
    return nn.Parameter(torch.tensor(array).contiguous())


def make_dense(arrays, name):
    dense = nn.Linear(*arrays[f"{name}/kernel"].shape)
    dense.weight = make_parameter(arrays[f"{name}/kernel"].T)
    dense.bias = make_parameter(arrays[f"{name}/bias"])
    return dense


def make_norm(arrays, name, kind):
    norm = kind(len(arrays[f"{name}_norm/gamma"]), eps=1e-3)
    norm.weight = make_parameter(arrays[f"{name}_norm/gamma"])
    norm.bias = make_parameter(arrays[f"{name}_norm/beta"])
    return norm


def make_block(arrays, number):
    prefix, layers = f"block{number}_conv", []
    names = [key.removesuffix("/kernel") for key in arrays if key.endswith("/kernel")]
    for name in sorted(name for name in names if name.startswith(prefix)):
        kernel = arrays[f"{name}/kernel"]
        convolution = nn.Conv2d(*kernel.shape[2:], 3, padding=1)
        convolution.weight = make_parameter(kernel.transpose(3, 2, 0, 1))
        convolution.bias = make_parameter(arrays[f"{name}/bias"])
        layers += [convolution, nn.ReLU(inplace=True), make_norm(arrays, name, nn.BatchNorm2d)]
    if number <= POOLED_BLOCKS:
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


class Backbone(nn.Module):
    """Base-B or Base-C. Maps `(b, h, w, 3)` pixels to each block's output, flattened as Keras does."""

    def __init__(self, arrays):
        super().__init__()
        self.rounds = False  # Whether to compute in bfloat16, whatever the heads do.
        self.mean, self.std = float(arrays["pixels/mean"]), float(arrays["pixels/std"])
        numbers = [number for number in range(1, 6) if f"block{number}_conv1/kernel" in arrays]
        self.blocks = nn.ModuleList(make_block(arrays, number) for number in numbers)

    def forward(self, images):
        x = ((images - self.mean) / self.std).permute(0, 3, 1, 2)  # Channels stay last in memory.
        outputs = []
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.rounds):
            for block in self.blocks:
                x = block(x)
                outputs.append(x.permute(0, 2, 3, 1).flatten(1))
        return outputs


def make_branch(arrays, level):
    return nn.Sequential(
        make_dense(arrays, f"level{level}_dense1"),
        nn.ReLU(inplace=True),
        make_norm(arrays, f"level{level}_dense1", nn.BatchNorm1d),
        nn.Dropout(0.5),
        make_dense(arrays, f"level{level}_dense2"),
        nn.ReLU(inplace=True),
        make_norm(arrays, f"branch{level}", nn.BatchNorm1d),
        nn.Dropout(0.5),
    )


class BaCnn(nn.Module):
    """Maps images to the logits of three levels."""

    def __init__(self, arrays):
        super().__init__()
        self.backbone = Backbone(arrays)
        self.branches = nn.ModuleList(make_branch(arrays, level) for level in (1, 2, 3))
        self.heads = nn.ModuleList(make_dense(arrays, f"level{level}_logits") for level in (1, 2, 3))
        for name in ("kernel", "bias", "vector", "offset"):
            setattr(self, name, make_parameter(arrays[f"attention/{name}"]))

    def forward(self, images):
        blocks = self.backbone(images)
        taps = [blocks[1], blocks[2], blocks[-1]]
        stacked = torch.stack([branch(tap) for branch, tap in zip(self.branches, taps, strict=True)], 1)
        direction = torch.einsum("tsda,tsa->tsd", self.kernel, self.vector)
        constant = (self.bias * self.vector).sum(-1) + self.offset
        weights = (torch.einsum("bsd,tsd->bts", stacked, direction) + constant).softmax(-1)
        fused = torch.cat([stacked, weights @ stacked], -1)
        return [head(fused[:, level]).float() for level, head in enumerate(self.heads)]


def squash(vectors):
    vectors = vectors.float()
    squared = vectors.square().sum(-1, keepdim=True)
    return vectors * (squared / (1 + squared) * (squared + 1e-7).rsqrt())


def measure_lengths(capsules):
    return (capsules.float().square().sum(-1) + 1e-7).sqrt()


class Routing(nn.Module):
    """One level of HT-CapsNet: b images, i inputs, k classes, j parents, e and d capsule sizes."""

    def __init__(self, arrays, level):
        super().__init__()
        prefix = f"level{level}_features/"
        for key, array in arrays.items():
            if key.startswith(prefix):
                setattr(self, key.removeprefix(prefix), make_parameter(array))
        if level > 1:
            count, parents = len(self.kernel), self.gate.shape[1]
            parent_of_input = torch.arange(count) % parents
            parent_of_input[count - count % parents :] = 0
            self.register_buffer("parent_of_input", parent_of_input)
            self.register_buffer("is_child", torch.tensor(arrays[f"parents{level}"]) == parent_of_input)

    def forward(self, inputs, parents=None):
        routed = self.route(inputs, parents)
        attended = self.attend(routed, routed if parents is None else parents)
        shape = routed.shape[-1:]
        return functional.layer_norm(routed + attended, shape, self.norm_gamma, self.norm_beta, 1e-6)

    def route(self, inputs, parents):
        count, _, classes, dim = self.kernel.shape
        votes = torch.bmm(inputs.transpose(0, 1), self.kernel.flatten(2))
        votes = votes.view(count, -1, classes, dim).permute(1, 2, 0, 3).contiguous()  # (b, k, i, d)

        def agree(capsules):
            return (capsules.unsqueeze(2) @ votes.mT).squeeze(2).float()

        def add_up(weights):
            return (weights.unsqueeze(2) @ votes).squeeze(2)

        if parents is None:
            gate, sharpness = inputs.new_ones(votes.shape[:3]), 1.0
        else:
            gate = agree(self.gate @ (parents @ self.parent_transform)).sigmoid()
            sharpness = 0.5 * self.make_mask(parents)
        capsules, logits = squash(add_up(gate) / classes), 0.0
        for _ in range(2):
            logits = logits + gate * agree(capsules)
            capsules = squash(add_up(gate * (sharpness * logits).softmax(1)))
        return capsules

    def make_mask(self, parents):
        strengths = measure_lengths(parents).softmax(-1)[:, None, self.parent_of_input]
        return 0.1 + 0.89 * (0.5 * (strengths * self.is_child - 0.5)).sigmoid()

    def attend(self, capsules, context):
        def project(vectors, kernel, bias):
            projected = functional.linear(vectors, kernel.flatten(1).T, bias.flatten())
            return projected.unflatten(-1, bias.shape).transpose(1, 2)

        attended = functional.scaled_dot_product_attention(
            project(capsules, self.query_kernel, self.query_bias),
            project(context, self.key_kernel, self.key_bias),
            project(context, self.value_kernel, self.value_bias),
        )
        joined = attended.transpose(1, 2).flatten(2)
        return functional.linear(joined, self.output_kernel.flatten(0, 1).T, self.output_bias)


class HtCapsNet(nn.Module):
    """Maps images to the capsule lengths of three levels."""

    def __init__(self, arrays):
        super().__init__()
        self.backbone = Backbone(arrays)
        self.levels = nn.ModuleList(Routing(arrays, level) for level in (1, 2, 3))

    def forward(self, images):
        primary = squash(self.backbone(images)[-1].unflatten(1, (-1, 8)))
        capsules = [self.levels[0](primary)]
        for routing in self.levels[1:]:
            parents = capsules[-1]
            recut = primary.view(len(images), -1, parents.shape[-1])
            capsules.append(routing(torch.cat([recut, parents], 1), parents))
        return [measure_lengths(level) for level in capsules]
