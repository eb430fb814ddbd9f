"""Check a device's results against float64. Each result is an error divided by its bound."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

import migraph as mg
from benchmarks.common import cases
from benchmarks.common.precision import enable_float64
from benchmarks.common.solution_checks import (
    SolutionAndGradients,
    SolutionChecker,
    compute_error_ratio,
    compute_relative_error,
)
from benchmarks.common.trained_weights import load_cora_or_substitute
from migraph.runner.configs import registry
from migraph.training.inference import NodeInference

TOL = 1e-4
Checks = Iterator[tuple[str, float]]


def solve_with_gradients(
    tol: float, G: Any, W: Any, B: Any, cotangent: Any
) -> tuple[SolutionAndGradients, jax.Array]:
    """Return the solution with its gradients, and the pass count of both solves."""

    def solve_problem(
        W: jax.Array, B: jax.Array, probe: mg.solvers.Report
    ) -> tuple[jax.Array, jax.Array]:
        solution = mg.solve(G, W, B, tol=tol, max_steps=cases.MAX_STEPS, probe=probe)
        return solution.value, solution.passes

    z, pullback, passes = jax.vjp(solve_problem, W, B, mg.solvers.Report(), has_aux=True)
    dW, dB, adjoint = pullback(cotangent)
    return SolutionAndGradients(z, dW, dB), passes + adjoint.passes


def _make_padded_batch() -> jraph.GraphsTuple:
    batch = jraph.batch_np([cases.generate_graph(size, 2 * size) for size in range(10, 40)])
    return jraph.pad_with_graphs(batch, 800, 4000, 32)


def check_products() -> Checks:
    rng = np.random.default_rng(0)
    large = cases.generate_graph(30_000, 300_000)
    graphs = {
        "a large graph with hubs": large,
        "the same with repeated edges": mg.from_edges(
            np.r_[large.senders, 0, 0], np.r_[large.receivers, 1, 1]
        ),
        "a padded batch": _make_padded_batch(),
        "more edges than pairs of nodes": mg.from_edges(*rng.integers(30, size=(2, 10**6))),
    }
    for name, graph in graphs.items():
        matrix = cases.build_operator("small", graph).matrix  # type: ignore[attr-defined]
        z, _ = cases.make_node_matrices(graph, 128)
        entries = matrix.by_row._replace(values=np.asarray(matrix.by_row.values, float))
        exact = matrix.replace(by_row=entries).to_scipy() @ z.astype(float)
        yield (
            f"product on {name}",
            compute_error_ratio(compute_relative_error(exact, matrix @ z), 1e-5),
        )


def check_solves() -> Checks:
    """Check the equation and its adjoint at every node."""
    solve_problem = jax.jit(partial(solve_with_gradients, TOL))
    small = cases.generate_graph(2000, 8000)
    problems: list[tuple[str, Any, cases.GraphName, cases.WeightKind]] = [
        ("a rotation", small, "small", "easy"),
        ("W near I", small, "small", "near+I"),
        ("W near −I", small, "small", "near-I"),
        ("a padded batch", _make_padded_batch(), "small", "easy"),
        ("directed chains", mg.datasets.chains(50).graph, "chains", "near+I"),
    ]
    for title, graph, name, kind in problems:
        G: Any = cases.build_operator(name, graph)
        arrays = cases.make_weight(name, kind, 32), *cases.make_node_matrices(graph, 32)
        answer = SolutionAndGradients(*(np.asarray(x, float) for x in solve_problem(G, *arrays)[0]))
        W, B, cotangent = (x.astype(float) for x in arrays)
        checker = SolutionChecker(
            G.matrix.to_scipy().astype(float), W, B, cotangent, graph.n_node, TOL
        )
        actual = checker(answer, answer)
        yield f"solve with {title}", actual["stopping rule"]
        yield f"gradient with {title}", max(actual["adjoint"], actual["dW"])


def check_fixed_point() -> Checks:
    """Check a solve that would stall above its tolerance at the default matmul precision."""
    A, b = np.random.default_rng(0).standard_normal((2, 128, 128), np.float32)
    A = A / 30
    exact = np.zeros(b.shape)
    for _ in range(200):
        exact = np.tanh(A.astype(float) @ exact + b)
    actual = mg.fixed_point(lambda z, A: jnp.tanh(A @ z + b), 0 * b, A, tol=2e-6, strict=False)
    yield (
        "fixed_point with a matrix product",
        compute_error_ratio(compute_relative_error(exact, actual.value), 1e-5),
    )


def check_training() -> Checks:
    """Check the validation score after 20 epochs of cora_mignn, and its outputs in float64."""
    experiment: Any = registry.build_config(registry.parse_config_name("cora_mignn"))
    data = load_cora_or_substitute(experiment)
    fit = mg.training.fit(experiment.model, data, None, replace(experiment.training, epochs=20))
    yield f"cora_mignn on {data.name}: validation errors, of 30 %", (1 - fit.best.val_score) / 0.3
    actual = NodeInference(fit.model, fit.variables, data.graph, None)(data.graph)
    with mg.sharding.on_host(), enable_float64():
        variables, graph = jax.tree.map(_to_float64, (fit.variables, data.graph))
        exact = NodeInference(fit.model.clone(tol=1e-9), variables, graph, None)(graph)
    yield (
        f"cora_mignn on {data.name}: outputs",
        compute_error_ratio(compute_relative_error(exact, actual), 1e-2),
    )


def _to_float64(x: Any) -> np.ndarray:
    return np.asarray(x, float if x.dtype == np.float32 else None)


ALL_CHECKS = check_products, check_solves, check_fixed_point, check_training
