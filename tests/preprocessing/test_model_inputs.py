"""Encoding of labels, weights and link labels, tested without training a model."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph.datasets import DataError
from migraph.ensemble.out_of_fold import make_folds
from migraph.estimators.training import read_training_data
from migraph.io.options import Options
from migraph.preprocessing.hashing import hash_matrix_rows

LABELS = np.arange(60) % 3
NODES = pd.DataFrame({"id": range(60), "x": np.sin(np.arange(60))})
EDGES = pd.DataFrame({"source": range(59), "target": range(1, 60)})
PAIRS = nx.to_pandas_edgelist(nx.gnm_random_graph(40, 180, seed=0))
IS_LINK = np.arange(len(PAIRS)) % 3 > 0


def fit_preprocessor(edges=EDGES, nodes=NODES, label=LABELS, **options):
    return read_training_data(edges, nodes, label, None, Options(**options), 0).preprocessor


def read_labels(preprocessor, graph, nodes, label=None):
    network = preprocessor.read_source(graph, nodes, label)
    return preprocessor.encode_labels(network)[network.inverse_order]


@pytest.mark.parametrize("name", ["label", "Label"])
def test_unrelated_column_named_label_is_a_feature(name):
    nodes = NODES.assign(**{name: np.arange(60) // 20})
    preprocessor = fit_preprocessor(nodes=nodes)
    assert preprocessor.features.numeric_names == ("x", name)
    assert_array_equal(read_labels(preprocessor, EDGES, nodes, LABELS), LABELS)
    for candidate in preprocessor, fit_preprocessor():
        with pytest.raises(DataError, match="trained on an array of labels"):
            read_labels(candidate, EDGES, nodes)


def test_label_array_equal_to_a_column_is_read_from_that_column():
    nodes = NODES.assign(club=LABELS)
    preprocessor = fit_preprocessor(nodes=nodes, label=nodes.club)
    assert_array_equal(read_labels(preprocessor, EDGES, nodes), LABELS)
    # The column would reveal the labels that the array hides.
    preprocessor = fit_preprocessor(nodes=nodes, label=np.where(NODES.id < 9, -1, LABELS))
    assert preprocessor.features.numeric_names == ("x",)
    with pytest.raises(DataError, match="trained on an array of labels"):
        read_labels(preprocessor, EDGES, nodes)


def test_feature_equal_to_observed_labels_is_retained_at_prediction():
    nodes = NODES.assign(x=1.0)
    labels = np.where(NODES.id == 0, 1, -1)
    preprocessor = fit_preprocessor()
    assert "x" in preprocessor.read_source(EDGES, nodes, labels).nodes.frame
    assert_array_equal(read_labels(preprocessor, EDGES, nodes, labels), labels)


def test_minus_one_stays_a_regression_value_at_prediction():
    preprocessor = fit_preprocessor(label=LABELS / 4)
    assert not np.isnan(read_labels(preprocessor, EDGES, NODES, LABELS - 1)).any()


@pytest.mark.slow
def test_pytorch_geometric_labels_and_masks_are_read_after_training_on_a_named_column():
    pyg = pytest.importorskip("torch_geometric", reason="needs the peers extra")
    data = pyg.utils.from_networkx(nx.path_graph(60))
    data.y = LABELS
    data.train_mask = np.arange(40)
    data.test_mask = np.arange(40, 60)
    preprocessor = fit_preprocessor(nodes=NODES[["id"]].assign(club=LABELS), label="club")
    assert_array_equal(read_labels(preprocessor, data, None), LABELS)
    assert_array_equal(
        np.bincount(preprocessor.read_split_column(preprocessor.read_source(data, None, None))),
        [40, 0, 20],
    )


def test_networkx_nodes_need_no_attribute_for_the_id_column():
    preprocessor = fit_preprocessor(nodes=NODES.rename(columns={"id": "name"}))
    network = preprocessor.read_source(nx.path_graph(3), None, None)
    assert network.ids.tolist() == ["0", "1", "2"]


def test_weights_are_divided_by_their_training_mean():
    preprocessor = fit_preprocessor(EDGES.assign(weight=np.r_[[2.0] * 58, 120.0]))
    graph = nx.from_pandas_edgelist(EDGES.assign(weight=1.0), edge_attr=True)
    for edges, weight in (graph, 1), (EDGES.assign(weight=1), 1), (EDGES.assign(weight=12), 12):
        nodes = None if edges is graph else NODES
        nx.set_node_attributes(graph, NODES.x, "x")
        assert_allclose(
            preprocessor.transform(preprocessor.read_source(edges, nodes, None)).edges, weight / 4
        )


def test_row_hashes_depend_only_on_float32_values(rng):
    values = np.where(rng.random((50, 4)) < 0.5, 0, rng.normal(size=(50, 4)))
    values[0, 0] = np.nan
    hashes = hash_matrix_rows(values)
    assert len(np.unique(hashes)) == len(np.unique(np.nan_to_num(values, nan=9), axis=0))
    for equivalent in values.astype(np.float32), scipy.sparse.csr_array(values):
        assert_array_equal(hash_matrix_rows(equivalent), hashes)


def test_folds_of_a_featureless_graph_are_balanced_and_exclude_their_own_labels():
    graph = mg.from_networkx(nx.gnm_random_graph(500, 1000, seed=0))
    observed = np.arange(400)
    *folds, unlabelled = make_folds(graph, np.zeros(500, np.uint64), observed)
    assert_array_equal(unlabelled.observed, observed)
    for fold in folds:
        assert 70 < len(fold.rows) < 130
        assert_array_equal(fold.observed, np.setdiff1d(observed, fold.rows))


def get_linked_pairs(network):
    ids = network.ids.astype(int)
    return {*zip(ids[network.graph.senders], ids[network.graph.receivers], strict=True)}


@pytest.mark.parametrize(
    ("column", "link", "non_link"),
    [("label", 1, 0), ("exists", True, False), ("sign", 1, -1), ("y", "yes", "no")],
)
def test_labelled_non_links_are_not_links(column, link, non_link):
    pairs = PAIRS.assign(**{column: np.where(IS_LINK, link, non_link)})
    expected = {*map(tuple, PAIRS[IS_LINK].to_numpy())}
    data, preprocessor, _, network = read_training_data(
        pairs, None, column, None, Options(task="link"), 0
    )
    assert get_linked_pairs(network) == expected
    assert data.labels.sum() == len(expected)
    for graph in pairs, PAIRS[IS_LINK]:
        assert get_linked_pairs(preprocessor.read_source(graph, None, None)) == expected

    with pytest.raises(DataError, match=f"label='{column}'.*ignore='{column}'"):
        fit_preprocessor(pairs, None, None, task="link")
    with pytest.raises(DataError, match=f"column '{column}' may mark pairs that are not links"):
        fit_preprocessor(PAIRS, None, None, task="link").read_source(pairs, None, None)
    ignoring_preprocessor = fit_preprocessor(pairs, None, None, task="link", ignore=column)
    assert len(get_linked_pairs(ignoring_preprocessor.read_source(pairs, None, None))) == len(PAIRS)


def test_pair_of_weight_zero_is_not_a_link():
    network = read_training_data(
        PAIRS.assign(weight=2 * IS_LINK), None, None, None, Options(task="link"), 0
    ).source
    assert get_linked_pairs(network) == {*map(tuple, PAIRS[IS_LINK].to_numpy())}


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (None, "column 'label' may mark"),
        ("label", "'negative' in column 'label'"),
        ("stars", "'2' in column 'stars' is not a link label"),
        ("lable", "label is 'lable'.*'label', 'stars'"),
    ],
)
def test_invalid_link_labels_are_reported(label, message):
    pairs = PAIRS.assign(label=np.where(IS_LINK, "positive", "negative"), stars=PAIRS.index % 5)
    ignored_columns = ["label"] if label == "lable" else []
    with pytest.raises(DataError, match=message):
        fit_preprocessor(pairs, None, label, task="link", ignore=ignored_columns)
