"""Implicit baseline models."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
from flax import linen as nn
from jraph import GraphsTuple

from migraph import operators
from migraph.activations import Activation, identity, tanh
from migraph.nn.block import Block, Site
from migraph.nn.blocks import Embedded
from migraph.nn.control import Control
from migraph.nn.implicit import get_adjoint_probe, get_initial_value, record_solution
from migraph.nn.layers import NodeFeatures, normalize_rows
from migraph.nn.models.mignn import (
    ImplicitModel,
    create_equilibrium,
    create_injection,
    stack_layers,
)
from migraph.nn.parametrizations import Gram, Projected
from migraph.nn.views import Adjacency, Structure, View
from migraph.operators.incidence import Incidence
from migraph.solvers import Auto, Picard, Solution, Solver, fixed_point
from migraph.sparse import Matrix
from migraph.utils.arrays import get_default_float_dtype, is_traced, matmul
from migraph.utils.serialization import register_stored_class

__all__ = ["EIGNN", "GIND", "IGNN"]

# Above this node count, dense products with the eigenvectors are slower than iterating.
MAX_CLOSED_FORM_NODES = 1000


@register_stored_class("IGNN")
class IGNN(ImplicitModel):
    """Gu et al. 2020: a projected W on the normalized adjacency, solved by Picard iteration.

    Attributes:
        kappa: the norm bound, as in `weights.project`.
        self_loops: whether to add a self loop of weight 1 to each node that has none.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> IGNN(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    solver: Solver = Picard()
    propagate_input: bool = True
    kappa: float = 0.95
    self_loops: bool = True

    @property
    def body(self) -> Block:
        layer = create_equilibrium(self, Projected(self.kappa), Adjacency(self.self_loops))
        return stack_layers(self, layer)


@dataclass(frozen=True)
class Eigenbasis(View):
    """The operator of `view`, diagonalized where possible.

    That requires a single undirected graph of at most `MAX_CLOSED_FORM_NODES` nodes.
    """

    view: View

    def build(self, graph: GraphsTuple) -> operators.Operator:
        G = self.view.build(graph)
        if G.size > MAX_CLOSED_FORM_NODES or len(graph.n_node) != 1 or is_traced(G):
            return G
        return operators.diagonalized(G) if G.symmetric else G


class DenseIdentity(Block):
    """The identity map, which converts sparse features to a dense array."""

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        return h @ jnp.eye(h.shape[1]) if isinstance(h, Matrix) else cast(jax.Array, h)


@register_stored_class("EIGNN")
class EIGNN(ImplicitModel):
    """Liu et al. 2021: the linear equilibrium Z = G Z W + B, with a symmetric W.

    With the default `solver`, a small undirected graph is solved in closed form.

    Attributes:
        gamma: see `weights.gram`.
        encode: whether to inject B = X Ω. With False, B = X as published, so W is as wide as X.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> EIGNN(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    activation: Activation = identity
    control: Control = "none"
    normalize: bool = True
    gamma: float = 0.8
    encode: bool = True
    self_loops: bool = True

    @property
    def body(self) -> Block:
        if not self.encode and (self.control != "none" or self.propagate_input):
            raise ValueError("encode=False requires control='none' and propagate_input=False.")
        G: View = Adjacency(self.self_loops)
        if self.activation == identity and self.solver == Auto():
            G = Eigenbasis(G)
        B = None if self.encode else DenseIdentity()
        return stack_layers(self, create_equilibrium(self, Gram(self.gamma), G, B))


@dataclass(frozen=True)
class IncidenceMatrix(View):
    def build(self, graph: GraphsTuple) -> Incidence:
        return operators.incidence(graph)


class GINDLayer(Block):
    """One layer of GIND. Its solve runs in a submodule, which scopes its report and probe."""

    injection: Block
    activation: Activation
    solve_fixed_point: Callable[..., Solution]
    normalize: bool
    incidence: View = IncidenceMatrix()

    def build(self, h: jax.Array, site: Site) -> jax.Array:
        submodule = self.clone(parent=site.module, name=site.named("layer"))
        z = submodule.solve_equilibrium(h, site.structure)
        if self.normalize:
            z = normalize_rows(z)
        return nn.relu(h + jnp.asarray(site.structure[self.incidence].scale, h.dtype)[:, None] * z)

    @nn.compact
    def solve_equilibrium(self, h: jax.Array, structure: Structure) -> jax.Array:
        D = structure[self.incidence].differences
        width = h.shape[1]
        K = self.param("K", nn.initializers.orthogonal(), (width, width), get_default_float_dtype())
        edge_inputs = D @ self.injection.build(h, Site(self, structure, train=False))

        def update_state(z: jax.Array, _: None) -> jax.Array:
            return -matmul(D.T @ self.activation(D @ matmul(z, K) + edge_inputs), K.T)

        z0 = get_initial_value(self)
        if z0 is None:
            z0 = jnp.zeros_like(h)
        solution = self.solve_fixed_point(
            update_state, z0, probe=get_adjoint_probe(self), graphs=structure.graphs
        )
        return record_solution(self, solution)


@register_stored_class("GIND")
class GIND(ImplicitModel):
    """Chen et al. 2022: Z = −Ĝᵀ tanh(Ĝ (Z K + H Ω)) Kᵀ, and H′ = ReLU(H + (2D̃)^-½ Z).

    The right-hand side is the negative gradient of a convex function, so Z is unique for any K.
    It is solved to tolerance, whereas the published code runs a few damped, normalized steps.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> GIND(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    activation: Activation = tanh
    control: Control = "none"

    @property
    def body(self) -> Block:
        solve = partial(fixed_point, solver=self.solver, tol=self.tol, max_steps=self.max_steps)
        block = GINDLayer(
            create_injection(self, Adjacency()), self.activation, solve, self.normalize
        )
        return Embedded(self.hidden, stack_layers(self, block))
