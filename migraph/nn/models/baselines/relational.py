"""A baseline model with one weight matrix per edge type."""

from dataclasses import dataclass
from typing import cast

import jax
import numpy as np
from flax import linen as nn
from jraph import GraphsTuple

from migraph.graphs import weighted_edges
from migraph.graphs.accessors import get_edge_features
from migraph.nn.block import Site
from migraph.nn.layers import Linear, NodeFeatures
from migraph.nn.model import GraphModel, count_hidden_layers
from migraph.nn.views import View
from migraph.sparse import SparseMatrix
from migraph.utils.arrays import compute_inverse_sqrt, get_array_module
from migraph.utils.serialization import register_stored_class

__all__ = ["GeomGCN"]


@dataclass(frozen=True)
class RelationalAdjacency(View):
    """The normalized adjacency, split by relation, with one row per (node, relation) pair.

    An edge's relation is the argmax of its features. Self loops form an additional last relation.
    """

    def build(self, graph: GraphsTuple) -> SparseMatrix:
        edges = weighted_edges(graph)
        features = get_edge_features(graph)
        if features is None:
            raise ValueError('GeomGCN requires one-hot relations in graph.edges["features"].')
        xp = get_array_module(edges, features)
        node_count = edges.num_nodes
        relation_count = features.shape[1] + 1
        relations = xp.concatenate([features.argmax(1), np.full(node_count, relation_count - 1)])
        edges = edges.add_diagonal(np.ones(node_count))
        scales = xp.asarray(compute_inverse_sqrt(edges.in_degrees()))
        values = scales[edges.receivers] * edges.weights * scales[edges.senders]
        rows = edges.receivers * relation_count + relations
        columns = edges.senders * relation_count + relations
        size = node_count * relation_count
        return SparseMatrix.from_entries(values, rows, columns, (size, size))


@register_stored_class("GeomGCN")
class GeomGCN(GraphModel):
    """Pei et al. 2020: a convolution Gᵣ H Wᵣ for each relation r, with shared degree normalization.

    Hidden layers concatenate the relations' outputs, each of width `hidden`, and the last layer
    averages them. The relations must be passed as one-hot edge features: no embedding is computed.

    >>> import migraph as mg
    >>> graph = mg.from_edges([0, 1], [1, 2], nodes=np.eye(3))
    >>> graph = graph._replace(edges={"features": np.eye(2)})
    >>> GeomGCN(out_features=2).init_with_output(jax.random.key(0), graph)[0].nodes.shape
    (3, 2)
    """

    hidden: int = 16

    @property
    def submodules(self) -> tuple:
        return (RelationalAdjacency(),)

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        G = site.structure[RelationalAdjacency()]
        node_count = h.shape[0]
        relation_count = G.shape[0] // node_count

        def apply_convolution(h: NodeFeatures, width: int, name: str) -> jax.Array:
            messages = Linear(relation_count * width, use_bias=False, name=name)(h)
            return (G @ messages.reshape(-1, width)).reshape(node_count, relation_count, width)

        for index in range(count_hidden_layers(self)):
            z = apply_convolution(h, self.hidden, site.create_child(index).named("relations"))
            h = site.record_hidden_state(nn.relu(z).reshape(node_count, -1))
            h = site.apply_dropout(h, self.dropout)
        if self.node_output_width is None:
            return cast(jax.Array, h)
        return apply_convolution(h, self.node_output_width, site.named("head")).mean(1)
