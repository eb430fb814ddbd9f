"""Node prediction, from each kind of source to a table in the user's ids and class names."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import migraph as mg
from migraph.io.graph_reader import read_attributed_graph
from migraph.io.label_arrays import read_labelled_graph
from migraph.io.options import Options
from migraph.preprocessing.node_preprocessor import fit_node_preprocessor
from migraph.training import Settings
from migraph.training.batches import NodeBatchLoader, Prepared
from tests.helpers.communities import TOPICS, make_communities

FAST_OPTIONS = {
    "settings": Settings(epochs=80, averaging=1),
    "model": mg.nn.MIGNN(hidden=16),
    "verbose": False,
}


@pytest.fixture(scope="module")
def predictor():
    return mg.train(*make_communities(), "topic", **FAST_OPTIONS)


def test_isolated_outlier_does_not_change_other_predictions(predictor):
    edges, nodes = make_communities()
    outlier = pd.DataFrame({"id": ["outlier"], "age": -1e7, "city": "", "topic": ""})
    actual = predictor.predict(edges, pd.concat([nodes, outlier]))
    assert_allclose(actual.iloc[:-1, 2:], predictor.predict(edges, nodes).iloc[:, 2:], atol=0.01)


def test_predictions_use_input_ids_class_names_and_row_order(predictor):
    edges, nodes = make_communities()
    predictions = predictor.predict(edges, nodes.drop(columns="topic"))
    assert list(predictions) == ["id", "prediction", *(f"probability_{topic}" for topic in TOPICS)]
    assert predictions.id.tolist() == nodes.id.tolist()
    assert (predictions.prediction == nodes.topic).mean() > 0.9
    assert_allclose(predictions.iloc[:, 2:].sum(axis=1), 1)
    reordered = predictor.predict(edges[::-1], nodes.iloc[::-1, ::-1])
    assert_frame_equal(reordered[::-1].reset_index(drop=True), predictions)
    assert predictor.embed(edges, nodes).loc[nodes.id[0]].shape == (16,)


def test_evaluate_scores_the_training_graph_and_a_new_graph(predictor):
    edges, nodes = make_communities()
    scores = predictor.evaluate(edges, nodes)
    assert {subset: scores[subset] for subset in ("val", "test")} == predictor.scores
    assert predictor.evaluate(*make_communities(1, 90, "other"))["all"] > 0.85
    with pytest.raises(ValueError, match="no column 'age'"):
        predictor.predict(edges, nodes.drop(columns="age"))


def test_saved_model_keeps_its_config_and_scores(predictor, tmp_path):
    predictor.save(tmp_path)
    loaded = mg.load_model(tmp_path)
    assert (loaded.model, loaded.preprocessor) == (predictor.model, predictor.preprocessor)
    assert loaded.evaluate(*make_communities()) == predictor.evaluate(*make_communities())
    with pytest.raises(FileExistsError):
        predictor.save(tmp_path)


@pytest.mark.slow
def test_regression_scores_and_predictions_are_in_label_units():
    edges, nodes = make_communities()
    nodes["price"] = 1e6 + 1e4 * nodes.pop("topic").map(dict(zip(TOPICS, range(3), strict=True)))
    model = mg.train(edges, nodes, "price", task="regression", **FAST_OPTIONS)
    errors = (model.predict(edges, nodes).prediction - nodes.price)[nodes.id.argsort()].to_numpy()
    test_rmse = np.sqrt((errors[model.split.test] ** 2).mean())
    assert_allclose(test_rmse, model.scores["test"], rtol=1e-4)
    assert model.scores["test"] < nodes.price.std() / 2


@pytest.mark.slow
def test_multilabel_predictions_match_the_label_cells():
    edges, nodes = make_communities()
    nodes["topic"] = nodes.topic.replace("sport", "law|sport")
    model = mg.train(edges, nodes, "topic", **FAST_OPTIONS)
    assert (model.predict(edges, nodes).prediction == nodes.topic).mean() > 0.85


@pytest.mark.slow
def test_featureless_model_learns_from_training_labels():
    edges, nodes = make_communities()
    nodes = nodes[["id", "topic"]]
    model = mg.train(edges, nodes, "topic", **FAST_OPTIONS)
    assert model.scores["test"] > 0.85
    relabelled = nodes.copy()
    relabelled.loc[nodes.id.argsort().to_numpy()[model.split.test], "topic"] = "law"
    assert model.evaluate(edges, relabelled)["val"] == pytest.approx(model.scores["val"])
    edges, nodes = make_communities(1, 120)
    predictions = model.predict(edges, nodes.assign(topic=nodes.topic.where(nodes.index % 2 == 0)))
    assert (predictions.prediction == nodes.topic)[1::2].mean() > 0.8


def test_training_loss_excludes_nodes_whose_labels_are_inputs(rng):
    options = Options(label="topic", ignore=("age", "city"))
    data, *_ = fit_node_preprocessor(read_attributed_graph(*make_communities(), options), options)
    batches = NodeBatchLoader(data, data.splits[0], Prepared.create(mg.nn.GCN(), data.graph))
    (batch,) = batches.iterate_training_batches(rng)
    is_observed = batch.graph.nodes[:, -3:].any(1)
    assert not (is_observed & batch.train_mask).any()
    assert np.flatnonzero(is_observed | batch.train_mask).tolist() == data.splits[0].train.tolist()


@pytest.mark.slow
def test_unnamed_index_column_serves_as_node_ids(tmp_path):
    edges, nodes = make_communities()
    row_by_id = dict(zip(nodes.pop("id"), nodes.index, strict=True))
    nodes["topic"] = nodes.topic == "law"
    paths = tmp_path / "edges", tmp_path / "nodes"
    edges.map(row_by_id.get).to_csv(paths[0])
    nodes.to_csv(paths[1])
    predictions = mg.train(*paths, "topic", **FAST_OPTIONS).predict(*paths).prediction
    assert (predictions == nodes.topic).mean() > 0.85


def test_label_array_is_aligned_by_id_when_nodes_are_unordered():
    edges = pd.DataFrame({"source": [3, 1, 0], "target": [1, 0, 2]})
    labels = np.array(["a", "b", "c", "d"])

    def read_sorted_labels(graph, label):
        network, _ = read_labelled_graph(graph, None, label, Options())
        return network.nodes.frame.label.to_numpy()[network.sort_order].tolist()

    graph = nx.from_pandas_edgelist(edges)
    assert read_sorted_labels(edges, labels) == list("abcd")
    assert read_sorted_labels(edges, pd.Series(labels)) == list("abcd")
    assert read_sorted_labels(graph, pd.Series(labels).rename_axis("id")) == list("abcd")
    with pytest.raises(ValueError, match="by id or by position"):
        read_sorted_labels(graph, labels)
    with pytest.raises(ValueError, match="cannot be matched"):
        read_sorted_labels(edges + 1, labels)


def test_weight_option_is_rejected_for_an_adjacency_matrix():
    with pytest.raises(ValueError, match="weight names an edge column"):
        mg.train(np.ones((9, 9)), label=np.arange(9) % 2, weight="amount")


def test_train_accepts_networkx_scipy_and_jraph_graphs():
    edges, nodes = make_communities()
    graph = nx.Graph()
    graph.add_nodes_from(
        (row.id, {"x": [row.age], "topic": row.topic}) for row in nodes.itertuples()
    )
    graph.add_edges_from(edges.to_numpy())
    adjacency = nx.to_scipy_sparse_array(graph)
    x = nodes[["age"]].to_numpy()
    labels = np.searchsorted(TOPICS, nodes.topic)
    masked_labels = np.where(np.arange(150) % 10 == 0, -1, labels)
    for sources, label, expected in [
        ((graph,), "topic", nodes.topic),
        ((adjacency, x), masked_labels, labels),
        ((adjacency, scipy.sparse.csr_array(x)), nodes.topic, nodes.topic),
        ((adjacency, nodes[["age", "topic"]]), nodes.topic, nodes.topic),
        ((mg.from_scipy(adjacency, x),), labels, labels),
    ]:
        model = mg.train(*sources, label=label, **FAST_OPTIONS)
        assert model.input_width == 1
        assert (model.predict(*sources).prediction == expected).mean() > 0.8


def encode_plain_graph(graph, nodes, label, **options):
    network, input_options = read_labelled_graph(
        graph, nodes, label, Options(plain=True, **options)
    )
    data, preprocessor, _ = fit_node_preprocessor(network, input_options)
    return network, data, preprocessor


def test_separate_labels_are_aligned_by_index_and_excluded_from_features():
    edges, nodes = make_communities()
    _, expected, _ = encode_plain_graph(edges, nodes, "topic")
    labels_by_id = nodes.set_index("id").topic.sort_index().rename("other")
    for label in nodes.topic.to_numpy(), list(nodes.topic), nodes[["topic"]][::-1], labels_by_id:
        _, actual, _ = encode_plain_graph(edges, nodes, label)
        assert actual.compute_fingerprint() == expected.compute_fingerprint()
    with pytest.raises(ValueError, match="cannot be matched"):
        encode_plain_graph(edges, nodes, labels_by_id.add_prefix("x"))


def test_minus_one_is_unknown_only_in_classification():
    edges, nodes = make_communities()
    values = np.arange(150) % 3 - 1.0
    _, _, preprocessor = encode_plain_graph(edges, nodes, values)
    assert preprocessor.targets.names == ("0", "1")
    _, data, _ = encode_plain_graph(edges, nodes, values, task="regression", missing=[])
    assert not np.isnan(data.labels).any()


def test_id_column_of_an_adjacency_is_not_a_feature():
    nodes = pd.DataFrame({"x": np.arange(20.0), "key": range(100, 120), "y": ["a", "b"] * 10})
    for table, options in (nodes, {"id": "key"}), (nodes.set_index("key"), {}):
        network, _, preprocessor = encode_plain_graph(np.eye(20, k=1), table, "y", **options)
        assert (network.ids[0], preprocessor.features.numeric_names) == ("100", ("x",))


def test_category_is_encoded_equally_as_float_and_as_text():
    edges, nodes = make_communities()
    nodes["city"] = np.arange(150) % 2 * 1.0
    _, _, preprocessor = encode_plain_graph(edges, nodes, "topic", categorical="city")
    network, _, _ = encode_plain_graph(edges, nodes.astype({"city": "str"}), "topic")
    assert preprocessor.transform(network).nodes[:, -2:].sum() == 150


@pytest.mark.parametrize("model", [mg.nn.GCN(hidden=5), mg.nn.MLP(hidden=5)], ids=["gcn", "mlp"])
@pytest.mark.slow
def test_embed_returns_hidden_states_if_the_last_layer_is_the_head(model):
    predictor = mg.train(*make_communities(), "topic", model=model, settings=Settings(epochs=1))
    assert predictor.embed(*make_communities()).shape == (150, 5)


@pytest.mark.slow
def test_train_uses_pytorch_geometric_labels_and_masks():
    torch = pytest.importorskip("torch", reason="needs the peers extra")
    data = pytest.importorskip("torch_geometric.datasets").KarateClub()[0]
    data.test_mask = torch.arange(34) >= 30
    data.train_mask = ~data.test_mask
    model = mg.train(data, **FAST_OPTIONS)
    assert [len(subset) for subset in model.split] == [24, 6, 4]
    assert model.evaluate(data)["train"] > 0.8
    other_model = mg.train(data, np.eye(34)[:, :5], **FAST_OPTIONS)
    assert other_model.split.test.tolist() == model.split.test.tolist()
