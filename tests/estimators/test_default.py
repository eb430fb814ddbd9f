"""The default pipeline: which inputs it learns from, which it must not read, and its report."""

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import migraph as mg
from migraph import nn
from migraph.io.graph_reader import read_attributed_graph
from migraph.io.options import Options
from migraph.preprocessing.node_preprocessor import fit_node_preprocessor
from migraph.training import Settings
from tests.helpers import reference
from tests.helpers.communities import make_communities
from tests.helpers.models import apply_layer_norm, apply_model, init_perturbed_variables


@pytest.mark.slow
def test_saved_model_predicts_new_graphs_with_and_without_labels(tmp_path):
    trained = mg.train(*make_communities(), "topic", verbose=False)
    trained.save(tmp_path)
    model = mg.load_model(tmp_path)
    scores = model.evaluate(*make_communities())
    assert {subset: scores[subset] for subset in ("val", "test")} == pytest.approx(trained.scores)
    edges, nodes = make_communities(1, prefix="other")
    assert model.evaluate(edges, nodes)["all"] > 0.9
    assert (model.predict(edges, nodes, label=[]).prediction == nodes.topic).mean() > 0.85


def test_prediction_reads_neither_its_own_label_nor_a_held_out_label():
    edges, nodes = make_communities()
    network = nn.Adaptive(hidden=4, layers=1)
    settings = Settings(epochs=2, passes=1, annealed=False)
    model = mg.train(edges, nodes, "topic", model=network, settings=settings, verbose=False)
    assert model.preprocessor.reads_labels
    assert "label_propagation" in model.named_stages
    rows = nodes.id.argsort().to_numpy()
    is_held_out = nodes.index.isin(rows[np.r_[model.split.val, model.split.test]])
    nodes["split"] = np.where(is_held_out, "test", "train")
    expected = model.predict(edges, nodes)

    relabelled = nodes.assign(topic=nodes.topic.mask(is_held_out, "law"))
    assert_frame_equal(model.predict(edges, relabelled), expected)
    isolated_node = pd.DataFrame({"id": ["isolated"], "age": 1e9, "city": "", "topic": ""})
    extended = model.predict(edges, pd.concat([relabelled, isolated_node]))
    assert_allclose(extended.iloc[:-1, 2:], expected.iloc[:, 2:], atol=0.02)

    row = next(row for row in rows[model.split.train] if nodes.topic[row] != "law")
    actual = model.predict(edges, nodes.assign(topic=nodes.topic.mask(nodes.index == row, "law")))
    assert actual.iloc[row].equals(expected.iloc[row])
    assert not actual.equals(expected)


@pytest.mark.slow
def test_random_labels_score_at_chance_level(rng):
    edges, nodes = make_communities()
    model = mg.train(
        edges, nodes.assign(topic=rng.permutation(nodes.topic)), "topic", verbose=False
    )
    assert model.scores["test"] < 0.6
    edges, nodes = make_communities(1, 600, "other")
    assert model.evaluate(edges, nodes.assign(topic=rng.permutation(nodes.topic)))["all"] < 0.4


@pytest.mark.slow
def test_noise_column_does_not_disable_label_inputs(rng):
    edges, nodes = make_communities()
    noisy_nodes = nodes[["id", "topic"]].assign(noise=rng.normal(size=150))
    assert mg.train(edges, noisy_nodes, "topic", verbose=False).scores["test"] > 0.9


@pytest.mark.slow
def test_regression_on_a_directed_graph_outperforms_the_mean_baseline(rng):
    edges, nodes = make_communities()
    price = 100 + 10 * pd.factorize(nodes.pop("topic"))[0] + rng.normal(size=150)
    model = mg.train(edges, nodes.assign(price=price), "price", directed=True, verbose=False)
    assert model.scores["test"] < price.std() / 2


def test_feature_selection_downweights_only_noise_columns(rng):
    edges = pd.DataFrame(rng.integers(600, size=(900, 2)))
    a, b, c, noise = rng.normal(size=(4, 600))
    nodes = pd.DataFrame({"id": range(600), "a": a, "b": b, "c": c, "noise": noise})
    options = Options(label="y")
    data, *_ = fit_node_preprocessor(
        read_attributed_graph(edges, nodes.assign(y=a * b + c > 0), options), options
    )
    assert_allclose(data.graph.nodes[:, :4].std(0), [1, 1, 1, 0.02], rtol=0.2)


@pytest.mark.slow
def test_imbalanced_classes_use_roc_auc_and_a_tuned_threshold(rng, capsys):
    edges = pd.DataFrame(rng.integers(1000, size=(2000, 2)))
    heat = rng.normal(size=1000)
    nodes = pd.DataFrame({"id": range(1000), "heat": heat})
    nodes["faulty"] = rng.random(1000) < 0.35 * (heat > 1.3)
    options = {"model": nn.MLP(), "settings": Settings(epochs=60, averaging=1)}
    is_flagged = mg.train(edges, nodes, "faulty", **options).predict(edges, nodes).prediction
    assert is_flagged[nodes.faulty].mean() > 0.5 > 0.15 > is_flagged.mean()
    output = capsys.readouterr().out
    assert all(text in output for text in ("roc_auc", "0.5 for the largest class", "MLP", "recall"))
    mg.train(edges, nodes, "faulty", metric="accuracy", **options)
    assert "accuracy: validation" in capsys.readouterr().out
    with pytest.raises(ValueError, match="'rmse' is not a classification metric"):
        mg.train(edges, nodes, "faulty", metric="rmse")


@pytest.mark.slow
def test_edge_features_determine_which_neighbours_are_aggregated(rng, tmp_path):
    edge_index = rng.integers(500, size=(2, 3000))
    x = rng.normal(size=500)
    edges = pd.DataFrame(edge_index.T, columns=["source", "target"])
    edges["kind"] = ["real", "a", "b"] * 1000
    real_edges = edge_index[:, ::3]
    neighbour_sums = np.bincount(real_edges.ravel(), x[real_edges[::-1].ravel()], 500)
    nodes = pd.DataFrame({"id": range(500), "x": x, "y": neighbour_sums > 0})
    model = mg.train(edges, nodes, "y", verbose=False)
    baseline = mg.train(edges, nodes, "y", ignore="kind", verbose=False)
    assert model.scores["test"] > baseline.scores["test"] + 0.12
    model.save(tmp_path)
    actual = mg.load_model(tmp_path).on(2).predict(edges, nodes)
    assert_allclose(actual.iloc[:, 2:], model.predict(edges, nodes).iloc[:, 2:], atol=0.03)
    with pytest.raises(ValueError, match="no column 'kind'"):
        model.predict(edges.drop(columns="kind"), nodes)


def test_edge_features_are_equal_across_sources_and_are_not_weights(rng):
    graph = nx.cycle_graph(30)
    nx.set_edge_attributes(graph, {edge: rng.random() for edge in graph.edges}, "length")
    nx.set_node_attributes(graph, {node: node % 2 for node in graph}, "y")
    nodes = pd.DataFrame({"id": range(30), "y": np.arange(30) % 2})
    converted = mg.from_networkx(graph)
    converted_edges = zip(converted.senders, converted.receivers, strict=True)
    lengths = np.array([[graph.edges[edge]["length"]] for edge in converted_edges])
    sources = [
        (graph, None),
        (nx.to_pandas_edgelist(graph), nodes),
        (converted._replace(edges={"features": lengths}), nodes),
    ]
    options = Options(label="y")
    expected, *other_graphs = (
        fit_node_preprocessor(read_attributed_graph(*source, options), options)[0].graph
        for source in sources
    )
    for actual in other_graphs:
        assert (actual.edges["weight"] == 1).all()
        assert_allclose(actual.edges["features"], expected.edges["features"], atol=1e-5)
    assert expected.edges["features"].std() > 0.9


@pytest.mark.slow
def test_deep_model_with_learned_weights_matches_its_formula(rng):
    graph = mg.to_undirected(reference.make_random_graph(rng, features=3))
    model = nn.MIGNN_Deep(hidden=4, layers=2, reach=5.0, learned_weights=True, tol=1e-6)
    features = (graph.senders + graph.receivers)[:, None] / 8
    input_graph = graph._replace(edges={"weight": graph.edges, "features": features})
    variables = init_perturbed_variables(model, input_graph, rng)
    params = variables["params"]

    def apply_linear(x, params):
        return x @ params["kernel"] + params.get("bias", 0)

    edge_hidden = apply_linear(features, params["edge_weights"]["hidden"]).clip(0)
    edge_scores = apply_linear(edge_hidden, params["edge_weights"]["score"])[:, 0]
    edge_weights = graph.edges * np.exp(3 * np.tanh(edge_scores / 3))
    A = reference.build_adjacency(graph._replace(edges=edge_weights))
    P = A / np.maximum(A.sum(1, keepdims=True), 1e-9)
    h = apply_linear(graph.nodes, params["input"])
    for index, reach in enumerate([1.3, 5.0]):
        layer = jax.tree.map(lambda x, index=index: x[index], params["layers"])
        u = apply_layer_norm(h, layer["norm"])
        weight = layer["layer"]["weight"]
        gamma = np.log(reach - 1) + 2 * np.tanh(weight["gamma"] / 2)
        W = mg.weights.cayley(weight["C"] / reach, gamma)
        aggregated = P @ reference.solve_equilibrium(P, W, apply_linear(u, layer["injection"]))
        v = apply_linear(u, layer["own"])
        v = v + apply_linear(aggregated * 1.5 / reach**0.5, layer["around"])
        h = h + apply_linear(v.clip(0), layer["update"])
    actual = apply_model(model, variables, input_graph).nodes
    assert_allclose(actual, apply_layer_norm(h, params["norm"]), atol=1e-3)
