"""What the check of one file may still spend. Its nets share this, or many nets would multiply the limits."""

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import past_limit
from netc.spec.diagnostics.source import Span
from netc.spec.ir.graph import next_serial

# Loops and variants meet one error again and again. After this many times, nothing new is to be learnt.
_MOST_REPEATS = 500


class Stop(Exception):
    """A limit is passed, and going on would only take long."""


class Budget:
    def __init__(self) -> None:
        self.stopped = False
        self.warnings = 0
        self._errors: set[Span] = set()
        self._repeats = 0
        self._steps_left = limits.EVALUATION_STEPS
        self._last_serial = next_serial() + limits.GRAPH_NODES

    def spend(self, steps: int) -> None:
        """All work that a spec can repeat is counted here, so that the limit bounds time and memory."""
        self._steps_left -= steps
        if self._steps_left < 0:
            raise past_limit("the number of evaluation steps", limits.EVALUATION_STEPS)

    def count_nodes(self, extra: int = 0) -> None:
        self._last_serial -= extra
        if self.nodes_left() < 0:
            raise past_limit("the number of graph nodes", limits.GRAPH_NODES)

    def nodes_left(self) -> int:
        # Asking for a serial number uses one up.
        self._last_serial += 1
        return self._last_serial - next_serial()

    def admits_error(self, span: Span) -> bool:
        """Counts an error, and tells whether it is within the limit."""
        self._repeats += span in self._errors
        self._errors.add(span)
        if self._repeats > _MOST_REPEATS:
            raise Stop
        return len(self._errors) <= limits.ERRORS
