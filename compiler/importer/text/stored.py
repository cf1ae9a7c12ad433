"""Decides how each constant is kept: written into the spec, or stored with the weights."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netc.compiler.importer.graph.building import concat, elementwise, reshape
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.paths import named_path, path_of
from netc.compiler.importer.graph.sizes import Ratio
from netc.compiler.importer.graph.terms import OPERATORS, Rule, Term, Uses, call, constant, in_order, rewrite
from netc.compiler.importer.names import identifier, unused
from netc.spec.support.errors import NetcError

# Constants of up to this many numbers are written out, and half as many if they may be weights.
_WRITTEN = 8
# Those of up to this many may be stored several times.
_COPIED = 200_000
# float32 holds every integer up to this.
_EXACT = 2**24


def own_copies(term: Term, uses: Uses) -> Term | None:
    """Exporters store equal masks and untrained weights once. Each reader gets its own back."""

    def own(x: Term) -> Term:
        const = x.const
        if const is None or const.symbolic or not const.learned or not _WRITTEN < const.size <= _COPIED:
            return x
        if not const.named:
            return constant(const) if uses[x] > 1 and len(np.unique(const.array)) <= 3 else x
        *module, name = const.name.split(".")
        if term.scope and len(term.scope) == len(module) and const.is_uniform:
            return constant(replace(const, name=".".join([*term.scope, name])))
        return x

    return term.reading(own)


def constants() -> Rule:
    """A rule that turns the larger constants into `param`s."""
    params: dict[object, Term] = {}

    def rule(term: Term, uses: Uses) -> Term | None:
        const = term.const
        if const is None or (const.symbolic and const.size == 1):
            return None
        if const.symbolic:
            ones = constant([1], const.dtype)
            parts = [
                Term("*", [ones, constant([size], const.dtype)], {}, ones.types) for size in const.array.flat
            ]
            return reshape(concat([_without_ratios(part) or part for part in parts], 0), const.shape)
        if (
            const.size <= (_WRITTEN // 2 if const.learned else _WRITTEN)
            and not const.named
            and not np.isnan(const.array).any()
        ):
            return None
        if const.named and all(view == "reshape" for view, _ in const.views):
            const = const.reshaped(const.source.shape or (1,))
        key = (const.name, const.views) if const.named else term
        if key not in params:
            params[key] = _param(const if const.shape else const.reshaped((1,)))
        y = reshape(params[key], term.shape)
        return y if const.dtype == "float32" else call("cast", y, type=const.dtype)

    return rule


def _param(const: Const) -> Term:
    if const.dtype == "int64" and np.abs(const.array).max() > _EXACT:
        raise NetcError(f"the model holds a table of integers above {_EXACT:,}, which netc cannot store")
    # A mask has few different values, and a weight that was never trained has one.
    is_mask = const.size > 64 and 1 < len(np.unique(const.array)) <= 3
    is_statistic = const.name.endswith(("running_mean", "running_var", "inv_freq"))
    settings: dict[str, object] = {"shape": list(const.shape)}
    if is_mask or is_statistic or not const.learned:
        settings["trainable"] = False
    return Term("param", [], settings, [("float32", const.shape)], {"": const}, scope=())


def _without_ratios(term: Term) -> Term | None:
    for index, x in enumerate(term.inputs):
        if x.const and x.const.symbolic and isinstance(ratio := x.const.array.flat[0], Ratio):
            ones = constant(np.ones(x.shape), "float32")
            top = Term("*", [ones, constant(np.full(x.shape, ratio.top), "float32")], {}, ones.types)
            inputs = [*term.inputs[:index], elementwise("/", top, ratio.bottom), *term.inputs[index + 1 :]]
            changed = replace(term, inputs=inputs)
            return _without_ratios(changed) or changed
    return None


def sizes_as_tensors(term: Term, uses: Uses) -> Term | None:
    """Only arithmetic takes a size in place of a tensor, and only on one side."""
    term = _without_ratios(term) or term

    def tensor(x: Term) -> Term:
        if x.const is None or not x.const.symbolic or x.const.size != 1:
            return x
        return Term("*", [constant(np.ones(x.shape), x.dtype), x], {}, x.types)

    beside_tensor = term.op in OPERATORS and term.op != "@" and any(x.const is None for x in term.inputs)
    return term if beside_tensor else term.reading(tensor)


def share_layers(outputs: Sequence[Term], taken: Sequence[str]) -> tuple[list[Term], dict[str, Term]]:
    """Layers with the same weights become one `shared` layer. Gives the new outputs, and those by name."""
    layers = [term for term in in_order(outputs) if term.weights and term.op != "param"]
    groups: dict[object, list[Term]] = {}
    for term in layers:
        matrix = next(iter(term.weights.values()))
        # Exporters also merge weights that only happen to be equal, as all are before training.
        if matrix.name and not matrix.is_uniform:
            key = (
                term.op,
                named_path(term) or _first_call(term),
                *[const.name for const in term.weights.values()],
            )
            groups.setdefault(key, []).append(term)
    shared: dict[str, Term] = {}
    names: dict[int, str] = {}
    for first, *others in groups.values():
        others = [term for term in others if term.settings == first.settings and term.inputs == term.operands]
        readers = [term for term in layers if first.op == "embedding" and _reads_back(first, term)]
        if (others or readers) and id(first.weights) not in names:
            name = unused(identifier("_".join(path_of(first)), f"shared_{first.op}"), [*taken, *shared])
            settings = first.settings | ({"reversible": True} if readers else {})
            shared[name] = replace(first, settings=settings, scope=(name,))
            names |= {id(term.weights): name for term in (first, *others, *readers)}

    def rule(term: Term, uses: Uses) -> Term | None:
        if id(term.weights) not in names:
            return None
        y = Term(name := names[id(term.weights)], term.inputs, {}, term.types, scope=())
        if term.op != shared[name].op and "bias" in term.weights:
            return elementwise("+", y, constant(term.weights["bias"]))
        return y

    return rewrite(outputs, rule), shared


def _first_call(term: Term) -> str:
    """PyTorch calls the second use of the module `fc` "fc_1"."""
    return re.sub(r"_\d+\b", "", ".".join(term.scope or ()))


def _reads_back(embedding: Term, term: Term) -> bool:
    """Whether it is a dense layer with the embedding's table. An exporter may have stored that twice."""
    table, matrix = embedding.weights["weight"], term.weights.get("weight")
    if term.op != "dense" or term.rank > 3 or term.settings.get("transposed") or not matrix:
        return False
    return matrix.shape == table.shape and np.array_equal(matrix.array, table.array)
