"""Reading examples from arrays, IDX files and photos."""
