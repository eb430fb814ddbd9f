"""Graph-level baseline models with custom readouts or heads."""

from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jraph import GraphsTuple

from migraph.activations import tanh
from migraph.graphs import weighted_edges
from migraph.graphs.accessors import compute_node_graph_indices
from migraph.nn.block import Block, Site
from migraph.nn.blocks import Concatenated
from migraph.nn.implicit import record_solution
from migraph.nn.layers import Linear, NodeFeatures, Readout
from migraph.nn.model import GraphModel
from migraph.nn.views import Adjacency, View
from migraph.operators import Operator
from migraph.solvers import Picard, solve
from migraph.sparse import SparseMatrix
from migraph.utils.arrays import AnyArray, get_array_module, get_default_float_dtype
from migraph.utils.serialization import register_stored_class

__all__ = ["DCNN", "DGCNN", "FDGNN"]

MIN_SORT_POOL_SIZE = 10  # DGCNN's max pooling and 1-D convolution require this many nodes.


@dataclass(frozen=True)
class MeanAggregation(View):
    """P = D⁻¹ A, which takes the mean over a node's neighbours."""

    self_loops: bool

    def build(self, graph: GraphsTuple) -> SparseMatrix:
        edges = weighted_edges(graph)
        return (edges.add_self_loops() if self.self_loops else edges).to_mean_aggregation_matrix()


class DiffusionFeatures(Block):
    """The concatenation [H, P H, …, Pᵏ H], where k is `hop_count`."""

    hop_count: int
    aggregation: View = MeanAggregation(self_loops=False)

    def build(self, h: jax.Array, site: Site) -> jax.Array:
        states = [h]
        for _ in range(self.hop_count):
            states.append(site.structure[self.aggregation] @ states[-1])
        return jnp.hstack(states)


@register_stored_class("DCNN")
class DCNN(GraphModel):
    """Atwood and Towsley 2016: a linear head on tanh(W ⊙ the mean of [X, P X, …, Pᵏ X]).

    k is `layers`, and `hidden` is unused.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> DCNN(out_features=2).init_with_output(jax.random.key(0), path)[0].globals.shape
    (1, 2)
    """

    layers: int = 3
    dropout: float = 0.0
    readout: Readout | None = "mean"

    @property
    def body(self) -> Block:
        return DiffusionFeatures(self.layers)

    @nn.nowrap
    def apply_graph_head(self, pooled: jax.Array, site: Site) -> jax.Array:
        W = self.param(
            "weight", nn.initializers.normal(1.0), pooled.shape[1:], get_default_float_dtype()
        )
        return self.apply_output_layer(jnp.tanh(W * pooled), site)


class MeanConvolution(Block):
    """The graph convolution tanh(P (H Ω + b)), where P includes self loops."""

    features: int
    aggregation: View = MeanAggregation(self_loops=True)

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        messages = Linear(self.features, name=site.named("convolution"))(h)
        return jnp.tanh(site.structure[self.aggregation] @ messages)


@dataclass(frozen=True)
class GraphSegments(View):
    """The node count of each graph, and the graph index of each node."""

    def build(self, graph: GraphsTuple) -> tuple[AnyArray, AnyArray]:
        return get_array_module(graph.n_node).asarray(graph.n_node), compute_node_graph_indices(
            graph
        )


@register_stored_class("DGCNN")
class DGCNN(GraphModel):
    """Zhang et al. 2018: convolutions along each graph's nodes, sorted by their last channel.

    It applies `layers` graph convolutions of width `hidden`, then one of width 1. Sort pooling
    replaces the `readout`.

    Attributes:
        keep: the number of nodes that sort pooling retains per graph. The default is the 60th
            percentile of the graph sizes, and at least 10.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> DGCNN(out_features=2).init_with_output(jax.random.key(0), path)[0].globals.shape
    (1, 2)
    """

    hidden: int = 32
    layers: int = 3
    input_dropout: float | None = 0.0
    readout: Readout | None = "sum"
    keep: int | None = None

    @property
    def body(self) -> Block:
        hidden_layers = (MeanConvolution(self.hidden),) * self.layers
        return Concatenated((*hidden_layers, MeanConvolution(1)))

    @property
    def submodules(self) -> tuple:
        return self.body, GraphSegments()

    @nn.nowrap
    def adapted_to(self, graph: GraphsTuple) -> GraphModel:
        percentile_size = int(np.percentile(graph.n_node, 60, method="higher"))
        return self.clone(keep=self.keep or max(percentile_size, MIN_SORT_POOL_SIZE))

    @nn.nowrap
    def pool_nodes(self, nodes: jax.Array, site: Site) -> jax.Array:
        pool_size = self.keep or MIN_SORT_POOL_SIZE
        if pool_size < MIN_SORT_POOL_SIZE:
            raise ValueError(f"keep is {pool_size}; it must be at least {MIN_SORT_POOL_SIZE}.")
        sizes, graph_indices = map(jnp.asarray, site.structure[GraphSegments()])
        order = jnp.lexsort((-nodes[:, -1], graph_indices))
        ranks = jnp.arange(pool_size)
        offsets = sizes.cumsum() - sizes
        positions = jnp.minimum(offsets[:, None] + ranks, len(nodes) - 1)
        top_nodes = jnp.where((ranks < sizes[:, None])[..., None], nodes[order[positions]], 0)
        return top_nodes.reshape(len(sizes), -1)

    @nn.nowrap
    def apply_graph_head(self, pooled: jax.Array, site: Site) -> jax.Array:
        graph_count = len(pooled)
        channel_count = 16
        kernel_size = 5
        rows = pooled.reshape(-1, self.hidden * self.layers + 1)
        h = nn.relu(Linear(channel_count, name="by_node")(rows))
        h = h.reshape(graph_count, -1, channel_count)
        # Max pooling with size and stride 2, then a 1-D convolution along the sorted nodes.
        h = h[:, : h.shape[1] // 2 * 2].reshape(graph_count, -1, 2, channel_count).max(2)
        window_count = h.shape[1] - kernel_size + 1
        shifts = [h[:, offset : offset + window_count] for offset in range(kernel_size)]
        windows = jnp.concatenate(shifts, 2).reshape(-1, kernel_size * channel_count)
        h = nn.relu(Linear(32, name="along")(windows)).reshape(graph_count, -1)
        return self.apply_output_layer(nn.relu(Linear(128, name="graph_hidden")(h)), site)


def _sample_uniform(seed: int, *shape: int) -> np.ndarray:
    """Sample from U(−1, 1) with `RandomState`, whose frozen stream keeps saved models valid."""
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(get_default_float_dtype())


class Reservoir(nn.Module):
    """The untrained equilibrium Z = tanh(G Z W + H U), where W is a scaled signed permutation."""

    features: int
    seed: int
    gain: float
    scale: float

    @nn.nowrap
    def generate_weights(self, input_width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the recurrent weights W and the input weights U, which `seed` determines."""
        samples = _sample_uniform(self.seed, input_width + 2, self.features)
        permutation = samples[0].argsort()
        signs = np.sign(samples[1])
        W = np.eye(self.features, dtype=samples.dtype)[permutation] * signs
        return self.gain * W, self.scale * samples[2:] / input_width**0.5

    def __call__(self, G: Operator, h: NodeFeatures) -> jax.Array:
        W, U = self.generate_weights(h.shape[1])
        solution = solve(
            G, W, h @ U, activation=tanh, solver=Picard(), tol=1e-3, check_pairing=False
        )
        return record_solution(self, solution)


class ReservoirStack(Block):
    features: int
    layer_count: int
    gain: float
    scale: float
    operator: View = Adjacency(self_loops=False)

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        for index in range(self.layer_count):
            name = site.create_child(index).named("layer")
            layer = Reservoir(self.features, index, self.gain, self.scale, name=name)
            h = site.record_hidden_state(layer(site.structure[self.operator], h))
        return cast(jax.Array, h)


@register_stored_class("FDGNN")
class FDGNN(GraphModel):
    """Gallicchio and Micheli 2020: stacked equilibria with random weights, and a trained head.

    The head is linear in tanh of a random projection of the last layer's sum. The paper has no
    public code. This implementation uses the normalized adjacency, so that the same W is stable on
    any graph, and trains the head by Adam with an L2 penalty instead of ridge regression.

    Attributes:
        gain: the spectral norm of W, in [0, 1).
        scale: the scale of the input weights.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> FDGNN(out_features=2).init_with_output(jax.random.key(0), path)[0].globals.shape
    (1, 2)
    """

    hidden: int = 50
    layers: int = 3
    dropout: float = 0.0
    readout: Readout | None = "sum"
    gain: float = 0.7
    scale: float = 3.0

    @property
    def body(self) -> Block:
        if not 0 <= self.gain < 1:
            raise ValueError(f"gain is {self.gain}; it must be at least 0 and below 1.")
        return ReservoirStack(self.hidden, self.layers, self.gain, self.scale)

    @nn.nowrap
    def apply_graph_head(self, pooled: jax.Array, site: Site) -> jax.Array:
        projection = _sample_uniform(self.layers, self.hidden, 2 * self.hidden)
        hidden = jnp.tanh(pooled @ (projection / np.linalg.norm(projection, 2)))
        return self.apply_output_layer(hidden, site)
