"""Encoded inputs exclude columns that leak the label, and keep labels and weights aligned."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph.datasets import DataError
from migraph.datasets.dataset import append_label_features
from migraph.estimators.training import read_training_data
from migraph.io.options import Options
from migraph.runner.configs import registry
from migraph.runner.experiment import TableConfig
from migraph.runner.search import spaces

NOISE = np.random.default_rng(0).normal(size=120)
# Forty paths of three nodes.
GRAPHS = pd.DataFrame({"graph_id": [f"g{n}" for n in range(40)], "toxic": np.arange(40) % 2})
NODES = pd.DataFrame(
    {"graph_id": GRAPHS.graph_id.repeat(3).array, "id": [0, 1, 2] * 40, "x": NOISE}
)
EDGES = pd.DataFrame(
    {"graph_id": GRAPHS.graph_id.repeat(2).array, "source": [0, 1] * 40, "target": [1, 2] * 40}
)
# One path of 120 nodes.
PEOPLE = pd.DataFrame({"id": range(120), "x": NOISE, "club": np.arange(120) % 3})
PATH = pd.DataFrame({"source": range(119), "target": range(1, 120)})
MOLECULES = pd.DataFrame({"smiles": ["C" * n for n in range(1, 31)], "y": np.arange(30) % 2})


def read_graph_tables(edges=EDGES, nodes=NODES, label="toxic", **options):
    return read_training_data(edges, nodes, label, GRAPHS, Options(**options), 0)


def read_single_graph(edges=PATH, nodes=PEOPLE, label="club", **options):
    return read_training_data(edges, nodes, label, None, Options(**options), 0)


def test_edge_weights_do_not_depend_on_other_graphs_in_the_input():
    edges = EDGES.assign(weight=np.r_[[3.0] * 79, 300.0])
    data, preprocessor, *_ = read_graph_tables(edges)
    single_graph = preprocessor.transform(preprocessor.read_source(edges[:2], NODES[:3], None))
    mean_weight = edges.weight.to_numpy().reshape(40, 2)[data.splits[0].train].mean()
    assert_allclose(single_graph.edges, 3 / mean_weight, rtol=1e-6)
    assert_allclose(data.graph.edges[:4], 3 / mean_weight, rtol=1e-6)
    with pytest.raises(DataError, match="trained with edge weights"):
        preprocessor.read_source(EDGES, NODES, None)
    unweighted = read_graph_tables().preprocessor
    assert_array_equal(unweighted.transform(unweighted.read_source(edges, NODES, None)).edges, 1)


def test_graph_label_is_excluded_from_node_and_edge_features():
    edges = EDGES.merge(GRAPHS.assign(toxic=GRAPHS.toxic.map({0: "safe", 1: "harmful"})))
    _, preprocessor, messages, _ = read_graph_tables(
        edges.assign(length=NOISE[:80]), NODES.merge(GRAPHS)
    )
    assert preprocessor.list_feature_names() == (["x"], ["length"])
    assert sum("target leakage: 'toxic'" in message for message in messages) == 2


@pytest.mark.parametrize("endpoint", ["source", "target"])
def test_endpoint_label_is_excluded_from_edge_features(endpoint):
    edges = PATH.assign(length=NOISE[:119], joined=PATH[endpoint].map(lambda node: "abc"[node % 3]))
    _, preprocessor, messages, _ = read_single_graph(edges)
    assert preprocessor.edge_features.get_feature_names() == ["length"]
    assert "edge columns: excluded as target leakage: 'joined'" in messages
    assert (
        "joined"
        in read_single_graph(
            edges, categorical="joined"
        ).preprocessor.edge_features.get_feature_names()
    )


def test_graph_label_series_is_aligned_by_index():
    assert_array_equal(
        read_graph_tables(label=GRAPHS.set_index("graph_id").toxic[::-1]).data.labels, GRAPHS.toxic
    )
    shuffled = MOLECULES.sample(frac=1, random_state=0)
    assert_array_equal(
        read_single_graph(shuffled, None, MOLECULES.y, smiles="smiles").data.labels, shuffled.y
    )
    list_data = read_single_graph([*shuffled.smiles], None, shuffled.y, smiles="smiles").data
    assert_array_equal(list_data.labels, shuffled.y)
    with pytest.raises(DataError, match="cannot be matched to the graphs"):
        read_graph_tables(label=GRAPHS.toxic.set_axis(range(100, 140)))


@pytest.mark.parametrize("training_label", ["club", "label", PEOPLE.club.to_numpy()])
def test_prediction_labels_may_have_a_different_form_than_training_labels(training_label):
    nodes = PEOPLE.assign(label=PEOPLE.club)
    preprocessor = read_single_graph(nodes=nodes, label=training_label).preprocessor
    new_labels = (PEOPLE.club.to_numpy() + 1) % 3
    for label in new_labels, "new":
        network = preprocessor.read_source(PATH, nodes.assign(new=new_labels), label)
        assert_array_equal(preprocessor.encode_labels(network)[network.inverse_order], new_labels)
    with pytest.raises(DataError, match="1 label columns, but got 2"):
        preprocessor.read_source(PATH, nodes, ["club", "x"])


def test_label_argument_overrides_the_training_label_column():
    preprocessor = read_single_graph(MOLECULES, None, "y", smiles="smiles").preprocessor
    new_labels = 1 - MOLECULES.y.to_numpy()
    table = MOLECULES.assign(new=new_labels)
    for row_count, label in (30, new_labels), (30, "new"), (1, "new"):
        assert_array_equal(
            preprocessor.encode_labels(preprocessor.read_source(table[:row_count], None, label)),
            new_labels[:row_count],
        )
    preprocessor = read_graph_tables().preprocessor
    new_labels = 1 - GRAPHS.toxic.to_numpy()
    assert_array_equal(
        preprocessor.encode_labels(preprocessor.read_source(EDGES, NODES, new_labels)), new_labels
    )


def test_features_stay_dense_if_the_network_reads_labels(rng):
    graph = mg.from_edges(PATH.source, PATH.target, nodes=1.0 * (rng.random((120, 300)) < 0.16))
    preprocessor = read_single_graph(graph, None, PEOPLE.club.to_numpy()).preprocessor
    network = preprocessor.read_source(
        graph._replace(nodes=1.0 * (rng.random((120, 300)) < 0.1)), None, None
    )
    width = preprocessor.label_feature_count
    inputs = append_label_features(
        preprocessor.transform(network), PEOPLE.club.to_numpy(), np.arange(5), width
    )
    assert_array_equal(inputs.nodes[:6, -3:].sum(1), [1, 1, 1, 1, 1, 0])


def test_inapplicable_options_raise_for_graph_collections():
    with pytest.raises(DataError, match="'xx'"):
        read_graph_tables(ignore="xx")
    with pytest.raises(ValueError, match="features cannot be combined with"):
        TableConfig(label="y", edges="e.csv", graphs="g.csv", features="f.csv").load_data()


def test_graph_level_search_space_includes_the_readout():
    experiment = registry.build_untuned_config(registry.ConfigName("csv", "mignn"), "graph")
    assert "model.readout" in spaces.build_search_space(
        spaces.replace_settings(experiment, {"data.graphs": "g.csv"})
    )
