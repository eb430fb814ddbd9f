"""The MIGNN models, each a dataclass of hyperparameters whose `body` composes blocks."""

from typing import Literal, get_args

from flax import linen as nn
from jraph import GraphsTuple

from migraph.activations import Activation, relu
from migraph.graphs import longest_distance, weighted_edges
from migraph.nn.block import Block
from migraph.nn.blocks import Chain, Concatenated, Dense, Embedded, Gated, Residual
from migraph.nn.control import Control
from migraph.nn.edges import Messages, Weighted
from migraph.nn.equilibrium import Counting, Equilibrium, Injection
from migraph.nn.implicit import ImplicitLayer
from migraph.nn.model import GraphModel
from migraph.nn.parametrizations import Cayley, Monotone, Reach, WeightFamily
from migraph.nn.views import Adjacency, HalfLaplacian, Reversed, View
from migraph.solvers import Auto, PeacemanRachford, Solver
from migraph.utils.serialization import register_stored_class

__all__ = ["MIGNN", "MIGNN_NKDP", "ImplicitModel", "MIGNN_Gated", "MIGNN_Mon", "MIGNN_Residual"]

Direction = Literal["forward", "backward", "both"]


class ImplicitModel(GraphModel):
    """The base class of implicit models. Its fields apply to all equilibria of the model.

    Attributes:
        activation: σ.
        solver: the solver for the forward and adjoint equations.
        tol: the relative residual at which a solve stops. A larger value is faster.
        max_steps: the iteration limit, after which a solve fails.
        propagate_input: whether to inject G X Ω, as published, instead of X Ω.
        control: the bias type of the injection: none, a bias vector, or a smoothness control term.
        normalize: whether to scale each node's state to unit norm, which amplifies small states.
    """

    layers: int = 1
    activation: Activation = relu
    solver: Solver = Auto()
    tol: float = 1e-3
    max_steps: int = 1000
    propagate_input: bool = False
    control: Control = "bias"
    normalize: bool = False


def create_injection(model: ImplicitModel, G: View) -> Injection:
    return Injection(model.hidden, model.control, G if model.propagate_input else None)


def create_equilibrium(
    model: ImplicitModel,
    W: WeightFamily,
    G: View,
    B: Block | None = None,
    *,
    truncated: bool = False,
) -> Equilibrium:
    layer = ImplicitLayer(W, model.activation, model.solver, model.tol, model.max_steps, truncated)
    return Equilibrium(B or create_injection(model, G), layer, G, model.normalize)


def stack_layers(model: GraphModel, block: Block) -> Chain:
    return Chain((block,) * model.layers, model.dropout)


def _resolve_reach(model: GraphModel, reach: Reach, graph: GraphsTuple) -> GraphModel:
    """Return `model` with `reach="graph"` replaced by a propagation length that spans `graph`."""
    if reach != "graph":
        return model
    hops = longest_distance(graph) + 1
    if weighted_edges(graph).is_verified_symmetric():
        # Propagation on an undirected graph is diffusive, and decays as exp(−hops · √(2 / reach)).
        hops = max(hops, hops**2 // 32)
    return model.clone(reach=float(max(hops, 2)))


@register_stored_class("MIGNN")
class MIGNN(ImplicitModel):
    """Z = σ(G Z W + X Ω + b), with a scaled rotation W and a diffusion G of the graph.

    It is from Baker, Wang, Hauck and Wang, "Implicit Graph Neural Networks: A Monotone Operator
    Viewpoint" (2023).

    Attributes:
        order: the number of hops per product with G; see `operators.diffusion`.
        self_loops: whether to add self loops. Without them, an acyclic graph is solved exactly.
        reach: the initial propagation length; see `Cayley`. With "graph", `fit` derives it from
            the graph's diameter.

    >>> import jax
    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> MIGNN(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    order: int = 1
    self_loops: bool = True
    reach: Reach = 4.0

    @nn.nowrap
    def adapted_to(self, graph: GraphsTuple) -> GraphModel:
        return _resolve_reach(self, self.reach, graph)

    @property
    def body(self) -> Block:
        G = Adjacency(self.self_loops, self.order)
        return stack_layers(self, create_equilibrium(self, Cayley(self.reach), G))


@register_stored_class("MIGNN_NKDP")
class MIGNN_NKDP(ImplicitModel):
    """Baker et al. 2023: Peaceman–Rachford with K Neumann terms, on a diffusion of order P.

    Attributes:
        solver: specifies K, as in `PeacemanRachford(neumann=K)`.
        order: P.
        self_loops, reach: as for `MIGNN`.
        truncated: whether to use the published truncated series, which solves a different equation.

    >>> import jax
    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> MIGNN_NKDP(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    solver: Solver = PeacemanRachford(neumann=5)
    propagate_input: bool = True
    order: int = 1
    self_loops: bool = False
    reach: Reach = 4.0
    truncated: bool = False

    @nn.nowrap
    def adapted_to(self, graph: GraphsTuple) -> GraphModel:
        return _resolve_reach(self, self.reach, graph)

    @property
    def body(self) -> Block:
        G = Adjacency(self.self_loops, self.order)
        layer = create_equilibrium(self, Cayley(self.reach), G, truncated=self.truncated)
        return stack_layers(self, layer)


@register_stored_class("MIGNN_Mon")
class MIGNN_Mon(ImplicitModel):
    """Baker et al. 2023: a monotone W on the half Laplacian of an undirected graph.

    Attributes:
        m, stiffness: see `Monotone`.

    >>> import jax
    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> MIGNN_Mon(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    m: float = 0.1
    stiffness: float = 8.0

    @property
    def body(self) -> Block:
        layer = create_equilibrium(self, Monotone(self.m, self.stiffness), HalfLaplacian())
        return stack_layers(self, layer)


@register_stored_class("MIGNN_Gated")
class MIGNN_Gated(ImplicitModel):
    """Equilibria and a skip connection in parallel, each scaled by a learned gate.

    If neighbours are uninformative, the gates learn to favour the skip connection.

    Attributes:
        order, self_loops, reach: as for `MIGNN`.
        skip: whether to include the stream X Ω + b, which ignores the edges.
        direction: whether to propagate along the edges, along the reversed edges, or both.
        layer_norm: whether to apply layer normalization to each stream before its ReLU.
        learned_weights: whether to learn edge weights from `graph.edges["features"]`.

    >>> import jax
    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> MIGNN_Gated(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    order: int = 1
    self_loops: bool = False
    reach: Reach = 3.0
    skip: bool = True
    direction: Direction = "forward"
    layer_norm: bool = False
    learned_weights: bool = False

    @nn.nowrap
    def adapted_to(self, graph: GraphsTuple) -> GraphModel:
        return _resolve_reach(self, self.reach, graph)

    @property
    def body(self) -> Block:
        if self.direction not in get_args(Direction):
            raise ValueError(
                f"direction is {self.direction!r}; it must be one of {get_args(Direction)}."
            )
        adjacency = Adjacency(self.self_loops, self.order)
        streams: dict[str, Block] = {
            direction: create_equilibrium(self, Cayley(self.reach), G)
            for direction, G in (("forward", adjacency), ("backward", Reversed(adjacency)))
            if self.direction in (direction, "both")
        }
        if self.skip:
            streams[""] = Dense(self.hidden, prefix="own")
        gated = Gated(tuple(streams.values()), self.layer_norm, labels=tuple(streams))
        body = stack_layers(self, gated)
        return Weighted(body) if self.learned_weights else body


@register_stored_class("MIGNN_Residual")
class MIGNN_Residual(ImplicitModel):
    """H′ = H + ReLU([Z, H] Θ), where Z's injection is LayerNorm(H Ω + A H Ω′). For graph tasks.

    The output is the concatenation of the states of all layers.

    Attributes:
        order, self_loops, reach: as for `MIGNN`.
        edge_features: whether to replace A H Ω′ by messages that use `graph.edges["features"]`.
            With None, `fit` enables this if the graph has edge features.

    >>> import jax
    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> MIGNN_Residual(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    layers: int = 3
    order: int = 1
    self_loops: bool = False
    reach: Reach = 1.3
    edge_features: bool | None = False

    @nn.nowrap
    def adapted_to(self, graph: GraphsTuple) -> GraphModel:
        return _resolve_reach(self, self.reach, graph)

    @property
    def body(self) -> Block:
        G = Adjacency(self.self_loops, self.order)
        aggregation_class = Messages if self.edge_features else Counting
        injection = aggregation_class(create_injection(self, G))
        equilibrium = create_equilibrium(self, Cayley(self.reach), G, injection)
        block = Residual(equilibrium, 0.0 if self.readout else self.dropout)
        return Embedded(self.hidden, Concatenated((block,) * self.layers))
