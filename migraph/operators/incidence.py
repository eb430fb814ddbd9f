"""The normalized incidence matrix."""

from typing import Any, NamedTuple

import numpy as np
from jraph import GraphsTuple

from migraph.graphs import weighted_edges
from migraph.sparse import SparseMatrix
from migraph.sparse.layout import Layout
from migraph.sparse.sharded import HaloExchangeMatrix
from migraph.utils.arrays import AnyArray, compute_inverse_sqrt, get_array_module


class Incidence(NamedTuple):
    differences: Any
    scale: AnyArray

    def shard(self, layout: Layout) -> "Incidence":
        # Each edge is placed on the device of one of its endpoints.
        endpoint = np.asarray(self.differences.by_row.columns)[::2]
        edge_layout = Layout.from_device_indices(
            layout.mesh, layout.row_indices[endpoint] // layout.rows_per_device
        )
        differences = HaloExchangeMatrix.from_matrix(self.differences, edge_layout, layout)
        return Incidence(differences, layout.split(self.scale))


def incidence(graph: GraphsTuple) -> Incidence:
    """Return the incidence matrix Ĝ, with one row per edge, and the node scale s.

    A row of Ĝ z is √weight · ((s z)[receiver] − (s z)[sender]). s = (2 D̃)^-½, with D̃ the degrees
    after adding self loops. On an undirected graph, ĜᵀĜ = I − `normalized_adjacency(graph)`.

    Args:
        graph: a GraphsTuple, which may be a batch.

    >>> import migraph as mg
    >>> incidence(mg.from_edges([0, 1], [1, 2]))[0].shape
    (2, 3)
    """
    edges = weighted_edges(graph)
    xp = get_array_module(edges)
    looped_edges = edges.add_self_loops()
    scale = xp.asarray(compute_inverse_sqrt(looped_edges.in_degrees() + looped_edges.out_degrees()))
    sqrt_weights = edges.weights * compute_inverse_sqrt(edges.weights)
    endpoints = xp.concatenate([edges.receivers, edges.senders])
    edge_count = len(edges.senders)
    values = xp.concatenate([sqrt_weights, -sqrt_weights]) * scale[endpoints]
    rows = np.tile(np.arange(edge_count), 2)
    return Incidence(
        SparseMatrix.from_entries(values, rows, endpoints, (edge_count, edges.num_nodes)), scale
    )
