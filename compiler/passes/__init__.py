"""Passes that serve every target. Each takes a graph and gives one that computes the same."""
