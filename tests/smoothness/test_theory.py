"""Test the slides' propositions, with the projection taken from a dense eigendecomposition."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm
from numpy.testing import assert_allclose

import migraph as mg
from migraph import smoothness
from tests.helpers import reference

seeds, slopes = st.integers(0, 10_000), st.sampled_from([0.0, 0.1, 0.6])
pytestmark = pytest.mark.usefixtures("x64")


def apply_leaky_relu(z, slope):
    return np.maximum(z, slope * z)


def make_connected_case(seed):
    """Return a weighted ring with chords, a vector z on it, and the unit eigenvector e."""
    rng = np.random.default_rng(seed)
    senders, receivers = np.r_[0:12, 0:3], np.r_[1:12, 0, rng.integers(4, 10, 3)]
    graph = mg.to_undirected(mg.from_edges(senders, receivers, weights=rng.uniform(0.5, 2, 15)))
    # The closed form is exact enough for ties in z / e, which the eigensolver's vector is not.
    degrees = reference.build_adjacency(graph, self_loops=True).sum(1)
    e = np.sqrt(degrees / degrees.sum())
    assert_allclose(np.outer(e, e), reference.compute_projector(graph)[0])
    return graph, rng.normal(size=12), e


def compute_shifted_smoothness(z, e, alphas, slope):
    h = apply_leaky_relu(z - np.outer(alphas, e), slope)
    return np.where(h.any(1), abs(h @ e) / (norm(h, axis=1) + 1e-300), 1)


@given(seed=seeds, slope=slopes)
def test_activation_output_lies_on_sphere_of_propositions_1_and_2(seed, slope):
    rng = np.random.default_rng(seed)
    graph, z = reference.make_random_graph(rng, size=14, pairs=9), rng.normal(0.5, 1, (14, 3))
    P, _ = reference.compute_projector(graph)
    complement, output = z - P @ z, apply_leaky_relu(z, slope) - P @ apply_leaky_relu(z, slope)
    center, radius = jax.jit(smoothness.sphere, static_argnums=2)(graph, z, slope)
    overlap = (P @ np.maximum(z, 0) * (P @ np.maximum(-z, 0))).sum()
    assert_allclose(center, (1 + slope) * complement / 2, atol=1e-9)
    assert_allclose(radius, (1 - slope) * np.sqrt(norm(complement / 2) ** 2 - overlap))
    assert_allclose(norm(output - center), radius)
    assert slope * norm(complement) - 1e-9 <= norm(output) <= norm(complement) + 1e-9


@given(seed=seeds, tied=st.booleans())
def test_relu_smoothness_range_matches_proposition_3(seed, tied):
    graph, z, e = make_connected_case(seed)
    if tied:
        z[:3] = e[:3] * (z / e).max() * 1.5
    (minimum,), (maximum,) = smoothness.smoothness_range(graph, z)
    curve = compute_shifted_smoothness(z, e, (z / e).max() - np.logspace(-6, 6, 300), 0)
    assert_allclose([curve[0], curve[-1]], [minimum, maximum], atol=1e-6)
    assert (np.diff(curve) > -1e-8).all()


@given(seed=seeds, slope=st.sampled_from([0.1, 0.6]))
def test_leaky_relu_smoothness_range_matches_proposition_4(seed, slope):
    graph, z, e = make_connected_case(seed)
    (minimum,), (maximum,) = smoothness.smoothness_range(graph, z, slope)
    curve = compute_shifted_smoothness(z, e, np.sinh(np.linspace(-10, 10, 20_000)), slope)
    assert_allclose([curve.min(), curve.max()], [minimum, maximum], atol=1e-2)
    assert (minimum, curve.max() < 1) == (0, True)


@given(seed=seeds, slope=slopes)
def test_shift_controls_smoothness_as_in_theorem_1(seed, slope):
    graph, z, e = make_connected_case(seed)
    z += e * (3 * norm(z - e * (e @ z)) - e @ z)  # so that ReLU can reduce its smoothness
    before = float(smoothness.normalized(graph, z))
    for target in before - 0.2, before, (1 + before) / 2:
        (alpha,) = np.asarray(smoothness.shift_for(graph, z, target, slope))
        h = apply_leaky_relu(z - alpha * e, slope)
        assert_allclose(abs(e @ h) / norm(h), target, atol=1e-9)
        assert norm(h - e * (e @ h)) <= norm(z - e * (e @ z)) + 1e-9


@given(seed=seeds, slope=slopes)
def test_layer_bound_limits_distance_and_energy(seed, slope):
    rng = np.random.default_rng(seed)
    graph, W = reference.make_random_graph(rng, size=14, pairs=12), rng.normal(size=(3, 3))
    G, (P, values) = reference.build_normalized_adjacency(graph), reference.compute_projector(graph)
    bound = float(jax.jit(smoothness.layer_bound)(graph, W))
    assert_allclose(bound, norm(W, 2) * abs(values[values < 1 - 1e-9]).max())
    h = rng.normal(size=(14, 3))
    for _ in range(5):
        new = apply_leaky_relu(G @ h @ W, slope)
        assert norm(new - P @ new) <= bound * norm(h - P @ h) + 1e-9
        before, after = (np.trace(x.T @ (x - G @ x)) for x in (h, new))
        assert after <= bound**2 * before + 1e-9
        h = new


@given(seed=seeds, slope=slopes, fraction=st.floats(0, 0.999))
def test_the_shift_gives_the_requested_smoothness_in_each_component(seed, slope, fraction):
    rng = np.random.default_rng(seed)
    graph, z = reference.make_random_graph(rng, size=14, pairs=9), rng.normal(size=(14, 2))
    M = jax.jit(smoothness.eigenspace)(graph)
    minimum, _ = smoothness.smoothness_range(M, z, slope)
    target = np.where(minimum == 1, 1, minimum + fraction * (1 - minimum))
    alpha = smoothness.shift_for(M, z, target, slope)
    h = apply_leaky_relu(z - smoothness.control_term(M, alpha), slope)
    assert_allclose(smoothness.normalized(M, h, per="component"), target, atol=1e-6)


def test_the_shift_has_the_gradient_of_an_implicit_function():
    graph, z, _ = make_connected_case(0)
    shift = jax.jit(lambda z, target: smoothness.shift_for(graph, z, target)[0])
    by_z, by_target = jax.grad(shift, (0, 1))(z, 0.7)
    assert_allclose(
        by_z, reference.compute_finite_differences(lambda z: shift(z, 0.7), z), atol=1e-5
    )
    assert_allclose(
        by_target, reference.compute_finite_differences(lambda t: shift(z, t), 0.7), atol=1e-5
    )


def test_unreachable_smoothness_raises_or_returns_nan():
    graph, z, _ = make_connected_case(0)
    with pytest.raises(ValueError, match=r"0\.01 in component 0.*range is 0\.\d+ to 1"):
        smoothness.shift_for(graph, z, 0.01)
    with pytest.raises(ValueError, match="excluding 1"):
        smoothness.shift_for(graph, z, 1.0, 0.2)
    assert np.isnan(jax.jit(smoothness.shift_for)(graph, z, 0.01)[0])


def test_control_term_changes_only_the_eigenspace_projection(rng):
    graph = reference.make_random_graph(rng, size=14, pairs=9)
    P, _ = reference.compute_projector(graph)
    alpha = rng.normal(size=(round(np.trace(P)), 3))
    term = np.asarray(smoothness.control_term(graph, alpha))
    assert_allclose(P @ term, term, atol=1e-9)
    assert_allclose(smoothness.eigenspace(graph).coefficients(term), alpha)
    with pytest.raises(ValueError, match=f"{len(alpha)} components"):
        smoothness.control_term(graph, np.ones((13, 3)))
