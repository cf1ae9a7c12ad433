"""The stated limits of the language. Past one, the check stops with a diagnostic that names it."""

FILE_BYTES = 4 * 2**20
IMPORTED_FILES = 1_000
NESTING = 100
CALL_DEPTH = 100
LIST_LENGTH = 100_000
EVALUATION_STEPS = 2_000_000
GRAPH_NODES = 500_000
INTEGER = 2**63
RANK = 8
SIZE_TERMS = 1_000
FLOAT32 = 3.4028234663852886e38
