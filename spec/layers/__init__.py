"""The built-in layers. `LAYERS` gives the class of each, by its name in a spec."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module

from netc.spec.layers.base import Layer

# Each module, and the layers that it defines, in the order of the reference.
FAMILIES = {
    "weighted": "conv conv_transpose dense embedding one_hot",
    "tensors": "constant arange",
    "spatial.pools": "maxpool avgpool global_avgpool global_maxpool adaptive_avgpool",
    "spatial.resizing": "upsample resize pixel_shuffle pixel_unshuffle pad",
    "norms": "batchnorm layernorm rmsnorm groupnorm instancenorm l2_normalize lrn normalize",
    "activations": "relu sigmoid tanh exp log sqrt abs sin cos erf floor sign relu6 leaky_relu prelu elu "
    "selu gelu silu softplus mish hardsigmoid hardswish clamp detach identity softmax "
    "log_softmax",
    "combining": "add multiply average maximum minimum concat stack",
    "reductions": "sum mean amax amin argmax argmin cumsum",
    "logic": "where logical_and logical_or logical_not cast",
    "shapes": "flatten unsqueeze squeeze reshape transpose split repeat expect",
    "indexing": "slice select flip roll gather take_along",
    "sequences.recurrent": "padded rnn gru lstm scan",
    "sequences.attention": "attention dot_attention",
    "sequences.positions": "learned_positions sinusoidal_positions rotary_positions",
    "noise": "dropout drop_path random_normal",
    "augment": "random_mirror random_crop random_rotate random_shear random_warp color_shift pca_color",
    "losses.classes": "cross_entropy focal dice kl_divergence",
    "losses.labels": "binary_cross_entropy binary_focal binary_dice",
    "losses.values": "mse mae huber",
    "losses.ctc": "ctc",
}
_FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names.split()}


@cache
def defined_in(family: str) -> dict[str, type[Layer]]:
    """The subclasses of Layer in this module that have a name."""
    module = import_module(f"{__name__}.{family}")
    classes = [cls for cls in vars(module).values() if isinstance(cls, type) and issubclass(cls, Layer)]
    return {cls.name: cls for cls in classes if cls.name and cls.__module__ == module.__name__}


class _Layers(Mapping[str, type[Layer]]):
    """Making all the classes would slow the start of every command, so a module loads at its first use."""

    def __getitem__(self, name: str) -> type[Layer]:
        return defined_in(_FAMILY_OF[name])[name]

    def __contains__(self, name: object) -> bool:
        return name in _FAMILY_OF

    def __iter__(self) -> Iterator[str]:
        return iter(_FAMILY_OF)

    def __len__(self) -> int:
        return len(_FAMILY_OF)


LAYERS: Mapping[str, type[Layer]] = _Layers()

__all__ = ["FAMILIES", "LAYERS", "Layer", "defined_in"]
