"""A small symmetric operator together with its eigenvectors."""

import jax
import jax.numpy as jnp
from jax import lax

from migraph.operators.algebra import Operator, OperatorProperties
from migraph.sparse.layout import Layout
from migraph.utils.arrays import AnyArray, is_traced

MAX_DENSE_NODES = 10_000


class Diagonalized(Operator):
    """G = eigenvectors · diag(eigenvalues) · eigenvectorsᵀ. Products and gradients stay sparse."""

    operator: Operator
    eigenvalues: jax.Array
    eigenvectors: jax.Array

    def apply(self, z: jax.Array) -> jax.Array:
        return self.operator.apply(z)

    @property
    def T(self) -> Operator:
        return self.replace(operator=self.operator.T)

    @property
    def properties(self) -> OperatorProperties:
        return self.operator.properties

    def with_weights(self, weights: AnyArray, symmetric: bool = False) -> Operator:
        return self.operator.with_weights(weights, symmetric)

    def shard(self, layout: Layout) -> Operator:
        return self.operator.shard(layout)


def diagonalized(G: Operator) -> Diagonalized:
    """Return G with its eigenbasis cached, so that exact resolvents do not recompute it.

    Args:
        G: a symmetric operator on up to 10,000 nodes.

    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> float(diagonalized(mg.operators.half_laplacian(pair)).eigenvalues.max().round(3))
    1.0
    """
    if isinstance(G, Diagonalized):
        return G
    check_diagonalizable(G)
    eigenvalues, eigenvectors = jnp.linalg.eigh(lax.stop_gradient(G.to_dense()))
    return Diagonalized(
        G, jnp.where(G.is_numerically_symmetric(), eigenvalues, jnp.nan), eigenvectors
    )


def check_diagonalizable(G: Operator) -> None:
    if G.size > MAX_DENSE_NODES:
        raise ValueError(
            f"Diagonalising G requires a dense matrix, and is limited to {MAX_DENSE_NODES:,} "
            f"nodes; this graph has {G.size:,}. Set neumann to an integer, or use solvers.Auto()."
        )
    symmetric = G.is_numerically_symmetric()
    if not is_traced(symmetric) and not symmetric:
        raise ValueError(
            "G is not symmetric, so it cannot be diagonalised. Call to_undirected on "
            "the graph, set neumann to an integer, or use solvers.Auto()."
        )
