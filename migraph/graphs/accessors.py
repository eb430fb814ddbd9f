"""Read the edges, node count and batch partition of a concrete or traced graph."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse
from jraph import GraphsTuple

from migraph.graphs.validation import (
    check_endpoints,
    check_graph,
    list_node_arrays,
    validate_edge_weights,
)
from migraph.sparse import Partition, SparseMatrix
from migraph.sparse.pattern import validate_entries
from migraph.utils.arrays import AnyArray, get_array_module, is_traced, sum_segments
from migraph.utils.pytree import PyTree


class Edges(NamedTuple):
    """A validated list of weighted edges.

    Attributes:
        senders, receivers, weights: one entry per edge.
        num_nodes: the total node count of the batch.
    """

    senders: AnyArray
    receivers: AnyArray
    weights: AnyArray
    num_nodes: int

    def in_degrees(self) -> AnyArray:
        return sum_segments(self.weights, self.receivers, self.num_nodes)

    def out_degrees(self) -> AnyArray:
        return sum_segments(self.weights, self.senders, self.num_nodes)

    def add_diagonal(self, diagonal: AnyArray) -> "Edges":
        """Append a self loop at each node i, with weight `diagonal[i]`."""
        nodes = np.arange(self.num_nodes, dtype=np.int32)
        pairs = (self.senders, nodes), (self.receivers, nodes), (self.weights, diagonal)
        senders, receivers, weights = (get_array_module(pair).concatenate(pair) for pair in pairs)
        return Edges(senders, receivers, weights, self.num_nodes)

    def add_self_loops(self) -> "Edges":
        """Add a self loop of weight 1 to each node that has none of positive weight."""
        is_loop = (self.senders == self.receivers) & (self.weights > 0)
        loop_counts = sum_segments(is_loop.astype(np.int32), self.senders, self.num_nodes)
        return self.add_diagonal(get_array_module(loop_counts).where(loop_counts == 0, 1.0, 0.0))

    def to_mean_aggregation_matrix(self) -> SparseMatrix:
        """Return the row-normalized adjacency D⁻¹ A, which averages over each node's neighbours."""
        senders, receivers, weights, num_nodes = self
        degrees = self.in_degrees()
        entries = weights / get_array_module(degrees).where(degrees > 0, degrees, 1)[receivers]
        return SparseMatrix.from_entries(entries, receivers, senders, (num_nodes, num_nodes))

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Return the adjacency matrix, indexed [sender, receiver]. Duplicate edges are summed."""
        entries = self.weights, (self.senders, self.receivers)
        matrix = scipy.sparse.csr_array(entries, shape=(self.num_nodes, self.num_nodes))
        matrix.eliminate_zeros()
        return matrix

    def is_verified_symmetric(self) -> bool:
        """Return whether the adjacency matrix is symmetric, or False if the edges are traced."""
        if is_traced(self):
            return False
        matrix = self.to_scipy()
        return (matrix != matrix.T).nnz == 0


def count_nodes(graph: GraphsTuple) -> int:
    """Return the total node count of a batch, including padding nodes.

    Args:
        graph: a GraphsTuple, which may be a batch.

    >>> import migraph as mg
    >>> count_nodes(mg.from_edges([0], [4]))
    5
    """
    if not is_traced(graph.n_node):
        return int(np.sum(np.asarray(graph.n_node)))
    if arrays := list_node_arrays(graph.nodes):
        return arrays[0].shape[0]
    raise ValueError(
        "graph.nodes is None, so the node count is unknown under jit. Set graph.nodes to an array "
        "with one row per node, or build the operator outside jit."
    )


def weighted_edges(graph: GraphsTuple) -> Edges:
    """Return the validated edges of `graph`, with their weights.

    The weights are `graph.edges` or `graph.edges["weight"]` if that has one value per edge, else 1.
    If `graph` is traced, an invalid index or weight makes all weights NaN instead of raising.

    Args:
        graph: a GraphsTuple, which may be a batch.

    >>> import migraph as mg
    >>> weighted_edges(mg.from_edges([0], [1], weights=[3.0])).in_degrees().tolist()
    [0.0, 3.0]
    """
    check_graph(graph)
    num_nodes = count_nodes(graph)
    check_endpoints(graph.senders, graph.receivers, num_nodes)
    xp = get_array_module(graph.senders, graph.receivers)
    senders, receivers = xp.asarray(graph.senders, np.int32), xp.asarray(graph.receivers, np.int32)

    edge_data: PyTree = (
        graph.edges.get("weight") if isinstance(graph.edges, Mapping) else graph.edges
    )
    shape = getattr(edge_data, "shape", ())
    has_weights = bool(shape) and shape[1:] in ((), (1,))
    weights = edge_data if has_weights else np.ones(len(senders))
    weights = validate_edge_weights(weights.reshape(-1), len(senders))
    if is_traced(senders, receivers):
        weights, senders, receivers = validate_entries(
            weights, senders, receivers, (num_nodes, num_nodes)
        )
    return Edges(senders, receivers, weights, num_nodes)


def get_edge_features(graph: GraphsTuple) -> PyTree:
    """Return `graph.edges["features"]`, or `graph.edges` if it has several columns, else None."""
    if isinstance(graph.edges, Mapping):
        features: PyTree = graph.edges.get("features")
        return features[:, None] if np.ndim(features) == 1 else features
    return graph.edges if np.ndim(graph.edges) == 2 and graph.edges.shape[1] > 1 else None


def graph_partition(graph: GraphsTuple) -> Partition:
    """Return the `Partition` of a batch's nodes that has one segment per graph.

    Args:
        graph: a GraphsTuple, which may be a batch.

    >>> import migraph as mg
    >>> graph_partition(mg.from_edges([0], [2])).sum(np.ones(3)).tolist()
    [3.0]
    """
    num_graphs = len(graph.n_node)
    if num_graphs == 1:
        return Partition()
    return Partition.from_labels(compute_node_graph_indices(graph), num_graphs)


def compute_node_graph_indices(graph: GraphsTuple) -> AnyArray:
    """Return the index of each node's graph in the batch."""
    xp = get_array_module(graph.n_node)
    boundaries = xp.cumsum(xp.asarray(graph.n_node))[:-1]
    return xp.searchsorted(boundaries, np.arange(count_nodes(graph)), side="right")
