"""From ONNX nodes to terms, with one rule of `operators` for each node."""

import re
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from functools import partial

from pydantic import ValidationError

from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.paths import common_path
from netc.compiler.importer.graph.terms import Path, Term, Unsupported, constant, place
from netc.compiler.importer.onnx_file.model import OnnxGraph, OnnxModel, OnnxNode
from netc.compiler.importer.operators import RULES, Operands
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.support.errors import NetcError

# What a rule raises where a node has attributes or inputs of the wrong kind, number or size.
_MISFITS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
_SCOPES = "pkg.torch.onnx.name_scopes"
_QUANTIZED = re.compile("Quantize|QLinear|Integer|NBits")


class SizeError(NetcError):
    """Sizes do not fit. Where some are symbolic, they might with other ones."""


def translate(model: OnnxModel, inputs: Sequence[Term]) -> list[Term]:
    """The model's outputs."""
    return _Translator(model).run(ChainMap(), model.graph, inputs)


def refuse_unknown_operators(model: OnnxModel) -> None:
    unknown = [node for node in _all_nodes(model.graph) if node.op not in RULES]
    if unknown:
        raise _refusal(model, [(node, "") for node in unknown])


def _all_nodes(graph: OnnxGraph) -> Iterator[OnnxNode]:
    for node in graph.nodes:
        yield node
        for inner in node.graphs:
            yield from _all_nodes(inner)


def _refusal(model: OnnxModel, lacking: Sequence[tuple[OnnxNode, str]]) -> NetcError:
    counts = Counter((node.op, form) for node, form in lacking)
    examples = {(node.op, form): node for node, form in reversed(lacking)}
    lines = []
    for (op, form), count in counts.most_common():
        nodes = f"{count} nodes, such as" if count > 1 else "1 node,"
        lines.append(f"{_shown(op)}{form and ' ' + form}: {nodes} {_name(examples[op, form])}")
    help = None
    if any(_QUANTIZED.search(op) for op, _ in counts):
        help = "the model is quantised; import the float32 model that it was made from"
    elif any(op.startswith("com.microsoft") for op, _ in counts):
        help = "ONNX Runtime has optimised this model; import the file as it was exported"
    return NetcError("\n  ".join([f"{model.path} uses operators that netc cannot import:", *lines]), help)


def _shown(text: str) -> str:
    return text[:100] if re.fullmatch(r"[\w.]+", text, re.ASCII) else repr(text[:100])


def _name(node: OnnxNode) -> str:
    return repr((node.name or node.outputs[0])[:200])


class _Translator:
    def __init__(self, model: OnnxModel) -> None:
        self._model = model

    def run(self, outer: ChainMap[str, Term], graph: OnnxGraph, inputs: Sequence[Term]) -> list[Term]:
        values = outer.new_child(dict(zip([x.name for x in graph.inputs], inputs, strict=True)))
        values.update(
            {name: constant(Const.stored(tensor, name)) for name, tensor in graph.initializers.items()}
        )
        values.update({name: constant(Const.stored(tensor)) for name, tensor in graph.literals.items()})
        read = {name for node in graph.nodes for name in node.reads} | {y.name for y in graph.outputs}
        lacking = []
        scopes = _scopes(graph, self._model.producer)
        for node in graph.nodes:
            # Nodes after one that was refused cannot be judged.
            if all(name in values for name in node.reads):
                try:
                    self._apply(node, values, read, scopes[node])
                except Unsupported as form:
                    lacking.append((node, str(form)))
        if lacking:
            raise _refusal(self._model, lacking)
        return [place(values[output.name], ()) for output in graph.outputs]

    def _apply(self, node: OnnxNode, values: ChainMap[str, Term], read: set[str], scope: Path) -> None:
        inputs = [values[name] if name else None for name in node.inputs]
        operands = Operands(node, inputs, self._model.opset, partial(self.run, values))
        where = f"cannot import the {node.op} node {_name(node)} of {self._model.path}"
        try:
            results = RULES[node.op](operands)
        except Problem as problem:
            raise SizeError(f"{where}: {problem.message}") from problem
        except ValidationError as error:
            setting = error.errors()[0]
            raise Unsupported(f"with {setting['loc'][0]} = {str(setting['input'])[:50]}") from error
        except _MISFITS as error:
            cause = (
                str(error)[:200] if type(error) is ValueError else "its inputs or attributes are not valid"
            )
            raise SizeError(f"{where}: {cause}") from error
        results = [results] if isinstance(results, Term) else results
        if any(name in read for name in node.outputs[len(results) :]):
            raise Unsupported(f"whose output {len(results)} is used")
        for name, term in zip(node.outputs, results, strict=False):
            values[name] = place(term, scope)


def _scopes(graph: OnnxGraph, producer: str) -> dict[OnnxNode, Path]:
    """The nodes that PyTorch's optimiser makes tell no module, so they get that of their readers."""
    scopes = {node: _scope(node, producer) for node in graph.nodes}
    if any(_SCOPES in node.metadata for node in graph.nodes):
        readers: dict[str, list[Path]] = {}
        for node in reversed(graph.nodes):
            if _SCOPES not in node.metadata:
                scopes[node] = common_path(
                    [path for name in node.outputs for path in readers.get(name, [])] or [()]
                )
            for name in node.reads:
                readers.setdefault(name, []).append(scopes[node])
    return scopes


def _scope(node: OnnxNode, producer: str) -> Path:
    """The module that the node was made in, as far as the exporter tells."""
    path: list[str] = []
    if scopes := node.metadata.get(_SCOPES):
        # "['', 'layer1', 'layer1.0', 'add']": the modules from the outermost, and then the operator.
        path = (["", "", *re.findall(r"'([^']*)'", scopes)][-2]).split(".")
    elif producer == "netc":
        path = node.name.partition("/")[0].split(".")
    elif node.name.startswith("/"):
        # "/layer1/layer1.0/conv1/Conv": an item of a list repeats the name of the list.
        for part in node.name.split("/")[1:-1]:
            names = part.split(".")
            repeated = [count for count in range(1, len(names)) if path[-count:] == names[:count]]
            path += names[max(repeated, default=0) :]
    return tuple(re.sub(r"\W", "_", name[:100], flags=re.ASCII) for name in path[:16] if name)
