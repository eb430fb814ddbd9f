import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from migraph.utils import linalg


@given(seed=st.integers(0, 1000), scale=st.sampled_from([0, 1e-6, 0.1, 3, 100]))
def test_shifted_skew_inverse_matches_numpy(seed, scale):
    C = np.float32(scale * np.random.default_rng(seed).normal(size=(7, 7)))
    expected = np.linalg.inv(np.eye(7) + (C - C.T))
    assert_allclose(linalg.invert_shifted_skew(C - C.T), expected, atol=1e-6 * (1 + scale))


@given(seed=st.integers(0, 1000), radius=st.sampled_from([1e-20, 0.5, 0.9999, 1.0001, 1e20]))
def test_spectral_radius_bound_is_below_one_iff_radius_is(seed, radius):
    C = np.random.default_rng(seed).normal(size=(7, 7))
    for matrix in C + C.T, np.abs(C):
        matrix *= radius / np.abs(np.linalg.eigvals(matrix)).max()
        bound = float(jax.jit(linalg.bound_spectral_radius)(matrix))
        assert bound >= radius * (1 - 1e-6)
        assert (bound < 1) == (radius < 1)
