"""Advice for names from PyTorch, Keras and Python that have no counterpart to suggest."""

from netc.spec.diagnostics.suggest import plain_spelling

_NAMES = {
    "sequential compose": "join layers with arrows: `f -> g`",
    "modulelist": "repeat layers with `for i in range(3) { ... }`",
    "input inputlayer": "inputs are statements: `input x: [N, 8]`",
    "activation": "an activation is a step of its own: `-> relu`",
    "bidirectional": "it is a setting of a recurrent layer: `bidirectional = true`",
    "timedistributed": "`dense` already acts on every step of [N, T, features]",
    "matmul bmm mm dot": "the matrix product is `a @ b`",
    "subtract sub": "write `a - b`",
    "square pow": "write `x ** 2`",
    "rsqrt reciprocal": "write `x ** -0.5` or `1 / x`",
    "neg negative": "write `-x`",
    "gt ge lt le eq ne greater less equal greaterequal lessequal notequal": "compare with operators: `x > 0`",
    "maskedfill": "write `[mask, x] -> where(then = 0)`",
    "hardtanh": "write `clamp(-1, 1)`",
    "tofloat float long astype": 'write `cast("float32")` or `cast("int64")`',
    "zeroslike oneslike": "write `x * 0`, or `x * 0 + 1`",
    "registerbuffer buffer": "a stored tensor that is not trained is `b = param([8], trainable = false)`",
    "layerscale": "multiply by a `param`: `gamma = param([1, 1, 64], init = 1e-6)`",
    "cosinesimilarity": "give each side `l2_normalize`, multiply them, then `sum(-1)`",
    "reflectionpad replicationpad circularpad": 'it is a `mode` of `pad`: `pad(1, mode = "reflect")`',
    "masking packpaddedsequence": "pass the lengths: `[x, lengths] -> lstm(64)`",
    "depthwiseconv separableconv": "a depthwise convolution is `conv(C, 3, groups = C)`",
    "lstmcell grucell rnncell": "`rnn`, `gru` and `lstm` run over all steps; `scan` runs a cell of your own",
    "rescaling": "images enter a net in 0..1; to scale a tensor, write `x * 2`",
}
_SETTINGS = {
    "inchannels infeatures inputsize inputshape inputlength numfeatures numchannels embeddim "
    "normalizedshape": "input widths are inferred; leave it out",
    "activation": "an activation is a step of its own: `dense(64) -> relu`",
    "name": "name a layer with a label: `fc: dense(10)`",
    "inplace device dtype": "the compiler decides that; leave it out",
    "batchfirst dataformat timemajor": "tensors are always batch first and channels first; leave it out",
    "numlayers": "stack layers with `for i in range(2) { lstm(64) }`",
    "returnsequences": "it gives every step by default, and only the final state with `last = true`",
    "fromlogits": "it always takes logits; leave it out",
    "reduction": "a loss is always the mean; leave it out",
    "dropout": "`dropout` is a step of its own",
    "paddingmode": 'pad in a step of its own: `pad(1, mode = "reflect") -> conv(8, 3)`',
    "keypaddingmask": "pass the lengths, or as `mask` a tensor that is true at the keys that count",
    "antialias": "`resize` does not antialias; to shrink by a whole factor, use `avgpool`",
    "trainable requiresgrad": "freeze weights when training: `netc train --freeze PATTERN`",
    "kernelregularizer": "decay weights when training: `netc train --weight-decay`",
    "maskzero mask": "pass the lengths of padded sequences: `[x, lengths] -> lstm(64)`",
}
# The words that settings take, which are easily written without their quotes.
_WORDS = (
    *("same", "valid", "reflect", "replicate", "circular", "nearest", "bilinear", "bicubic"),
    *("he", "xavier", "normal", "zeros", "ones", "timm", "bert", "gpt2"),
)


def _look_up(name: str, table: dict[str, str]) -> str | None:
    return next((advice for names, advice in table.items() if plain_spelling(name) in names.split()), None)


def name_advice(name: str) -> str | None:
    return f'a setting takes this word in quotes: `"{name}"`' if name in _WORDS else _look_up(name, _NAMES)


def setting_advice(name: str) -> str | None:
    return _look_up(name, _SETTINGS)
