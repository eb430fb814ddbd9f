"""Per-row step sizes for successive over-relaxation."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.sparse.backends.cpu.calls import TaskPlan

DIAGONAL_GRID = np.linspace(0, 1, 17)  # Diagonal entries of G, as fractions of ‖G‖.
RELAXATION_FACTORS = 2 / (1 + np.geomspace(1e-3, 10, 40))


def choose_sor_step_sizes(
    problem: EquilibriumProblem, plan: TaskPlan
) -> tuple[jax.Array, jax.Array]:
    """Return the step size α of each row, and the predicted convergence rate per pass.

    Young's theory gives the rate for two adjacent nodes with entry g on the diagonal of G, and an
    eigenvalue λ of W. Each row gets the α that minimizes, for its g, the larger of the rates at the
    two ends of the spectrum of W.
    """
    assert problem.estimates is not None
    G_norm = jnp.float32(problem.G.spectrum.norm_bound)
    norm, center, real_radius, skew_norm, is_picard_convergent = problem.estimates
    low = jnp.maximum(center - 1.1 * real_radius, -1.1 * norm)
    high = jnp.minimum(center + real_radius, jnp.where(norm < 1, norm, 0.9))
    g = jnp.float32(DIAGONAL_GRID)[:, None]
    # Neighbours damp the effect of complex eigenvalues, except in a component of one or two nodes.
    imaginary_part = (0.7 + 0.3 * jnp.minimum(2 * g, 1) ** 2) * skew_norm
    real_parts = jnp.stack([jnp.full_like(g, low), jnp.full_like(g, high)])
    eigenvalues = lax.complex(real_parts, jnp.stack([imaginary_part, jnp.zeros_like(g)]))

    candidates = jnp.complex64(jnp.float32(RELAXATION_FACTORS) / (1 - g * jnp.minimum(low, high)))
    diagonal_term = 1 - candidates * (1 - jnp.complex64(g) * eigenvalues)
    coupling_term = candidates * jnp.complex64(1 - g) * eigenvalues
    rates = compute_max_root_modulus(diagonal_term + coupling_term**2 / 2, diagonal_term).max(0)
    best_factors = jnp.float32(RELAXATION_FACTORS)[rates.argmin(1)]

    G_scale = jnp.where(G_norm > 0, G_norm, 1)
    relative_diagonal = jnp.clip(plan.diagonal / G_scale, -1, 1)
    grid_positions = jnp.abs(relative_diagonal) * (len(DIAGONAL_GRID) - 1)
    row_factors = best_factors[jnp.round(grid_positions).astype(jnp.int32)]
    tuned_alphas = row_factors / (1 - relative_diagonal * jnp.minimum(low, high))
    # Neighbours in one phase are updated simultaneously. By Gershgorin's theorem, they reduce the
    # stability margin 2/α − 1 by at most their weight, which is added back here.
    tuned_alphas = 1 / (1 / tuned_alphas + norm * plan.conflict_weights / (2 * G_scale))
    # The theory requires real eigenvalues of G. A contraction converges without them for α ≤ 1.
    safe_alphas = 1 / (1 - jnp.minimum(relative_diagonal * center, 0))
    can_overrelax = (center > 0) & problem.G.is_numerically_symmetric()
    alphas = jnp.where(
        norm < 1,
        jnp.where(can_overrelax, jnp.maximum(tuned_alphas, safe_alphas), safe_alphas),
        tuned_alphas,
    )
    alphas = jnp.where((norm >= 1) & is_picard_convergent, 1, alphas)
    return alphas, jnp.where(can_overrelax | (norm >= 1), rates.min(1)[0], norm)


def compute_max_root_modulus(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return the larger modulus of the roots of x² − 2ax + b², avoiding a slow complex sqrt."""
    squared_sum, squared_difference, squared_b = (x.real**2 + x.imag**2 for x in (a + b, a - b, b))
    mean_modulus = (jnp.sqrt(squared_sum) + jnp.sqrt(squared_difference)) / 2
    return mean_modulus + jnp.sqrt(jnp.maximum(mean_modulus**2 - squared_b, 0))
