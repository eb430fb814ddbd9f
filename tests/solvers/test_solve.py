import re
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import migraph as mg
from migraph import solvers
from migraph.operators import half_laplacian, normalized_adjacency
from tests.helpers import reference

ITERATIVE_SOLVERS = [
    solvers.Auto(),
    solvers.Picard(),
    solvers.DouglasRachford(2),
    solvers.PeacemanRachford(None),
    solvers.Anderson(solvers.ForwardBackward()),
]


@pytest.mark.parametrize("solver", ITERATIVE_SOLVERS, ids=repr)
@pytest.mark.slow
def test_each_graph_in_padded_batch_meets_tolerance(solver, rng):
    graphs = [reference.make_random_graph(rng) for _ in range(3)]
    W = reference.make_rotation(rng, 3, 0.9)
    # A batch-level residual would mask the second graph's error. The third has a zero solution.
    graph_inputs = [rng.normal(size=(8, 3)), 1e-3 * rng.normal(size=(8, 3)), -np.ones((8, 3))]
    padded_batch = jraph.pad_with_graphs(jraph.batch_np(graphs), 30, 80, 5)
    B = np.vstack([*graph_inputs, np.zeros((6, 3))])

    @jax.jit
    def solve_batch(graph):
        return mg.solve(normalized_adjacency(graph), W, B, solver=solver, tol=1e-4, z0=B + 1e-3)

    with jax.numpy_dtype_promotion("strict"):
        values = np.split(solve_batch(padded_batch).value, [8, 16, 24])
    for graph, graph_input, value in zip(graphs[:2], graph_inputs, values, strict=False):
        dense_G = reference.build_normalized_adjacency(graph)
        assert reference.compute_residual(dense_G, W, graph_input, value) < 1.01e-4
    *_, zero_solution, padding = values
    assert not zero_solution.any()
    assert not padding.any()


def test_step_size_and_termination_are_independent_per_graph(rng):
    graphs = [reference.make_random_graph(rng) for _ in range(2)]
    W = reference.make_rotation(rng, 3, 0.95)
    B = rng.normal(size=(16, 3))
    options = {"solver": solvers.ForwardBackward(), "tol": 1e-2}
    single_solution = mg.solve(normalized_adjacency(graphs[0]), W, B[:8], **options)
    batch_solution = mg.solve(normalized_adjacency(jraph.batch_np(graphs)), W, B, **options)
    assert_allclose(batch_solution.value[:8], single_solution.value, atol=1e-5)


@pytest.mark.parametrize("solver", ITERATIVE_SOLVERS, ids=repr)
@pytest.mark.slow
def test_history_records_residuals_and_warm_start_reduces_steps(solver, rng):
    G = normalized_adjacency(reference.make_random_graph(rng))
    W = reference.make_rotation(rng, 3, 0.9)
    B = rng.normal(size=(8, 3))
    solve = partial(mg.solve, G, W, solver=solver, history=True)
    cold_solution = solve(B, z0=np.full_like(B, np.nan))  # A non-finite z0 is ignored.
    steps = int(cold_solution.steps)
    assert cold_solution.history[steps - 1] == cold_solution.residual <= 1e-5
    # The later steps may serve only the node-level tolerance.
    assert np.nanmin(cold_solution.history[: steps // 2]) > 1e-5
    assert np.isnan(cold_solution.history[steps:]).all()
    assert solve(B, z0=cold_solution.value).steps <= 2 < steps


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_solution_is_equivariant_to_extreme_input_scale(rng, scale):
    G = normalized_adjacency(reference.make_random_graph(rng))
    W = reference.make_rotation(rng, 3, 0.9)
    B = rng.normal(size=(8, 3))
    assert_allclose(mg.solve(G, W, scale * B).value / scale, mg.solve(G, W, B).value, atol=1e-3)


@given(
    seed=st.integers(0, 1000),
    symmetric_scale=st.sampled_from([0, 0.5, 3]),
    skew_scale=st.sampled_from([0, 0.3, 1.5]),
    activation=st.sampled_from(["relu", "identity"]),
)
@pytest.mark.slow
def test_auto_converges_on_random_monotone_problems(seed, symmetric_scale, skew_scale, activation):
    rng = np.random.default_rng(seed)
    graph = reference.make_random_graph(rng, size=30, pairs=45)
    C, F = rng.normal(size=(2, 4, 4))
    W = mg.weights.monotone(symmetric_scale * C / 2, skew_scale * F / 2)
    B = rng.normal(size=(30, 4))
    sigma, _, _ = reference.ACTIVATIONS[activation]
    value = mg.solve(half_laplacian(graph), W, B, activation=sigma, tol=1e-4).value
    assert (
        reference.compute_residual(reference.build_half_laplacian(graph), W, B, value, activation)
        < 1.1e-4
    )


@pytest.mark.parametrize("solver", [solvers.Auto(), solvers.Anderson()], ids=repr)
@pytest.mark.parametrize(("sign", "min_speedup"), [(-1, 10), (1, 2)])
@pytest.mark.slow
def test_accelerated_solvers_take_fewer_steps_than_picard_near_identity(
    rng, solver, sign, min_speedup
):
    G = normalized_adjacency(reference.make_random_graph(rng, size=30, pairs=45))
    solve = partial(mg.solve, G, sign * 0.99 * np.eye(4), rng.normal(size=(30, 4)), max_steps=2000)
    assert min_speedup * solve(solver=solver).steps < solve(solver=solvers.Picard()).steps


def test_sweep_solves_directed_path_in_one_step():
    G = normalized_adjacency(mg.from_edges(range(499), range(1, 500)), self_loops=False)
    solution = mg.solve(G, np.array([[0.9]]), np.eye(500, 1))
    assert solution.steps == 1
    assert_allclose(solution.value[:, 0], 0.9 ** np.arange(500), rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_sweep_is_exact_on_padded_graph_with_high_degree_nodes(seed, x64):
    rng = np.random.default_rng(seed)
    # A long path, a node with high in-degree, and a node with high out-degree.
    senders = np.r_[0:20, 0:39, np.zeros(30, int)]
    receivers = np.r_[1:21, np.full(39, 39), 5:35]
    permutation = rng.permutation(40)
    edge_weights = rng.uniform(0.5, 2, 89)
    graph = mg.from_edges(permutation[senders], permutation[receivers], weights=edge_weights)
    graph = jraph.pad_with_graphs(graph, 44, 100)
    W = rng.normal(size=(2, 2))
    B = rng.normal(size=(44, 2))
    G = -2 * normalized_adjacency(graph, self_loops=False)
    dense_G = -2 * reference.build_normalized_adjacency(graph, self_loops=False)
    for operator, matrix in (G, dense_G), (G.T, dense_G.T):
        solution = mg.solve(operator, W, B, activation=mg.activations.tanh, tol=1e-12)
        assert solution.steps == 1
        assert reference.compute_residual(matrix, W, B, solution.value, "tanh") < 1e-12


@pytest.mark.parametrize(
    ("splitting", "activation"),
    [(solvers.PeacemanRachford(2), "relu"), (solvers.DouglasRachford(1, alpha=0.5), "leaky")],
)
@pytest.mark.slow
def test_solve_truncated_matches_published_iteration(rng, x64, splitting, activation):
    graph = reference.make_random_graph(rng, "directed")
    G = normalized_adjacency(graph)
    dense_G = reference.build_normalized_adjacency(graph)
    W = reference.make_rotation(rng, 3, 0.9)
    B, cotangent = rng.normal(size=(2, 8, 3))
    alpha = splitting.alpha or 1

    def solve_reference(W):
        power = np.linalg.matrix_power
        negative_slope = 0 if activation == "relu" else 0.2 / (0.2 + alpha * 0.8)
        u = np.zeros_like(B)
        for _ in range(200):
            z = np.maximum(u, negative_slope * u)
            terms = [
                power(dense_G, i) @ (2 * z - u + alpha * B) @ power(W, i) / (1 + 1 / alpha) ** i
                for i in range(splitting.neumann + 1)
            ]
            u = 2 * sum(terms) / (1 + alpha) - 2 * z + u
        return z

    def solve_truncated_series(W):
        sigma, _, _ = reference.ACTIVATIONS[activation]
        return solvers.solve_truncated(G, W, B, activation=sigma, solver=splitting, tol=1e-12).value

    value, vjp = jax.vjp(solve_truncated_series, W)
    assert_allclose(value, solve_reference(W), atol=1e-9)
    assert reference.compute_residual(dense_G, W, B, value, activation) > 1e-3
    expected = reference.compute_finite_differences(
        lambda W: (cotangent * solve_reference(W)).sum(), W
    )
    assert_allclose(vjp(cotangent)[0], expected, atol=1e-6)


@pytest.mark.parametrize("solver", [solvers.Auto(), solvers.Anderson(), solvers.DouglasRachford(2)])
def test_fixed_point_differentiates_pytree_args_and_closure_values(solver, x64):
    def compute_loss(a, b):
        def update_leaves(z, a):
            return {"x": a * jnp.cos(z["y"]), "y": b * z["x"].sum()}

        z0 = {"x": jnp.zeros(2), "y": 0}
        solution = mg.fixed_point(update_leaves, z0, a, solver=solver, tol=1e-12)
        return solution.value["y"]

    def compute_unrolled_loss(parameters):
        a, b = parameters[:2], parameters[2]
        y = 0
        for _ in range(200):
            y = b * a.sum() * np.cos(y)
        return y

    parameters = np.array([0.3, 0.9, 0.6])
    value, (da, db) = jax.jit(jax.value_and_grad(compute_loss, (0, 1)))(
        parameters[:2], parameters[2]
    )
    assert_allclose(value, compute_unrolled_loss(parameters))
    assert_allclose(
        [*da, db],
        reference.compute_finite_differences(compute_unrolled_loss, parameters),
        atol=1e-7,
    )


@pytest.mark.slow
def test_mutated_closure_does_not_return_stale_result():
    closure = {}

    def scale_state(_, z):
        return closure["factor"] * z

    def update_state(z, _):
        return scale_state(None, z) + 1

    for factor, expected in (0.5, 2), (0.75, 4):
        closure["factor"] = factor
        G = mg.operators.linear_map(scale_state, None, 1, spectrum=0.8)
        assert_allclose(mg.solve(G, np.eye(1), np.eye(1)).value, expected, rtol=1e-4)
        assert_allclose(mg.fixed_point(update_state, 0.0).value, expected, rtol=1e-4)


def test_fixed_point_supports_closure_over_traced_operator(rng):
    graph = reference.make_random_graph(rng, "directed")
    B = rng.normal(size=(8, 2))

    @jax.jit
    def compute_loss(B, G):
        return mg.fixed_point(lambda z, _: G @ z / 2 + B, 0 * B, tol=1e-6).value.sum()

    expected = np.linalg.solve(
        np.eye(8) - reference.build_normalized_adjacency(graph).T / 2, 1 + 0 * B
    )
    assert_allclose(jax.grad(compute_loss)(B, normalized_adjacency(graph)), expected, rtol=1e-4)


def test_fixed_point_raises_on_non_convergence_and_shape_mismatch():
    with pytest.raises(mg.SolveError, match="residual"):
        mg.fixed_point(lambda z, _: z * z + 1, 0.0, max_steps=20)
    with pytest.raises(ValueError, match="preserve the shape"):
        mg.fixed_point(lambda z, _: z[:1], jnp.ones(2))


@pytest.mark.slow
def test_custom_step_map_supports_gradients_and_anderson_without_retracing(rng):
    traces = []

    @dataclass(frozen=True)
    class AveragedPicard(solvers.StepMap):
        def step(self, problem, iterate, memory):
            traces.append(1)
            image = problem.activation(problem.preactivation(iterate))
            return solvers.Step(problem.residual(iterate, image), (iterate + image) / 2)

    W = reference.make_rotation(rng, 3, 0.9)
    B = rng.normal(size=(8, 3))

    def compute_gradient(solver, graph):
        return jax.grad(
            lambda B: mg.solve(normalized_adjacency(graph), W, B, solver=solver).value.sum()
        )(B)

    trace_counts = []
    for graph in reference.make_random_graph(rng), reference.make_random_graph(rng):
        actual = compute_gradient(solvers.Anderson(AveragedPicard()), graph)
        assert_allclose(actual, compute_gradient(solvers.Auto(), graph), atol=1e-3)
        trace_counts.append(len(traces))
    assert trace_counts[0] == trace_counts[1]


def test_sweep_does_not_copy_state_in_loop_body():
    G = normalized_adjacency(mg.from_edges(range(499), range(1, 500)), self_loops=False)
    hlo = jax.jit(mg.solve).lower(G, jnp.eye(3), jnp.ones((500, 3))).compile().as_text()
    bodies = [text for text in hlo.split("\n}") if "migraph_product" in text]
    (loop_body,) = [
        body for body in bodies if "dynamic-update-slice" in body or "dynamic_update" in body
    ]
    assert not re.search(r"f32\[500,3\]\S* copy\(", loop_body)


@pytest.mark.slow
def test_gradient_memory_is_independent_of_max_steps(rng):
    G = normalized_adjacency(reference.make_random_graph(rng, size=100, pairs=200))

    def measure_temporary_bytes(max_steps):
        compute_gradient = jax.grad(lambda W, B: mg.solve(G, W, B, max_steps=max_steps).value.sum())
        compiled = jax.jit(compute_gradient).lower(jnp.eye(8), jnp.ones((100, 8))).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert 0 < measure_temporary_bytes(10) == measure_temporary_bytes(1000)


@pytest.mark.slow
def test_default_solver_converges_on_stiff_monotone_function(rng):
    # The fixed-point function of GIND becomes stiff during training.
    K = 2 * rng.normal(size=(12, 12))
    b = rng.normal(size=12)

    def compute_loss(b):
        return mg.fixed_point(lambda z, b: b - K.T @ (K @ z), np.zeros(12), b, tol=1e-4).value.sum()

    inverse = np.linalg.inv(np.eye(12) + K.T @ K)
    value, gradient = jax.value_and_grad(compute_loss)(b)
    assert_allclose(value, (inverse @ b).sum(), atol=1e-3)
    assert_allclose(gradient, inverse.sum(0), atol=1e-3)


def test_auto_converges_quickly_on_small_components_with_complex_eigenvalues(rng):
    """Most eigenvalues suggest over-relaxation, which diverges for the complex pair."""
    W = 0.9 * np.eye(16)
    W[:2, :2] = [[0.7, 0.57], [-0.57, 0.7]]
    graph = mg.from_edges([0, 1], [1, 0], num_nodes=3)
    G, B = mg.operators.normalized_adjacency(graph), rng.normal(size=(3, 16))
    solution = mg.solve(G, W, B, activation=mg.activations.identity, tol=1e-3, max_steps=200)
    assert solution.passes < np.log(1e-3) / np.log(0.9) * 2
