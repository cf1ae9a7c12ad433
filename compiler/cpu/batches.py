"""How to split a batch across threads."""

from collections.abc import Mapping

from netc.spec.graph import Graph


def inference_chunk(graph: Graph, sizes: Mapping[str, int], threads: int) -> int:
    return max(1, -(-sizes.get("N", 1) // threads))


def training_shards(graph: Graph, sizes: Mapping[str, int], batch: str | None, threads: int) -> int:
    return min(threads, sizes[batch or ""])
