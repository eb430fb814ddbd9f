"""Compare derivatives="any" with unrolled dense iteration in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import migraph as mg
from benchmarks.common.precision import enable_float64
from migraph import solvers
from tests.helpers import reference

pytestmark = pytest.mark.usefixtures("x64")


def build_penalty_gradient(f):
    return jax.grad(lambda x: (jax.grad(f)(x) ** 2).sum())


@pytest.fixture
def solve_functions(rng):
    """Return an implicit and an unrolled solve, where x perturbs an edge weight, W and B."""
    graph = reference.make_random_graph(rng, "directed")
    W = reference.make_rotation(rng, 2, 0.6)
    B = rng.normal(size=(8, 2))

    def perturb_inputs(x):
        edge_change, W_change, B_change = x
        edges = graph.edges * (1 + edge_change * np.eye(len(graph.edges))[0])
        return edges, W * (1 + W_change), B + B_change

    def solve_unrolled(x):
        edges, W, B = perturb_inputs(x)
        A = jnp.zeros((8, 8)).at[graph.receivers, graph.senders].add(edges)
        A += jnp.diag(1.0 * (jnp.diag(A) == 0))
        G = A / jnp.sqrt(jnp.outer(A.sum(1), A.sum(0)))
        return jax.lax.fori_loop(0, 80, lambda _, z: jnp.tanh(G @ z @ W + B), B)

    def solve_implicit(x, api_name):
        edges, W, B = perturb_inputs(x)
        G = mg.operators.normalized_adjacency(graph._replace(edges=edges))
        options = {"solver": solvers.Picard(), "tol": 1e-12, "derivatives": "any"}
        if api_name == "solve":
            return mg.solve(G, W, B, activation=mg.activations.tanh, **options).value
        return mg.fixed_point(lambda z, B: jnp.tanh(G @ z @ W + B), 0 * B, B, **options).value

    return solve_implicit, solve_unrolled


@pytest.mark.parametrize("api_name", ["solve", "fixed_point"])
@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.hessian, build_penalty_gradient])
@pytest.mark.slow
def test_forward_and_higher_order_derivatives_match_unrolled_iteration(
    solve_functions, api_name, derivative
):
    solve_implicit, solve_unrolled = solve_functions
    x = jnp.array([0.1, 0.05, -0.2])
    actual = jax.jit(derivative(lambda x: (solve_implicit(x, api_name) ** 3).sum()))(x)
    expected = jax.jit(derivative(lambda x: (solve_unrolled(x) ** 3).sum()))(x)
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.slow
def test_float32_jvp_matches_finite_differences_and_is_nan_on_failure(rng):
    graph = reference.make_random_graph(rng)
    W = reference.make_rotation(rng, 3, 0.9)
    B, tangent = rng.normal(size=(2, 8, 3))
    dense_G = reference.build_normalized_adjacency(graph)
    z_plus = reference.solve_equilibrium(dense_G, W, B + 1e-6 * tangent)
    z_minus = reference.solve_equilibrium(dense_G, W, B - 1e-6 * tangent)

    def compute_jvp(max_steps):
        def solve_for_input(B):
            G = mg.operators.normalized_adjacency(graph)
            return mg.solve(G, W, B, max_steps=max_steps, derivatives="any").value

        with enable_float64(False):
            return jax.jit(lambda B, tangent: jax.jvp(solve_for_input, (B,), (tangent,))[1])(
                B, tangent
            )

    assert_allclose(compute_jvp(1000), (z_plus - z_minus) / 2e-6, atol=1e-3)
    assert np.isnan(compute_jvp(2)).all()


def test_invalid_derivative_options_raise_value_error():
    with pytest.raises(ValueError, match="'reverse' or 'any'"):
        mg.fixed_point(lambda z, _: z / 2, 1.0, derivatives="forward")
    with pytest.raises(ValueError, match="probe"):
        mg.fixed_point(lambda z, _: z / 2, 1.0, derivatives="any", probe=solvers.Report())
