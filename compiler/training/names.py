"""The names of a training graph's inputs and outputs, as docs/graphs.md gives them."""

LOSS = "loss"


def gradient_name(name: str) -> str:
    return f"grad.{name}"


def next_name(name: str) -> str:
    """The output that holds an input's value for the next step."""
    return f"next.{name}"


def state_name(slot: str, weight: str) -> str:
    """One of the tensors that the optimizer keeps for a weight. Checkpoints use this name too."""
    return f"opt.{slot}.{weight}"
