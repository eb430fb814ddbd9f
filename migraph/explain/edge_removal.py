"""Measure the effect of an edge by ablation, since a gradient estimate can have the wrong sign."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
from jraph import GraphsTuple

from migraph.explain.attribution import Attribution
from migraph.graphs.structural_encoding import STRUCTURAL_FEATURE_COUNT, add_structural_encoding
from migraph.io.attributed_graph import AttributedGraph

TOP_EDGE_COUNT = 10
MAX_REMOVALS = 30


def measure_top_edges(
    estimate: Attribution, score: float, compute_ablated_score: Callable[[np.ndarray], float]
) -> Attribution:
    """Replace gradient estimates by ablation results until the top edges are all measured.

    Args:
        estimate: the gradient attribution, which determines the order of the ablations.
        score: the score of the prediction on the unmodified input.
        compute_ablated_score: returns that score without the edge between a pair of nodes.
    """
    effects = estimate.edges.astype(float)
    is_measured = estimate.is_measured.copy()
    ranking = np.argsort(-np.abs(effects), kind="stable")
    for index in ranking[:MAX_REMOVALS]:
        # No later edge has a larger estimate than this one.
        if (np.abs(effects[is_measured]) > abs(effects[index])).sum() >= TOP_EDGE_COUNT:
            break
        effects[index] = score - compute_ablated_score(estimate.endpoints[index])
        is_measured[index] = True
    return estimate._replace(edges=effects, is_measured=is_measured)


def remove_network_edge(
    network: AttributedGraph, pair: np.ndarray, directed: bool
) -> AttributedGraph:
    """Return `network` without the edges between `pair`, two indices into `network.sort_order`."""
    is_kept = _compute_keep_mask(network.graph, network.sort_order[pair], directed)
    return replace(
        network,
        graph=_select_edges(network.graph, is_kept),
        edges=replace(network.edges, frame=network.edges.frame[is_kept]),
        edge_matrix=network.edge_matrix[is_kept],
    )


def remove_graph_edge(graph: GraphsTuple, pair: np.ndarray, directed: bool) -> GraphsTuple:
    """Remove the edge between `pair` from an encoded graph, and update its structural encoding."""
    graph = _select_edges(graph, _compute_keep_mask(graph, pair, directed))
    return add_structural_encoding(graph._replace(nodes=graph.nodes[:, :-STRUCTURAL_FEATURE_COUNT]))


def _compute_keep_mask(graph: GraphsTuple, pair: np.ndarray, directed: bool) -> np.ndarray:
    senders, receivers = np.asarray(graph.senders), np.asarray(graph.receivers)
    source, target = pair
    is_forward = (senders == source) & (receivers == target)
    is_backward = (senders == target) & (receivers == source)
    return ~(is_forward if directed else is_forward | is_backward)


def _select_edges(graph: GraphsTuple, is_kept: np.ndarray) -> GraphsTuple:
    senders, receivers, edges = jax.tree.map(
        lambda array: np.asarray(array)[is_kept], (graph.senders, graph.receivers, graph.edges)
    )
    n_edge = np.array([is_kept.sum()], np.int32)
    return graph._replace(senders=senders, receivers=receivers, edges=edges, n_edge=n_edge)
