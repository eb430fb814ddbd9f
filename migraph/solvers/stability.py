"""Measure and regularize the stability of a fixed point of an arbitrary function."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from migraph.utils.arrays import compute_inverse_sqrt, compute_safe_sqrt
from migraph.utils.pytree import PyTree

type FixedPointFunction = Callable[[PyTree, PyTree], PyTree]


def spectral_radius(
    f: FixedPointFunction, z: PyTree, args: PyTree = None, *, steps: int = 32
) -> jax.Array:
    """Estimate ρ, the largest eigenvalue modulus of the Jacobian J = ∂f/∂z at `z`.

    Fixed-point iteration converges locally if ρ < 1 at the fixed point. The estimate is the
    geometric mean of the growth of ‖Jᵏ v‖ over the second half of the steps, which also handles
    complex eigenvalues. It is differentiable, so a loss term `relu(ρ − 0.8) ** 2` keeps `f` stable.

    Args:
        f: the function `f(z, args)`, as for `fixed_point`.
        z: the point of linearization, usually the fixed point.
        args: the second argument of `f`.
        steps: the number of products with J. A highly non-normal J requires more.

    >>> round(float(spectral_radius(lambda z, a: a * z, jnp.ones(2), jnp.array([0.2, -0.9]))), 3)
    0.9
    """
    if steps < 2:
        raise ValueError(f"steps is {steps}; it must be at least 2.")
    z_vector, apply_jacobian = _linearize_function(f, z, args)

    def run_power_step(v: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        v = apply_jacobian(v)
        return v * compute_inverse_sqrt((v * v).sum()), compute_safe_sqrt((v * v).sum())

    v0 = jnp.asarray(np.random.default_rng(0).standard_normal(z_vector.shape), z_vector.dtype)
    _, growth_factors = lax.scan(run_power_step, v0, length=steps)
    growth_factors = growth_factors[steps // 2 :]
    geometric_mean = jnp.exp(jnp.log(jnp.where(growth_factors == 0, 1, growth_factors)).mean())
    return jnp.where((growth_factors == 0).any(), 0, geometric_mean)


def jacobian_penalty(
    f: FixedPointFunction, z: PyTree, args: PyTree = None, *, key: jax.Array
) -> jax.Array:
    """Return ‖J v‖² / n for a Rademacher vector v, where J = ∂f/∂z and `z` has n entries.

    It is an unbiased estimate of ‖J‖_F² / n. It costs one product with J, and penalizes all its
    singular values equally (Bai, Koltun and Kolter, "Stabilizing Equilibrium Models by Jacobian
    Regularization", 2021).

    Args:
        f, z, args: as for `spectral_radius`.
        key: the PRNG key for v. Pass a new key in each training step.

    >>> float(jacobian_penalty(lambda z, a: a * z, jnp.ones(3), 0.5, key=jax.random.key(0)))
    0.25
    """
    z_vector, apply_jacobian = _linearize_function(f, z, args)
    v = jax.random.rademacher(key, z_vector.shape, z_vector.dtype)
    return (apply_jacobian(v) ** 2).mean()


def _linearize_function(
    f: FixedPointFunction, z: PyTree, args: PyTree
) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
    """Return `z` as a vector, and the Jacobian-vector product of `f` at `z` on such vectors."""
    z_vector, unflatten = ravel_pytree(jax.tree.map(lambda leaf: 1.0 * jnp.asarray(leaf), z))

    def apply_to_vector(vector: jax.Array) -> jax.Array:
        image, _ = ravel_pytree(f(unflatten(vector), args))
        return image

    with jax.default_matmul_precision("highest"):
        image, apply_jacobian = jax.linearize(apply_to_vector, z_vector)
    if image.shape != z_vector.shape:
        raise ValueError(
            f"f must preserve the shape of z; got input size {z_vector.size} and output size "
            f"{image.size}."
        )
    return z_vector, apply_jacobian
