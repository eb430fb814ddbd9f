"""Linear algebra on weight matrices that uses only matrix products.

LAPACK's threads busy-wait after each call, which takes half of a small CPU from the next solve.
Matrix products are also more efficient than factorizations on accelerators.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from migraph.utils.arrays import matmul

MAX_SQUARINGS = 30
POWER_ITERATIONS = 6


def compute_scale_divisor(max_magnitude: jax.Array) -> jax.Array:
    """Return a divisor that scales values up to `max_magnitude` so that squaring them is safe."""
    limit = jnp.finfo(max_magnitude.dtype).max ** 0.8
    # XLA may square a constant divisor separately, which gives 0 · ∞ if the divisor is too small.
    return jnp.where(max_magnitude == 0, 1, jnp.clip(max_magnitude, 1 / limit, limit))


@jax.custom_jvp
@jax.jit
def invert_shifted_skew(skew: jax.Array) -> jax.Array:
    """Return (I + S)⁻¹ for the skew-symmetric S = `skew`, by Newton–Schulz iteration."""
    identity = jnp.eye(len(skew), dtype=skew.dtype)
    # The eigenvalues of (I + S)(I − S) are between 1 and this bound.
    eigenvalue_bound = 1 + _compute_infinity_norm(matmul(skew, skew))
    initial_inverse = (identity - skew) * (2 / (1 + eigenvalue_bound))
    # Each iteration squares the error, and the target error is the machine epsilon.
    log_precision = -np.log(jnp.finfo(skew.dtype).eps)
    required_steps = jnp.log2(log_precision / jnp.log1p(2 / (eigenvalue_bound - 1)))
    step_count = jnp.clip(required_steps + 2, 1, 128).astype(int)

    def refine_inverse(_: int, x: jax.Array) -> jax.Array:
        return x + matmul(x, identity - x - matmul(skew, x))

    return lax.fori_loop(0, step_count, refine_inverse, initial_inverse)


@invert_shifted_skew.defjvp
def _compute_inverse_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (skew_tangent,) = tangents
    inverse = invert_shifted_skew(*primals)
    return inverse, -matmul(inverse, matmul(skew_tangent, inverse))


class _SquaringState(NamedTuple):
    normalized_power: jax.Array
    upper_bound: jax.Array
    last_norm: jax.Array
    squaring_count: jax.Array


def bound_spectral_radius(matrix: jax.Array, limit: jax.Array | float = 1.0) -> jax.Array:
    """Return an upper bound on the spectral radius that resolves its distance from `limit`.

    The bound is ‖Aᵏ‖^(1/k), by repeated squaring. `matrix` must be symmetric or non-negative, so
    that rounding errors do not invalidate the bound.
    """

    def is_unresolved(state: _SquaringState) -> jax.Array:
        power, upper_bound, last_norm, squaring_count = state
        # For these matrices, the spectral radius is at least the largest diagonal entry.
        max_diagonal = jnp.abs(jnp.diagonal(power)).max(initial=0)
        lower_bound = upper_bound * max_diagonal ** (0.5**squaring_count)
        is_tight = upper_bound - lower_bound <= (limit - upper_bound) / 2
        is_resolved = is_tight | (lower_bound >= limit)
        return ~is_resolved & (last_norm > 0) & (squaring_count < MAX_SQUARINGS)

    def square_matrix(state: _SquaringState) -> _SquaringState:
        power = matmul(state.normalized_power, state.normalized_power)
        norm = _compute_infinity_norm(power)
        return _SquaringState(
            normalized_power=power / compute_scale_divisor(norm),
            upper_bound=state.upper_bound * norm ** (0.5 ** (state.squaring_count + 1)),
            last_norm=norm,
            squaring_count=state.squaring_count + 1,
        )

    norm = _compute_infinity_norm(matrix)
    initial_state = _SquaringState(
        matrix / compute_scale_divisor(norm), norm, norm, jnp.zeros_like(norm)
    )
    return lax.while_loop(is_unresolved, square_matrix, initial_state).upper_bound


def estimate_spectral_norms(matrices: jax.Array) -> jax.Array:
    """Estimate the 2-norm of each of the stacked `matrices` by power iteration.

    Each estimate is a lower bound, typically within a few percent.
    """
    divisors = compute_scale_divisor(jnp.abs(matrices).max((1, 2), keepdims=True, initial=0))
    matrices = matrices * (1 / divisors)
    frobenius_norms = jnp.sqrt((matrices * matrices).sum((1, 2), keepdims=True))
    matrices = matrices / jnp.maximum(frobenius_norms, 1)
    # The norms are now in [width^-½, 1], so iterates that start at 1e12 need no normalization.
    shape = len(matrices), 4, matrices.shape[1]
    initial = jnp.asarray(1e12 * np.random.default_rng(0).standard_normal(shape), matrices.dtype)

    def run_iteration(_: int, iterates: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        _previous, current = iterates
        return current, matmul(matmul(current, matrices), matrices.mT)

    # Unrolling saves kernel launches on an accelerator, but only adds compile time on a CPU.
    run_loop = partial(lax.fori_loop, 0, POWER_ITERATIONS, run_iteration, (initial, initial))
    previous, current = lax.platform_dependent(cpu=run_loop, default=partial(run_loop, unroll=True))
    tiny = jnp.finfo(matrices.dtype).tiny
    growth = (current * current).sum((1, 2)) / ((previous * previous).sum((1, 2)) + tiny)
    return (divisors * jnp.maximum(frobenius_norms, 1)).ravel() * growth**0.25


def _compute_infinity_norm(matrix: jax.Array) -> jax.Array:
    return jnp.abs(matrix).sum(1).max(initial=0)
