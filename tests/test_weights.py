import jax
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose

from migraph import weights

with_seed_and_scale = given(seed=st.integers(0, 1000), scale=st.sampled_from([0.01, 1.0, 30.0]))


@with_seed_and_scale
def test_cayley_matches_published_formula(seed, scale, x64):
    C = scale * np.random.default_rng(seed).normal(size=(5, 5))
    W = weights.cayley(C, 1.5)
    expected_norm = 1 / (1 + np.exp(-1.5))
    eye = np.eye(5)
    assert_allclose(W, expected_norm * (eye - C + C.T) @ np.linalg.inv(eye + C - C.T), atol=1e-10)
    assert_allclose(np.linalg.svd(W, compute_uv=False), expected_norm)


@with_seed_and_scale
def test_monotone_has_requested_margin(seed, scale, x64):
    C, F = scale * np.random.default_rng(seed).normal(size=(2, 5, 5))
    W = np.asarray(weights.monotone(C, F, 0.2))
    assert np.linalg.eigvalsh(W + W.T).max() / 2 <= 0.8 + 1e-9
    assert_allclose(W - W.T, 2 * (F - F.T), atol=1e-9)


@with_seed_and_scale
def test_project_matches_l1_ball_projection_per_column(seed, scale, x64):
    W = scale * np.random.default_rng(seed).normal(size=(5, 5))
    projected = np.asarray(weights.project(W, 0.9))
    assert np.abs(np.linalg.eigvals(np.abs(projected))).max() <= 0.9 + 1e-9
    for column, projected_column in zip(W.T, projected.T, strict=True):

        def compute_excess_norm(threshold, column=column):
            return np.maximum(np.abs(column) - threshold, 0).sum() - 0.9

        threshold = (
            scipy.optimize.brentq(compute_excess_norm, 0, 1e3) if compute_excess_norm(0) > 0 else 0
        )
        expected = np.sign(column) * np.maximum(np.abs(column) - threshold, 0)
        assert_allclose(projected_column, expected, atol=1e-9)


@with_seed_and_scale
def test_gram_matches_normalized_gram_matrix(seed, scale, x64):
    F = scale * np.random.default_rng(seed).normal(size=(5, 5))
    assert_allclose(weights.gram(F, 0.8), 0.8 * F.T @ F / np.linalg.norm(F.T @ F))


@pytest.mark.parametrize(
    "parametrization", [weights.project, weights.gram, lambda C: weights.cayley(C, 1.0)]
)
def test_gradients_match_finite_differences(parametrization, rng, x64):
    check_grads(jax.jit(parametrization), (rng.normal(size=(4, 4)),), order=1, eps=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: weights.cayley(np.ones((2, 3)), 0.0), r"square.*\(2, 3\)"),
        (lambda: weights.monotone(np.eye(2), np.eye(2), 0.0), "m is 0.0"),
        (lambda: weights.monotone(np.eye(2), np.eye(3)), "same shape"),
        (lambda: weights.project(np.eye(2), 1.0), "kappa is 1.0"),
        (lambda: weights.gram(np.eye(2), 1.0), "gamma is 1.0"),
    ],
)
def test_invalid_arguments_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float16, jax.numpy.bfloat16])
def test_cayley_preserves_half_precision_dtype(dtype):
    W = weights.cayley(np.eye(2, k=1, dtype=dtype), 50.0)
    assert W.dtype == dtype
    assert_allclose(np.float32(W), [[0, -1], [1, 0]], atol=1e-2)
