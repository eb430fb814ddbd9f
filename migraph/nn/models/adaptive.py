"""The default node models: a deep residual stack of equilibria, and automatic model selection."""

import math
from dataclasses import fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jraph import GraphsTuple

from migraph import weights
from migraph.activations import Activation
from migraph.graphs import longest_distance
from migraph.graphs.accessors import get_edge_features
from migraph.nn.block import Block, Site
from migraph.nn.edges import Weighted
from migraph.nn.implicit import ImplicitLayer
from migraph.nn.layers import Linear, NodeFeatures
from migraph.nn.model import GraphModel
from migraph.nn.models.deep import scan_layers
from migraph.nn.models.mignn import MIGNN_Gated
from migraph.nn.parameter_labels import create_no_decay_param, exclude_from_weight_decay
from migraph.nn.parametrizations import WeightFamily
from migraph.nn.views import Adjacency, Degrees, View
from migraph.solvers import Auto, Picard, Solver
from migraph.solvers.well_posedness import WeightCondition
from migraph.sparse import Matrix
from migraph.utils.arrays import Scalar
from migraph.utils.serialization import register_stored_class

__all__ = ["Adaptive", "MIGNN_Deep"]

FIRST_LAYER_REACH = 1.3
BIN_COUNT = 8  # per column of the piecewise-linear encoding
MAX_NARROW_FEATURE_COUNT = 64
MAX_SHORT_DIAMETER = 30  # hops
UNFORWARDED_FIELDS = "parent", "labels_near"


class BoundedCayley(WeightFamily):
    """Like `Cayley`, but `reach` may be traced, and training changes it by at most a factor e²."""

    condition = WeightCondition.CONTRACTIVE
    reach: Scalar = 2.0

    @nn.compact
    def __call__(self, width: int) -> jax.Array:
        initial_gamma = jnp.log(self.reach - 1)
        gamma = initial_gamma + 2 * jnp.tanh(create_no_decay_param(self, "gamma", 0.0, ()) / 2)
        return weights.cayley(self._create_matrix_param("C", width, 0.4) / self.reach, gamma)


class PiecewiseLinearEncoder(Block):
    """A linear layer on the features and on a piecewise-linear encoding of `columns`.

    The encoding is a continuous analogue of a decision tree's thresholds. It requires dense input.
    """

    features: int
    columns: tuple[int, ...]

    def build(self, h: jax.Array, site: Site) -> jax.Array:
        for name in "input", "ramps":
            exclude_from_weight_decay(site.module, site.named(name))
        linear = Linear(self.features, name=site.named("input"))(h)
        if not self.columns:
            return linear
        offsets = h[:, np.array(self.columns), None] - jnp.linspace(-2, 2, BIN_COUNT)
        encoding = jnp.clip(offsets * (BIN_COUNT / 2), -1, 1).reshape(len(h), -1)
        encoding = encoding * math.sqrt(2 / BIN_COUNT)
        return linear + Linear(self.features, use_bias=False, name=site.named("ramps"))(encoding)


class ResidualStack(Block):
    """Layers H′ = H + MLP([U, G Z]), where U = LayerNorm(H) and Z is the equilibrium for B = U Ω.

    The propagation length increases with depth up to `reach`. All layers share one compiled solve.
    """

    encoder: Block
    layer_count: int
    reach: float
    dropout: float
    layer: ImplicitLayer
    operator: View = Adjacency(self_loops=False)
    degrees: View = Degrees()

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        G = site.structure[self.operator]
        # D^-½ G D^½ is the mean aggregation, so this scaling lets the solve use the symmetric G.
        sqrt_degrees = jnp.sqrt(jnp.maximum(site.structure[self.degrees].values, 0.01))[:, None]

        def apply_layer(h: jax.Array, depth: jax.Array, layer_site: Site) -> jax.Array:
            relative_depth = (depth - 1) / (self.layer_count - 1) if self.layer_count > 1 else 1.0
            reach = FIRST_LAYER_REACH * (self.reach / FIRST_LAYER_REACH) ** (relative_depth**2)
            width = h.shape[1]
            u = nn.LayerNorm(name="norm")(h)
            weight = BoundedCayley(reach, parent=None)
            layer = self.layer.clone(weight=weight, parent=layer_site.module, name="layer")
            z = layer(G, sqrt_degrees * Linear(width, name="injection")(u))
            aggregated = (G @ z) * (1.5 / (sqrt_degrees * jnp.sqrt(reach)))
            self_term = Linear(width, name="own")(u)
            neighbour_term = Linear(width, use_bias=False, name="around")(aggregated)
            hidden = layer_site.apply_dropout(nn.relu(self_term + neighbour_term), self.dropout)
            return h + Linear(width, name="update")(hidden)

        h = scan_layers(apply_layer, self.encoder.build(h, site), self.layer_count, site)
        exclude_from_weight_decay(site.module, site.named("norm"))
        return site.record_hidden_state(nn.LayerNorm(name=site.named("norm"))(h))


@register_stored_class("MIGNN_Deep")
class MIGNN_Deep(GraphModel):
    """A residual stack of equilibria with increasing propagation length, for dense node features.

    Attributes:
        reach: the initial propagation length of the last layer. The first layer's is 1.3 hops.
        ramps: the indices of the feature columns that also get a piecewise-linear encoding.
        learned_weights: whether to learn edge weights from `graph.edges["features"]`.
        activation: σ.
        solver: the solver for the forward and adjoint equations.
        tol: the relative residual at which a solve stops. A larger value is faster.
        max_steps: the iteration limit, after which a solve fails.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> MIGNN_Deep(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    uses_engineered_features = True

    hidden: int = 32
    layers: int = 3
    dropout: float = 0.2
    input_dropout: float | None = 0.0
    reach: float = 3.0
    ramps: tuple[int, ...] = ()
    learned_weights: bool = False
    activation: Activation = ImplicitLayer.activation
    solver: Solver = Picard()
    tol: float = 1e-2
    max_steps: int = 10_000

    @property
    def body(self) -> Block:
        if not 1 < self.reach < math.inf:
            raise ValueError(f"reach is {self.reach}; it must be finite and greater than 1.")
        layer = ImplicitLayer(
            BoundedCayley(parent=None), self.activation, self.solver, self.tol, self.max_steps
        )
        encoder = PiecewiseLinearEncoder(self.hidden, self.ramps)
        stack = ResidualStack(encoder, self.layers, self.reach, self.dropout, layer)
        return Weighted(stack) if self.learned_weights else stack


@register_stored_class("Adaptive")
class Adaptive(GraphModel):
    """The default node model, which `adapted_to` resolves to a concrete model.

    It selects `MIGNN_Gated` for sparse features, such as bags of words, and `MIGNN_Deep` for dense
    features. Each field that is not None overrides the selected model's value.

    Attributes:
        hidden: the width of the hidden states.
        layers: the number of equilibria.
        dropout: the dropout rate on hidden states.
        reach: the initial propagation length of the last equilibrium, in hops.
        learned_weights: whether to learn edge weights from the edge features.
        activation: σ.
        solver: the solver for the forward and adjoint equations.
        tol: the relative residual at which a solve stops. A larger value is faster.
        max_steps: the iteration limit, after which a solve fails.
        labels_near: whether the inputs include observed labels. `fit` sets it.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> type(Adaptive().adapted_to(path)).__name__
    'MIGNN_Deep'
    """

    uses_engineered_features = True

    hidden: int | None = None  # type: ignore[assignment]
    layers: int | None = None  # type: ignore[assignment]
    dropout: float | None = None  # type: ignore[assignment]
    reach: float | None = None
    learned_weights: bool | None = None
    labels_near: bool = False
    activation: Activation = ImplicitLayer.activation
    solver: Solver | None = None
    tol: float | None = None
    max_steps: int = 10_000

    @property
    def body(self) -> Block:
        raise ValueError("Adaptive has no layers. Call adapted_to(graph) to select a model.")

    @nn.nowrap
    def adapted_to(self, graph: GraphsTuple) -> GraphModel:
        model: GraphModel
        if isinstance(graph.nodes, Matrix):
            model = MIGNN_Gated(input_dropout=0.4, solver=Picard(), tol=1e-2)
        elif graph.nodes.shape[1] > MAX_NARROW_FEATURE_COUNT:
            model = MIGNN_Deep(hidden=64, dropout=0.3, input_dropout=0.1)
        else:
            model = _select_for_narrow_features(graph, self.labels_near)
        overrides: dict[str, Any] = {"learned_weights": get_edge_features(graph) is not None}
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name not in UNFORWARDED_FIELDS and value is not None:
                overrides[field.name] = value
        return model.clone(**overrides)


def _select_for_narrow_features(graph: GraphsTuple, has_label_inputs: bool) -> MIGNN_Deep:
    """Return the model for a graph with at most `MAX_NARROW_FEATURE_COUNT` dense features."""
    row_stride = 1 + len(graph.nodes) // 10_000
    columns = np.asarray(graph.nodes)[::row_stride].T
    continuous_columns = tuple(
        index
        for index, values in enumerate(columns)
        if len(np.unique(values)) > BIN_COUNT and values.std() > 0.5
    )
    model = MIGNN_Deep(ramps=continuous_columns)
    # A single column is the degree feature of a graph that has no other features.
    if len(columns) == 1 or longest_distance(graph) <= MAX_SHORT_DIAMETER:
        return model
    # With label inputs, many short-range layers score best. Without, long range is required.
    if has_label_inputs:
        return model.clone(layers=5, reach=1.5, dropout=0.1)
    return model.clone(reach=64.0, solver=Auto())
