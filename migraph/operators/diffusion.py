"""Diffusion over several hops, applied without forming a power of A."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jraph import GraphsTuple

from migraph.graphs import Edges
from migraph.operators.adjacency import SparseOperator, normalized_adjacency
from migraph.operators.algebra import Operator, OperatorProperties, Spectrum
from migraph.sparse import SparseMatrix
from migraph.sparse.layout import Layout
from migraph.utils.arrays import AnyArray, compute_inverse_sqrt, is_traced
from migraph.utils.pytree import define_static_field

# Walk counts are rescaled to be centred on 1, so float32 represents this many with a margin.
MAX_WALKS = 1e50


class Diffusion(Operator):
    adjacency: SparseOperator
    receiver_scale: jax.Array
    sender_scale: jax.Array
    order: int = define_static_field()

    @classmethod
    def create(cls, adjacency: SparseOperator, order: int) -> "Diffusion":
        receiver_scale = _compute_walk_scale(adjacency.matrix, order)
        sender_scale = (
            receiver_scale
            if adjacency.symmetric
            else _compute_walk_scale(adjacency.matrix.T, order)
        )
        if (
            not is_traced(receiver_scale, sender_scale)
            and jnp.isnan(receiver_scale + sender_scale).any()
        ):
            raise ValueError(
                f"Diffusion of order {order} counts more than {MAX_WALKS:.0e} walks from one node "
                "of this graph, which is the limit. Decrease `order`."
            )
        return cls(adjacency, receiver_scale, sender_scale, order)

    def apply(self, z: jax.Array) -> jax.Array:
        walks = _sum_walks(self.adjacency.matrix, self.sender_scale.astype(z.dtype) * z, self.order)
        return self.receiver_scale.astype(z.dtype) * walks

    @property
    def T(self) -> Operator:
        return Diffusion(self.adjacency.T, self.sender_scale, self.receiver_scale, self.order)

    @property
    def properties(self) -> OperatorProperties:
        return self.adjacency.properties._replace(spectrum=Spectrum(0.0, 1.0))

    def with_weights(self, weights: AnyArray, symmetric: bool = False) -> Operator:
        return self.create(self.adjacency.with_weights(weights, symmetric), self.order)

    def shard(self, layout: Layout) -> Operator:
        receiver_scale, sender_scale = map(layout.split, (self.receiver_scale, self.sender_scale))
        return Diffusion(self.adjacency.shard(layout), receiver_scale, sender_scale, self.order)


def diffusion(graph: GraphsTuple, order: int, self_loops: bool = False) -> Operator:
    """Return D^-½ (A + … + A^order) D^-½, with ‖G‖₂ ≤ 1.

    One product costs `order` sparse products. D holds the row sums of the power sum on the
    left, and its column sums on the right. These are walk counts, and may be at most 1e50.

    It is the diffusion convolution of Baker et al. 2023.

    Args:
        graph: a GraphsTuple, which may be a batch.
        order: the maximum number of hops.
        self_loops: first add a self loop of weight 1 to each node that has none.

    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> diffusion(pair, 2, self_loops=False).to_dense().round(3).tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order is {order!r}; it must be an integer of at least 1.")
    if order == 1:
        return normalized_adjacency(graph, self_loops)
    compute_entries = Edges.add_self_loops if self_loops else _return_edges_unchanged
    unbounded = Spectrum(0.0, jnp.inf)
    return Diffusion.create(
        SparseOperator.create(graph, compute_entries, unbounded, sweep=False), order
    )


def _return_edges_unchanged(edges: Edges) -> Edges:
    return edges


def _sum_walks(adjacency: SparseMatrix, x: jax.Array, order: int) -> jax.Array:
    """Return (A + … + A^order) x by Horner's rule."""
    return lax.fori_loop(1, order, lambda _, total: adjacency @ (x + total), adjacency @ x)


@partial(jax.jit, static_argnames="order")
def _compute_walk_scale(adjacency: SparseMatrix, order: int) -> jax.Array:
    """Return the inverse square roots of the row sums of A + … + A^order; NaN past `MAX_WALKS`."""
    ones = jnp.ones((adjacency.shape[0], 1))
    min_scale = MAX_WALKS**-0.5
    max_sum = lax.stop_gradient(_sum_walks(adjacency, min_scale * ones, order)).max(
        initial=min_scale
    )
    start_value = jnp.sqrt(min_scale) / jnp.sqrt(max_sum)
    # Dividing by the constant sums keeps the derivative of the root, x^-1.5, from overflowing.
    sums = _sum_walks(adjacency, start_value * ones, order)
    constant_sums = lax.stop_gradient(jnp.where(sums == 0, 1, sums))
    scale = (
        jnp.sqrt(start_value)
        * compute_inverse_sqrt(constant_sums)
        * compute_inverse_sqrt(sums * (1 / constant_sums))
    )
    return jnp.where(max_sum <= 1 / min_scale, scale, jnp.nan)
