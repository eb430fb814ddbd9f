"""Explicit baseline models."""

from dataclasses import dataclass

import jax
from flax import linen as nn
from jraph import GraphsTuple

from migraph.activations import relu
from migraph.nn.block import Block, Site
from migraph.nn.blocks import Chain, Concatenated, Dense
from migraph.nn.layers import Linear, NodeFeatures
from migraph.nn.model import GraphModel, count_hidden_layers
from migraph.nn.models.deep import GCN, scan_layers
from migraph.nn.views import Adjacency, Sums, View
from migraph.operators import sparsified_pagerank
from migraph.sparse import SparseMatrix
from migraph.utils.serialization import register_stored_class

__all__ = ["APPNP", "GDC", "GIN", "MLP"]


def _create_dense_layers(model: GraphModel) -> Block:
    layer = Dense(model.hidden, relu, prefix="layer")
    return Chain((layer,) * count_hidden_layers(model), model.dropout)


@register_stored_class("MLP")
class MLP(GraphModel):
    """A multilayer perceptron on the node features: the baseline that ignores the edges.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> MLP(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    body = property(_create_dense_layers)


@register_stored_class("APPNP")
class APPNP(GraphModel):
    """Gasteiger et al. 2019: an MLP's output H⁰, propagated by H′ = (1 − α) G H + α H⁰.

    Attributes:
        steps: the number of propagation steps.
        alpha: the teleport probability α.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> APPNP(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    steps: int = 10
    alpha: float = 0.1

    body = property(_create_dense_layers)

    @property
    def submodules(self) -> tuple:
        return (Adjacency(),)

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        G = site.structure[Adjacency()]
        h0 = super().build(h, site)

        def propagate_state(h: jax.Array, depth: jax.Array, layer_site: Site) -> jax.Array:
            return (1 - self.alpha) * (G @ h) + self.alpha * h0

        return scan_layers(propagate_state, h0, self.steps, site)


@dataclass(frozen=True)
class PageRank(View):
    teleport: float
    top_k: int

    def build(self, graph: GraphsTuple) -> SparseMatrix:
        return sparsified_pagerank(graph, self.teleport, self.top_k)


@register_stored_class("GDC")
class GDC(GCN):
    """Gasteiger et al. 2019: GCN on `operators.sparsified_pagerank`.

    Attributes:
        teleport: the teleport probability of personalized PageRank.
        keep: the number of largest entries to retain per node.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> GDC(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    teleport: float = 0.05
    keep: int = 128

    @property
    def operator(self) -> View:
        return PageRank(self.teleport, self.keep)


class GINLayer(Block):
    features: int
    sums: View = Sums()

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        h = Linear(self.features, use_bias=False, name=site.named("inner"))(h)
        h = nn.relu(nn.LayerNorm(name=site.named("norm"))(h + site.structure[self.sums] @ h))
        return nn.relu(Linear(self.features, name=site.named("outer"))(h))


@register_stored_class("GIN")
class GIN(GraphModel):
    """Xu et al. 2019: H′ = MLP(H + A H), with the states of all layers concatenated as the output.

    Layer norm replaces the paper's batch norm, so that a prediction does not depend on its batch.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> GIN(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    layers: int = 4

    @property
    def body(self) -> Block:
        return Concatenated((GINLayer(self.hidden),) * self.layers)
