"""The layers that take `[N, C, ...]` and change its spatial axes, and the windows that they slide."""
