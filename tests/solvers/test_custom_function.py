"""Stability measures and compilation caching for user-defined fixed-point functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import migraph as mg
from migraph.solvers import Picard, jacobian_penalty, spectral_radius


def apply_layer(z, A):
    return {"h": jnp.tanh(A @ z["h"] + 0.3)}


def compute_jacobian(A, h):
    return (1 - np.tanh(A @ h + 0.3) ** 2)[:, None] * A


def test_spectral_radius_matches_dense_jacobian(rng):
    estimate_radius = jax.jit(lambda z, A: spectral_radius(apply_layer, z, A))
    for scale in 0, 0.05, 0.2, 0.5:
        A = scale * rng.normal(size=(20, 20))
        h = rng.normal(size=20) / 5
        expected = np.abs(np.linalg.eigvals(compute_jacobian(A, h))).max()
        assert estimate_radius({"h": h}, A) == pytest.approx(expected, rel=0.06)


def test_spectral_radius_gradient_matches_finite_differences(rng, x64):
    z = {"h": rng.normal(size=4)}
    A = rng.normal(size=(4, 4))
    check_grads(jax.jit(lambda A: spectral_radius(apply_layer, z, A)), (A,), 1, "rev")


def test_jacobian_penalty_estimates_squared_frobenius_norm(rng):
    A = rng.normal(size=(6, 6)) / 3
    h = rng.normal(size=6)
    keys = jax.random.split(jax.random.key(0), 4000)
    penalties = jax.vmap(lambda key: jacobian_penalty(apply_layer, {"h": h}, A, key=key))(keys)
    assert penalties.mean() == pytest.approx((compute_jacobian(A, h) ** 2).sum() / 6, rel=0.05)


def test_eager_calls_compile_once_and_use_current_closure_values(caplog):
    shift = np.ones(2, np.float32)

    def solve_fixed_point(a, scale=0.5):
        def update_state(z, a):
            return scale * jax.nn.relu(z) + a + shift

        return mg.fixed_point(update_state, np.zeros(2), a, solver=Picard()).value[0]

    for _ in range(2):
        solve_fixed_point(1.0)
        jax.grad(solve_fixed_point)(1.0)
    shift += 1
    with jax.log_compiles():
        assert (solve_fixed_point(3.0), jax.grad(solve_fixed_point)(2.0)) == pytest.approx(
            (10, 2), rel=1e-3
        )
        assert solve_fixed_point(3.0, 0.75) == pytest.approx(20, rel=1e-3)
    assert "Compiling" not in caplog.text


def test_compilation_cache_distinguishes_custom_derivative_rules():
    def compute_gradient(slope):
        halve_value = jax.custom_jvp(lambda z: z / 2)
        halve_value.defjvps(lambda tangent, *_: slope * tangent)

        def solve_fixed_point(a):
            return mg.fixed_point(lambda z, a: halve_value(z) + a, 0.0, a, solver=Picard()).value

        return jax.grad(solve_fixed_point)(1.0)

    assert (compute_gradient(0.5), compute_gradient(0.75)) == pytest.approx((2, 4), rel=1e-3)
