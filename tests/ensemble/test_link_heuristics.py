import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import migraph as mg
from migraph.ensemble import path_counts
from migraph.ensemble.inner_products import compute_inner_products
from migraph.ensemble.link_heuristics import PairFeatures, compute_differentiable_features
from migraph.preprocessing.link_features import compute_random_signs, find_bipartition
from tests.helpers import reference


def test_path_features_match_dense_counts_for_pairs_and_for_sources():
    graph = mg.from_networkx(nx.gnm_random_graph(12, 20, seed=0))
    features = PairFeatures(graph, np.arange(12, dtype=np.uint64))
    all_pairs = np.argwhere(np.ones((12, 12)))
    actual = np.reshape(features.compute_for_pairs(all_pairs), (-1, 12, 12))
    assert_allclose(actual, features.compute_for_sources(slice(12)), atol=1e-5)
    A = reference.build_adjacency(graph)
    discounted = A / np.maximum(A.sum(0), 1) ** 0.5
    expected = np.log1p([10 * discounted @ A, 10 * discounted @ discounted @ A])
    assert_allclose(actual[:2], expected, atol=1e-5)


def build_hub_graph(node_count, hub_count):
    """Return a sparse random graph whose first `hub_count` nodes are adjacent to most others."""
    rng = np.random.default_rng(0)
    graph = nx.gnm_random_graph(node_count, 2 * node_count, seed=0)
    graph.add_edges_from(np.argwhere(rng.random((hub_count, node_count)) < 0.9).tolist())
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    return graph


@pytest.mark.parametrize("hub_count", [0, 1, 4])
def test_path_counts_match_dense_products_beside_hubs(hub_count, rng):
    graph = build_hub_graph(60, hub_count)
    graph.add_node(60)
    A = nx.to_numpy_array(graph)
    discounted = A / np.maximum(A.sum(0), 1) ** 0.5
    expected = np.stack([discounted @ A, discounted @ discounted @ A])
    counter = path_counts.PathCounter(nx.to_scipy_sparse_array(graph))
    for pair_count in 0, 1, 20_000:
        pairs = rng.integers(61, size=(pair_count, 2), dtype=np.int32)
        assert_allclose(counter.count_paths(pairs), expected[:, *pairs.T], rtol=2e-7)


@pytest.mark.parametrize("hub_count", [1, 4])
def test_path_counts_read_linearly_many_entries_beside_hubs(hub_count, monkeypatch, rng):
    read_counts = []

    class CountingList(list):
        def __getitem__(self, index):
            read_counts[-1] += 1
            return super().__getitem__(index)

    def run_interpreted_kernel(*arrays):
        path_counts._count_grouped_paths(*map(CountingList, arrays[:-1]), arrays[-1])

    monkeypatch.setattr(path_counts, "compile_kernel", lambda _: run_interpreted_kernel)
    for node_count in 100, 800:
        graph = build_hub_graph(node_count, hub_count)
        hub_pairs = rng.integers(hub_count, size=(node_count, 2))
        other_pairs = rng.integers(node_count, size=(node_count, 2))
        mixed_pairs = np.c_[hub_pairs[:, 0], other_pairs[:, 0]]
        pairs = np.vstack([hub_pairs, other_pairs, mixed_pairs, mixed_pairs[:, ::-1]])
        read_counts.append(0)
        path_counts.PathCounter(nx.to_scipy_sparse_array(graph)).count_paths(pairs)
    assert read_counts[1] < 10 * read_counts[0]


def test_inner_products_match_the_gram_matrix(rng):
    x = rng.normal(size=(9, 37)).astype(np.float32)
    pairs = rng.integers(9, size=(50, 2))
    assert_allclose(compute_inner_products(x, pairs), (x.astype(float) @ x.T)[*pairs.T], atol=1e-5)


def test_differentiable_features_equal_the_features_used_for_scoring(rng):
    graph = mg.to_undirected(mg.from_edges(*rng.integers(30, size=(2, 70)), 31))
    graph = graph._replace(edges=np.full(len(graph.senders), 0.3))
    hashes = np.arange(31)
    for pair in [0, 1], [5, 30]:
        actual = compute_differentiable_features(
            graph, np.array(pair), compute_random_signs(hashes)
        )
        expected = PairFeatures(graph, hashes).compute_for_pairs(np.array([pair]))
        assert_allclose(actual, np.ravel(expected), atol=1e-4)


def test_bipartition_is_detected_from_even_cycles_but_not_in_a_tree():
    node_types = find_bipartition(mg.from_networkx(nx.complete_bipartite_graph(7, 4)))
    assert node_types.tolist() == [False] * 7 + [True] * 4
    for graph in nx.path_graph(30), nx.complete_graph(9):
        assert find_bipartition(mg.from_networkx(graph)) is None
