"""The language's names, values, operators and functions. Takes syntax and values, and needs no build."""
