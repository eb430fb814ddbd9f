"""Approximate graph diameter."""

import numpy as np
from jraph import GraphsTuple
from scipy.sparse.csgraph import connected_components, dijkstra

from migraph.graphs.convert import to_scipy


def longest_distance(graph: GraphsTuple) -> int:
    """Return the approximate diameter of `graph` in hops, ignoring edge direction.

    Two breadth-first searches per connected component give the exact diameter of a tree, and at
    least half of the diameter of any other graph.

    Args:
        graph: a GraphsTuple.

    >>> import migraph as mg
    >>> longest_distance(mg.from_edges([0, 1], [1, 2]))
    2
    """
    adjacency = to_scipy(graph)
    if not adjacency.nnz:
        return 0
    _, component_ids = connected_components(adjacency, directed=False)
    hops = np.zeros(len(component_ids))
    for _ in range(2):
        order = np.argsort(-hops, kind="stable")
        _, first_indices = np.unique(component_ids[order], return_index=True)
        farthest = order[first_indices]
        hops = dijkstra(adjacency, directed=False, indices=farthest, unweighted=True, min_only=True)
    return int(hops.max())
