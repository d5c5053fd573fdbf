"""Models by name."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, TypeVar

import keras

from hier_zoo.backbones import Trunk
from hier_zoo.errors import InputError, require_known
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.models.origin import Origin, digest_given_start, digest_weights
from hier_zoo.taxonomy import Taxonomy

Builder = TypeVar("Builder", bound=Callable[..., HierarchicalModel])
DTYPES = ("float32", "mixed_bfloat16", "mixed_float16")


@dataclass(frozen=True)
class Entry:
    builder: Callable[..., HierarchicalModel]
    paper: str
    family: str

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.builder) or "").partition("\n")[0]

    @property
    def defaults(self) -> dict[str, Any]:
        """Every option with its default. A builder's `**kwargs` stand for the options of `Trunk`."""
        _, *parameters = inspect.signature(self.builder).parameters.values()
        own = {p.name: p.default for p in parameters if p.kind is not p.VAR_KEYWORD}
        shared = {field.name: field.default for field in fields(Trunk)} if len(own) < len(parameters) else {}
        return {**shared, **own, "dtype": None}


_ENTRIES: dict[str, Entry] = {}


def register(paper: str = "", family: str = "cnn") -> Callable[[Builder], Builder]:
    """Adds a builder to the zoo under its function name.

    The builder takes a taxonomy and keyword options, and returns a `HierarchicalModel`. Its `family`,
    "cnn" or "capsule", chooses among the recipes.
    """
    if callable(paper):
        raise InputError("Write @hier_zoo.register() with its brackets.")
    require_known("family", family, ("cnn", "capsule"))

    def add(builder: Builder) -> Builder:
        taken = _ENTRIES.get(builder.__name__)
        if taken and taken.builder.__module__ != builder.__module__:
            raise InputError(f"{taken.builder.__module__} already has a model named {builder.__name__!r}.")
        _ENTRIES[builder.__name__] = Entry(builder, paper, family)
        return builder

    return add


def list_models() -> list[str]:
    """Returns the names that `build` and `train` take."""
    return list(_ENTRIES)


def entry(name: str) -> Entry:
    require_known("model", name, _ENTRIES)
    return _ENTRIES[name]


def every_option() -> dict[str, Any]:
    return {option: default for entry in _ENTRIES.values() for option, default in entry.defaults.items()}


def check_options(name: str, options: dict[str, Any]) -> None:
    """Raises for an option that the model lacks, or a value that no model takes."""
    defaults = entry(name).defaults
    for option, value in options.items():
        require_known(f"{name} option", option, defaults)
        if isinstance(defaults[option], bool) and not isinstance(value, bool):
            raise InputError(f"{option} must be True or False, not {value!r}.")
        is_left_open = value is None and defaults[option] is None
        if option in _COUNTS and not is_left_open and not _are_counts(value):
            raise InputError(f"{option} must be a whole number from 1 up, not {value!r}.")
        if option in ("dropout", "momentum") and not (isinstance(value, Real) and 0 <= float(value) < 1):
            raise InputError(f"{option} must be at least 0 and below 1, not {value!r}.")
        if option == "width" and not (isinstance(value, Real) and float(value) > 0):
            raise InputError(f"width must be a positive number, such as 0.25, not {value!r}.")


_COUNTS = {
    *("branch_units", "attention_units", "backbone_size", "capsule_dims", "top_capsule_dim", "primary_dim"),
    *("routing_iterations", "num_heads", "key_dim", "decoder_units"),
}


def _are_counts(value: Any) -> bool:
    return all(isinstance(item, Integral) and int(item) > 0 for item in keras.tree.flatten(value))


def build(name: str, taxonomy: Taxonomy, **options: Any) -> HierarchicalModel:
    """Builds a model of the zoo for `taxonomy`: a Functional Keras model from pixels to scores by level.

    Without options it has its paper's layers. Nothing is downloaded unless `weights` asks for it.
    `list_models()` gives the names.

    Options of every model:
        input_shape: Height, width and 1 or 3 channels. Default: (32, 32, 3).
        backbone: A name in `hier_zoo.backbones.BACKBONES`, or a Keras model that takes 0-255 pixels.
            Default: "base_c", unless the architecture has its own.
        weights: The backbone's start: None (random), "imagenet", or a local copy. Default: None.
        frozen: Keeps a trained backbone fixed. Default: False.
        backbone_size: The side to which images are resized for the backbone. Default: None.
        width: Scales the filter counts; 0.25 suits a CPU. Default: 1.0.
        momentum: Of batch norm. The papers have 0.99. Default: 0.9.
        norm_first: Puts batch norm before ReLU in the papers' backbones. Default: False.
        fast_start: Uses starting values that learn sooner than the authors'. Default: True.
        dtype: "float32", "mixed_bfloat16" or "mixed_float16". Default: None, Keras' global policy.

    Options of the branched CNNs:
        branch_units: One width for all branches, or one per level. Default: None, the paper's.
        dropout: Within the branches. Default: 0.5.
        attention_units: The width of ba_cnn's scorers. Default: 64.

    Options of the capsule models:
        capsule_dims: One capsule size, or one per level. Default: 16, but None in hd_capsnet and
            ht_capsnet, whose sizes halve at each level.
        top_capsule_dim: Where that halving starts. Default: 32 in hd_capsnet, 64 in ht_capsnet.
        primary_dim: The size of the primary capsules. Default: 8.
        routing: "dense", the papers', or "sparse", which grows only with the number of classes.
            buh_capsnet lacks it. Default: None, for dense where that fits, else sparse with a warning.
        routing_iterations: Rounds of routing. Default: 2, but 3 in ht_capsnet.
        decoder_units: The decoder's widths in capsnet and h_capsnet. Default: None, for 512 and 1024.
        consistency_weight: The share of hd_capsnet's consistency loss. Default: 0.2.

    Options of ht_capsnet:
        mask: Guides routing by the taxonomy. Default: True.
        mask_slope: The mask's λ_T. Default: 0.5.
        agreement: Gates votes by their agreement with the parent level. Default: True.
        num_heads: Attention heads. Default: 16.
        key_dim: The size of each head. Default: 32.

    Example:
        >>> taxonomy = Taxonomy.from_paths([("pet", "cat"), ("pet", "dog"), ("wild", "fox")])
        >>> model = build("ba_cnn", taxonomy, backbone="base_b", width=0.125)
        >>> model.output["level2"].shape
        (None, 3)
        >>> model.compile("adam")  # Then model.fit(images, leaf_ids), or hier_zoo.train(model, data).
    """
    check_options(name, options)
    if not isinstance(taxonomy, Taxonomy):
        raise InputError(
            f"taxonomy must be a hier_zoo.Taxonomy, not {type(taxonomy).__name__}. "
            "Make one with Taxonomy.from_file, Taxonomy.from_paths or Taxonomy.builtin."
        )
    builder_options = {option: value for option, value in options.items() if option != "dtype"}
    with _using_precision(options.get("dtype")):
        model = entry(name).builder(taxonomy, **builder_options)
    if not isinstance(model, HierarchicalModel):
        raise InputError(f"The builder {name} must return a HierarchicalModel, not {type(model).__name__}.")
    _require_raw_scores(model, name)
    model.name = name
    model.options = as_json(options)
    model.origin = Origin(digest_weights(model), digest_given_start(options))
    return model


def _require_raw_scores(model: HierarchicalModel, name: str) -> None:
    outputs = set(map(id, keras.tree.flatten(model.output)))
    for layer in reversed(model.layers):
        activation = getattr(layer, "activation", None)
        is_cast = isinstance(layer, keras.layers.Activation) and activation is keras.activations.linear
        if is_cast and id(layer.output) in outputs:
            outputs.add(id(layer.input))
        is_softmax = isinstance(layer, keras.layers.Softmax) or activation is keras.activations.softmax
        if is_softmax and id(layer.output) in outputs:
            raise InputError(f"{name} must give raw scores, but {layer.name} ends in a softmax. Remove it.")


def as_json(value: Any) -> Any:
    """Returns `value` as plain JSON data."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, keras.Model):
        return f"a Keras model with {value.count_params() if value.built else 'unbuilt'} weights"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, str | int | float | None) else getattr(value, "__name__", repr(value))


@contextmanager
def _using_precision(dtype: str | None) -> Iterator[None]:
    before = keras.config.dtype_policy()
    if dtype is not None:
        require_known("dtype", dtype, DTYPES)
    keras.config.set_dtype_policy(dtype or before)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
