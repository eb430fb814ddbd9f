"""The second eigenvalue of G, and the bound that it gives on the contraction of a layer."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jraph import GraphsTuple

from migraph.smoothness.eigenspace import Eigenspace, eigenspace
from migraph.utils.arrays import AnyArray, compute_inverse_sqrt, compute_safe_sqrt, matmul


def second_eigenvalue(graph: GraphsTuple | Eigenspace, *, steps: int = 400) -> jax.Array:
    """Return λ, the largest eigenvalue magnitude of G outside M, over all graphs of a batch.

    Lanczos iteration converges from below, to rounding error if λ is well separated, and
    to about 1 / steps² otherwise.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        steps: the number of Lanczos steps.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> round(float(second_eigenvalue(path)), 3)
    0.5
    """
    if steps < 1:
        raise ValueError(f"steps is {steps}; it must be at least 1.")
    M = eigenspace(graph)
    return _compute_second_eigenvalue(M, min(steps, len(M.basis) + 20))


def layer_bound(graph: GraphsTuple | Eigenspace, W: AnyArray) -> jax.Array:
    """Return s · λ, with s the largest singular value of W, or of each W in a stack.

    A layer σ(G H W) with ReLU or leaky ReLU multiplies the distance to M, and the square root of
    the Dirichlet energy, by at most this.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        W: a layer's weights, or a stack of them.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> round(float(layer_bound(path, 3 * np.eye(2))), 3)
    1.5
    """
    return jnp.linalg.norm(jnp.asarray(W), ord=2, axis=(-2, -1)) * second_eigenvalue(graph)


@partial(jax.jit, static_argnames="steps")
def _compute_second_eigenvalue(M: Eigenspace, steps: int) -> jax.Array:
    scale = compute_inverse_sqrt(M.degrees)
    values = scale[M.senders] * M.weights * scale[M.receivers]
    size = len(M.basis)
    constant_values, constant_M = lax.stop_gradient((values, M))
    eps = jnp.finfo(values.dtype).eps

    def apply_adjacency(values: jax.Array, vector: jax.Array) -> jax.Array:
        # For a single column this is faster than the CSR kernel, and needs no sorting.
        return jax.ops.segment_sum(values * vector[M.senders], M.receivers, size)

    def run_lanczos_step(state: tuple, weight: jax.Array) -> tuple[tuple, tuple]:
        previous, vector, off_diagonal, total = state
        next_vector = apply_adjacency(constant_values, vector) - off_diagonal * previous
        diagonal = (next_vector * vector).sum()
        next_vector = constant_M.reject(next_vector - diagonal * vector)
        off_diagonal = compute_safe_sqrt((next_vector**2).sum())
        off_diagonal = jnp.where(
            off_diagonal < 10 * eps, 0, off_diagonal
        )  # the Krylov space is exhausted
        next_vector = next_vector * compute_inverse_sqrt(off_diagonal**2)
        return (vector, next_vector, off_diagonal, total + weight * vector), (
            diagonal,
            off_diagonal,
        )

    start_vector = constant_M.reject(np.random.default_rng(0).standard_normal(size))
    start_vector = jnp.where((start_vector**2).sum() < eps, 0, _normalize_vector(start_vector))
    initial_state = (
        0 * start_vector,
        start_vector,
        jnp.zeros((), start_vector.dtype),
        0 * start_vector,
    )
    _, (diagonal, off_diagonal) = lax.scan(
        run_lanczos_step, initial_state, jnp.zeros(steps, start_vector.dtype)
    )
    ritz_values, vectors = jnp.linalg.eigh(
        jnp.diag(diagonal) + jnp.diag(off_diagonal[:-1], 1) + jnp.diag(off_diagonal[:-1], -1)
    )
    extreme = ritz_values[jnp.abs(ritz_values).argmax()]

    # Only the gradient, vᵀ dG v, needs the eigenvector v. A second run builds it without having
    # stored the basis. Rounding makes copies of a converged value, and v is the sum over them.
    is_duplicate = jnp.abs(ritz_values - extreme) <= 100 * eps
    (*_, total), _ = lax.scan(
        run_lanczos_step, initial_state, matmul(vectors, jnp.where(is_duplicate, vectors[0], 0))
    )
    v = _normalize_vector(total)
    quotient = (v * apply_adjacency(values, v)).sum()
    return jnp.abs(extreme + (quotient - lax.stop_gradient(quotient)))


def _normalize_vector(vector: jax.Array) -> jax.Array:
    return vector * compute_inverse_sqrt((vector**2).sum())
