"""Build a graph from an edge list, and symmetrize it."""

import operator
from collections.abc import Mapping
from typing import Literal

import numpy as np
import scipy.sparse
from jraph import GraphsTuple
from numpy.typing import ArrayLike

from migraph.graphs.accessors import get_edge_features, weighted_edges
from migraph.graphs.validation import (
    check_endpoints,
    check_node_count,
    check_node_features,
    check_weights,
    list_node_arrays,
)
from migraph.sparse import SparseMatrix
from migraph.utils.arrays import (
    AnyArray,
    compute_group_means,
    get_array_module,
    get_default_float_dtype,
    is_traced,
)
from migraph.utils.pytree import PyTree


def from_edges(
    senders: ArrayLike,
    receivers: ArrayLike,
    num_nodes: int | None = None,
    nodes: PyTree = None,
    weights: ArrayLike | None = None,
) -> GraphsTuple:
    """Build a graph from an edge list. No edge is reversed, merged, added or dropped.

    Args:
        senders, receivers: node indices. Messages flow from sender to receiver.
        num_nodes: by default the number of rows of `nodes`, or else the largest index plus one.
        nodes: features with one row per node: an array, a dict of arrays, or a SciPy sparse
            matrix, which stays sparse. By default an array with no columns, which lets `jit`
            infer the node count.
        weights: one finite, non-negative value per edge, 1 by default. Stored in `edges`.

    >>> from_edges([0, 1], [1, 2]).n_node
    array([3], dtype=int32)
    """
    sender_indices = get_array_module(senders).asarray(senders)
    receiver_indices = get_array_module(receivers).asarray(receivers)
    if scipy.sparse.issparse(nodes):
        nodes = SparseMatrix.from_scipy(nodes)
    elif isinstance(nodes, Mapping):
        nodes = {key: np.asarray(x) if isinstance(x, list) else x for key, x in nodes.items()}
    elif not (nodes is None or isinstance(nodes, SparseMatrix) or is_traced(nodes)):
        nodes = np.asarray(nodes)

    if num_nodes is None:
        num_nodes = _infer_num_nodes(sender_indices, receiver_indices, nodes)
    num_nodes = operator.index(num_nodes)
    check_node_features(nodes, num_nodes)
    check_endpoints(sender_indices, receiver_indices, num_nodes)
    if nodes is None:
        check_node_count(num_nodes, len(sender_indices))

    weights = (
        np.ones(len(sender_indices), get_default_float_dtype()) if weights is None else weights
    )
    edges = get_array_module(weights).asarray(weights, get_default_float_dtype())
    check_weights(edges, len(sender_indices))
    return GraphsTuple(
        nodes=np.zeros((num_nodes, 0), np.float32) if nodes is None else nodes,
        edges=edges,
        senders=sender_indices.astype(np.int32),
        receivers=receiver_indices.astype(np.int32),
        globals=None,
        n_node=np.array([num_nodes], np.int32),
        n_edge=np.array([len(sender_indices)], np.int32),
    )


def _infer_num_nodes(senders: AnyArray, receivers: AnyArray, nodes: PyTree) -> int:
    if (arrays := list_node_arrays(nodes)) and arrays[0].shape:
        return arrays[0].shape[0]
    if is_traced(senders, receivers):
        raise ValueError(
            "from_edges cannot infer the node count under jit. Pass num_nodes or nodes."
        )
    index_arrays = [x for x in (senders, receivers) if x.size and x.dtype.kind in "iu"]
    return max([0, *(int(indices.max()) + 1 for indices in index_arrays)])


def to_undirected(graph: GraphsTuple, merge: Literal["max", "sum"] = "max") -> GraphsTuple:
    """Return `graph` with exactly one edge in each direction between adjacent nodes.

    By default an unweighted graph stays unweighted. A self loop stays one edge, and any
    `edges["features"]` are averaged.

    Args:
        graph: a GraphsTuple, which may be a batch.
        merge: the reduction that combines the weights of the edges between two nodes.

    >>> to_undirected(from_edges([0, 0], [1, 1])).senders
    array([0, 1], dtype=int32)
    """
    if merge not in ("max", "sum"):
        raise ValueError(f"merge must be 'max' or 'sum'; got {merge!r}.")
    edges = weighted_edges(graph)
    if is_traced(edges):
        raise ValueError(
            "graph is traced, but to_undirected changes the edge count. Call it outside jit."
        )
    is_edge_dict = isinstance(graph.edges, Mapping) and graph.edges.keys() <= {"weight", "features"}
    is_weight_array = getattr(graph.edges, "size", None) == len(edges.weights)
    if not (is_edge_dict or is_weight_array or graph.edges is None):
        raise ValueError(
            "graph.edges contains features that to_undirected cannot merge. Store them in "
            'edges["features"], or drop them with graph._replace(edges=None).'
        )
    low = np.minimum(edges.senders, edges.receivers).astype(np.int64)
    high = np.maximum(edges.senders, edges.receivers)
    pairs, input_pair_indices = np.unique(low * edges.num_nodes + high, return_inverse=True)
    weights = np.zeros(len(pairs))
    reduction = np.maximum if merge == "max" else np.add
    reduction.at(weights, input_pair_indices, edges.weights)

    low, high = np.divmod(pairs, max(edges.num_nodes, 1))
    needs_reverse = low != high
    senders = np.r_[high[needs_reverse], low]
    receivers = np.r_[low[needs_reverse], high]
    order = np.argsort(senders, kind="stable")  # keeps the edges of each graph contiguous
    edge_offsets = np.searchsorted(senders[order], np.cumsum(graph.n_node))
    output_pair_indices = np.r_[np.flatnonzero(needs_reverse), : len(pairs)][order]
    edge_data: PyTree = weights[output_pair_indices].astype(get_default_float_dtype())
    if is_edge_dict and (features := get_edge_features(graph)) is not None:
        means = compute_group_means(np.asarray(features), input_pair_indices, len(pairs))
        edge_data = {"weight": edge_data, "features": means[output_pair_indices]}
    return graph._replace(
        senders=senders[order].astype(np.int32),
        receivers=receivers[order].astype(np.int32),
        edges=edge_data,
        n_edge=np.diff(edge_offsets, prepend=0).astype(np.int32),
    )
