"""Enumerate small rings and cliques, ignoring edge directions, weights and self loops."""

from functools import lru_cache
from itertools import islice, takewhile
from typing import Literal, get_args

import numpy as np
from jraph import GraphsTuple

from migraph.graphs.accessors import weighted_edges
from migraph.utils.arrays import is_traced

SubstructureType = Literal["rings", "cliques"]

MAX_SUBSTRUCTURES_PER_GRAPH = 10**5


def list_undirected_edges(graph: GraphsTuple) -> np.ndarray:
    """Return the distinct undirected edges as sorted rows (i, j) with i < j."""
    edges = weighted_edges(graph)
    if is_traced(edges):
        raise ValueError(
            "graph is traced, but rings and cliques must be enumerated outside jit. Pass the "
            "result of model.prepare(graph) to the model."
        )
    senders, receivers, weights, num_nodes = edges
    low, high = np.sort([senders, receivers], 0)[:, (weights > 0) & (senders != receivers)]
    pair_keys = np.unique(low.astype(np.int64) * num_nodes + high)
    return np.stack(np.divmod(pair_keys, num_nodes), 1)


def find_substructures(graph: GraphsTuple, kind: SubstructureType, max_size: int) -> np.ndarray:
    """Return the node indices of each ring or clique of 3 to `max_size` nodes, padded with −1.

    A ring is a chordless cycle, and its nodes are in cycle order.
    """
    if kind not in get_args(SubstructureType) or max_size < 3:
        raise ValueError(
            "The substructure type must be 'rings' or 'cliques' and the maximum size at least 3; "
            f"got {kind!r} and {max_size}."
        )
    pairs = list_undirected_edges(graph)
    node_offsets = np.cumsum(graph.n_node) - graph.n_node
    pairs_by_graph = np.split(pairs, np.searchsorted(pairs[:, 0], node_offsets[1:]))
    blocks = []
    for graph_pairs, offset in zip(pairs_by_graph, node_offsets, strict=True):
        rows = _enumerate_substructures((graph_pairs - offset).tobytes(), kind, max_size)
        blocks.append(np.where(rows < 0, -1, rows + offset))
    return np.vstack(blocks)


@lru_cache(2**16)  # every epoch has the same graphs, in different batches
def _enumerate_substructures(
    pair_bytes: bytes, kind: SubstructureType, max_size: int
) -> np.ndarray:
    import networkx as nx

    graph = nx.Graph(np.frombuffer(pair_bytes, np.int64).reshape(-1, 2).tolist())
    if kind == "rings":
        candidates = nx.chordless_cycles(graph, max_size)
    else:
        cliques = nx.enumerate_all_cliques(graph)
        candidates = takewhile(lambda nodes: len(nodes) <= max_size, cliques)
    candidates = (nodes for nodes in candidates if len(nodes) > 2)
    substructures = list(islice(candidates, MAX_SUBSTRUCTURES_PER_GRAPH + 1))
    if len(substructures) > MAX_SUBSTRUCTURES_PER_GRAPH:
        raise ValueError(
            f"A graph has more than {MAX_SUBSTRUCTURES_PER_GRAPH:,} {kind} of up to {max_size} "
            "nodes. Reduce the maximum size."
        )
    rows = [[*nodes, *[-1] * (max_size - len(nodes))] for nodes in substructures]
    return np.array(rows, int).reshape(-1, max_size)
