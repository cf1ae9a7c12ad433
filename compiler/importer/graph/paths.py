"""Where in the original net a layer stood, which is what the names of its weights start with."""

from collections.abc import Iterable, Sequence

from netc.compiler.importer.graph.terms import Path, Term


def named_path(term: Term) -> Path:
    """From the real name of one of its weights; empty if none has one."""
    for key, const in term.weights.items():
        # Equal weights, as untrained ones are, may be stored once under any of their names.
        if const.named and not (term.scope and const.is_uniform):
            parts = const.name.split(".")
            own = len(key.split(".")) if const.name.endswith(f".{key}") else 1
            path = tuple(parts[:-own])
            # Copies of one layer are equal too, and their modules differ only in a number.
            scope = term.scope or ()
            return scope + path[len(scope) :] if _words(scope) == _words(path[: len(scope)]) else path
    return ()


def _words(path: Path) -> list[str]:
    return ["" if name.isdecimal() else name for name in path]


def path_of(term: Term) -> Path:
    return named_path(term) or term.scope or ()


def common_path(paths: Iterable[Path]) -> Path:
    first, *others = paths
    for other in others:
        first = first[
            : next((i for i, (a, b) in enumerate(zip(first, other, strict=False)) if a != b), len(other))
        ]
    return first


def before_weights(terms: Sequence[Term]) -> set[Term]:
    """Those of the terms, given in order, that no layer with weights leads to: inputs, masks, tables."""
    found: set[Term] = set()
    for term in terms:
        if (not term.weights or term.op == "param") and found.issuperset(term.operands):
            found.add(term)
    return found
