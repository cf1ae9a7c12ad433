"""Syntax errors that are recognised by the text around them: slips, and habits from other languages."""

import re
from typing import NamedTuple

from netc.spec.diagnostics.suggest import closest
from netc.spec.layers import LAYERS
from netc.spec.syntax.habits import name_advice

# Marks the place where the parser stopped, in the patterns and in the text that they search.
HERE = "§"
_NAME = r"\b[A-Za-z_]\w*"
_STATEMENT = r"(?:input|target|output|loss|shared|assert)\b"
_KEYWORD = rf"(?:{_STATEMENT}|(?:net|block|const|import|for|in|if|else|true|false|none|bool)\b)"
_LOOP = "`x -> for i in range(3) { dense(8) }`"
_NET = "`net NAME { ... }`"


class Hint(NamedTuple):
    """`message` and `help` may quote the pattern's groups. The group `at` is the place to point at."""

    pattern: str
    message: str
    help: str


# The first that matches wins.
_HINTS = [
    Hint(r'(?P<at>(?:""§"|§"""|"§""))', "there are no docstrings", "comments start with `#`"),
    Hint(r"(?P<at>§//|§/\*|/§\*)", "this is not a comment", "comments start with `#`"),
    Hint(r"\s(?P<at>//) [a-z]+ [^\n()]*\s*§", "`//` divides", "comments start with `#`"),
    Hint(r"(?P<at>§=>|=§>|-§->|- +§>|\|§>|§\|>|>§>)", "this is not an arrow", "the arrow is `->`"),
    Hint(r"(?P<at>§[-+*/]=)", "a tensor cannot be changed", "a name is bound once: write `y = h + x`"),
    Hint(r"§(?P<at>\?)", "`?` is not a size", "name a size that varies, such as `N`, or write `_`"),
    Hint(r"\b(?P<at>(\d+)§x(\d+))", r"`\2x\3` is not a size", r"write one number, or a list: `[\2, \3]`"),
    Hint(r"\bimport\s+§\w", "`import` takes a path in quotes", 'layers are built in: `import "my.net"`'),
    Hint(r"§from [\w.]+ import\b", "there is no `from`", 'layers are built in: `import "my.net"`'),
    Hint(rf"§(def|class) {_NAME}", r"there is no `\1`", f"write `block NAME = ...` or {_NET}"),
    Hint(r"(?P<at>\breturn)\s+§", "there is no `return`", "a body gives its result with `output`"),
    Hint(r"\}\s*(?P<at>§elif|elif\s*§)", "there is no `elif`", "write `else if`"),
    Hint(r"\b(net|block) \w+\([^\n()]*§:", "settings have no types", "write `width`, or `width = 64`"),
    Hint(r"\b(net|block) [^\n{}]*(?P<at>=)\s*§\{", "a body in braces takes no `=`", "drop the `=`"),
    Hint(r"\b(net|block|const) \w+§-\w", "a name cannot hold `-`", "write `_`"),
    Hint(r"\b(input|target) (\w+) *§[=\[(]", "a type follows a colon", r"write `\1 \2: [N, ...]`"),
    Hint(r"\b(input|output) \w+(: *\w*\[[^\n]*\])? *§,", r"`\1` takes one tensor", r"give each its own `\1`"),
    Hint(r"\bif [^\n{}]*§=", "`=` binds a name", "compare with `==`"),
    Hint(r"\b(for|if) [^\n{}]*\{\s*\w+ *§=", r"`\1` holds no statements", f"it holds a layer: {_LOOP}"),
    Hint(r"-> *(\w+) +§([\d.]+)", "settings go in parentheses", r"write `\1(\2)`"),
    Hint(r"\bassert [^\n,\"]*\s*§(?![^\n]*,)", "this `assert` has no message", 'write `assert k > 0, "why"`'),
    Hint(r"\b(net|block|for|if|else)\b[^\n{}]*§:", r"`\1` takes no colon", "a body goes in braces"),
    Hint(r"\[([^\n\[]{1,40}) §(for [^\n\]]{1,40})\]", "there are no comprehensions", r"write `\2 { \1 }`"),
    Hint(r"\n\s*§for\b(?= \w.* in )", "`for` is not a statement", f"it is a step of a chain: {_LOOP}"),
    Hint(r"\n\s*§if\b.*[{:]", "`if` is not a statement", "it is a step of a chain: `x -> if a { relu }`"),
    Hint(r"[\w)\]] +§if\b.* else\b", "`if` comes first", "write `if a { b } else { c }`"),
    Hint(r"\w\[[^\n\]]*§[:,]", "tensors are not indexed", "cut them with `select(axis, index)` or `slice`"),
    Hint(rf"{_STATEMENT} +\w+ *: *\w*§\(", "a shape is a list", "write it in square brackets: `[N, 8]`"),
    Hint(r"(?:[(,=]|->) *(?P<at>\([^\n()]*§,[^\n()]*\)?)", "there are no tuples", "use square brackets"),
    Hint(r"\boutput\s*§=", "this output has no name", "write `output logits = ...`"),
    Hint(r"\bloss\s*§=", "`loss` is a statement, not a name", "drop the `=`: `loss [y, label] -> mse`"),
    Hint(rf"(?P<at>->)\s*\n\s*(?:§{_STATEMENT}|§\}}|{_NAME} *§=(?!=))", "no layer after `->`", "add one"),
    Hint(rf"(?:{_STATEMENT} +|[=(,\[>] *)§({_KEYWORD})", r"`\1` is a keyword", "choose another name"),
    Hint(rf"\n\s*(?P<at>({_KEYWORD})) *§=(?!=)", r"`\2` is a keyword", "choose another name"),
    Hint(rf"\n\s*§({_KEYWORD}) *=(?!=)", r"`\1` is a keyword", "choose another name"),
]


def hint_for(around: str) -> tuple[str, str, tuple[int, int] | None] | None:
    """The message, the help, and the place in `around` if it is not the parser's."""
    if match := re.search(rf"§({_NAME}\.[\w.]+)|({_NAME}\.[\w.]+)\s*§", around):
        return _dotted(match[1] or match[2], match.span(1 if match[1] else 2))
    for pattern, message, help in _HINTS:
        if match := re.search(pattern, around):
            place = match.span("at") if "at" in match.re.groupindex else None
            return match.expand(message), match.expand(help), place
    return None


def _dotted(text: str, place: tuple[int, int]) -> tuple[str, str, tuple[int, int]]:
    owner, _, last = text.rpartition(".")
    if owner == "self":
        help = "label a layer where it is applied: `x -> fc: dense(10)`"
    elif last in ("shape", "size"):
        help = "a type names a tensor's sizes: `input x: [N, C]`"
    elif (layer := closest(last, LAYERS)) and not name_advice(last):
        library = owner.partition(".")[0] in ("nn", "torch", "F", "tf", "keras", "layers")
        help = f"write `{layer}`" if library else f"apply layers with `->`: `{owner} -> {layer}`"
    else:
        help = name_advice(last) or "layers are applied with `->`, and imported names need no prefix"
    return f"`{text}` is not a name: only labels hold dots", help, place
