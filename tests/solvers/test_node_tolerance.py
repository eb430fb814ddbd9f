"""Every node and pytree leaf meets the tolerance, however small its norm is relative to others."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import migraph as mg
from migraph import sharding, solvers
from migraph.operators import normalized_adjacency
from tests.helpers import reference

SOLVERS = [
    solvers.Auto(),
    solvers.Picard(),
    solvers.ForwardBackward(),
    solvers.DouglasRachford(2),
    solvers.Anderson(),
]
W_HALF = np.array([[0.5]])


def build_path_graph(size):
    return mg.to_undirected(mg.from_edges(np.arange(size - 1), np.arange(1, size)))


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
@pytest.mark.slow
def test_small_norm_component_converges_in_graph_with_large_norm_component(solver):
    G = normalized_adjacency(mg.to_undirected(mg.from_edges([0, 2], [1, 3])))
    B = np.array([[1e6], [-1e8], [1], [1]])
    assert_allclose(mg.solve(G, np.array([[0.9]]), B, solver=solver).value[2:], 10, rtol=2e-4)


@pytest.mark.parametrize(
    ("solver", "device_count"),
    [*((solver, 1) for solver in SOLVERS), (solvers.Auto(), 3)],
    ids=repr,
)
@pytest.mark.slow
def test_values_and_gradients_propagate_along_entire_path_graph(solver, device_count):
    # B and the cotangent are nonzero at opposite ends, and decay to 1e-27 along the path.
    graph = build_path_graph(40)
    B = np.eye(40, 1)
    cotangent = B[::-1]
    inverse = np.linalg.inv(np.eye(40) - 0.5 * reference.build_normalized_adjacency(graph))
    G = normalized_adjacency(graph)
    split, join = jnp.asarray, np.asarray
    if device_count > 1:
        layout = sharding.partition(graph, device_count)
        G = sharding.shard(G, layout)
        split, join = layout.split, layout.join

    @jax.jit
    def compute_value_and_vjp(G, B, cotangent):
        z, vjp = jax.vjp(lambda B: mg.solve(G, W_HALF, B, solver=solver).value, B)
        return z, *vjp(cotangent)

    z, dB = map(join, compute_value_and_vjp(G, split(B), split(cotangent)))
    assert_allclose(z, inverse @ B, rtol=1e-3)
    assert_allclose(dB, inverse.T @ cotangent, rtol=1e-3)


def test_solver_exceeds_max_steps_to_meet_node_level_tolerance():
    G = normalized_adjacency(build_path_graph(40))
    solution = mg.solve(G, W_HALF, np.eye(40, 1), solver=solvers.Picard(), max_steps=20)
    assert solution.steps >= 40
    assert solution.value[-1, 0] > 0


def test_solve_converges_when_distant_nodes_underflow():
    solution = mg.solve(normalized_adjacency(build_path_graph(300)), W_HALF, np.eye(300, 1))
    assert solution.value[40, 0] > 0 == solution.value[-1, 0]


def test_summation_is_accurate_at_high_degree_node():
    leaf_count = 10**6
    star = mg.to_undirected(mg.from_edges(np.zeros(leaf_count, int), np.arange(1, leaf_count + 1)))
    G = normalized_adjacency(star, self_loops=False)
    center_value = mg.solve(G, np.array([[0.9]]), np.ones((leaf_count + 1, 1))).value[0, 0]
    assert_allclose(center_value, (1 + 0.9 * leaf_count**0.5) / 0.19, rtol=1e-4)


def test_each_pytree_leaf_meets_tolerance():
    def update_leaves(z, _):
        return {"large": 1e6 + 0 * z["large"], "small": 0.9 * z["small"] + 1}

    assert_allclose(
        mg.fixed_point(update_leaves, {"large": 0.0, "small": 0.0}).value["small"], 10, rtol=2e-4
    )


def test_fixed_point_converges_to_zero_solution():
    W = 0.97 * jnp.array([[0.6, -0.8], [0.8, 0.6]])
    assert not mg.fixed_point(lambda z, _: jnp.tanh(z @ W), jnp.ones(2)).value.any()


def test_auto_converges_for_highly_non_normal_weight(rng):
    graph = mg.to_undirected(mg.from_edges(*rng.integers(30, size=(2, 80)), 30))
    W = 0.5 * np.eye(4) + 100 * np.eye(4, k=1)
    B = rng.normal(size=(30, 4))
    z = mg.solve(normalized_adjacency(graph), W, B).value
    assert reference.compute_residual(reference.build_normalized_adjacency(graph), W, B, z) < 1.1e-5


def test_solve_accepts_weight_norm_above_one_on_acyclic_graph():
    G = normalized_adjacency(mg.from_edges(np.arange(199), np.arange(1, 200)), self_loops=False)
    assert_allclose(mg.solve(G, np.array([[1.3]]), np.eye(200, 1)).value[-1], 1.3**199, rtol=1e-4)


@pytest.mark.parametrize("is_monotone", [False, True])
@pytest.mark.slow
def test_error_bound_is_valid_and_tight(rng, is_monotone):
    graph = reference.make_random_graph(rng)
    B = rng.normal(size=(8, 3))
    operator_name = "half_laplacian" if is_monotone else "normalized_adjacency"
    W = reference.make_rotation(rng, 3, 0.9)
    if is_monotone:
        W = mg.weights.monotone(*rng.normal(size=(2, 3, 3)), 0.5)
    solution = mg.solve(getattr(mg.operators, operator_name)(graph), W, B, tol=1e-3)
    expected = reference.solve_equilibrium(
        getattr(reference, f"build_{operator_name}")(graph), W, B
    )
    error = np.linalg.norm(solution.value - expected) / np.linalg.norm(solution.value)
    assert 0 < error <= solution.error_bound < 0.05


def test_error_bound_is_valid_near_underflow():
    nodes = np.arange(48)
    G = normalized_adjacency(mg.to_undirected(mg.from_edges(nodes, np.roll(nodes, 1))))
    for scale in 1e-37, 1e-35, 1e-33, 1e-25:
        solution = mg.solve(G, 0.9 * np.eye(4), np.full((48, 4), scale))
        z = np.asarray(solution.value, float)
        assert np.linalg.norm(z - 10 * scale) / np.linalg.norm(z) <= solution.error_bound
    assert solution.error_bound < 1e-3
    assert mg.solve(G, 0.9 * np.eye(4), np.zeros((48, 4))).error_bound < 1e-3


@pytest.mark.slow
def test_warm_start_updates_only_rows_affected_by_input_change(rng):
    G = normalized_adjacency(build_path_graph(5000))
    B = 1 + rng.random((5000, 3))
    if jax.default_backend() != "cpu":
        pytest.skip("only the CPU kernel skips converged rows")
    solve = partial(mg.solve, G, reference.make_rotation(rng, 3, 0.9), tol=1e-4)
    previous_solution = solve(B)
    B[100] += 5
    warm_solution = solve(B, z0=previous_solution.value)
    cold_solution = solve(B)
    assert warm_solution.passes < 1.2 < 5 < cold_solution.passes
    assert_allclose(warm_solution.value, cold_solution.value, atol=1e-2)
