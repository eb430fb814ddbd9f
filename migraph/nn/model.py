"""The base class of graph models, with their input validation, readout and output head."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jraph import GraphsTuple

from migraph.nn.block import Block, Site
from migraph.nn.blocks import Chain
from migraph.nn.layers import Linear, NodeFeatures, Readout, pool
from migraph.nn.views import Structure
from migraph.sparse import Matrix
from migraph.utils.explicit_fields import TracksExplicitFields
from migraph.utils.serialization import register_stored_class


class GraphModel(TracksExplicitFields, Block):
    """Maps a GraphsTuple to one whose `nodes`, or with a readout whose `globals`, are the output.

    A model applies input dropout, its backbone `body`, and an output head.

    Attributes:
        out_features: the output width. With None, the output is the last hidden state.
        hidden: the width of the hidden states.
        layers: the number of layers.
        dropout: the dropout rate on hidden states.
        input_dropout: the dropout rate on the input features, by default `dropout`.
        readout: the pooling over the nodes of each graph, which a two-layer head follows.
        uses_engineered_features: whether `migraph.train` adds edge features and observed labels
            as inputs.
    """

    uses_engineered_features: ClassVar[bool] = False

    out_features: int | None = None
    hidden: int = 64
    layers: int = 2
    dropout: float = 0.5
    input_dropout: float | None = None
    readout: Readout | None = None

    def __post_init__(self) -> None:
        for name in "hidden", "layers":
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} is {value}; it must be at least 1.")
        for name in "dropout", "input_dropout":
            if not 0 <= (value := getattr(self, name) or 0) < 1:
                raise ValueError(f"{name} is {value}; it must be at least 0 and below 1.")
        super().__post_init__()

    @property
    def body(self) -> Block:
        raise NotImplementedError

    @property
    def submodules(self) -> tuple:
        return (self.body,)

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        """Return the node predictions for the input features `h`, or the last hidden state."""
        hidden = self.body.build(h, site)
        if self.node_output_width is None:
            return hidden
        if hidden is not h:  # Input dropout has already been applied to `h`.
            hidden = site.apply_dropout(hidden, self.dropout)
        return Linear(self.node_output_width, name=site.named("head"))(hidden)

    @nn.nowrap
    def adapted_to(self, graph: GraphsTuple) -> "GraphModel":
        """Return this model with its graph-dependent settings resolved for `graph`."""
        return self

    @nn.compact
    def __call__(  # type: ignore[override]
        self, graph: GraphsTuple, structure: Structure | None = None, *, train: bool = False
    ) -> GraphsTuple:
        """Apply the model to `graph`. If `train` is true, dropout uses the "dropout" RNG stream."""
        x = _get_node_features(graph)
        site = Site(self, structure or self.prepare(graph), train)
        nodes = self.build(site.apply_dropout(x, self.input_dropout_rate), site)
        if self.readout is None:
            return graph._replace(nodes=nodes)
        pooled = self.pool_nodes(nodes, site)
        outputs = pooled if self.out_features is None else self.apply_graph_head(pooled, site)
        return graph._replace(nodes=nodes, globals=outputs)

    @nn.nowrap
    def pool_nodes(self, nodes: jax.Array, site: Site) -> jax.Array:
        """Reduce `nodes`, with one row per node, to one row per graph."""
        assert self.readout is not None
        return pool(nodes, site.structure.graphs, self.readout)

    @nn.nowrap
    def apply_graph_head(self, pooled: jax.Array, site: Site) -> jax.Array:
        # Sums are scaled by a constant, because normalizing them would discard the graph size.
        pooled = pooled / 10 if self.readout == "sum" else pooled
        hidden = nn.relu(Linear(self.hidden, name="graph_hidden")(pooled))
        return self.apply_output_layer(hidden, site)

    @nn.nowrap
    def apply_output_layer(self, hidden: jax.Array, site: Site) -> jax.Array:
        """Apply dropout and the final linear layer of the graph-level head."""
        hidden = site.apply_dropout(hidden, self.dropout)
        return Linear(self.out_features or 0, name="graph_head")(hidden)

    @property
    def input_dropout_rate(self) -> float:
        """The effective dropout rate on the input features."""
        return self.dropout if self.input_dropout is None else self.input_dropout

    @property
    def node_output_width(self) -> int | None:
        """The width of the node predictions, or None if the model has no node-level head."""
        return self.out_features if self.readout is None else None


@register_stored_class("Stack")
class Stack(GraphModel):
    """A model that applies `blocks` in sequence, `layers` times, without sharing parameters.

    >>> from migraph.nn import Cayley, Equilibrium, ImplicitLayer, Injection
    >>> near, far = (ImplicitLayer(Cayley(reach)) for reach in (2.0, 20.0))
    >>> Stack(blocks=(Equilibrium(Injection(32), near), Equilibrium(Injection(16), far))).layers
    1
    """

    layers: int = 1
    blocks: tuple[Block, ...] = ()

    @property
    def body(self) -> Block:
        return Chain(tuple(self.blocks) * self.layers, self.dropout)


def count_hidden_layers(model: GraphModel) -> int:
    """Return the number of hidden layers of a model whose `layers` includes its node-level head."""
    return model.layers if model.node_output_width is None else model.layers - 1


def _get_node_features(graph: GraphsTuple) -> NodeFeatures:
    x = graph.nodes
    shape: tuple[int, ...] = getattr(x, "shape", ())
    if len(shape) != 2 or shape[1] == 0:
        actual = f"shape {shape}" if shape else type(x).__name__
        raise ValueError(f"graph.nodes must be a matrix with at least one column; got {actual}.")
    return x if isinstance(x, Matrix) else jnp.asarray(x)
