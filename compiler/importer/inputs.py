"""The net's inputs, from what the file declares."""

import re
from collections.abc import Iterator, Mapping

from netc.compiler.importer.graph.constants import dtype_of
from netc.compiler.importer.graph.terms import Term
from netc.compiler.importer.names import identifier, unused
from netc.compiler.importer.onnx_file.model import Declaration, OnnxModel
from netc.spec.diagnostics.limits import RANK
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.support.errors import NetcError

_BY_RANK = {2: "NT", 3: "NTD", 4: "NCHW", 5: "NCDHW"}
_USUAL = {"batch": "N", "seq": "T", "time": "T", "height": "H", "width": "W"}


def declared_inputs(model: OnnxModel) -> list[Term]:
    """Symbolic sizes get the language's usual names: `batch_size` becomes N."""
    if not model.graph.inputs:
        raise NetcError(f"{model.path} has no inputs")
    symbols: dict[object, str] = {}
    names: list[str] = []
    inputs = []
    for declared in model.graph.inputs:
        dtype, shape = declared.dtype, declared.shape
        if dtype is None or dtype.name not in ("float32", "float64", "int64", "int32", "bool"):
            raise NetcError(
                f"the input {declared.name[:200]!r} of {model.path} is {dtype or 'no tensor of numbers'}",
                "netc imports models that take float32, float64, int64, int32 or bool",
            )
        if shape is None or len(shape) > RANK:
            what = "does not say the shape" if shape is None else f"has more than {RANK} axes in the shape"
            raise NetcError(f"{model.path} {what} of its input {declared.name[:200]!r}")
        sizes = tuple(_size(declared, axis, symbols) for axis in range(len(shape)))
        plain = "image" if len(shape) == 4 and dtype.kind == "f" else "x"
        name = (
            plain
            if re.fullmatch(r"(onnx::.*|input\W\d*)", declared.name)
            else identifier(declared.name, plain)
        )
        names.append(unused(name, [*names, "classes"]))
        inputs.append(Term("input", [], {"name": names[-1]}, [(dtype_of(dtype), sizes)], scope=()))
    # A size must not hide an input that has its name.
    for x in inputs:
        if x.settings["name"] in symbols.values():
            x.settings["name"] = unused(x.settings["name"].lower(), names)
    return inputs


def _size(declared: Declaration, axis: int, symbols: dict[object, str]) -> Dim:
    shape = declared.shape or ()
    if isinstance(text := shape[axis], int):
        return text
    factor = 1
    if multiple := re.fullmatch(r"([1-9][0-9]{0,5}) ?\* ?(\w+)", text):
        factor, text = int(multiple[1]), multiple[2]
    letters = "NHWC" if len(shape) == 4 and shape[3] in (1, 3, 4) else _BY_RANK.get(len(shape), "NABCDEFG")
    # Sizes without a name of their own are taken to agree where they have the same place.
    key = letters[axis] if text in ("", "None", "?", "-1") or text.startswith("unk__") else text
    if key not in symbols:
        usual = next((letter for word, letter in _USUAL.items() if word in text.lower()), letters[axis])
        symbols[key] = unused(key if re.fullmatch("[A-Z][0-9]?", key) else usual, symbols.values())
    return factor * dims.symbol(symbols[key])


def symbols_of(inputs: list[Term]) -> list[str]:
    return list(dict.fromkeys(name for x in inputs for size in x.shape for name in sorted(dims.names(size))))


def with_sizes(inputs: list[Term], sizes: Mapping[str, Dim]) -> list[Term]:
    return [
        Term(
            "input",
            [],
            x.settings,
            [(x.dtype, tuple(dims.substitute(size, sizes) for size in x.shape))],
            scope=(),
        )
        for x in inputs
    ]


def narrower_sizes(inputs: list[Term]) -> Iterator[dict[str, Dim]]:
    """Exporters often declare more sizes than a model can take. These are the usual ways to take fewer."""
    symbols = symbols_of(inputs)
    same: dict[str, Dim] = {name: dims.symbol(name[0]) for name in symbols if name[1:] and name[0] in symbols}
    if same:
        yield same
    if "N" in symbols:
        yield {"N": 1}
    sides = symbols_of([Term("input", [], {}, [(x.dtype, x.shape[1:])]) for x in inputs if x.rank > 2])
    for factor in (2, 4, 8, 16, 32, 64) if sides else ():
        yield {name: factor * dims.symbol(name) for name in sides}
