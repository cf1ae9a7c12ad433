"""Changes a checkpoint's names: by the user's rules, and by removing what PyTorch's wrappers add."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TypeAlias

from netc.runtime.weights.patterns import first_parts
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

# "OLD=NEW" strings, (old, new) pairs or a dict.
Renames: TypeAlias = Iterable[str | tuple[str, str]] | Mapping[str, str]
Rule: TypeAlias = tuple[str, str]

# DataParallel and DistributedDataParallel add the first to a module's names, and torch.compile the second.
_WRAPPER = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")


def rules_of(renames: Renames) -> list[Rule]:
    if isinstance(renames, Mapping):
        return list(renames.items())
    rules = []
    for rule in [renames] if isinstance(renames, str) else renames:
        if isinstance(rule, str) and "=" not in rule:
            raise NetcError(f"`{option('rename', rule)}` is not OLD=NEW, such as classifier=fc")
        rules.append(rule.partition("=")[::2] if isinstance(rule, str) else rule)
    return rules


def renamed(names: Collection[str], rules: Iterable[Rule]) -> dict[str, str]:
    """Each name's new name. The longest prefix wins, so two names can be swapped."""
    best = {name: (-1, name) for name in names}
    for old, new in rules:
        for name, result in _applied(old, new, names).items():
            best[name] = max(best[name], (len(old), result))
    return {name: result for name, (_, result) in best.items()}


def _applied(old: str, new: str, names: Collection[str]) -> dict[str, str]:
    """The new name of each name that the rule reaches."""
    shown = option("rename", f"{old}={new}")
    if new.count("*") > old.count("*"):
        raise NetcError(f"`{shown}` has more `*` in NEW than in OLD", "each takes the text of one in OLD")
    prefix = "(.*?)".join(map(re.escape, old.split("*")))
    # `features.1` leaves `features.10` alone, while `layer` reaches `layer1` if it is no whole name.
    for pattern in re.compile(rf"{prefix}(?=\.|\Z)"), re.compile(prefix):
        if matches := list(filter(None, map(pattern.match, names))):
            break
    else:
        raise NetcError(
            f"`{shown}` matches no name in the checkpoint",
            f"OLD is the checkpoint's name and NEW the net's; its names start with {first_parts(names)}",
        )
    first, *after_stars = new.rstrip(".").split("*")
    joint = "." if not old or old.endswith(".") else ""
    results = {}
    for match in matches:
        filled = "".join(text + after for text, after in zip(match.groups(), after_stars, strict=False))
        results[match.string] = (first + filled + joint + match.string[match.end() :]).lstrip(".")
    return results


def names_wrapper(text: str) -> bool:
    """Whether a rule's OLD spells out a wrapper, and so is meant for the names as they are stored."""
    return bool(_WRAPPER.search(f"{text}."))


def unwrapped(names: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Each name without `module.` and `_orig_mod.`, but for those that the `wanted` name has itself."""
    results = {}
    taken = set(names)
    for name in names:
        result = name
        # The outermost wrappers go first. No model has more than a few.
        for _ in range(8):
            if result not in wanted:
                result = _WRAPPER.sub("", result, count=1)
        results[name] = name if result in taken else result
        taken.add(result)
    return results
