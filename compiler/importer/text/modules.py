"""Puts each term into a module, and gives each layer with weights a path of its own.

Real names come first. Where the file tells no modules, the net is cut wherever a single tensor carries all
that has been computed. A piece that forks is then one unit, such as a residual block with its last relu.
"""

from collections import Counter
from collections.abc import Sequence

from netc.compiler.importer.graph.evaluation import ELEMENTWISE, MOVEMENT
from netc.compiler.importer.graph.paths import before_weights, common_path, named_path
from netc.compiler.importer.graph.terms import Path, Term, in_order

_SHORT = {"batchnorm": "bn", "layernorm": "norm", "conv_transpose": "up", "param": "table"}


def assign_modules(outputs: Sequence[Term], heads: Sequence[Term], reserved: Sequence[str]) -> None:
    """Changes the scopes in place. `reserved` are the paths of shared layers and the names of tensors."""
    terms = [term for term in in_order(outputs) if term.op not in ("const", "input")]
    has_modules = any(term.scope for term in terms if not term.weights)
    taken: set[Path] = {(name,) for name in reserved}
    # The module of each term that still needs a name in it.
    unnamed: dict[Term, Path] = {}
    for term in terms:
        if not term.weights:
            continue
        if term.op == "param":
            const = term.weights[""]
            paths = [tuple(const.name.split(".")) if const.named else ()]
        else:
            paths = [named_path(term), term.scope or ()]
        if path := next((path for path in paths if path and path not in taken), ()):
            term.scope = path
            taken.add(path)
        else:
            # A module may make several layers, as PyTorch's LSTM does.
            unnamed[term] = term.scope or ()
    if not has_modules:
        _cut_into_units(terms, outputs, unnamed)
    _move_to_readers(terms, unnamed)
    factors = {x for term in terms if term.op == "*" for x in term.inputs if x.op == "param"}
    counts: Counter[Path] = Counter()
    for term, module in unnamed.items():
        stem = (
            *module,
            "fc" if term in heads else "scale" if term in factors else _SHORT.get(term.op, term.op),
        )
        path = stem if term in heads or term.op == "param" else ()
        while not path or path in taken:
            counts[stem] += 1
            path = (*module, f"{stem[-1]}{counts[stem]}")
        term.scope = path
        taken.add(path)


def freeze_tables(outputs: Sequence[Term]) -> None:
    """Exporters store computed tables, such as rotary positions, like weights without a name.

    No weight is a divisor or an exponent, and one that is a factor has one number for each channel.
    """
    for term in in_order(outputs):
        for x in term.operands if term.op not in MOVEMENT else []:
            while x.op in MOVEMENT:
                x = x.inputs[0]
            if x.op == "param" and not x.weights[""].named:
                is_vector = sum(size != 1 for size in x.shape) <= 1
                if term.op in ("/", "**") or (not is_vector and term.op == "*"):
                    x.settings["trainable"] = False


def _cut_into_units(terms: list[Term], outputs: Sequence[Term], unnamed: dict[Term, Path]) -> None:
    aside = before_weights(in_order(outputs))
    main = [term for term in terms if term not in aside]
    last_read = {x: index for index, term in enumerate(main) for x in term.operands if x not in aside}
    pieces: list[list[Term]] = [[]]
    needed_until = 0
    for index, term in enumerate(main):
        follows_fork = len(pieces) > 1 and len(pieces[-2]) > 1 and not pieces[-1]
        pieces[-2 if follows_fork and term.op in ELEMENTWISE and len(term.inputs) == 1 else -1].append(term)
        if needed_until <= index and pieces[-1]:
            pieces.append([])
        needed_until = max(needed_until, last_read.get(term, 0))
    units = [
        piece for piece in pieces if 1 < len(piece) < 0.6 * len(main) and any(term.weights for term in piece)
    ]
    for number, unit in enumerate(units):
        named = [term.module for term in unit if term.weights and term not in unnamed]
        module = common_path(named) if named else ("layers", str(number))
        for term in unit:
            if term in unnamed:
                unnamed[term] = module
            elif not term.weights:
                term.scope = module


def _move_to_readers(terms: list[Term], unnamed: dict[Term, Path]) -> None:
    """What constants and inputs alone decide goes to the innermost module that holds all its readers."""
    aside = before_weights(in_order(terms))
    readers: dict[Term, list[Path]] = {}
    for term in reversed(terms):
        if term in aside and term in readers:
            module = common_path(readers[term])
            if term in unnamed:
                unnamed[term] = module
            elif not term.weights:
                term.scope = module
        for x in term.operands:
            readers.setdefault(x, []).append(unnamed.get(term, term.module))
