"""The dense block, and the combinators that compose blocks."""

from typing import cast

import jax
import jax.numpy as jnp
from flax import linen as nn

from migraph.activations import Activation, identity
from migraph.nn.block import Block, Site
from migraph.nn.layers import Linear, NodeFeatures
from migraph.nn.parameter_labels import create_no_decay_param
from migraph.utils.serialization import register_stored_class

# Adam's step size is the same for all parameters, but gate logits need a much larger range.
GATE_LOGIT_SCALE = 3.0


@register_stored_class("Dense")
class Dense(Block):
    """The fully connected layer σ(H Ω + b), which ignores the edges.

    Attributes:
        features: the output width.
        activation: σ.
        prefix: the prefix of its parameter names.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> block = Dense(4)
    >>> block.init_with_output(jax.random.key(0), path.nodes, block.prepare(path))[0].shape
    (3, 4)
    """

    features: int
    activation: Activation = identity
    prefix: str = "dense"

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        return self.activation(Linear(self.features, name=site.named(self.prefix))(h))


@register_stored_class("Embedded")
class Embedded(Block):
    """A linear input projection, followed by a block that requires dense input of a fixed width.

    Attributes:
        features: the output width of the projection.
        block: the block that receives the projected features.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> block = Embedded(4, Residual(Dense(8)))
    >>> block.init_with_output(jax.random.key(0), path.nodes, block.prepare(path))[0].shape
    (3, 4)
    """

    features: int
    block: Block

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        return self.block.build(Linear(self.features, name=site.named("input"))(h), site)


@register_stored_class("Chain")
class Chain(Block):
    """A sequential composition of blocks, with dropout between them.

    Attributes:
        blocks: the blocks, in order of application.
        dropout: the dropout rate.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> block = Chain((Dense(8), Dense(4)))
    >>> block.init_with_output(jax.random.key(0), path.nodes, block.prepare(path))[0].shape
    (3, 4)
    """

    blocks: tuple[Block, ...]
    dropout: float = 0.0

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        for index, block in enumerate(self.blocks):
            if index > 0:
                h = site.apply_dropout(h, self.dropout)
            h = site.record_hidden_state(block.build(h, site.create_child(index)))
        return cast(jax.Array, h)


@register_stored_class("Concatenated")
class Concatenated(Block):
    """A sequential composition that concatenates the outputs of all blocks (jumping knowledge).

    Attributes:
        blocks: the blocks, in order of application.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> block = Concatenated((Dense(8), Dense(4)))
    >>> block.init_with_output(jax.random.key(0), path.nodes, block.prepare(path))[0].shape
    (3, 12)
    """

    blocks: tuple[Block, ...]

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        states = []
        for index, block in enumerate(self.blocks):
            state = site.record_hidden_state(block.build(h, site.create_child(index)))
            states.append(state)
            h = state
        return jnp.hstack(states)


@register_stored_class("Gated")
class Gated(Block):
    """Parallel blocks whose outputs pass through ReLU, a learned gate, and concatenation.

    Attributes:
        streams: the blocks, which all receive the same input.
        layer_norm: whether to apply layer normalization to each stream before its ReLU.
        labels: the parameter name suffix of each stream, by default its index.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> block = Gated((Dense(8), Dense(4)))
    >>> block.init_with_output(jax.random.key(0), path.nodes, block.prepare(path))[0].shape
    (3, 12)
    """

    streams: tuple[Block, ...]
    layer_norm: bool = False
    labels: tuple[str, ...] = ()

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        states = []
        for index, stream in enumerate(self.streams):
            z = stream.build(h, site.create_child(self.labels[index] if self.labels else index))
            if self.layer_norm:
                z = nn.LayerNorm(name=site.create_child(index).named("norm"))(z)
            states.append(nn.relu(z))
        stream_count = len(self.streams)
        logits = create_no_decay_param(site.module, site.named("gates"), 0.0, (stream_count,))
        gates = stream_count * nn.softmax(GATE_LOGIT_SCALE * logits)
        return jnp.hstack([gate * z for gate, z in zip(gates, states, strict=True)])


@register_stored_class("Residual")
class Residual(Block):
    """The residual update H + ReLU([block(H), H] Θ), with dropout before Θ. H must be dense.

    Attributes:
        block: the inner block, whose output may have any width.
        dropout: the dropout rate.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> block = Residual(Dense(8))
    >>> block.init_with_output(jax.random.key(0), path.nodes, block.prepare(path))[0].shape
    (3, 3)
    """

    block: Block
    dropout: float = 0.0

    def build(self, h: jax.Array, site: Site) -> jax.Array:
        combined = site.apply_dropout(jnp.hstack([self.block.build(h, site), h]), self.dropout)
        return h + nn.relu(Linear(h.shape[1], name=site.named("update"))(combined))
