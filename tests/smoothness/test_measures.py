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
from migraph import smoothness
from tests.helpers import reference

MEASURES = smoothness.distance, smoothness.dirichlet_energy, smoothness.normalized


def compute_dense_measures(graph, h):
    P, _ = reference.compute_projector(graph)
    energy = np.trace(h.T @ (np.eye(len(h)) - reference.build_normalized_adjacency(graph)) @ h)
    return (
        np.linalg.norm(h - P @ h),
        energy,
        np.linalg.norm(P @ h, axis=0) / np.linalg.norm(h, axis=0),
    )


def compute_measures(graph, h, **options):
    return [measure(graph, h, **options) for measure in MEASURES]


compute_traced_measures = jax.jit(compute_measures, static_argnames="per")


def make_sparse_graph(rng):
    """Return a graph with few edges, which usually has several components."""
    return reference.make_random_graph(rng, size=14, pairs=9)


@given(seed=st.integers(0, 1000))
def test_projections_and_measures_match_an_eigendecomposition(seed, x64):
    rng = np.random.default_rng(seed)
    graph, h = make_sparse_graph(rng), rng.normal(size=(14, 3))
    P, _ = reference.compute_projector(graph)
    M = jax.jit(smoothness.eigenspace)(graph)
    assert_allclose(M.project(h), P @ h, atol=1e-9)
    assert_allclose(M.reject(h[:, 0]), (h - P @ h)[:, 0], atol=1e-9)
    for actual in compute_measures(graph, h), compute_traced_measures(graph, h):
        jax.tree.map(assert_allclose, actual, list(compute_dense_measures(graph, h)))


@pytest.mark.slow
def test_per_graph_measures_ignore_padding(rng):
    graphs, h = [make_sparse_graph(rng), reference.make_random_graph(rng)], rng.normal(size=(30, 2))
    padded = jraph.pad_with_graphs(jraph.batch_np(graphs), 30, 50, 4)
    for actual in (
        compute_measures(padded, h, per="graph"),
        compute_traced_measures(padded, h, per="graph"),
    ):
        for index, rows in enumerate([h[:14], h[14:22]]):
            for values, expected in zip(
                actual, compute_dense_measures(graphs[index], rows), strict=True
            ):
                assert_allclose(values[index], expected, rtol=1e-4)
    linked = padded.senders[padded.senders != padded.receivers]
    h[np.setdiff1d(range(22), linked)] = 0  # `diagnose` excludes these
    batch_measures = compute_dense_measures(jraph.batch_np(graphs), h[:22])
    diagnosis = smoothness.diagnose(
        padded, [h], jraph.get_node_padding_mask(padded._replace(nodes=h))
    )
    assert_allclose(smoothness.distance(padded, h), batch_measures[0], rtol=1e-4)
    assert_allclose(diagnosis.smoothness, batch_measures[2].mean(), rtol=1e-4)
    h[22:] = 0
    jax.tree.map(
        partial(assert_allclose, rtol=1e-4), compute_measures(padded, h), list(batch_measures)
    )


@pytest.mark.slow
def test_gradients_match_finite_differences_under_vmap(rng, x64):
    graphs, h = [make_sparse_graph(rng) for _ in range(2)], rng.normal(size=(14, 2))

    def sum_measures(measures, graph, h, pair_weights):
        graph = graph._replace(
            edges=jnp.tile(pair_weights, 2)
            if measures is compute_measures
            else np.tile(pair_weights, 2)
        )
        return sum(value.sum() for value in measures(graph, h))

    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *graphs)
    gradient = jax.vmap(jax.grad(partial(sum_measures, compute_measures), (1, 2)), (0, None, 0))
    by_h, by_weight = jax.jit(gradient)(stacked, h, stacked.edges[:, :9])
    for index, graph in enumerate(graphs):
        dense, pair_weights = partial(sum_measures, compute_dense_measures, graph), graph.edges[:9]
        expected = reference.compute_finite_differences(
            partial(dense, pair_weights=pair_weights), h
        )
        assert_allclose(by_h[index], expected, atol=1e-6)
        expected = reference.compute_finite_differences(partial(dense, h), pair_weights)
        assert_allclose(by_weight[index], expected, atol=1e-6)


@pytest.mark.slow
def test_float32_is_accurate_near_the_eigenspace_on_a_large_graph(rng):
    size = 200_000
    ring = np.arange(size)
    endpoints = (
        np.r_[ring, ring[: size // 2]],
        np.r_[np.roll(ring, 1), rng.integers(0, size, size // 2)],
    )
    graph = mg.to_undirected(mg.from_edges(np.r_[endpoints[0], size], np.r_[endpoints[1], size]))
    A = mg.graphs.to_scipy(graph).astype(float).tolil()
    A.setdiag(1)
    A = A.tocsr()
    root = np.sqrt(A.sum(1))
    h = (root * (1 + 1e-5 * rng.normal(size=size + 1))).astype(np.float32).astype(float)
    e = root[:size] / np.linalg.norm(root[:size])
    complement = np.r_[h[:size] - e * (e @ h[:size]), 0]
    assert_allclose(smoothness.distance(graph, h), np.linalg.norm(complement), rtol=1e-3)
    energy = complement @ complement - (complement / root) @ (A @ (complement / root))
    assert_allclose(smoothness.dirichlet_energy(graph, h), energy, rtol=1e-3)
    assert_allclose(smoothness.normalized(graph, h), 1, atol=1e-6)


def test_small_magnitude_features_do_not_underflow(rng):
    graph, h = make_sparse_graph(rng), rng.normal(size=(14, 2))
    distance, _, normalized = compute_dense_measures(graph, h)
    assert_allclose(smoothness.distance(graph, 1e-28 * h), 1e-28 * distance, rtol=1e-4)
    assert_allclose(smoothness.normalized(graph, 1e-28 * h), normalized, rtol=1e-4)


@pytest.mark.parametrize(("measure", "at_zero"), [*zip(MEASURES, (0, 0, 1), strict=True)])
def test_measures_have_zero_gradient_at_zero(rng, measure, at_zero):
    M = smoothness.eigenspace(make_sparse_graph(rng))
    value, gradient = jax.value_and_grad(partial(measure, M))(jnp.zeros(14))
    assert value == at_zero
    assert not gradient.any()


def test_directed_graph_raises_or_returns_nan(rng):
    graph, h = reference.make_random_graph(rng, "directed"), np.ones((8, 1))
    with pytest.raises(ValueError, match="to_undirected"):
        smoothness.distance(graph, h)
    assert all(np.isnan(value).all() for value in compute_traced_measures(graph, h))
    assert np.isnan(jax.jit(smoothness.second_eigenvalue)(graph))
    with pytest.raises(ValueError, match=r"needs \(8,\)"):
        smoothness.distance(mg.to_undirected(graph), h.T)


def test_traced_component_labelling_handles_long_shuffled_paths(rng):
    paths = rng.permutation(3000).reshape(3, -1)
    graph = mg.to_undirected(mg.from_edges(paths[:, 1:].ravel(), paths[:, :-1].ravel()))
    h = rng.normal(size=3000)
    traced = jax.jit(lambda graph: smoothness.eigenspace(graph).coefficients(h))(graph)
    assert_allclose(traced[:3], smoothness.eigenspace(graph).coefficients(h), atol=1e-5)
    assert not traced[3:].any()


def compute_dense_second_eigenvalue(graph):
    _, values = reference.compute_projector(graph)
    return np.abs(values[values < 1 - 1e-9]).max(initial=0)


@given(seed=st.integers(0, 1000), shape=st.sampled_from([(14, 9), (8, 21), (300, 420)]))
@pytest.mark.slow
def test_second_eigenvalue_matches_dense_eigendecomposition(seed, shape):
    graph = reference.make_random_graph(np.random.default_rng(seed), "undirected", *shape)
    actual = jax.jit(smoothness.second_eigenvalue)(graph)
    assert_allclose(actual, compute_dense_second_eigenvalue(graph), atol=1e-5)


def test_second_eigenvalue_may_be_negative_or_absent():
    heavy_pair = mg.from_edges([0, 1], [1, 0], weights=[9, 9])
    assert_allclose(smoothness.second_eigenvalue(heavy_pair), 0.8, rtol=1e-5)
    assert smoothness.second_eigenvalue(mg.from_edges([], [], 3)) == 0


def test_second_eigenvalue_gradient_matches_finite_differences(rng, x64):
    graph = reference.make_random_graph(rng, size=30, pairs=50)
    actual = jax.grad(lambda w: smoothness.second_eigenvalue(graph._replace(edges=jnp.tile(w, 2))))
    expected = reference.compute_finite_differences(
        lambda w: compute_dense_second_eigenvalue(graph._replace(edges=np.tile(w, 2))),
        graph.edges[:50],
    )
    assert_allclose(jax.jit(actual)(graph.edges[:50]), expected, atol=1e-6)


def test_diagnose_matches_dense_measures(rng):
    graph = make_sparse_graph(rng)
    near = smoothness.eigenspace(graph).project(rng.normal(size=(14, 4)))
    noisy = np.asarray(near) + 0.01 * rng.normal(size=(14, 4))
    noisy[np.setdiff1d(range(14), graph.senders[graph.senders != graph.receivers])] = 0
    states = [noisy[:, :3], np.c_[noisy[:, 3], np.zeros(14)]]
    diagnosis = smoothness.diagnose(graph, states)
    for index, nonzero_columns in enumerate([states[0], states[1][:, :1]]):
        distance, energy, normalized = compute_dense_measures(graph, nonzero_columns)
        expected = distance, energy, np.linalg.norm(nonzero_columns), normalized.mean(), index / 2
        assert_allclose([curve[index] for curve in diagnosis], expected, rtol=1e-4)
    figure = smoothness.plot_diagnosis({"one": diagnosis, "$x^$": diagnosis})
    figure.draw_without_rendering()
    assert_allclose(figure.axes[1].lines[0].get_ydata(), diagnosis.distance)


@pytest.mark.parametrize("layer", ["SAGEConv", "GATConv", "GCNConv"])
@pytest.mark.slow
def test_diagnose_detects_oversmoothing_in_deep_pytorch_model(layer):
    pyg, torch = map(pytest.importorskip, ("torch_geometric", "torch"))
    torch.manual_seed(0)
    edges = pyg.utils.to_undirected((60 * torch.rand(2, 400) ** 2).long())
    data = pyg.data.Data(torch.randn(int(edges.max()) + 1, 8), edges)
    states = [data.x]
    for _ in range(16):
        states.append(getattr(pyg.nn, layer)(8, 8)(states[-1], data.edge_index).relu())
    diagnosis = smoothness.diagnose(data, states)
    assert diagnosis.smoothness[-1] > 0.999
    assert diagnosis.verdict.startswith("Over-smoothed from state")
    assert smoothness.diagnose(data, states[:2]).verdict.startswith("Not over-smoothed")


def test_verdict_distinguishes_oversmoothing_from_vanishing_and_nan(rng):
    graph, h = make_sparse_graph(rng), rng.normal(size=(14, 3))
    states_by_prefix = {"Over": 0 * h + 1, "Nearly": h + 50, "Fading": h / 1e6, "Dead": 0 * h}
    for prefix, last in (states_by_prefix | {"Broken": h * np.nan}).items():
        assert smoothness.diagnose(graph, [h, last]).verdict.startswith(prefix)


def test_diagnose_ignores_isolated_nodes_with_large_features(rng):
    graph, h = mg.to_undirected(mg.from_edges([0, 1], [1, 2], 5)), rng.normal(size=(5, 4))
    h[3:] *= 1e4
    assert smoothness.diagnose(graph, [h]).verdict.startswith("Not over-smoothed")
