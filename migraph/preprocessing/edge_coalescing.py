"""Coalesce and symmetrize the input edges, and aggregate edge features at nodes."""

import numpy as np
import scipy.sparse
from jraph import GraphsTuple
from scipy.sparse.csgraph import connected_components

from migraph.graphs import from_edges
from migraph.graphs.accessors import get_edge_features
from migraph.io.attributed_graph import AttributedGraph
from migraph.utils.arrays import compute_group_means


def coalesce_weights(
    network: AttributedGraph, directed: bool, per_component: bool
) -> scipy.sparse.csr_array:
    """Return the adjacency matrix in `network.sort_order`. Duplicate edges are summed.

    Libraries list an undirected edge in both directions, so no reverse edges are added to a graph
    that is already symmetric. If `per_component`, symmetry is tested per connected component.
    """
    node_count = len(network.sort_order)
    entries = network.graph.edges.astype(float), _get_ordered_endpoints(network)
    adjacency = scipy.sparse.csr_array(entries, shape=(node_count, node_count))
    if directed:
        return adjacency
    transpose = adjacency.T.tocsr()
    components = find_components(adjacency) if per_component else np.zeros(node_count, int)
    asymmetric_rows, _ = (adjacency != transpose).nonzero()
    is_asymmetric = np.isin(components, components[asymmetric_rows])
    reverse_edges = transpose - scipy.sparse.diags_array(adjacency.diagonal())
    reverse_edges.data *= np.repeat(is_asymmetric, np.diff(reverse_edges.indptr))
    return adjacency + reverse_edges


def find_components(adjacency: scipy.sparse.csr_array) -> np.ndarray:
    """Return each node's weakly connected component. A zero weight is not an edge."""
    _, components = connected_components(adjacency != 0, directed=False)
    return components


def build_coalesced_graph(
    network: AttributedGraph,
    adjacency: scipy.sparse.csr_array,
    directed: bool,
    mean_weight: float | None,
    features: np.ndarray | None,
) -> GraphsTuple:
    """Return a graph with the sorted edges of `adjacency`. Duplicate edges get mean `features`.

    Args:
        mean_weight: the entry of `adjacency` that is scaled to 1, the weight of a self loop. If
            None, all weights are 1.
    """
    node_count = len(network.sort_order)
    entries = adjacency.tocoo()
    weights = None if mean_weight is None else entries.data / mean_weight
    empty_features = np.zeros((node_count, 0), np.float32)
    graph = from_edges(entries.row, entries.col, node_count, empty_features, weights)
    if features is None:
        return graph

    def compute_pair_keys(senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
        if not directed:
            senders, receivers = np.minimum(senders, receivers), np.maximum(senders, receivers)
        return senders.astype(np.int64) * node_count + receivers

    input_keys = compute_pair_keys(*_get_ordered_endpoints(network))
    pair_keys, pair_indices = np.unique(input_keys, return_inverse=True)
    pair_means = compute_group_means(features, pair_indices, len(pair_keys))
    edge_means = pair_means[np.searchsorted(pair_keys, compute_pair_keys(*entries.coords))]
    return graph._replace(edges={"weight": graph.edges, "features": edge_means})


def aggregate_incident_edges(
    graph: GraphsTuple, mean_log_degree: float, directed: bool
) -> np.ndarray:
    """Return each node's log degree minus `mean_log_degree`, and the mean of its edge features.

    If `directed`, the columns for incoming edges are followed by those for outgoing edges.
    """
    node_count = int(graph.n_node.sum())
    features = get_edge_features(graph)
    columns = []
    for node_indices in [graph.receivers, graph.senders] if directed else [graph.receivers]:
        columns.append(np.log1p(np.bincount(node_indices, minlength=node_count)) - mean_log_degree)
        if features is not None:
            columns.append(compute_group_means(features, node_indices, node_count))
    return np.column_stack(columns).astype(np.float32)


def _get_ordered_endpoints(network: AttributedGraph) -> tuple[np.ndarray, np.ndarray]:
    return network.inverse_order[network.graph.senders], network.inverse_order[
        network.graph.receivers
    ]
