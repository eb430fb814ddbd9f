from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import migraph as mg
from migraph import operators
from tests.helpers import reference

BUILDERS = {
    "adjacency": (operators.normalized_adjacency, reference.build_normalized_adjacency),
    "no loops": (
        partial(operators.normalized_adjacency, self_loops=False),
        partial(reference.build_normalized_adjacency, self_loops=False),
    ),
    "laplacian": (operators.half_laplacian, reference.build_half_laplacian),
    "diffusion": (
        partial(operators.diffusion, order=3),
        partial(reference.build_diffusion, order=3),
    ),
}
each_operator = pytest.mark.parametrize(("build", "build_dense"), BUILDERS.values(), ids=BUILDERS)


def assert_matches_dense(G, expected):
    assert_allclose(G.to_dense(), expected, atol=1e-5)
    assert_allclose(G.T.to_dense(), expected.T, atol=1e-5)
    center, radius = G.spectrum
    assert np.linalg.norm(expected - center * np.eye(G.size), 2) <= radius + 1e-6
    assert bool(G.is_numerically_symmetric()) == np.allclose(expected, expected.T)


@each_operator
@given(seed=st.integers(0, 1000), kind=st.sampled_from(["undirected", "directed", "acyclic"]))
def test_operator_matches_the_dense_formula(build, build_dense, seed, kind):
    graph = reference.make_random_graph(np.random.default_rng(seed), kind)
    assert_matches_dense(build(graph), build_dense(graph))
    assert build(graph).symmetric == (kind == "undirected")


@each_operator
def test_operator_accepts_batched_padded_and_traced_graphs(build, build_dense, rng):
    graphs = [reference.make_random_graph(rng, kind) for kind in ("directed", "undirected")]
    expected = scipy.linalg.block_diag(*map(build_dense, graphs))
    for edges in jraph.batch_np(graphs).edges, None:
        padded = jraph.pad_with_graphs(jraph.batch_np(graphs)._replace(edges=edges), 20, 60, 4)
        if edges is None:
            expected = build_dense(jraph.batch_np(graphs)._replace(edges=None))
        for G in build(padded), jax.jit(build)(padded):
            assert_allclose(G.to_dense()[:16], np.pad(expected, ((0, 0), (0, 4))), atol=1e-6)


@each_operator
def test_edge_weight_gradient_matches_finite_differences_under_vmap(build, build_dense, rng, x64):
    graphs = [reference.make_random_graph(rng, kind) for kind in ("directed", "undirected")]
    z, probe = rng.normal(size=(2, 8, 2))

    def compute_loss(build, graph, weights):
        return (probe * (build(graph._replace(edges=weights)).T @ z)).sum()

    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *graphs)
    gradients = jax.jit(jax.vmap(jax.grad(partial(compute_loss, build), 1)))(stacked, stacked.edges)
    for graph, gradient in zip(graphs, gradients, strict=True):
        expected = reference.compute_finite_differences(
            partial(compute_loss, build_dense, graph), graph.edges
        )
        assert_allclose(gradient, expected, atol=1e-7)


@each_operator
def test_a_node_of_degree_zero_has_a_finite_gradient(build, build_dense):
    graph = mg.from_edges([0, 1, 2], [1, 0, 0], weights=[1, 1, 0])
    compute_gradient = jax.jit(jax.grad(lambda w: build(graph._replace(edges=w)).to_dense().sum()))
    assert np.isfinite(compute_gradient(graph.edges)).all()


@each_operator
def test_operator_accepts_graph_without_edges(build, build_dense):
    graph = mg.from_edges([], [], num_nodes=3)
    assert_allclose(build(graph).to_dense(), build_dense(graph))


def test_traced_graph_is_not_assumed_symmetric(rng):
    assert not jax.jit(operators.half_laplacian)(reference.make_random_graph(rng)).symmetric


def test_diffusion_handles_walk_counts_that_overflow_float32():
    clique = np.nonzero(1 - np.eye(101))
    graph = mg.from_edges(np.r_[clique[0], 101, 102], np.r_[clique[1], 102, 101])
    G = operators.diffusion(graph, 22)  # 1e44 walks in the clique, and 22 in the pair
    assert_allclose(G.to_dense(), reference.build_diffusion(graph, 22), atol=1e-5)
    gradient = jax.jit(
        jax.grad(lambda w: operators.diffusion(graph._replace(edges=w), 22).to_dense()[0, 1])
    )(graph.edges)
    assert np.isfinite(gradient).all()
    with pytest.raises(ValueError, match=r"1e\+50 walks"):
        operators.diffusion(graph, 30)
    with pytest.raises(ValueError, match="order is 0"):
        operators.diffusion(graph, 0)


def test_algebra_keeps_values_transposes_and_bounds(rng):
    graph = reference.make_random_graph(rng, "directed")
    A, L = operators.normalized_adjacency(graph), operators.half_laplacian(graph)
    a, lap = reference.build_normalized_adjacency(graph), reference.build_half_laplacian(graph)
    assert_matches_dense(np.float32(0.5) * A - L * 2, 0.5 * a - 2 * lap)
    assert_matches_dense(A @ L @ L, a @ lap @ lap)
    assert_matches_dense((operators.identity(graph) + A.T @ A) / 2, (np.eye(8) + a.T @ a) / 2)
    mix = jax.grad(lambda t: ((t * A + L) @ jnp.ones(8)).sum())(0.3)
    assert_allclose(mix, a.sum(), rtol=1e-5)


def test_incompatible_operands_raise_errors(rng):
    G = operators.normalized_adjacency(reference.make_random_graph(rng))
    with pytest.raises(ValueError, match="8 and 2 nodes"):
        G + operators.identity(mg.from_edges([0], [1]))
    with pytest.raises(ValueError, match="needs 8 rows"):
        G @ np.ones((3, 8))
    with pytest.raises(TypeError, match="Use @"):
        G * G


@pytest.mark.slow
def test_linear_map_derives_transpose_and_gradients(rng, x64):
    M, W, B = (
        reference.make_rotation(rng, 4, 0.9),
        reference.make_rotation(rng, 2, 1),
        rng.normal(size=(4, 2)),
    )

    def build_operator(M):
        return operators.linear_map(jnp.matmul, M, 4, spectrum=0.9)

    assert_matches_dense(build_operator(M), M)
    gradient = jax.grad(lambda M: mg.solve(build_operator(M), W, B, tol=1e-12).value.sum())(M)
    expected = reference.compute_finite_differences(
        lambda M: reference.solve_equilibrium(M, W, B).sum(), M
    )
    assert_allclose(gradient, expected, atol=1e-6)


def test_linear_map_raises_on_gradient_of_closure_variable():
    def compute_loss(scale):
        G = operators.linear_map(lambda _, z: scale * z, None, 2, spectrum=1.0)
        return mg.solve(G, jnp.eye(1) / 2, jnp.ones((2, 1))).value.sum()

    with pytest.raises(Exception, match=r"(?i)tracer|closed-over"):
        jax.jit(jax.grad(compute_loss))(0.5)


def test_incidence_squares_to_the_laplacian(rng):
    graph = reference.make_random_graph(rng)
    differences = operators.incidence(graph)[0].to_scipy().toarray()
    laplacian = np.eye(8) - reference.build_normalized_adjacency(graph)
    assert_allclose(differences.T @ differences, laplacian, atol=1e-6)


@pytest.mark.parametrize("kind", ["undirected", "directed"])
def test_sparsified_pagerank_of_a_batch_matches_the_inverse(rng, kind):
    graph = jraph.batch_np([reference.make_random_graph(rng, kind, n, 2 * n) for n in (150, 7)])
    exact = np.linalg.inv(np.eye(157) - 0.9 * reference.build_normalized_adjacency(graph))
    exact[exact < np.sort(exact, 0)[-10]] = 0
    matrix = operators.sparsified_pagerank(graph, teleport=0.1, keep=10)
    assert_allclose(matrix.to_scipy().toarray(), exact / exact.sum(0), atol=1e-4)
