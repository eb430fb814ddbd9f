import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import migraph as mg
from tests.helpers.reference import ACTIVATIONS

PREACTIVATIONS = np.r_[-np.logspace(-6, 1.3, 30), 0, np.logspace(-6, 1.3, 30)]


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-3)])
@given(log_alpha=st.floats(-3, 3))
def test_prox_satisfies_optimality_condition(name, dtype, tolerance, log_alpha, x64):
    """Check prox_α(z + α (p − z)) = z for z = σ(p), where p − z is a subgradient of f at z."""
    activation, sigma, _ = ACTIVATIONS[name]
    alpha = 10**log_alpha
    z = sigma(PREACTIVATIONS)
    x = jnp.asarray(z + alpha * (PREACTIVATIONS - z), dtype)
    assert_allclose(jax.jit(type(activation).prox)(activation, x, alpha), z, rtol=tolerance)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_value_slope_and_linearization_match_reference(name, x64):
    activation, sigma, compute_slope = ACTIVATIONS[name]
    x = jnp.asarray(PREACTIVATIONS)
    slopes = compute_slope(PREACTIVATIONS)
    assert_allclose(activation(x), sigma(PREACTIVATIONS))
    assert_allclose(activation.slope(x), slopes, atol=1e-12)
    expected_prox = slopes * x / (slopes + 0.3 * (1 - slopes))
    assert_allclose(activation.build_linearization(x).prox(x, 0.3), expected_prox, atol=1e-12)


def test_tanh_prox_is_differentiable(x64):
    check_grads(jax.jit(mg.activations.tanh.prox), (jnp.array([-2.0, 0.1, 0.9]), 0.4), order=1)


def test_leaky_relu_raises_on_slope_above_one():
    with pytest.raises(ValueError, match=r"1\.5.*0 to 1"):
        mg.activations.leaky_relu(1.5)
