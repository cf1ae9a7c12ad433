"""What a file may ask of the importer. Past any of these it is refused."""

from netc.spec.support.errors import NetcError

OLDEST_OPSET = 9
NODES = 100_000
# Graphs within graphs.
NESTING = 8
# The elements of any one tensor that is computed, from constants or in the trial run.
ELEMENTS = 2**28
# The elements of all constants that are computed, beyond four for each that the file stores.
COMPUTED = 2**29


def past_limit(what: str, limit: int) -> NetcError:
    return NetcError(f"{what} is past the importer's limit of {limit:,}")
