"""Evaluates a net's syntax tree into a graph. Building the graph is the shape check."""
