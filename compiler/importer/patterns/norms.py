"""Normalising layers, from the means and square roots that they are made of."""

from netc.compiler.importer.graph.building import inverse, operand_pairs
from netc.compiler.importer.graph.constants import filled
from netc.compiler.importer.graph.terms import Term, Uses, call
from netc.compiler.importer.operators.spatial import short


def _reduced(term: Term, op: str) -> Term | None:
    """What the term is the mean or sum of, with its axes kept."""
    return term.inputs[0] if term.op == op and term.settings["keep"] else None


def _is_square(term: Term | None, x: Term) -> bool:
    if term is None or term.op != "**" or term.inputs[1].number != 2:
        return False
    base = term.inputs[0]
    return base is x or (base.op == "abs" and base.inputs[0] is x)


def standardized(term: Term, uses: Uses) -> Term | None:
    """`x / sqrt(mean(x ** 2) + eps)`, which is a layernorm if x has had its own mean taken off."""
    if term.op != "/" or term.inputs[1].op != "sqrt":
        return None
    x, root = term.inputs
    for variance, eps in operand_pairs(root.inputs[0], "+"):
        if _is_square(_reduced(variance, "mean"), x) and eps.number is not None and 1e-30 < eps.number < 0.1:
            settings = {"eps": eps.number, "axis": variance.settings["axis"], "affine": False}
            if not all(isinstance(x.shape[axis], int) for axis in settings["axis"]):
                return None
            is_centred = x.op == "-" and _reduced(x.inputs[1], "mean") is x.inputs[0]
            if is_centred and x.inputs[1].settings["axis"] == settings["axis"]:
                return call("layernorm", x.inputs[0], **settings)
            return call("rmsnorm", x, **settings)
    return None


def unit_length(term: Term, uses: Uses) -> Term | None:
    if term.op != "/" or term.inputs[1].op != "clamp" or list(term.inputs[1].settings) != ["min"]:
        return None
    x, clamped = term.inputs
    root, eps = clamped.inputs[0], clamped.settings["min"]
    if root.op == "sqrt" and _is_square(_reduced(root.inputs[0], "sum"), x) and 1e-30 < eps < 0.1:
        return call("l2_normalize", x, axis=root.inputs[0].settings["axis"], eps=eps)
    return None


def in_groups(term: Term, uses: Uses) -> Term | None:
    """A norm over [N, groups, rest], between two reshapes."""
    norm = term.inputs[0] if term.op == "reshape" else term
    over_rest = norm.op == "instancenorm" or (norm.op == "layernorm" and norm.settings["axis"] == [2])
    if norm is term or not over_rest or norm.rank != 3 or norm.inputs[0].op != "reshape":
        return None
    x, groups = norm.inputs[0].inputs[0], norm.shape[1]
    if x.shape != term.shape or x.shape[:1] != norm.shape[:1] or not 2 <= x.rank <= 5:
        return None
    if any(const.named or not const.is_filled(key == "weight") for key, const in norm.weights.items()):
        return None
    if not (isinstance(channels := x.shape[1], int) and isinstance(groups, int)) or channels % groups:
        return None
    weights = {"weight": filled((channels,), 1), "bias": filled((channels,), 0)}
    return call("groupnorm", x, weights=weights, groups=groups, eps=norm.settings["eps"])


def over_channels(term: Term, uses: Uses) -> Term | None:
    """A norm of the last axis, between a transpose and its inverse."""
    if term.op != "transpose" or (norm := term.inputs[0]).op not in ("layernorm", "rmsnorm"):
        return None
    moved = norm.inputs[0]
    if moved.op != "transpose" or moved.settings["order"] != inverse(term.settings["order"]):
        return None
    if uses[norm] > 1 or len(norm.settings["axis"]) > 1:
        return None
    return norm.but(moved.inputs[0], axis=[moved.settings["order"][norm.settings["axis"][0]]])


def input_colors(term: Term, uses: Uses) -> Term | None:
    """`(image - mean) / std`. Exporters store the two like weights, but they must not be trained."""
    if term.op not in ("-", "/") or term.rank != 4 or term.shape[1] not in (1, 3, 4):
        return None
    x, const = term.inputs[0], term.inputs[1].const
    if const is None or const.symbolic or const.size != const.shape[1] or x.types != term.types:
        return None
    numbers = [float(str(number)) for number in const.array.astype("float32").flat]
    if not all(abs(number) < 1e6 for number in numbers):
        return None
    if term.op == "-":
        return call("normalize", x, mean=short(numbers), std=1.0) if x.op == "input" else None
    is_centred = x.op == "normalize" and x.settings["std"] == 1
    return x.but(std=short(numbers)) if is_centred and min(numbers) > 1e-6 else None
