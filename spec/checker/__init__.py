"""Takes a net's syntax tree, and gives a CheckedNet or diagnostics. Building the graph is the shape check.

`nets` runs `evaluation`, and then the checks that need the whole graph.
"""
