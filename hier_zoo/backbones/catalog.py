"""One record per backbone. To add a backbone, add its record to `BACKBONES`."""

from dataclasses import dataclass
from typing import Any, Literal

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
class Repository:
    """Trained weights on the Hugging Face Hub.

    Attributes:
        name: As in `timm/resnet18.a1_in1k`.
        layout: A "timm" checkpoint is converted by KerasHub, a "dinov2" one by `backbones.dinov2`.
        shape_argument: What KerasHub's class calls the image shape.
    """

    name: str
    layout: Literal["timm", "dinov2"] = "timm"
    shape_argument: str = "image_shape"


@dataclass(frozen=True)
class Backbone:
    """How a backbone is built, and what recipes need to know about it.

    It has `blocks`, an `application` or a `repository`. With both of the last two, the weights decide:
    random ones and Keras files go to the application.

    Attributes:
        blocks: The convolutions per block of one of the papers' own VGG-like backbones.
        has_published_weights: Whether `weights="imagenet"` works.
        has_batch_norm: False for a CNN that lacks it, and so needs a low learning rate.
        fine_tuning_rate: The learning rate for training its published weights further.
        faster_with_xla: Whether XLA speeds up its forward pass on a CPU too, as it does a transformer's.
        branch_units: B-CNN's branch widths on this backbone, coarsest first.
    """

    blocks: tuple[int, ...] = ()
    application: Application | None = None
    repository: Repository | None = None
    has_published_weights: bool = True
    has_batch_norm: bool = True
    fine_tuning_rate: float = 0.0005
    faster_with_xla: bool = False
    branch_units: tuple[int, int, int] = (256, 512, 1024)

    @property
    def is_papers_own(self) -> bool:
        return bool(self.blocks)

    @property
    def starts_pretrained(self) -> bool:
        """Whether `train` gives it the published weights when it is named alone."""
        return self.repository is not None

    @property
    def has_random_start(self) -> bool:
        """Whether `weights=None` works."""
        return self.is_papers_own or self.application is not None


def _from_keras(constructor: str, scaling: Scaling, **details: Any) -> Backbone:
    return Backbone(application=Application(constructor, scaling, **details))


BACKBONES = {
    "base_b": Backbone(blocks=(2, 2, 2, 2)),
    "base_c": Backbone(blocks=(2, 2, 3, 3, 3), branch_units=(512, 1024, 4096)),
    "vgg19_style": Backbone(blocks=(2, 2, 4, 4, 4), has_published_weights=False),
    "dinov2_small": Backbone(
        repository=Repository("facebook/dinov2-small", layout="dinov2"),
        fine_tuning_rate=0.00005,
        faster_with_xla=True,
    ),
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
