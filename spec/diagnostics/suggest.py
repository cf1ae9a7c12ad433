"""Finds the name that was meant, also from the spellings of PyTorch and Keras."""

from collections.abc import Iterable
from itertools import islice

# Comparing is slow, and only a generated file has more names.
_MOST_CANDIDATES = 1_000

# Keys are lower case, without underscores or a trailing 1d, 2d or 3d.
_FOREIGN = {
    "conv": "convolution",
    "conv_transpose": "convtranspose deconv deconvolution",
    "dense": "linear fc fullyconnected",
    "maxpool": "maxpooling pool",
    "avgpool": "averagepooling averagepool meanpool",
    "global_avgpool": "globalaveragepooling globalaveragepool gap",
    "global_maxpool": "globalmaxpooling",
    "batchnorm": "batchnormalization bn",
    "layernorm": "layernormalization",
    "groupnorm": "groupnormalization",
    "lrn": "localresponsenorm localresponsenormalization",
    "rmsnorm": "rmsnormalization",
    "instancenorm": "instancenormalization",
    "l2_normalize": "l2norm unitnormalization lpnormalization",
    "upsample": "upsampling",
    "resize": "interpolate resizing",
    "pixel_shuffle": "depthtospace",
    "pixel_unshuffle": "spacetodepth",
    "unsqueeze": "expanddims",
    "flip": "reverse",
    "gather": "indexselect take",
    "take_along": "takealongdim takealongaxis gatherelements",
    "amax": "reducemax",
    "amin": "reducemin",
    "sum": "reducesum",
    "mean": "reducemean",
    "clamp": "clip clipbyvalue",
    "detach": "stopgradient",
    "hardswish": "hardsilu hswish",
    "drop_path": "stochasticdepth",
    "constant": "tensor astensor",
    "dot_attention": "scaleddotproductattention dotproductattention sdpa",
    "learned_positions": "positions positionembedding positionalembedding",
    "sinusoidal_positions": "positionalencoding sinepositionencoding",
    "rotary_positions": "rope rotary rotaryembedding",
    "pad": "padding zeropadding zeropad",
    "concat": "cat concatenate",
    "transpose": "permute",
    "reshape": "view",
    "repeat": "expand repeatvector",
    "silu": "swish",
    "multiply": "mul",
    "rnn": "simplernn",
    "attention": "multiheadattention selfattention",
    "cross_entropy": "crossentropyloss categoricalcrossentropy sparsecategoricalcrossentropy nllloss",
    "binary_cross_entropy": "bce bceloss bcewithlogitsloss",
    "mse": "mseloss meansquarederror",
    "mae": "l1loss meanabsoluteerror",
    "huber": "huberloss smoothl1loss smoothl1",
    "focal": "focalloss categoricalfocalcrossentropy",
    "binary_focal": "sigmoidfocalloss binaryfocalcrossentropy",
    "dice": "diceloss",
    "kl_divergence": "kldiv kldivloss kld",
    "ctc": "ctcloss",
    "param": "parameter",
    "weights": "classweight classweights",
    "mask": "attnmask attentionmask",
    "padding": "paddingidx",
    "affine": "elementwiseaffine",
    "per_channel": "numparameters",
    "start": "startdim",
    "shift": "shifts",
    "type": "dtype",
    "delta": "beta",
    "min": "minvalue",
    "max": "maxvalue",
    "filters": "outchannels channels",
    "kernel": "kernelsize poolsize size",
    "stride": "strides",
    "dilation": "dilationrate",
    "bias": "usebias qkvbias",
    "units": "outfeatures hiddensize features hidden",
    "rate": "p prob dropprob",
    "axis": "dim dims",
    "keep": "keepdim keepdims",
    "ceil": "ceilmode",
    "count_pad": "countincludepad",
    "output_pad": "outputpadding",
    "eps": "epsilon",
    "slope": "negativeslope alpha",
    "groups": "numgroups",
    "heads": "numheads",
    "causal": "iscausal usecausalmask",
    "vocabulary": "numembeddings inputdim vocab vocabsize",
    "width": "embeddingdim outputdim",
    "classes": "numclasses",
    "smoothing": "labelsmoothing",
    "ignore": "ignoreindex ignoreclass",
    "factor": "scalefactor size upscalefactor downscalefactor",
    "size": "outputsize",
    "mode": "interpolation",
    "activation": "nonlinearity",
    "split": "chunk",
    "random_mirror": "randomflip randomhorizontalflip",
    "states": "returnstate",
    "initial": "initialstate",
    "reverse": "gobackwards",
    "init": "kernelinitializer initializer",
    "none": "null",
    "he": "kaiming henormal kaimingnormal",
    "xavier": "glorot glorotuniform xavieruniform",
}


def plain_spelling(name: str) -> str:
    plain = name.lower().replace("_", "")
    return plain[:-2] if plain.endswith(("1d", "2d", "3d")) else plain


def closest(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    candidates = {plain_spelling(other[:60]): other for other in islice(known, _MOST_CANDIDATES)}
    plain = plain_spelling(name[:60])
    if plain in candidates:
        return candidates[plain]
    for candidate in candidates.values():
        if plain in _FOREIGN.get(candidate, "").split():
            return candidate
    matches = get_close_matches(plain, candidates, n=1, cutoff=0.7)
    return candidates[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    match = closest(name, known)
    return match and f"did you mean `{match}`?"
