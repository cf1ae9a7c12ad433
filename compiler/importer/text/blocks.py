"""Turns modules that repeat into blocks, from the innermost outward.

Each module is written with gaps for its numbers. Those with the same text are one block, and the numbers that
differ among them become its settings, unless they follow from another setting or from the input's shape:

    dense(64) -> dense(256)  and  dense(128) -> dense(512)    give    dense(width) -> dense(4 * width)
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from netc.compiler.importer.graph.paths import before_weights
from netc.compiler.importer.graph.terms import Path, Term, in_order
from netc.compiler.importer.names import identifier, unused
from netc.compiler.importer.task import Setting
from netc.compiler.importer.text.body import Body, Spell, literal, weights_under
from netc.spec.ir.dims import Symbolic
from netc.spec.layers import LAYERS

_SIZES = ("filters", "units", "groups", "size", "count", "start", "stop", "width", "heads")
_SETTING_NAMES = {"filters": "width", "units": "width", "pad": "padding", "values": "numbers"}
_LETTERS = {2: "ND", 3: "NTD", 4: "NCHW"}
# Names that a body gives to tensors and sizes, or that stand for a setting of the net.
_LOCAL = re.compile(r"(x|h|part|table|other|classes|[A-Z])\d*")


class _Module(NamedTuple):
    path: Path
    # In order. The last one is the result.
    terms: list[Term]
    # The tensors from outside. The first is the block's input, and the others are settings.
    reads: list[Term]


class _Instance(NamedTuple):
    module: _Module
    # The setting's name and the value of each gap.
    gaps: list[tuple[str, Any]]


def fold_blocks(outputs: Sequence[Term], taken: Sequence[str]) -> dict[str, str]:
    """Puts calls of blocks in place of modules, and gives each block's definition by its name."""
    definitions: dict[str, str] = {}
    heights: dict[Path, int] = {}
    for term in in_order(outputs):
        for depth in range(1, len(term.module) + 1):
            heights[term.module[:depth]] = max(heights.get(term.module[:depth], 0), len(term.module) - depth)
    for height in sorted(set(heights.values())):
        groups: dict[str, list[_Instance]] = {}
        for module in _modules(outputs, {path for path in heights if heights[path] == height}):
            gaps: list[tuple[str, Any]] = []
            text = _statements(module, [*taken, *definitions], _recorder(gaps))
            groups.setdefault(re.sub(r"\s+", " ", "".join(text)), []).append(_Instance(module, gaps))
        calls: dict[Term, Term] = {}
        for instances in groups.values():
            first = instances[0].module
            if len(instances) > 1 or (_forks(first) and first.path[-1][-1].isdigit()):
                name = _block_name(first, [*taken, *definitions])
                definitions[name] = _define(name, instances, [*taken, *definitions], calls)
        # A module's result turns into the call, so that its readers need no change.
        for result, call in calls.items():
            vars(result).update(vars(call))
    return definitions


def _recorder(gaps: list[tuple[str, Any]]) -> Spell:
    def spell(name: str, value: Any) -> str:
        gaps.append((name.rstrip("0123456789"), value))
        # A pool leaves out a stride that reads like its kernel.
        return f"?{name}"

    return spell


def _modules(outputs: Sequence[Term], paths: set[Path]) -> Iterator[_Module]:
    """Those that could be blocks: they have an input, a few steps and one result."""
    terms = in_order(outputs)
    order, aside = {term: index for index, term in enumerate(terms)}, before_weights(terms)
    members: dict[Path, list[Term]] = {}
    owners: dict[Term, Path] = {}
    for term in terms:
        path = next(
            (term.module[:depth] for depth in range(1, 1 + len(term.module)) if term.module[:depth] in paths),
            None,
        )
        if path and term.op not in ("const", "input"):
            members.setdefault(path, []).append(term)
            owners[term] = path
    read_outside = {x for term in terms for x in term.operands if owners.get(x) != owners.get(term)} | {
        *outputs
    }
    for path, own in members.items():
        reads = list(
            dict.fromkeys(x for term in own for x in term.operands if owners.get(x) != path and not x.const)
        )
        if (
            len(own) < 2 + len(reads)
            or not reads
            or [term for term in own if term in read_outside] != own[-1:]
        ):
            continue
        if any(len(x.types) > 1 for x in (*reads, own[-1])):
            continue
        main = max(reads, key=lambda x: (x not in aside, order[x]))
        yield _Module(path, own, [main, *[x for x in reads if x is not main]])


def _forks(module: _Module) -> bool:
    return any(sum(x.const is None for x in term.operands) > 1 for term in module.terms)


def _tensor_names(module: _Module) -> dict[Term, str]:
    """A tensor that a layer takes as a setting is named after that."""
    roles = {x: role for term in module.terms for role, x in term.settings.items() if isinstance(x, Term)}
    names = {module.reads[0]: "x"}
    for x in module.reads[1:]:
        names[x] = unused(roles.get(x, "other"), names.values())
    return names


def _statements(module: _Module, taken: Sequence[str], spell: Spell) -> list[str]:
    """The last one is the result's expression."""
    body = Body(module.path, _tensor_names(module), taken, spell)
    body.write(module.terms, module.terms[-1:])
    result = body.expression(module.terms[-1])
    return [*body.statements, result]


def _block_name(module: _Module, taken: Sequence[str]) -> str:
    ops = {term.op for term in module.terms}
    name = identifier(module.path[-1].rstrip("0123456789_"), "")
    if not name or _LOCAL.fullmatch(name) or name in (*_SIZES, *_SETTING_NAMES.values()):
        if not ops.isdisjoint(["attention", "dot_attention"]):
            name = "transformer"
        elif any(term.op == "+" for term in module.terms):
            name = "residual"
        else:
            name = "branches" if "concat" in ops else "unit" if ops <= {*LAYERS, "*", "item"} else "stage"
    return unused(name if name not in _all_setting_names() else f"{name}_block", taken)


def _all_setting_names() -> set[str]:
    return {"depth", "factor", "number", *[name for layer in LAYERS.values() for name in layer.model_fields]}


def _define(name: str, instances: list[_Instance], taken: Sequence[str], calls: dict[Term, Term]) -> str:
    """The block's text. The call that stands for each module is added to `calls`."""
    first = instances[0].module
    tensors = _tensor_names(first)
    sizes = _input_sizes(instances)
    settings: dict[str, list[Any]] = {}
    texts = []
    for column in zip(*[instance.gaps for instance in instances], strict=True):
        kind, values = column[0][0], [value for _, value in column]
        text = _derived(kind, values, settings) or (_derived(kind, values, sizes) if kind in _SIZES else None)
        if text is None:
            text = unused(_SETTING_NAMES.get(kind, kind), [*settings, *tensors.values(), *taken, name])
            settings[text] = values
        texts.append(text)
    settings = dict(sorted(settings.items(), key=lambda item: not item[0].startswith("width")))
    each = iter(texts)
    *statements, result = _statements(first, [*taken, *settings, *sizes], lambda *_: next(each))
    for index, (module, _) in enumerate(instances):
        given = {setting: values[index] for setting, values in settings.items()}
        given |= dict(zip(list(tensors.values())[1:], module.reads[1:], strict=True))
        weights = weights_under(module.path, module.terms)
        scope = module.path if weights else module.path[:-1]
        calls[module.terms[-1]] = Term(
            name, module.reads[:1], given, module.terms[-1].types, weights, scope=scope
        )
    parameters = ", ".join([*settings, *list(tensors.values())[1:]])
    title = f"block {name}({parameters})" if parameters else f"block {name}"
    used = set(re.findall(r"\w+", " ".join(texts))) & set(sizes)
    chain = re.fullmatch(r"x\s+-> (.*)", result, re.DOTALL)
    if chain and not (statements or used or re.search(r"\bx\b", chain[1])):
        return f"{title} = {chain[1]}"
    shape = f": {literal([Setting(size if size in used else '_') for size in sizes])}" if used else ""
    dtype = first.reads[0].dtype
    shape = shape if dtype == "float32" else shape.replace(": ", f": {dtype}")
    return "\n  ".join([f"{title} {{", f"input x{shape}", *statements, f"output {result}"]) + "\n}"


def _input_sizes(instances: list[_Instance]) -> dict[str, list[Any]]:
    """Names for the sizes of the block's input, with their values in each instance."""
    inputs = [instance.module.reads[0] for instance in instances]
    if len({(x.dtype, x.rank) for x in inputs}) > 1:
        return {}
    shape = inputs[0].shape
    letters = (
        "NHWC"
        if len(shape) == 4 and shape[1] == shape[2] != shape[3]
        else _LETTERS.get(len(shape), "NABCDEFG")
    )
    return {letters[axis]: [x.shape[axis] for x in inputs] for axis in range(len(shape))}


def _is_fixed(value: object) -> bool:
    return (
        all(map(_is_fixed, value)) if isinstance(value, list) else not isinstance(value, Symbolic | Setting)
    )


def _derived(kind: str, values: list[Any], known: dict[str, list[Any]]) -> str | None:
    """An expression that has these values, one in each instance, if there is a simple one."""
    if all(_is_fixed(value) and literal(value) == literal(values[0]) for value in values):
        return literal(values[0])
    if kind not in _SIZES or not all(type(value) in (int, Symbolic) for value in values):
        wanted = _SETTING_NAMES.get(kind, kind)
        for name, other in known.items():
            if name.startswith(wanted) and literal(other) == literal(values):
                return name
            is_kernel = name.startswith("kernel") and all(isinstance(side, int) for side in other)
            if kind == "pad" and is_kernel and [side // 2 for side in other] == values:
                return f"{name} // 2"
        return None
    sizes = {
        name: other
        for name, other in known.items()
        if (name.startswith(_SIZES) or name.isupper())
        and all(type(size) in (int, Symbolic) and size for size in other)
    }
    candidates = list(sizes.items())
    for name, other in sizes.items():
        if isinstance(factor := values[0] // other[0], int) and factor > 1:
            candidates.append((f"{factor} * {name}", [factor * size for size in other]))
        if values[0] and isinstance(divisor := other[0] // values[0], int) and divisor > 1:
            candidates.append((f"{name} // {divisor}", [size // divisor for size in other]))
    for index, (name, other) in enumerate(sizes.items()):
        for second, more in list(sizes.items())[index + 1 :]:
            candidates.append((f"{name} * {second}", [a * b for a, b in zip(other, more, strict=True)]))
    return next((text for text, other in candidates if other == values), None)
