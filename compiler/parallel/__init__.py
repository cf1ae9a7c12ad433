"""Data and tensor parallelism. A training graph goes in; a staged graph for each shard of a batch comes out.

A shard is the part of a batch that one thread computes. A rank is one process, with one shard or several.
"""
