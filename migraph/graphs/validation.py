"""Graph validation, which is needed because JAX silently clamps or drops out-of-range indices."""

import jax
import numpy as np
from jraph import GraphsTuple
from numpy.typing import ArrayLike

from migraph.sparse import SparseMatrix
from migraph.sparse.pattern import MAX_INDEX
from migraph.utils.arrays import AnyArray, get_array_module, is_traced
from migraph.utils.pytree import PyTree

MAX_FEATURELESS_NODES = 5_000_000


def list_node_arrays(nodes: PyTree) -> list[AnyArray | SparseMatrix]:
    """Return the arrays and sparse matrices in the pytree `nodes`."""
    return jax.tree.leaves(nodes, is_leaf=lambda leaf: isinstance(leaf, SparseMatrix))


def check_graph(graph: GraphsTuple) -> None:
    """Raise a ValueError if the counts, node features or edge indices are inconsistent.

    Args:
        graph: a GraphsTuple, which may be a batch.

    >>> import migraph as mg
    >>> check_graph(mg.from_edges([0], [1]))
    """
    if is_traced(graph.n_node, graph.n_edge):
        return
    n_node, n_edge = np.asarray(graph.n_node), np.asarray(graph.n_edge)
    if n_node.ndim != 1 or n_node.shape != n_edge.shape or (np.minimum(n_node, n_edge) < 0).any():
        raise ValueError(
            "n_node and n_edge must each contain one non-negative count per graph; "
            f"got {n_node} and {n_edge}."
        )
    num_nodes = int(n_node.sum())
    check_node_features(graph.nodes, num_nodes)
    if graph.senders is None or graph.receivers is None:
        raise ValueError(
            "graph.senders or graph.receivers is None. Use empty arrays for a graph without edges."
        )
    check_endpoints(graph.senders, graph.receivers, num_nodes)
    if n_edge.sum() != len(graph.senders):
        raise ValueError(
            f"n_edge sums to {n_edge.sum()}, but the graph has {len(graph.senders)} edges."
        )
    if len(n_node) > 1 and not is_traced(graph.senders, graph.receivers):
        graph_indices = np.repeat(np.arange(len(n_node)), n_node)
        sender_graphs = graph_indices[graph.senders]
        receiver_graphs = graph_indices[graph.receivers]
        if (cross_graph_edges := np.flatnonzero(sender_graphs != receiver_graphs)).size:
            edge = cross_graph_edges[0]
            raise ValueError(
                f"Edge {edge} points from graph {sender_graphs[edge]} to graph "
                f"{receiver_graphs[edge]} of the batch, but both endpoints must be in the same "
                "graph. Use jraph.batch, which offsets the node indices."
            )


def check_node_count(num_nodes: int, num_edges: int) -> None:
    """Raise a ValueError if `num_nodes` is so large that node ids were probably used as indices."""
    if num_nodes > max(MAX_FEATURELESS_NODES, 100 * num_edges):
        raise ValueError(
            f"num_nodes implies {num_nodes:,} nodes, for only {num_edges:,} edges. Node "
            "indices must be consecutive from 0: renumber the ids, or pass the edges as a "
            "DataFrame."
        )


def check_node_features(nodes: PyTree, num_nodes: int) -> None:
    if not 0 <= num_nodes <= MAX_INDEX:
        raise ValueError(f"num_nodes must be from 0 to {MAX_INDEX:,}; got {num_nodes:,}.")
    for array in list_node_arrays(nodes):
        if isinstance(array, SparseMatrix) and not array.has_valid_offsets():
            raise ValueError(
                "nodes is a SparseMatrix with inconsistent arrays, which jraph's batching and "
                "padding produce. Batches need dense features: use nodes.to_scipy().toarray()."
            )
        if np.shape(array)[:1] != (num_nodes,):
            raise ValueError(
                f"nodes has shape {np.shape(array)}, but needs one row for each of the "
                f"{num_nodes} nodes."
            )


def check_endpoints(senders: AnyArray, receivers: AnyArray, num_nodes: int) -> None:
    if senders.ndim != 1 or senders.shape != receivers.shape:
        raise ValueError(
            "senders and receivers must be one-dimensional and of equal length; "
            f"got shapes {senders.shape} and {receivers.shape}."
        )
    for name, indices in ("senders", senders), ("receivers", receivers):
        if indices.size and not np.issubdtype(indices.dtype, np.integer):
            raise ValueError(
                f"{name} must be integers from 0 to num_nodes - 1; got dtype {indices.dtype}."
            )
        if is_traced(indices):
            continue
        indices = np.asarray(indices)
        if indices.size and (indices.min() < 0 or indices.max() >= num_nodes):
            edge = np.flatnonzero((indices < 0) | (indices >= num_nodes))[0]
            raise ValueError(
                f"{name}[{edge}] is {indices[edge]}, but a graph of {num_nodes} nodes has the "
                f"index range 0 to {num_nodes - 1}."
            )


def validate_edge_weights(weights: ArrayLike, num_edges: int) -> AnyArray:
    """Validate `weights` and return them as floats. If traced, a negative one makes all NaN."""
    values = get_array_module(weights).asarray(weights, float)
    check_weights(values, num_edges)
    if is_traced(values):
        return values * jax.numpy.where((values >= 0).all(), 1.0, np.nan)
    return values


def check_weights(weights: AnyArray, num_edges: int) -> None:
    if weights.shape != (num_edges,):
        raise ValueError(
            f"weights has shape {weights.shape}, but {num_edges} edges need shape ({num_edges},)."
        )
    if is_traced(weights):
        return
    weights = np.asarray(weights)
    if weights.size and not (weights.min() >= 0 and np.isfinite(weights.max())):
        edge = np.flatnonzero(~np.isfinite(weights) | (weights < 0))[0]
        raise ValueError(
            f"The weight of edge {edge} is {weights[edge]}; weights must be finite and at least 0."
        )
