"""Chooses between two layouts for every node at once, as a minimum cut.

Each node gains or loses by being chosen, and a tensor costs its price if some of the nodes that touch it are
chosen and some are not. Gains flow through the tensors, as far as their prices allow, to cancel losses. The
nodes that the remaining gains can still reach are the best choice. With gains of 5, -1 and -9 in a chain
whose two tensors cost 4 and 2, the first two nodes are chosen.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def best_choice(gains: Mapping[T, float], tensors: Iterable[tuple[Collection[T | None], float]]) -> set[T]:
    """`tensors` holds the nodes that touch each, and its price. Nodes without a gain cannot be chosen."""
    numbers: dict[T | None, int] = {node: number for number, node in enumerate(gains)}
    # Whole numbers, so that rounding leaves no trickle of flow.
    excess: list[float] = [round(gain) for gain in gains.values()]
    room: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for nodes, price in tensors:
        members = [numbers[node] for node in nodes if node in numbers]
        if not members:
            continue
        # All flow through a tensor passes from one vertex of its own to another.
        entrance, way_out = len(excess), len(excess) + 1
        is_bound = len(members) < len(nodes)
        excess += [-round(price) if is_bound else 0, 0]
        room[entrance][way_out] = 0 if is_bound else round(price)
        for member in members:
            room[member][entrance] = room[way_out][member] = math.inf

    while True:
        reached = [vertex for vertex, amount in enumerate(excess) if amount > 0]
        parents = {vertex: vertex for vertex in reached}
        for vertex in reached:
            for other, free in room[vertex].items():
                if free > 0 and other not in parents:
                    parents[other] = vertex
                    reached.append(other)
        short = [vertex for vertex in reached if excess[vertex] < 0]
        if not short:
            return {node for node in gains if numbers[node] in parents}
        for end in short:
            path = [end]
            while parents[path[-1]] != path[-1] and room[parents[path[-1]]][path[-1]] > 0:
                path.append(parents[path[-1]])
            flow = min(-excess[end], excess[path[-1]], *[room[a][b] for b, a in pairwise(path)])
            if flow > 0:
                excess[end] += flow
                excess[path[-1]] -= flow
                for b, a in pairwise(path):
                    room[a][b] -= flow
                    room[b][a] += flow
