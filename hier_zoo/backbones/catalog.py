"""One record per backbone. To add a backbone, add its record to `BACKBONES`."""

from dataclasses import dataclass
from typing import Any

# The layer that gives a frozen backbone's one vector per image.
FROZEN_FEATURES = "frozen_features"


@dataclass(frozen=True)
class Scaling:
    """What a backbone is fed: `(pixels - mean) / std` in 0-255 units, as BGR if `reverse_channels`."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    reverse_channels: bool = False


IMAGENET = Scaling((0.485 * 255, 0.456 * 255, 0.406 * 255), (0.229 * 255, 0.224 * 255, 0.225 * 255))
CAFFE = Scaling((103.939, 116.779, 123.68), (1.0, 1.0, 1.0), reverse_channels=True)
SYMMETRIC = Scaling((127.5, 127.5, 127.5), (127.5, 127.5, 127.5))
# For a backbone that scales the pixels itself.
RAW = Scaling((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))


@dataclass(frozen=True)
class Application:
    """A function of `keras.applications`.

    Attributes:
        constructor: The function's name.
        scaling: What its `preprocess_input` does.
        smallest_side: Smaller images are enlarged to it.
        takes_width: Whether its filter counts can be scaled.
        stores_scaling: Whether its trained weights hold the pixels' mean and deviation.
    """

    constructor: str
    scaling: Scaling
    smallest_side: int = 32
    takes_width: bool = True
    stores_scaling: bool = False


@dataclass(frozen=True)
class Transformer:
    """A family of vision transformers, and what its checkpoints call each part. They give the sizes.

    Attributes:
        patch: The side of a patch, in pixels.
        block_parts: A block's first norm, query, key, value, output, second norm and two dense layers.
        class_token: With one, an image's summary is that token joined with the mean patch. Without,
            it comes from SigLIP's attention head.
        prefix: What the names of the vision tower's tensors start with.
    """

    patch: int
    scaling: Scaling
    projection: str
    positions: str
    blocks: str
    block_parts: tuple[str, ...]
    final_norm: str
    class_token: str | None = None
    layer_scales: tuple[str, ...] = ()
    approximate_gelu: bool = False
    prefix: str = ""


# Oquab et al. 2023, arXiv:2304.07193
DINOV2 = Transformer(
    patch=14,
    scaling=IMAGENET,
    projection="embeddings.patch_embeddings.projection",
    positions="embeddings.position_embeddings",
    blocks="encoder.layer",
    block_parts=(
        "norm1",
        *(f"attention.attention.{part}" for part in ("query", "key", "value")),
        *("attention.output.dense", "norm2", "mlp.fc1", "mlp.fc2"),
    ),
    final_norm="layernorm",
    class_token="embeddings.cls_token",
    layer_scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
)
# Tschannen et al. 2025, arXiv:2502.14786
SIGLIP = Transformer(
    patch=16,
    scaling=SYMMETRIC,
    projection="embeddings.patch_embedding",
    positions="embeddings.position_embedding.weight",
    blocks="encoder.layers",
    block_parts=(
        "layer_norm1",
        *(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")),
        *("layer_norm2", "mlp.fc1", "mlp.fc2"),
    ),
    final_norm="post_layernorm",
    approximate_gelu=True,
    prefix="vision_model.",
)


@dataclass(frozen=True)
class Repository:
    """Trained weights on the Hugging Face Hub.

    Attributes:
        name: As in `timm/resnet18.a1_in1k`.
        transformer: What its checkpoint holds. Without one it is timm's, and KerasHub converts it.
        shape_argument: What KerasHub's class calls the image shape.
        megabytes, vision_weights: A transformer's download, and the weights that each token meets.
    """

    name: str
    transformer: Transformer | None = None
    shape_argument: str = "image_shape"
    megabytes: int = 0
    vision_weights: float = 0


@dataclass(frozen=True)
class Backbone:
    """How a backbone is built, and what recipes need to know about it.

    It has `blocks`, `parts`, an `application` or a `repository`. With both of the last two,
    the weights decide:
    random ones and Keras files go to the application.

    Attributes:
        blocks: The convolutions per block of one of the papers' own VGG-like backbones.
        parts: The backbones whose summaries of an image it joins.
        side: The side at which the tuned recipe feeds it, if that does not depend on the hardware.
        has_published_weights: Whether `weights="imagenet"` works.
        has_batch_norm: False for a CNN that lacks it, and so needs a low learning rate.
        fine_tuning_rate: The learning rate for training its published weights further.
        branch_units: B-CNN's branch widths on this backbone, coarsest first.
    """

    blocks: tuple[int, ...] = ()
    application: Application | None = None
    repository: Repository | None = None
    parts: tuple[str, ...] = ()
    side: int | None = None
    has_published_weights: bool = True
    has_batch_norm: bool = True
    fine_tuning_rate: float = 0.0005
    branch_units: tuple[int, int, int] = (256, 512, 1024)

    @property
    def is_papers_own(self) -> bool:
        return bool(self.blocks)

    @property
    def starts_pretrained(self) -> bool:
        """Whether `train` gives it the published weights when it is named alone."""
        return self.repository is not None or bool(self.parts)

    @property
    def is_transformer(self) -> bool:
        """Whether it is a vision transformer, or joins such."""
        if self.parts:
            return all(BACKBONES[part].is_transformer for part in self.parts)
        return self.repository is not None and self.repository.transformer is not None

    @property
    def has_random_start(self) -> bool:
        """Whether `weights=None` works."""
        return self.is_papers_own or self.application is not None


def _from_keras(constructor: str, scaling: Scaling, **details: Any) -> Backbone:
    return Backbone(application=Application(constructor, scaling, **details))


def _from_transformers(
    name: str, family: Transformer, megabytes: int, weights: float, side: int | None = None
) -> Backbone:
    repository = Repository(name, family, megabytes=megabytes, vision_weights=weights)
    return Backbone(repository=repository, side=side, fine_tuning_rate=0.00005)


BACKBONES = {
    "base_b": Backbone(blocks=(2, 2, 2, 2)),
    "base_c": Backbone(blocks=(2, 2, 3, 3, 3), branch_units=(512, 1024, 4096)),
    "vgg19_style": Backbone(blocks=(2, 2, 4, 4, 4), has_published_weights=False),
    "dinov2_small": _from_transformers("facebook/dinov2-small", DINOV2, 88, 21e6),
    "dinov2_base": _from_transformers("facebook/dinov2-base", DINOV2, 346, 85e6, side=168),
    "siglip2_base": _from_transformers("google/siglip2-base-patch16-224", SIGLIP, 1501, 85e6, side=224),
    "siglip2_and_dinov2": Backbone(parts=("siglip2_base", "dinov2_base"), side=224, fine_tuning_rate=0.00005),
    "resnet18": Backbone(repository=Repository("timm/resnet18.a1_in1k")),
    "resnet50": Backbone(
        application=Application("ResNet50", CAFFE), repository=Repository("timm/resnet50.a1_in1k")
    ),
    **{f"resnet{depth}": _from_keras(f"ResNet{depth}", CAFFE) for depth in (101, 152)},
    **{f"resnet{depth}_v2": _from_keras(f"ResNet{depth}V2", SYMMETRIC) for depth in (50, 101, 152)},
    "vgg16": Backbone(application=Application("VGG16", CAFFE), has_batch_norm=False),
    "vgg19": Backbone(application=Application("VGG19", CAFFE), has_batch_norm=False),
    **{f"densenet{depth}": _from_keras(f"DenseNet{depth}", IMAGENET) for depth in (121, 169, 201)},
    "efficientnet_b0": Backbone(
        application=Application("EfficientNetB0", RAW, stores_scaling=True),
        repository=Repository("timm/efficientnet_b0.ra_in1k", shape_argument="input_shape"),
    ),
    **{
        f"efficientnet_b{size}": _from_keras(f"EfficientNetB{size}", RAW, stores_scaling=True)
        for size in range(1, 8)
    },
    **{
        f"efficientnet_v2_{size.lower()}": _from_keras(f"EfficientNetV2{size}", RAW)
        for size in ("B0", "B1", "B2", "B3", "S", "M", "L")
    },
    "mobilenet": _from_keras("MobileNet", SYMMETRIC),
    "mobilenet_v2": _from_keras("MobileNetV2", SYMMETRIC),
    "mobilenet_v3_small": _from_keras("MobileNetV3Small", RAW),
    "mobilenet_v3_large": _from_keras("MobileNetV3Large", RAW),
    **{
        f"convnext_{size.lower()}": _from_keras(f"ConvNeXt{size}", RAW, takes_width=False)
        for size in ("Tiny", "Small", "Base", "Large", "XLarge")
    },
    "nasnet_mobile": _from_keras("NASNetMobile", SYMMETRIC, takes_width=False),
    "nasnet_large": _from_keras("NASNetLarge", SYMMETRIC, takes_width=False),
    "inception_v3": _from_keras("InceptionV3", SYMMETRIC, smallest_side=75),
    "inception_resnet_v2": _from_keras("InceptionResNetV2", SYMMETRIC, smallest_side=75, takes_width=False),
    "xception": _from_keras("Xception", SYMMETRIC, smallest_side=71),
}
