"""Compare explanations with known causes, and with the effect of changing the input."""

from dataclasses import replace

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.special
from numpy.testing import assert_allclose

import migraph as mg
from migraph.estimators.training import read_training_data
from migraph.explain.attribution import Attribution, compute_attribution
from migraph.explain.edge_removal import measure_top_edges, remove_network_edge
from migraph.io.graph_reader import read_attributed_graph
from migraph.io.options import Options
from tests.helpers import reference
from tests.helpers.communities import make_communities

EDGES, NODES = make_communities()
EDGES = EDGES.assign(weight=np.linspace(0.5, 1.5, len(EDGES)))


@pytest.fixture(scope="module")
def predictor():
    settings = mg.training.Settings(epochs=4)
    model = mg.nn.Adaptive(hidden=8, layers=1, tol=1e-5)
    return mg.train(EDGES, NODES, "topic", model=model, settings=settings, verbose=False)


def predict_log_odds(model, edges, nodes, row, name):
    return scipy.special.logit(model.predict(edges, nodes)[f"probability_{name}"][row])


@pytest.mark.slow
def test_influences_match_finite_differences_of_a_dense_equilibrium(rng):
    graph = reference.make_random_graph(rng, "undirected", 7, 9)
    graph = graph._replace(nodes=rng.normal(size=(7, 3)).astype(np.float32))
    model = mg.nn.MIGNN(hidden=4, control="none", activation=mg.activations.tanh, tol=1e-6)
    variables = model.init(jax.random.key(0), graph)
    params = variables["params"]
    A = reference.build_adjacency(graph, False)
    W = np.asarray(mg.nn.Cayley().apply({"params": params["layer_0"]["weight"]}, 4), float)

    def compute_dense_score(weights=1.0, entries=1.0, scales=1.0):
        G = reference.normalize_adjacency(weights * A + np.diag(A.diagonal() == 0))
        z = B = (scales * graph.nodes) @ np.asarray(params["injection_0"]["kernel"], float)
        for _ in range(200):
            z = np.tanh((entries * G) @ z @ W + B)
        return z[2].sum()

    def differentiate_score(name, shape):
        return reference.compute_finite_differences(
            lambda x: compute_dense_score(**{name: x}), np.ones(shape)
        )

    actual = compute_attribution(
        model, variables, graph, True, lambda output, *_: output.nodes[2].sum()
    )
    normalization_fraction = A / np.maximum(2 * A.sum(1, keepdims=True), 1e-9) + A / np.maximum(
        2 * A.sum(0), 1e-9
    )
    expected = differentiate_score(
        "weights", (7, 7)
    ) + normalization_fraction * differentiate_score("entries", (7, 7))
    assert_allclose(
        actual.edges, expected[actual.endpoints[:, 1], actual.endpoints[:, 0]], atol=1e-4
    )
    assert_allclose(actual.features.toarray(), differentiate_score("scales", (7, 3)), atol=1e-4)


@pytest.mark.slow
def test_explanation_uses_input_ids_and_column_names(predictor):
    explanation = predictor.explain(EDGES, NODES, node=NODES.id[0], target="law")
    probability = predictor.predict(EDGES, NODES).probability_law[0]
    assert explanation.subject.endswith(f"law has probability {probability:.3f}")
    assert explanation.nodes.hops[explanation.nodes.id == NODES.id[0]].item() == 0
    assert {"age", "(structure)", "(known labels)"} == {*explanation.features.feature}
    assert explanation.by_hops.sum() == pytest.approx(1)
    explanation.plot().draw_without_rendering()


def drop_edge(edges, source, target):
    is_dropped = (edges.source == source) & (edges.target == target)
    is_dropped |= (edges.source == target) & (edges.target == source)
    return edges[~is_dropped]


@pytest.mark.slow
def test_top_edge_influences_equal_the_change_in_predict(predictor):
    for row in range(3):
        top = predictor.explain(EDGES, NODES, node=NODES.id[row], target="law").edges.head(3)
        before = predict_log_odds(predictor, EDGES, NODES, row, "law")
        after = [
            predict_log_odds(
                predictor, drop_edge(EDGES, edge.source, edge.target), NODES, row, "law"
            )
            for edge in top.itertuples()
        ]
        assert top.measured.all()
        assert_allclose(top.influence, before - np.array(after), atol=2e-3)


@pytest.mark.slow
def test_top_edge_bounds_incident_edge_effects_without_recompilation(predictor, caplog):
    for row, node in NODES.id[:4].items():
        top = predictor.explain(EDGES, NODES, node=node, target="law").edges.importance[0]
        before = predict_log_odds(predictor, EDGES, NODES, row, "law")
        for edge in EDGES[(EDGES.source == node) | (EDGES.target == node)].itertuples():
            with jax.log_compiles():
                reduced = drop_edge(EDGES, edge.source, edge.target)
                assert (
                    abs(before - predict_log_odds(predictor, reduced, NODES, row, "law"))
                    < top + 2e-3
                )
    assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_single_edge_graph_has_a_measured_edge(predictor):
    (edge,) = predictor.explain(EDGES[:1], NODES, node=EDGES.source[0]).edges.itertuples()
    assert edge.measured
    assert edge.importance > 0


def test_measurement_stops_once_all_top_edges_are_measured():
    estimates = np.arange(100.0, 0, -1)
    effects = -estimates
    effects[:5] = 0
    endpoints = np.c_[:100, 1:101]
    estimate = Attribution(None, None, None, endpoints, estimates, np.zeros(100, bool))
    result = measure_top_edges(estimate, 7.0, lambda pair: 7.0 - effects[pair[0]])
    assert np.flatnonzero(result.is_measured).tolist() == [*range(15)]
    assert result.edges.tolist() == [*effects[:15], *estimates[15:]]


@pytest.mark.parametrize(("directed", "lengths"), [(False, [4]), (True, [2, 4])])
def test_edge_removal_removes_duplicate_edges_and_their_attributes(directed, lengths):
    edges = pd.DataFrame({"source": [*"babc"], "target": [*"abaa"], "length": [1, 2, 3, 4]})
    network = remove_network_edge(read_attributed_graph(edges), np.array([1, 0]), directed)
    assert network.edges.frame.length.tolist() == lengths
    assert network.ids[network.graph.senders].tolist() == [*"ac"][-len(lengths) :]


@pytest.mark.slow
def test_source_node_at_twelve_hops_ranks_first(rng):
    """Each chain's first node holds its label."""
    ids = np.arange(400 * 13).reshape(400, 13)
    values = rng.normal(size=400)
    edges = pd.DataFrame({"source": ids[:, :-1].ravel(), "target": ids[:, 1:].ravel()})
    nodes = pd.DataFrame({"id": ids.ravel(), "label": values.repeat(13)})
    nodes["cause"] = nodes.label * (nodes.id % 13 == 0)
    nodes["noise"] = rng.normal(size=len(nodes))
    model = mg.nn.MIGNN(hidden=8, reach=30.0, self_loops=False, dropout=0.0)
    model = mg.train(edges, nodes, "label", model=model, directed=True, verbose=False)
    for chain in values.argmin(), values.argmax():
        explanation = model.explain(edges, nodes, node=ids[chain, -1])
        assert (explanation.nodes.id[0], explanation.nodes.hops[0]) == (ids[chain, 0], 12)
        assert (explanation.features.feature[0], explanation.by_hops.idxmax()) == ("cause", 12)
        assert {*explanation.edges.target[:12]} == {*ids[chain, 1:]}


@pytest.mark.slow
def test_link_explanation_ranks_incident_edges_first():
    model = mg.train(EDGES, NODES[["id", "age"]], task="link", verbose=False)
    link = tuple(model.predict_links(EDGES, NODES).iloc[0, :2])
    explanation = model.explain(EDGES, NODES, link=link)
    assert explanation.edges[["source", "target"]][:3].isin(link).any(axis=1).all()
    assert (explanation.nodes.hops == 0).sum() == 2
    before, after = (
        model.predict_links(edges, NODES, pairs=[link]).probability[0]
        for edges in (EDGES, drop_edge(EDGES, *explanation.edges.iloc[0, :2]))
    )
    change = scipy.special.logit(before) - scipy.special.logit(after)
    assert explanation.edges.influence[0] == pytest.approx(change, abs=0.02)
    explanation.plot().draw_without_rendering()


@pytest.mark.slow
def test_molecule_explanation_ranks_the_active_atom_first():
    smiles = [f"{'C' * n}{x}{'C' * m}" for n in range(1, 6) for m in range(1, 6) for x in "CSO"]
    table = pd.DataFrame({"smiles": smiles, "active": ["S" in text for text in smiles]})
    model = mg.train(table, smiles="smiles", label="active", verbose=False)
    explanation = model.explain(["CCC", "CCCCCCSCC"], row=1)
    assert "bond order" in {*explanation.features.feature}
    assert (explanation.nodes.node[0], explanation.nodes.atom[0], len(explanation.edges)) == (
        6,
        "S",
        8,
    )
    assert explanation.edges.measured.all()
    explanation.plot().draw_without_rendering()
    for text, atom_count, bond_count in ("C", 1, 0), ("[Na+].[Cl-]", 2, 0), ("CS", 2, 1):
        explanation = model.explain([text])
        assert (len(explanation.nodes), len(explanation.edges)) == (atom_count, bond_count)
        explanation.plot().draw_without_rendering()


@pytest.mark.slow
def test_edge_influences_of_a_small_graph_equal_the_change_in_predict():
    graphs = [nx.gnm_random_graph(7, 5 + seed % 6, seed) for seed in range(40)]
    labels = np.array([graph.size() + 0.5 for graph in graphs])
    settings = replace(mg.training.Settings(), epochs=3)
    model = mg.train(graphs, label=labels, settings=settings, verbose=False)
    edges = model.explain(graphs[0]).edges
    reduced = [graphs[0].copy() for _ in range(5)]
    for graph, edge in zip(reduced, edges.itertuples(), strict=True):
        graph.remove_edge(edge.source, edge.target)
    before, *after = model.predict([graphs[0], *reduced]).prediction
    assert_allclose(edges.influence, before - np.array(after), atol=5e-3)
    assert edges.importance.min() > 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"node": "nobody"}, "has no node 'nobody'"),
        ({"link": ("n1", "n2")}, "does not take `link`.* node=id"),
        ({"node": "n1", "target": "cooking"}, "must be one of '=art', 'law'"),
    ],
)
@pytest.mark.slow
def test_explain_raises_on_invalid_arguments(predictor, arguments, message):
    with pytest.raises(ValueError, match=message):
        predictor.explain(EDGES, NODES, **arguments)


def test_value_that_occurs_only_on_unlabelled_nodes_is_encoded():
    is_unlabelled = NODES.index < 10
    nodes = NODES.assign(
        topic=NODES.topic.mask(is_unlabelled), tags=np.where(is_unlabelled, "a|b", "a|c")
    )
    preprocessor = read_training_data(
        EDGES, nodes.assign(flag=is_unlabelled), "topic", None, Options(), 0
    ).preprocessor
    assert preprocessor.features.scales[preprocessor.features.numeric_names.index("flag")] == 1
    assert "tags=b" in preprocessor.features.get_feature_names()
