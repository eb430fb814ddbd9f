"""A failed solve raises an exception, returns NaN, or reports its status."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import migraph as mg
from migraph import solvers
from tests.helpers import reference


@pytest.fixture
def graph(rng):
    return reference.make_random_graph(rng)


@pytest.fixture
def problem(graph, rng):
    G = mg.operators.normalized_adjacency(graph)
    return G, reference.make_rotation(rng, 3, 0.95), rng.normal(size=(8, 3))


@pytest.mark.parametrize("solve", [mg.solve, solvers.solve_truncated])
@pytest.mark.slow
def test_solve_raises_or_returns_nan_when_max_steps_is_reached(problem, solve):
    G, W, B = problem

    def compute_loss(W):
        return solve(G, W, B, max_steps=2).value.sum()

    for eager_function in compute_loss, jax.grad(compute_loss):
        with pytest.raises(mg.SolveError, match=r"residual \d.* after 2 steps. Increase max_steps"):
            eager_function(W)
    solution = jax.jit(partial(solve, max_steps=2))(G, W, B)
    assert not solution.converged
    assert np.isnan(solution.value).all()
    assert np.isnan(jax.jit(jax.grad(compute_loss))(W)).all()


def test_failed_solve_gives_nan_gradient_for_input(problem):
    G, W, B = problem
    compute_gradient = jax.jit(jax.grad(lambda B: mg.solve(G, W, B, max_steps=2).value.sum()))
    assert np.isnan(compute_gradient(B)).all()


@pytest.mark.parametrize(
    "solver", [solvers.Auto(), solvers.Picard(), solvers.PeacemanRachford(1), solvers.Anderson()]
)
@pytest.mark.slow
def test_non_strict_solve_reports_residual_of_last_iterate(problem, graph, solver):
    G, W, B = problem
    solution = mg.solve(G, W, B, solver=solver, max_steps=3, strict=False, history=True)
    expected_residual = reference.compute_residual(
        reference.build_normalized_adjacency(graph), W, B, solution.value
    )
    assert not solution.converged
    assert_allclose([solution.residual, solution.history[2]], expected_residual, rtol=1e-3)


@pytest.mark.slow
def test_failed_adjoint_solve_raises_or_returns_nan_and_fills_probe(problem):
    G, W, B = problem
    z = mg.solve(G, W, B, tol=1e-6).value

    def compute_loss(W, probe, max_steps):
        return mg.solve(G, W, B, z0=z, max_steps=max_steps, probe=probe).value.sum()

    compute_gradient = jax.grad(compute_loss, argnums=(0, 1))
    with pytest.raises(mg.SolveError, match="adjoint"):
        compute_gradient(W, solvers.Report(), 2)
    dW, report = jax.jit(compute_gradient, static_argnums=2)(W, solvers.Report(), 2)
    assert np.isnan(dW).all()
    assert (report.steps, report.converged) == (2, 0)
    dW, report = compute_gradient(W, solvers.Report(), 1000)
    assert np.isfinite(dW).all()
    assert report.converged == 1
    assert 2 < report.steps < 1000
    assert 0 < report.residual <= 1e-5


@pytest.mark.slow
def test_vmap_returns_nan_only_for_failed_batch_element(problem):
    G, W, B = problem
    solution = jax.vmap(lambda W: mg.solve(G, W, B, max_steps=8))(np.stack([W / 50, W]))
    assert solution.converged.tolist() == [True, False]
    assert np.isnan(solution.value).any((1, 2)).tolist() == [False, True]


def test_solve_raises_on_divergence_and_non_finite_input(problem):
    G, W, B = problem
    with pytest.raises(mg.SolveError, match="diverged"):
        mg.solve(G, 9 * np.eye(3), abs(B), solver=solvers.Picard(), check_pairing=False)
    for non_finite_value in np.nan, np.inf:
        with pytest.raises(mg.SolveError, match="NaN or infinity"):
            mg.solve(G, W, np.where(np.eye(8, 3), non_finite_value, B))
    with pytest.raises(ValueError, match="W contains NaN"):
        mg.solve(G, W * np.nan, B)


def test_status_identifies_failure_cause(problem):
    G, W, B = problem
    solve = partial(mg.solve, G, solver=solvers.Picard(), max_steps=50, strict=False)
    assert solve(W / 2, B).status == solvers.Status.CONVERGED
    assert solve(0.99 * np.eye(3), abs(B)).status == solvers.Status.OUT_OF_STEPS
    assert solve(99 * np.eye(3), abs(B)).status == solvers.Status.DIVERGED
    assert solve(W, B * np.nan).status == solvers.Status.NOT_FINITE

    def update_leaves(z, _):
        return {"constant": 1e9 + 0 * z["constant"], "oscillating": 3 - z["oscillating"]}

    z0 = {"constant": 0.0, "oscillating": 1.0}
    solution = mg.fixed_point(update_leaves, z0, solver=solvers.Picard(), strict=False)
    assert solution.status == solvers.Status.STALLED


@pytest.mark.slow
def test_solve_fails_when_no_well_posedness_condition_is_met(graph, rng):
    W = mg.weights.monotone(2 * np.eye(3), np.zeros((3, 3)))
    B = rng.normal(size=(8, 3))
    directed_graph = reference.make_random_graph(rng, "directed")
    with pytest.raises(ValueError, match=r"\[-1, 1\].*half Laplacian"):
        mg.solve(mg.operators.normalized_adjacency(graph), W, B)
    with pytest.raises(ValueError, match="requires a symmetric G"):
        mg.solve(mg.operators.half_laplacian(directed_graph), W, B)

    jitted_solve = jax.jit(lambda graph: mg.solve(mg.operators.half_laplacian(graph), W, B))
    assert jitted_solve(graph).converged
    solution = jitted_solve(directed_graph)
    assert (solution.converged, solution.status) == (False, solvers.Status.REFUSED)
    assert np.isnan(solution.value).all()


def test_solve_accepts_large_norm_weight_with_small_perron_root(problem, graph):
    G, _, B = problem
    W = np.array([[0.5, 4, 4], [0, 0.5, 4], [0, 0, 0.5]])
    expected = reference.solve_equilibrium(reference.build_normalized_adjacency(graph), W, B)
    assert_allclose(mg.solve(G, W, B, tol=1e-6).value, expected, atol=1e-3)


def test_invalid_arguments_raise_descriptive_errors(problem, rng):
    G, W, B = problem
    directed_G = mg.operators.normalized_adjacency(reference.make_random_graph(rng, "directed"))
    large_G = mg.operators.identity(mg.from_edges([], [], 10_001))
    exact_solver = solvers.PeacemanRachford(None)
    for call, message in [
        (lambda: mg.solve(G, W, B.T), r"expected \(8, width\) to match G"),
        (lambda: mg.solve(G, W[:2], B), r"expected \(3, 3\) to match B"),
        (lambda: mg.solve(G, W, B, z0=B[:2]), "z0 has shape"),
        (lambda: mg.solve(np.eye(8), W, B), "migraph.operators"),
        (lambda: mg.solve(G, W, B, activation=jnp.tanh), "migraph.activations"),
        (lambda: mg.solve(G, W, B, solver=solvers.Picard), "instance"),
        (lambda: mg.solve(G, W, B, tol=-1), "tol is -1"),
        (lambda: mg.solve(G, W, B, max_steps=0), "max_steps is 0"),
        (lambda: mg.solve(G, W, B, solver=solvers.Sweep()), "no cycle"),
        (lambda: mg.solve(G, W, B, solver=solvers.ClosedForm()), "identity"),
        (lambda: mg.solve(directed_G, W, B, solver=exact_solver), "symmetric"),
        (lambda: mg.solve(large_G, W, np.ones((10_001, 3)), solver=exact_solver), "10,000 nodes"),
        (lambda: mg.solve(G, W, B * 1j), "real"),
        (lambda: solvers.ForwardBackward(0), "alpha is 0"),
        (lambda: solvers.DouglasRachford(0), "neumann is 0"),
        (lambda: solvers.Anderson(solvers.Auto()), "must be a StepMap other than Anderson"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
