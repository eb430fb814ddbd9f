"""The GPU and TPU branches of the solver loop, executed on the default device."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from numpy.testing import assert_allclose

import migraph as mg
from migraph.solvers import Picard, Status
from tests.helpers import reference

pytestmark = pytest.mark.usefixtures("as_accelerator")


def build_problem(rng, norm, skew_scale):
    graph = jraph.batch_np(
        [reference.make_random_graph(rng, "undirected", 12, 20) for _ in range(2)]
    )
    W = mg.weights.cayley(skew_scale * rng.normal(size=(4, 4)), np.log(norm / (1 - norm)))
    return mg.operators.normalized_adjacency(graph), np.asarray(W), rng.normal(size=(24, 4))


def test_momentum_converges_in_fewer_steps_than_picard(rng):
    for norm, skew_scale, min_speedup in (0.98, 0.001, 3), (0.9, 1.0, 1):
        G, W, B = build_problem(rng, norm, skew_scale)
        dense_G = G.matrix.to_scipy().toarray().astype(float)
        expected = B
        for _ in range(3000):
            expected = np.maximum(dense_G @ expected @ W + B, 0)
        auto_solution = mg.solve(G, W, B)
        picard_solution = mg.solve(G, W, B, solver=Picard())
        assert_allclose(auto_solution.value, expected, rtol=2e-3, atol=1e-4)
        assert min_speedup * auto_solution.steps <= picard_solution.steps


def test_block_respects_max_steps_and_reports_non_finite_input(rng):
    G, W, B = build_problem(rng, 0.98, 0.001)
    options = {"solver": Picard(), "max_steps": 11, "strict": False}
    solution = mg.solve(G, W, B, **options)
    z = np.maximum(B, 0)
    for _ in range(10):  # The last step only measures the residual.
        z = np.maximum(G.matrix.to_scipy() @ z @ W + B, 0)
    assert (solution.steps, solution.status) == (11, Status.OUT_OF_STEPS)
    assert_allclose(solution.value, z, atol=1e-4)
    assert mg.solve(G, W, B * np.nan, **options).status == Status.NOT_FINITE


def test_picard_loop_synchronizes_with_host_once_per_block(rng):
    G, W, B = build_problem(rng, 0.9, 1.0)
    solve = jax.jit(lambda B: mg.solve(G, W, B, solver=Picard(), strict=False).value)

    def iterate_equations(jaxpr):
        for eqn in jaxpr.eqns:
            yield eqn
            for param in eqn.params.values():
                for item in param if isinstance(param, tuple) else [param]:
                    if hasattr(item, "eqns"):
                        yield from iterate_equations(item)

    eqns = iterate_equations(solve.trace(B).jaxpr.jaxpr)
    bodies = [eqn.params["body_jaxpr"] for eqn in eqns if eqn.primitive.name == "while"]
    primitive_names = [{eqn.primitive.name for eqn in iterate_equations(body)} for body in bodies]
    (names,) = [names for names in primitive_names if "sparse_product" in names]
    assert {"sparse_product", "scan"} <= names
    assert not {"while", "cond"} & names


@pytest.mark.parametrize("api_name", ["fixed_point", "linear_map"])
def test_user_function_is_traced_with_highest_matmul_precision(api_name):
    def compute_loss(A):
        if api_name == "fixed_point":
            return mg.fixed_point(lambda z, A: jnp.tanh(A @ z + 1), jnp.ones(3), A).value.sum()
        G = mg.operators.linear_map(lambda A, z: A @ z, A, 3, spectrum=1.0)
        return mg.solve(G, 0.5 * jnp.eye(2), jnp.ones((3, 2)), solver=Picard()).value.sum()

    stablehlo = jax.jit(jax.grad(compute_loss)).lower(0.1 * jnp.eye(3)).as_text()
    dot_lines = [line for line in stablehlo.splitlines() if "dot_general" in line]
    assert dot_lines
    assert all("HIGHEST" in line for line in dot_lines)
