"""Takes the cell of each scan out of the graph, as a block."""

from collections import Counter
from collections.abc import Sequence

from netc.compiler.importer.graph.paths import named_path
from netc.compiler.importer.graph.terms import Term, in_order
from netc.compiler.importer.names import unused
from netc.compiler.importer.task import Setting
from netc.compiler.importer.text.body import Body, literal, weights_under
from netc.spec.ir import dims


def extract_cells(outputs: Sequence[Term], taken: Sequence[str]) -> dict[str, str]:
    """Changes the scans in place, and gives each block's definition by its name."""
    names: dict[str, str] = {}
    for term in in_order(outputs):
        if term.op == "scan":
            _extract(term, names, taken)
    return {name: f"block {name}{text}" for text, name in names.items()}


def _extract(scan: Term, blocks: dict[str, str], taken: Sequence[str]) -> None:
    settings = dict(scan.settings)
    variables, results = settings.pop("variables"), settings.pop("results")
    inside = dict.fromkeys(variables)
    for term in in_order(results):
        if any(x in inside for x in term.operands):
            inside[term] = None
    # The call of an inner scan's cell stays with that scan.
    cells = {term.settings["cell"] for term in inside if "cell" in term.settings}
    inside |= {term: None for term in in_order(results) if term in cells}
    inside = dict.fromkeys([*variables, *[term for term in in_order(results) if term in inside]])
    terms = list(inside)[len(variables) :]
    names: dict[Term, str] = {}
    for x in variables:
        names[x] = unused("state" if names else "x", names.values())
    reads = [
        x
        for x in [*[x for term in terms for x in term.operands], *results]
        if x not in inside and not x.const
    ]
    given: dict[str, object] = {}
    for x in dict.fromkeys(reads):
        names[x] = unused("other", given)
        given[names[x]] = x
    given |= {term.op: Setting(term.op) for term in terms if term.op in taken}
    labels: Counter[str] = Counter()
    for term in terms:
        if term.weights:
            label = (named_path(term) or ("",))[-1]
            while not label or labels[label]:
                labels[term.op] += 1
                label = f"{term.op}{labels[term.op]}"
            term.scope = (label,)
            labels[label] += 1

    def spell(_: str, value: object) -> str:
        """A block does not see the net's sizes and shared layers, so it gets them as settings."""
        for size in value if isinstance(value, list) else [value]:
            if isinstance(size, Setting):
                given[size.name] = size
            elif isinstance(size, dims.Symbolic):
                given.update({name: dims.symbol(name) for name in sorted(size.names)})
        return literal(value)

    body = Body((), names, [*taken, *blocks.values()], spell)
    body.write(terms, results)
    outputs = [f"output {body.expression(y)}" for y in results]
    lines = [*[f"input {names[x]}" for x in variables], *body.statements, *outputs]
    text = "\n  ".join([f"({', '.join(given)}) {{" if given else " {", *lines]) + "\n}"
    name = blocks.setdefault(text, unused("cell", [*taken, *blocks.values()]))
    scan.weights = weights_under((), terms)
    scan.settings = settings | {"cell": Term(name, [], given, scan.types[:1], scope=scan.scope)}
