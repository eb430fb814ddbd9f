"""Sufficient conditions for a unique solution of Z = σ(G Z W + B), and the error bounds of each."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from migraph.operators import Operator
from migraph.utils.arrays import Scalar, is_traced, matmul
from migraph.utils.linalg import bound_spectral_radius

BOUND_TOLERANCE = 1e-6  # Lets a combination such as 0.3 G + 0.7 H count as bounded by 1.


class WeightCondition(Enum):
    """A condition that every W of a parametrization meets, so that G is checked only once."""

    NONE = "no condition"
    CONTRACTIVE = "‖W‖ < 1, or the Perron root of |W| is below 1"
    MONOTONE = "the symmetric part of W has eigenvalues below 1"


class _SpectrumBounds(NamedTuple):
    min_eigenvalue: jax.Array
    max_eigenvalue: jax.Array
    norm: jax.Array


def is_parametrization_well_posed(condition: WeightCondition, G: Operator) -> bool:
    """Return whether every W that meets `condition` gives a unique fixed point with `G`.

    False means that `condition` does not decide this or that `G` is traced, so each solve must
    check its W.

    Raises:
        ValueError: if `G` violates the requirements of `condition`.
    """
    if G.schedule is not None:
        return True
    if condition is WeightCondition.NONE or is_traced(G.spectrum):
        return False
    if condition is WeightCondition.CONTRACTIVE:
        if G.spectrum.norm_bound > 1 + BOUND_TOLERANCE:
            raise ValueError(
                "This weight parametrization requires ‖G‖ ≤ 1, but the norm bound of G is "
                f"{G.spectrum.norm_bound:.3g}. Divide G by that bound."
            )
        return True
    if G.spectrum.low < -BOUND_TOLERANCE or G.spectrum.high > 1 + BOUND_TOLERANCE:
        raise ValueError(
            "A monotone weight requires the eigenvalues of G to lie in [0, 1], but their bounds "
            f"are [{G.spectrum.low:.3g}, {G.spectrum.high:.3g}]. Use operators.half_laplacian."
        )
    is_symmetric = G.is_numerically_symmetric()
    if not is_traced(is_symmetric) and not is_symmetric:
        raise ValueError(
            "A monotone weight requires a symmetric G. Call to_undirected on the graph."
        )
    return not is_traced(is_symmetric)


def is_well_posed(G: Operator, W: jax.Array) -> jax.Array:
    """Return whether `G` and `W` meet a sufficient condition for a unique fixed point.

    The conditions are an acyclic graph, ‖G‖‖W‖ < 1, strong monotonicity, and a Perron root below 1.
    Both arguments may be traced.
    """
    if G.schedule is not None:
        return jnp.array(True)
    is_contraction = compute_lipschitz_bound(W, G.spectrum.norm_bound) < 1
    return lax.cond(
        is_contraction,
        lambda: is_contraction,
        lambda: (_compute_symmetric_part_bound(G, W) < 1) | has_small_perron_root(G, W),
    )


def has_small_perron_root(G: Operator, W: jax.Array) -> jax.Array:
    """Return whether the Perron root of ‖G‖ |W| is below 1, so Picard converges for any ‖W‖."""
    return bound_spectral_radius(_get_spectrum_bounds(G, W).norm * jnp.abs(W)) < 1


def compute_error_bound(G: Operator, W: jax.Array, residual: jax.Array) -> jax.Array:
    """Return a bound on ‖Z − Z*‖ / ‖Z‖ for `residual` = ‖R‖ / ‖Z‖, from the first condition met.

    If I − G ⊗ W is monotone with margin m, the error is at most (1 + ‖G‖‖W‖ / m) ‖R‖. A
    contraction has the margin 1 − ‖G‖‖W‖.
    """
    rounding_error = 8 * jnp.finfo(W.dtype).eps
    lipschitz = (1 + rounding_error) * compute_lipschitz_bound(W, G.spectrum.norm_bound)

    def compute_margin_factor(
        symmetric_part_bound: jax.Array, fallback: Callable[[], jax.Array]
    ) -> jax.Array:
        margin = 1 - symmetric_part_bound - rounding_error * lipschitz
        return lax.cond(margin > 0, lambda: 1 + lipschitz / margin, fallback)

    def compute_monotone_factor() -> jax.Array:
        return compute_margin_factor(_compute_symmetric_part_bound(G, W), compute_perron_factor)

    def compute_perron_factor() -> jax.Array:
        # The column norms e of the error and r of the residual satisfy e ≤ r + ‖G‖ |W|ᵀ e.
        eye = jnp.eye(len(W), dtype=W.dtype)
        G_norm = _get_spectrum_bounds(G, W).norm
        with jax.default_matmul_precision("highest"):
            inverse = jnp.linalg.inv(eye - (1 + rounding_error) * G_norm * jnp.abs(W))
        row_sums, column_sums = inverse.sum(1), inverse.sum(0)
        norm_bound = jnp.sqrt(row_sums.max(initial=1)) * jnp.sqrt(column_sums.max(initial=1))
        return jnp.where((row_sums > 0).all(), norm_bound, jnp.inf)

    factor = compute_margin_factor(lipschitz, compute_monotone_factor)
    if G.schedule is not None:
        # An error propagates along at most one edge per chunk of the schedule.
        max_depth = len(G.schedule.first_rows)
        factor = jnp.fmin(factor, (max_depth + 1) * jnp.maximum(lipschitz, 1) ** max_depth)
    bound = factor * (residual + rounding_error * (1 + lipschitz))
    return jnp.where(jnp.isnan(bound), jnp.inf, bound)


def describe_failed_conditions(G: Operator, W: jax.Array) -> str:
    """Return an error message that states why `G` and `W` meet no well-posedness condition."""
    matrix = np.asarray(W, float)
    low, high, G_norm = map(float, (G.spectrum.low, G.spectrum.high, G.spectrum.norm_bound))
    if not np.isfinite(matrix).all():
        return "W contains NaN or infinity."
    monotonicity = "a monotone W requires a symmetric G, but G is asymmetric (see to_undirected)"
    if G.is_numerically_symmetric():
        max_eigenvalue = np.outer([low, high], np.linalg.eigvalsh(matrix + matrix.T) / 2).max()
        monotonicity = (
            f"for eigenvalues of G in [{low:.3g}, {high:.3g}], the bound on the symmetric part of "
            f"G ⊗ W is {max_eigenvalue:.3g} (a monotone W requires the half Laplacian)"
        )
    lipschitz_bound = G_norm * np.linalg.norm(matrix, 2)
    perron_bound = G_norm * np.abs(np.linalg.eigvals(np.abs(matrix))).max()
    return (
        "G and W meet no sufficient condition for a unique fixed point. One of these bounds must "
        f"be below 1: the bound on ‖G‖‖W‖ is {lipschitz_bound:.3g}; the bound on the Perron root "
        f"of ‖G‖ |W| is {perron_bound:.3g}; {monotonicity}. Build W with migraph.weights, or pass "
        "check_pairing=False to skip this check."
    )


@jax.jit
def compute_lipschitz_bound(W: jax.Array, G_norm: Scalar) -> jax.Array:
    """Return an upper bound on ‖G‖‖W‖, given the upper bound `G_norm` on ‖G‖."""
    scaled_W = jnp.asarray(G_norm, W.dtype) * W
    return jnp.sqrt(bound_spectral_radius(matmul(scaled_W.T, scaled_W)))


def _compute_symmetric_part_bound(G: Operator, W: jax.Array) -> jax.Array:
    """Return an upper bound on the symmetric part of G ⊗ W, or infinity if `G` is asymmetric."""

    def bound_max_eigenvalue(G_eigenvalue: jax.Array) -> jax.Array:
        symmetric_part = G_eigenvalue * (W + W.T) / 2
        # This shift makes all eigenvalues non-negative.
        shift = jnp.abs(symmetric_part).sum(1).max(initial=0)
        shifted = symmetric_part + shift * jnp.eye(len(W), dtype=W.dtype)
        return bound_spectral_radius(shifted, 1 + shift) - shift

    bounds = _get_spectrum_bounds(G, W)
    G_eigenvalues = jnp.stack([bounds.min_eigenvalue, bounds.max_eigenvalue])
    return jnp.where(
        G.is_numerically_symmetric(), lax.map(bound_max_eigenvalue, G_eigenvalues).max(), jnp.inf
    )


def _get_spectrum_bounds(G: Operator, W: jax.Array) -> _SpectrumBounds:
    """Return the spectral bounds of `G` in the dtype of `W`."""
    bounds = G.spectrum.low, G.spectrum.high, G.spectrum.norm_bound
    return _SpectrumBounds(*(jnp.asarray(bound, W.dtype) for bound in bounds))
