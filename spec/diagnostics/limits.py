"""The stated limits of the language. Past one, the check stops with a diagnostic that names it."""

import sys

FILE_BYTES = 4 * 2**20
IMPORTED_FILES = 1_000
# These two count over a file and all that it imports.
IMPORT_LINES = 10_000
TOKENS = 1_000_000
TOKEN_LENGTH = 1_000
WEIGHT_NAME = 4_000
# Bindings can nest layers more deeply than syntax can.
LAYER_NESTING = 2_500
ERRORS = 100
NESTING = 100
CALL_DEPTH = 100
LIST_LENGTH = 100_000
EVALUATION_STEPS = 2_000_000
GRAPH_NODES = 500_000
INTEGER = 2**63
RANK = 8
SIZE_TERMS = 1_000
FLOAT32 = 3.4028234663852886e38


def make_room() -> None:
    """Lets Python recurse as deeply as these limits allow. Few specs need it, so the rest leave it alone."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 400_000))
