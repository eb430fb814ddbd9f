"""Compare every solver, activation and parametrization with Newton and finite differences."""

from functools import cache, partial
from typing import NamedTuple

import jax
import jraph
import numpy as np
import pytest
from numpy.testing import assert_allclose

import migraph as mg
from migraph import solvers
from tests.helpers import reference

SOLVERS = {
    "auto": solvers.Auto(),
    "contraction": solvers.ContractionAuto(),
    "picard": solvers.Picard(),
    "forward-backward": solvers.ForwardBackward(),
    "fixed step": solvers.ForwardBackward(0.15),
    "peaceman-rachford": solvers.PeacemanRachford(),
    "douglas-rachford": solvers.DouglasRachford(3),
    "exact resolvent": solvers.PeacemanRachford(None, alpha=0.7),
    "anderson": solvers.Anderson(solvers.Picard()),
    "anderson splitting": solvers.Anderson(solvers.DouglasRachford(2), memory=3),
    "sweep": solvers.Sweep(),
    "closed form": solvers.ClosedForm(),
}
QUICK_CASES = ("auto", "relu"), ("peaceman-rachford", "tanh")
PARAMETRIZATIONS = {
    "cayley": lambda C, F: mg.weights.cayley(C, 2.0),
    "projected": lambda C, F: mg.weights.project(C, 0.9),
    "gram": lambda C, F: mg.weights.gram(C, 0.8),
    "monotone": lambda C, F: mg.weights.monotone(C, F / 2, 0.1),
}


class ReferenceCase(NamedTuple):
    graph: jraph.GraphsTuple
    W: np.ndarray
    B: np.ndarray
    cotangent: np.ndarray
    expected_value: np.ndarray
    expected_gradients: list[np.ndarray]


def list_supported_cases(solver, activation):
    """Return the pairs of graph type and parametrization that `solver` supports."""
    if solver == "sweep":
        return [("acyclic", name) for name in PARAMETRIZATIONS]
    if solver == "closed form":
        return [("undirected", "gram")] if activation == "identity" else []
    graph_types = ["undirected"] if solver == "exact resolvent" else ["undirected", "directed"]
    contractive_names = [name for name in PARAMETRIZATIONS if name != "monotone"]
    cases = [(graph_type, name) for graph_type in graph_types for name in contractive_names]
    if solver not in ("picard", "contraction"):
        cases.append(("undirected", "monotone"))
    return cases


def get_operator_builders(graph_type, parametrization):
    """Return the function that builds the operator, and the one that builds its dense reference."""
    if parametrization == "monotone" and graph_type != "acyclic":
        return mg.operators.half_laplacian, reference.build_half_laplacian
    builders = mg.operators.normalized_adjacency, reference.build_normalized_adjacency
    return tuple(partial(build, self_loops=graph_type != "acyclic") for build in builders)


@cache
def build_reference_case(graph_type, parametrization, activation):
    rng = np.random.default_rng(1)
    graph = reference.make_random_graph(rng, graph_type)
    W = np.asarray(PARAMETRIZATIONS[parametrization](*rng.normal(size=(2, 3, 3))))
    B, cotangent = rng.normal(size=(2, 8, 3))
    _, build_operator = get_operator_builders(graph_type, parametrization)

    def solve_dense(W=W, B=B, edges=graph.edges):
        return reference.solve_equilibrium(
            build_operator(graph._replace(edges=edges)), W, B, activation
        )

    def compute_loss(argument_name, value):
        return (cotangent * solve_dense(**{argument_name: value})).sum()

    gradients = [
        reference.compute_finite_differences(partial(compute_loss, name), value)
        for name, value in (("W", W), ("B", B), ("edges", graph.edges))
    ]
    return ReferenceCase(graph, W, B, cotangent, solve_dense(), gradients)


@pytest.mark.parametrize(
    ("solver", "activation"),
    [
        pytest.param(
            solver,
            activation,
            marks=() if (solver, activation) in QUICK_CASES else pytest.mark.slow,
        )
        for solver in SOLVERS
        for activation in reference.ACTIVATIONS
        if list_supported_cases(solver, activation)
    ],
)
def test_values_and_gradients_match_dense_reference(solver, activation, x64):
    sigma, _, _ = reference.ACTIVATIONS[activation]
    options = {"activation": sigma, "solver": SOLVERS[solver], "tol": 1e-11, "max_steps": 5000}
    for graph_type, parametrization in list_supported_cases(solver, activation):
        case = build_reference_case(graph_type, parametrization, activation)
        build_operator, _ = get_operator_builders(graph_type, parametrization)

        def solve_sparse(W, B, edges, graph=case.graph, build_operator=build_operator):
            return mg.solve(build_operator(graph._replace(edges=edges)), W, B, **options).value

        value, vjp = jax.vjp(solve_sparse, case.W, case.B, case.graph.edges)
        actual_arrays = value, *vjp(case.cotangent)
        expected_arrays = case.expected_value, *case.expected_gradients
        label = f"{graph_type} {parametrization}"
        for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
            assert_allclose(actual, expected, atol=1e-6, rtol=0, err_msg=label)


def test_picard_does_not_converge_on_monotone_case(x64):
    case = build_reference_case("undirected", "monotone", "identity")
    G = mg.operators.half_laplacian(case.graph)
    options = {"activation": mg.activations.identity, "solver": solvers.Picard(), "strict": False}
    assert not mg.solve(G, case.W, case.B, **options).converged
