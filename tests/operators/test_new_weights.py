import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import migraph as mg
from migraph import operators
from tests.helpers import reference

BUILDERS = {
    "adjacency": (operators.normalized_adjacency, reference.build_normalized_adjacency),
    "laplacian": (operators.half_laplacian, reference.build_half_laplacian),
    "diffusion": (
        lambda g: operators.diffusion(g, 2, False),
        lambda g: reference.build_diffusion(g, 2),
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize("kind", ["undirected", "directed"])
def test_with_weights_matches_reweighted_graph_without_sorting(name, kind, rng):
    build, compute_dense = BUILDERS[name]
    graph = reference.make_random_graph(rng, kind)
    weights = rng.random(len(graph.senders))
    reweight_and_transpose = jax.jit(
        lambda G, w: [H.to_dense() for H in (G.with_weights(w), G.T.with_weights(w))]
    )
    expected = compute_dense(graph._replace(edges=weights))
    assert_allclose(
        reweight_and_transpose(build(graph), weights), [expected, expected.T], atol=1e-6
    )
    assert "stablehlo.sort" not in reweight_and_transpose.lower(build(graph), weights).as_text()


def test_symmetric_weights_are_averaged_and_require_reverse_edges(rng):
    graph = mg.to_undirected(reference.make_random_graph(rng, "directed"))
    G, weights = operators.normalized_adjacency(graph), rng.random(len(graph.senders))
    assert not G.with_weights(weights).symmetric
    actual = jax.jit(lambda G, w: G.with_weights(w, symmetric=True))(G, weights)
    A = reference.build_adjacency(graph._replace(edges=weights), False)
    mean = (A + A.T)[graph.receivers, graph.senders] / 2
    assert actual.symmetric
    expected = reference.build_normalized_adjacency(graph._replace(edges=mean))
    assert_allclose(actual.to_dense(), expected, atol=1e-6)
    with pytest.raises(ValueError, match="to_undirected"):
        operators.normalized_adjacency(mg.from_edges([0], [1])).with_weights(np.ones(1), True)
    with pytest.raises(ValueError, match="weight"):
        G.with_weights(-weights)


def test_with_weights_preserves_sweep_and_is_differentiable(rng, x64):
    graph = mg.from_edges([0, 0, 1, 2, 1], [1, 2, 2, 3, 3])
    G = operators.normalized_adjacency(graph, self_loops=False)
    W, B, weights = 0.9 * np.eye(2), rng.normal(size=(4, 2)), 1 + rng.random(5)

    def sum_solution(w):
        return mg.solve(G.with_weights(w), W, B, solver=mg.solvers.Sweep()).value.sum()

    def compute_dense(w):
        matrix = reference.build_normalized_adjacency(graph._replace(edges=w), False)
        return reference.solve_equilibrium(matrix, W, B).sum()

    expected = [
        (compute_dense(weights + h) - compute_dense(weights - h)) / 2e-5 for h in 1e-5 * np.eye(5)
    ]
    assert_allclose(jax.jit(jax.grad(sum_solution))(weights), expected, atol=1e-6)
