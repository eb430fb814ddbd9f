"""Structural properties of a graph that link prediction uses as inputs."""

import numpy as np
import pandas as pd
import scipy.sparse
from jraph import GraphsTuple
from scipy.sparse.csgraph import connected_components

MIN_BIPARTITE_CYCLES = 10


def build_binary_adjacency(graph: GraphsTuple) -> scipy.sparse.csr_array:
    """Return the symmetric adjacency of `graph`, without weights or self loops."""
    node_count = int(graph.n_node.sum())
    is_link = graph.senders != graph.receivers
    endpoints = graph.senders[is_link], graph.receivers[is_link]
    entries = np.ones(is_link.sum(), bool)
    adjacency = scipy.sparse.csr_array((entries, endpoints), (node_count, node_count))
    return (adjacency + adjacency.T).astype(np.float32)


def find_bipartition(graph: GraphsTuple) -> np.ndarray | None:
    """Return a mask of the second node type if `graph` is bipartite, and otherwise None.

    The evidence is that no source is also a target, or else that there are at least
    `MIN_BIPARTITE_CYCLES` independent cycles, all even. Isolated nodes are of the first type.
    """
    node_count = int(graph.n_node.sum())
    is_target = np.bincount(graph.receivers, minlength=node_count) > 0
    if not is_target[graph.senders].any():
        return is_target
    adjacency = build_binary_adjacency(graph)
    component_count, components = connected_components(adjacency)
    # A node's two copies in the bipartite double cover are connected only through an odd cycle.
    double_cover = scipy.sparse.block_array([[None, adjacency], [adjacency, None]])
    first_copy, second_copy = np.split(connected_components(double_cover)[1], 2)
    cycle_count = adjacency.nnz / 2 - node_count + component_count
    if (first_copy == second_copy).any() or cycle_count < MIN_BIPARTITE_CYCLES:
        return None
    side = first_copy > second_copy
    is_majority_side = np.bincount(components, side) > np.bincount(components) / 2
    return side ^ is_majority_side[components]


def compute_random_signs(node_hashes: np.ndarray) -> np.ndarray:
    """Return 64 pseudorandom signs per node, which depend only on its entry of `node_hashes`."""
    hash_bytes = pd.util.hash_array(node_hashes).astype("<u8").view(np.uint8).reshape(-1, 8)
    return 2 * np.unpackbits(hash_bytes, 1).astype(np.float32) - 1
