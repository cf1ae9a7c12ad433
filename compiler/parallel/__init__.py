"""Parallel training. One gradient graph goes in; a staged graph for each thread or rank comes out."""
