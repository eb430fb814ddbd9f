"""Blocks that use edge features, either to learn edge weights or in messages."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import linen as nn
from jraph import GraphsTuple

from migraph.graphs import weighted_edges
from migraph.graphs.accessors import get_edge_features
from migraph.nn.block import Block, Site
from migraph.nn.layers import Linear, NodeFeatures
from migraph.nn.model import GraphModel
from migraph.nn.parameter_labels import exclude_from_weight_decay
from migraph.nn.views import View
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTree
from migraph.utils.serialization import register_stored_class

EDGE_WEIGHTS_MODULE = "edge_weights"
MAX_LOG_FACTOR = 3.0


@register_stored_class("EdgeFeatures")
@dataclass(frozen=True)
class EdgeFeatures(View):
    """The input weight and the features of each edge."""

    def build(self, graph: GraphsTuple) -> tuple[AnyArray, AnyArray]:
        if (features := get_edge_features(graph)) is None:
            raise ValueError('This model requires edge features in graph.edges["features"].')
        return weighted_edges(graph).weights, features


class EdgeWeights(nn.Module):
    """Scales each edge weight by a learned factor between 1/20 and 20, initially 1."""

    @nn.compact
    def __call__(self, weights: jax.Array, features: jax.Array) -> jax.Array:
        hidden = nn.relu(Linear(8, name="hidden")(features))
        score = Linear(1, kernel_init=nn.initializers.zeros, name="score")(hidden)
        return weights * jnp.exp(MAX_LOG_FACTOR * jnp.tanh(score[:, 0] / MAX_LOG_FACTOR))


@register_stored_class("Weighted")
class Weighted(Block):
    """A block that runs on learned edge weights.

    Its operators are renormalized with those weights, so each equilibrium stays well-posed.

    Attributes:
        block: the wrapped block.
        edges: the view of the edge weights and features, `EdgeFeatures` by default.

    >>> import migraph as mg
    >>> model = mg.nn.Stack(blocks=(Weighted(mg.nn.Equilibrium(mg.nn.Injection(8))),))
    """

    block: Block
    edges: View = EdgeFeatures()

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        name = site.named(EDGE_WEIGHTS_MODULE)
        exclude_from_weight_decay(site.module, name)
        weights = EdgeWeights(name=name)(*site.structure[self.edges])
        structure = site.structure.replace_edge_weights(weights)
        return self.block.build(h, site._replace(structure=structure))


@register_stored_class("EdgeList")
@dataclass(frozen=True)
class EdgeList(View):
    """The sender, receiver, weight and features of each edge."""

    def build(self, graph: GraphsTuple) -> tuple[AnyArray, AnyArray, AnyArray, AnyArray]:
        edges = weighted_edges(graph)
        weights, features = EdgeFeatures().build(graph)
        return edges.senders, edges.receivers, weights, features


@register_stored_class("Messages")
class Messages(Block):
    """GINE-style messages: LayerNorm(block(H) + Σ ReLU(h Ω′ + e Ω″)).

    The sum runs over a node's incoming edges, with edge features e and sender states h.

    Attributes:
        block: the wrapped block.
        edges: the view of the edge list, `EdgeList` by default.

    >>> import migraph as mg
    >>> model = mg.nn.Stack(blocks=(Messages(mg.nn.Equilibrium(mg.nn.Injection(8))),))
    """

    block: Block
    edges: View = EdgeList()

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        output = self.block.build(h, site)
        node_count, width = output.shape
        senders, receivers, weights, features = site.structure[self.edges]
        node_terms = Linear(width, use_bias=False, name=site.named("neighbours"))(h)
        messages = nn.relu(node_terms[senders] + Linear(width, name=site.named("edges"))(features))
        sums = jax.ops.segment_sum(weights[:, None] * messages, receivers, node_count)
        return nn.LayerNorm(name=site.named("norm"))(output + sums)


def fold_learned_weights(
    model: GraphModel, variables: Mapping[str, PyTree], graph: GraphsTuple
) -> tuple[GraphModel, GraphsTuple]:
    """Move the learned edge weights of `model` into `graph`, and return the new model and graph.

    They give the same outputs as the originals, and can be sharded.
    """
    if not getattr(model, "learned_weights", False):
        return model, graph
    edge_variables = {"params": variables["params"][EDGE_WEIGHTS_MODULE]}
    weights = EdgeWeights().apply(edge_variables, *EdgeFeatures().build(graph))
    return model.clone(learned_weights=False), graph._replace(edges=weights)
