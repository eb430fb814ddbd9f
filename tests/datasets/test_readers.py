import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph.datasets import DataError, load
from tests.datasets import samples


@pytest.fixture
def file_loader(tmp_path):
    """A function that writes files to a temporary dataset directory, and loads that dataset."""

    def write_and_load(files, name="toy", **options):
        samples.write_dataset(tmp_path, name, files)
        return load(name.upper(), tmp_path, **options)

    return write_and_load


def list_edges(data):
    return sorted(zip(data.graph.senders.tolist(), data.graph.receivers.tolist(), strict=True))


def test_planetoid_reorders_test_rows_and_removes_duplicate_edges_and_self_loops(file_loader):
    data = file_loader(samples.create_planetoid_files())
    assert data.graph.nodes[:, 0].tolist() == [1, 2, 3, 4, 0, 6]
    assert data.labels.tolist() == [0, 1, 1, 1, -1, 0]
    assert list_edges(data) == [(0, 1), (1, 0), (3, 4), (4, 3)]
    assert [subset.tolist() for subset in data.splits[0]] == [[0, 1], [2], [3, 5]]


def test_planetoid_splits_exclude_unlabelled_nodes(file_loader):
    data = file_loader(
        samples.create_planetoid_files()
        | {"toy_split_0.6_0.2_0.npz": samples.create_split_masks()},
        split="geom-gcn",
    )
    assert data.splits[0].test.tolist() == [5]


def test_pickle_reader_does_not_execute_code(file_loader, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    cases = (Payload(), "mkdir is not allowed"), (np.array([{}]), "expected a numeric array")
    for content, message in cases:
        with pytest.raises(DataError, match=message):
            file_loader(
                samples.create_planetoid_files() | {"ind.toy.ally": pickle.dumps(content, 2)}
            )
    assert not (tmp_path / "marker").exists()


def test_geom_gcn_reads_dense_features_and_directed_edges(file_loader):
    data = file_loader(samples.create_geom_gcn_files())
    assert data.graph.nodes[4].tolist() == [4, 0, 1]
    assert list_edges(data) == [(0, 1), (2, 2), (5, 1)]


@pytest.mark.parametrize("header", ["feature", "feature(feature_amount:3)"])
def test_geom_gcn_reads_feature_indices_from_unsorted_rows(file_loader, header):
    rows = "3\t2,0\t1\n0\t1\t0\n1\t\t0\n2\t3,3\t2\n5\t0\t1\n4\t0,1,2\t0\n"
    data = file_loader(samples.create_geom_gcn_files(f"node_id\t{header}\tlabel\n{rows}"))
    assert data.graph.nodes[:4].tolist() == [[0, 1, 0, 0], [0] * 4, [0, 0, 0, 1], [1, 0, 1, 0]]
    assert data.labels.tolist() == [0, 0, 2, 1, 0, 1]


def test_tu_without_node_labels_uses_degrees_and_merges_duplicate_edges(file_loader):
    data = file_loader(samples.create_tu_files())
    assert (data.graph.n_node.tolist(), data.graph.n_edge.tolist()) == ([3, 2, 1], [4, 2, 0])
    assert data.graph.nodes.argmax(1).tolist() == [1, 2, 1, 1, 1, 0]
    assert data.labels.tolist() == [2, 0, 1]


def test_tu_reads_node_attributes_and_regression_targets(file_loader):
    files = samples.create_tu_files(
        node_labels="6\n35\n6\n6\n6\n6\n",
        node_attributes=" 0.5, 1\n" * 6,
        graph_labels=None,
        graph_attributes="0.25\n1\n-3\n",
    )
    data = file_loader(files)
    assert data.graph.nodes[1].tolist() == [0, 1, 0.5, 1]
    assert (data.task, data.metric, data.labels[0, 0]) == ("regression", "mae", 0.25)
    assert file_loader(files, attributes=False).graph.nodes.shape == (6, 2)


def test_tu_sorts_interleaved_nodes_by_graph(file_loader):
    files = samples.create_tu_files(
        A="1,3\n", graph_indicator="2\n1\n2\n3\n", node_labels="0\n1\n2\n3\n"
    )
    data = file_loader(files)
    assert data.graph.nodes.argmax(1).tolist() == [1, 0, 2, 3]
    assert list_edges(data) == [(1, 2), (2, 1)]


def test_ogb_reads_node_level_dataset(file_loader):
    data = file_loader(samples.create_ogb_files("node", "0\n2\n1\nnan\n0\n0\n"))
    assert (data.level, data.metric) == ("node", "accuracy")
    assert data.labels.tolist() == [0, 2, 1, -1, 0, 0]
    assert list_edges(data) == [(0, 1), (1, 2), (5, 2)]
    assert data.graph.nodes[0].tolist() == [0.5, 1]


@pytest.mark.parametrize(
    ("name", "labels", "task", "metric"),
    [
        ("ogbg_a", "0\n1\n1\n", "classification", "roc_auc"),
        ("ogbg_b", "0,\n1,1\n,0\n", "multilabel", "roc_auc"),
        ("ogbg_molpcba", "0,\n1,1\n,0\n", "multilabel", "average_precision"),
        ("ogbg_c", "0.5\n-1\n2\n", "regression", "rmse"),
    ],
)
def test_ogb_reads_graph_level_dataset_and_infers_task(file_loader, name, labels, task, metric):
    data = file_loader(samples.create_ogb_files("graph", labels, "5,0\n7,0\n" * 3), name)
    assert (data.level, data.task, data.metric) == ("graph", task, metric)
    assert list_edges(data) == [(0, 1), (1, 0), (2, 3), (3, 2), (4, 5), (5, 4)]
    assert data.graph.nodes[:2].tolist() == [[1, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize(
    "files",
    [samples.create_tu_files(), samples.create_geom_gcn_files(), samples.create_planetoid_files()],
)
def test_readers_accept_byte_order_mark_and_crlf(file_loader, files):
    expected = file_loader(files)
    windows_files = {
        name: "\ufeff" + content.replace("\n", "\r\n") + "\r\n"
        for name, content in files.items()
        if isinstance(content, str)
    }
    actual = file_loader(windows_files)
    assert list_edges(actual) == list_edges(expected)
    assert_array_equal(actual.graph.nodes, expected.graph.nodes)
    assert_array_equal(actual.labels, expected.labels)


HEADER = "node_id\tfeature\tlabel\n"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (samples.create_planetoid_files() | {"ind.toy.tx": b"\x80\x02"}, "ind.toy.tx"),
        (
            samples.create_planetoid_files() | {"ind.toy.test.index": "5\n5\n"},
            "2 distinct node ids",
        ),
        (samples.create_planetoid_files() | {"ind.toy.test.index": "5\n9\n"}, "node 9"),
        (
            samples.create_geom_gcn_files(HEADER + "0\t0,0,0,0\t0\n1\t0,0\t1\n2\t0,0,0,0\t0\n"),
            "line 3 has 2",
        ),
        (samples.create_geom_gcn_files(HEADER + "0\t1\t0\n0\t1\t1\n"), "node 1 is missing"),
        (samples.create_geom_gcn_files(HEADER + "0\t1\n"), "line 2 must have three"),
        (samples.create_geom_gcn_files() | {"out1_graph_edges.txt": "0\t1\n"}, "header"),
        (
            samples.create_geom_gcn_files() | {"out1_graph_edges.txt": "a\tb\n0\t6\n"},
            "edges.txt.* is 6",
        ),
        (samples.create_geom_gcn_files() | {"toy_split_0.6_0.2_0.npz": b"PK"}, "toy_split"),
        (samples.create_tu_files(A="1, 7\n"), "row 1 contains node id 7"),
        (samples.create_tu_files(A="1, 4\n"), "from graph 0 to graph 1"),
        (samples.create_tu_files(A="1; 2\n"), "TOY_A.txt"),
        (samples.create_tu_files(A=None), "TOY_A.txt"),
        (samples.create_tu_files(graph_labels="1\n"), "from 1 to 1"),
        (samples.create_tu_files(node_labels="1\n"), "1 rows; expected 6, one per node"),
        (samples.create_tu_files(node_attributes="inf\n" * 6), "NaN or infinite"),
        (samples.create_ogb_files("node", "0\n" * 6, None), "node-feat.csv.gz is missing"),
        (samples.create_ogb_files("node", "0\n" * 5), "6 nodes requires labels"),
        (
            samples.create_ogb_files("node", "0\n" * 6) | {"../split/time/test.csv.gz": "0\n"},
            "twice",
        ),
        ({"toy.npz": {"x": np.ones(2)}}, "neither"),
        ({"notes.txt": ""}, "Cannot detect the format"),
    ],
)
def test_load_reports_cause_of_invalid_files(file_loader, files, message):
    with pytest.raises(DataError, match=message):
        file_loader(files)


def test_load_error_suggests_similar_name_or_download_url(tmp_path):
    with pytest.raises(DataError, match="Did you mean citeseer"):
        load("citseer", tmp_path)
    with pytest.raises(DataError, match=r"ms_academic_phy\.npz"):
        load("physics", tmp_path)


def test_folds_are_stratified_and_test_subsets_partition_the_items():
    labels = np.repeat([0, 1, 2], [50, 31, 20])
    folds = mg.datasets.stratified_folds(labels)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(101))
    for fold in folds:
        assert sorted(np.concatenate(fold)) == list(range(101))
        assert (abs(np.bincount(labels[fold.test]) - [5, 3.1, 2]) < 1).all()


def test_scaling_is_fitted_on_training_items_only(file_loader):
    data = file_loader(
        samples.create_tu_files(node_labels="0\n1\n" * 3, node_attributes="1\n2\n3\n50\n60\n70\n")
    )
    split = mg.datasets.Split(*np.arange(3)[:, None])
    x = data.standardize_columns(split).graph.nodes
    assert_array_equal(x[:, :2], data.graph.nodes[:, :2])
    assert_allclose(x[:, 2], (data.graph.nodes[:, 2] - 2) / np.sqrt(2 / 3), rtol=1e-6)


@pytest.mark.parametrize("directed", [True, False])
def test_chains_encode_class_only_in_first_node(directed):
    data = mg.datasets.chains(10, 3, directed)
    assert data.graph.n_edge.tolist() == [540 if directed else 1080]
    assert_array_equal(np.flatnonzero(data.graph.nodes.any(1)), np.arange(0, 600, 10))
    assert_array_equal(data.graph.nodes[::10].argmax(1), data.labels[9::10])
    assert_array_equal(data.labels[data.graph.senders], data.labels[data.graph.receivers])
    assert [len(subset) for subset in data.splits[0]] == [30, 60, 510]
    with pytest.raises(ValueError, match="20,000,000 nodes"):
        mg.datasets.chains(10**9)
