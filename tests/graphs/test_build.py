import jax
import jraph
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from tests.helpers import reference


def test_from_edges_preserves_duplicates_self_loops_and_weights():
    graph = mg.from_edges([0, 0, 2], [1, 1, 2], num_nodes=5, weights=[1, 2, 3])
    assert type(graph) is jraph.GraphsTuple
    assert (graph.senders.tolist(), graph.receivers.tolist()) == ([0, 0, 2], [1, 1, 2])
    assert (graph.edges.tolist(), graph.n_node.tolist()) == ([1, 2, 3], [5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 5], [1, 0], 3), r"senders\[1\] is 5.*0 to 2"),
        (([0, 1], [1, -1]), r"receivers\[1\] is -1"),
        (([0, 2**32], [1, 0], 3), "4294967296"),
        (([0, 2**32], [1, 0]), "2,147,483,647"),
        (([0.5], [1.0]), "integers"),
        ((["a"], ["b"]), "integers"),
        (([0, 1], [1]), "equal length"),
        (([0], [1], 3, np.ones((2, 4))), r"\(2, 4\).*3 nodes"),
        (([0], [1], 2, None, [-1.5]), "-1.5.*at least 0"),
        (([0], [1], 2, None, [np.nan]), "nan.*finite"),
        (([0], [1], 2, None, [1, 2]), r"shape \(1,\)"),
    ],
)
def test_from_edges_error_reports_invalid_value_and_valid_range(arguments, message):
    with pytest.raises(ValueError, match=message):
        mg.from_edges(*arguments)


def test_operator_construction_validates_graph():
    batch = jraph.batch_np([mg.from_edges([0], [1])] * 2)
    for overrides, message in [
        ({"senders": np.array([0, 9])}, "is 9"),
        ({"senders": np.array([2, 2])}, "from graph 1 to graph 0"),
        ({"n_edge": np.array([1, 2])}, "sums to 3"),
        ({"senders": None}, "graph.senders .* is None"),
    ]:
        with pytest.raises(ValueError, match=message):
            mg.operators.normalized_adjacency(batch._replace(**overrides))


@pytest.mark.parametrize("overrides", [{"senders": np.array([7])}, {"edges": np.array([-1.0])}])
def test_invalid_traced_graph_produces_nan(overrides):
    graph = mg.from_edges([0], [1])._replace(**overrides)
    result = jax.jit(lambda graph: mg.operators.normalized_adjacency(graph) @ np.ones(2))(graph)
    assert np.isnan(result).any()


def test_weighted_edges_reads_column_vector_or_weight_key(rng):
    graph = reference.make_random_graph(rng)
    for edges in graph.edges[:, None], {"weight": graph.edges, "colour": np.ones((22, 3))}:
        assert_allclose(mg.graphs.weighted_edges(graph._replace(edges=edges)).weights, graph.edges)


def test_check_graph_rejects_sparse_features_after_jraph_padding_or_batching():
    graph = mg.from_edges([0], [1], nodes=scipy.sparse.eye_array(2, 3))
    for invalid_graph in jraph.pad_with_graphs(graph, 4, 4), jraph.batch_np([graph, graph]):
        with pytest.raises(ValueError, match="need dense features"):
            mg.graphs.check_graph(invalid_graph)


def test_to_undirected_merges_duplicates_and_is_idempotent():
    graph = mg.from_edges([0, 1, 0, 2], [1, 0, 1, 2], 4, weights=[1, 3, 2, 5])
    for merge, weight in ("max", 3), ("sum", 6):
        expected = np.zeros((4, 4))
        expected[0, 1] = expected[1, 0] = weight
        expected[2, 2] = 5
        merged = mg.to_undirected(graph, merge)
        assert_array_equal(reference.build_adjacency(merged), expected)
        assert_array_equal(reference.build_adjacency(mg.to_undirected(merged)), expected)


def test_to_undirected_preserves_batch_and_rejects_edge_feature_array(rng):
    graphs = [reference.make_random_graph(rng, "directed", size, 5) for size in (6, 9)]
    undirected_batch = mg.to_undirected(jraph.batch_np(graphs))
    for actual, graph in zip(jraph.unbatch_np(undirected_batch), graphs, strict=True):
        expected = mg.to_undirected(graph)
        assert_array_equal(reference.build_adjacency(actual), reference.build_adjacency(expected))
    with pytest.raises(ValueError, match="features"):
        mg.to_undirected(graphs[0]._replace(edges=np.ones((10, 3))))


def test_from_scipy_maps_rows_to_senders_and_keeps_features_sparse():
    matrix = scipy.sparse.csr_array(np.array([[0, 2.0], [0, 0]]))
    graph = mg.from_scipy(matrix, nodes=scipy.sparse.eye_array(2))
    assert (graph.senders.tolist(), graph.receivers.tolist()) == ([0], [1])
    assert isinstance(graph.nodes, mg.sparse.SparseMatrix)
    assert (mg.graphs.to_scipy(graph) != matrix).nnz == 0
    with pytest.raises(ValueError, match="square"):
        mg.from_scipy(np.ones((2, 3)))


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph, nx.MultiGraph])
def test_from_networkx_matches_networkx_adjacency_matrix(graph_class):
    source = graph_class()
    source.add_nodes_from((name, {"x": [ord(name), 1]}) for name in "zabc")
    source.add_edges_from([("a", "z", {"weight": 2.5}), ("b", "b"), ("a", "b"), ("a", "b")])
    graph = mg.from_networkx(source, features="x")
    assert_allclose(reference.build_adjacency(graph).T, nx.to_numpy_array(source))
    assert graph.nodes[:, 0].tolist() == [ord(name) for name in "zabc"]
    with pytest.raises(ValueError, match="'z' has no attribute 'y'"):
        mg.from_networkx(source, features="y")


def test_longest_distance_matches_networkx_on_a_forest():
    trees = [nx.random_labeled_tree(size, seed=size) for size in (5, 40, 17)]
    graph = mg.from_networkx(nx.disjoint_union_all(trees))
    assert mg.graphs.longest_distance(graph) == max(map(nx.diameter, trees))


def test_padded_batches_have_equal_shapes_and_contain_each_graph_once(rng):
    graphs = [reference.make_random_graph(rng, size=n, pairs=n, features=2) for n in range(5, 25)]
    full_batch = jraph.batch_np(graphs)
    order = rng.permutation(20)
    capacity = mg.graphs.Capacity.for_batches(full_batch, 3)
    batches = list(mg.graphs.padded_batches(full_batch, order, capacity))
    assert_array_equal(np.concatenate([indices for _, indices in batches]), order)
    for batch, indices in batches:
        assert (len(batch.nodes), len(batch.edges), len(batch.n_node)) == capacity
        for graph, index in zip(jraph.unbatch_np(batch), indices, strict=False):
            jax.tree.map(assert_array_equal, graph, graphs[index])
