"""Graph-level prediction from each kind of source, and the models of benchmark sets."""

import gzip

import jraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph.cli import run
from migraph.datasets import DataError
from migraph.estimators.training import read_training_data
from migraph.graphs.structural_encoding import compute_return_probabilities
from migraph.io.graph_collection import read_collection
from migraph.io.molecules import compute_scaffold_split, from_smiles
from migraph.io.options import Options
from tests.helpers import reference

SMILES = [
    "C" * n + "O" * (n % 3) + end for n in range(1, 13) for end in ("", "N", "C=C", "c1ccccc1")
]


@pytest.mark.slow
def test_molecule_predictions_use_label_units_and_keep_invalid_rows_aligned(tmp_path):
    table = pd.DataFrame({"smiles": SMILES, "weight": [1000.5 + 10 * len(s) for s in SMILES]})
    table.loc[3, "smiles"] = "C1CC"
    network = mg.nn.MIGNN_Residual(hidden=16, layers=1)
    settings = mg.training.Settings(30, learning_rate=0.01, batch_size=16, annealed=False)
    options = {"model": network, "settings": settings, "verbose": False}
    mg.train(table, smiles="smiles", label="weight", **options).save(tmp_path)
    model = mg.load_model(tmp_path)
    assert len(model.named_stages["subtrees"].codes) > 10
    with pytest.warns(UserWarning, match="cannot read 1 SMILES, at row 4"):
        predictions = model.predict(table)
        scores = model.evaluate(table)
    errors = (predictions.prediction - table.weight).drop(3).to_numpy()
    assert predictions.prediction.isna().tolist() == [row == 3 for row in range(48)]
    assert_allclose(np.sqrt((errors[model.split.test] ** 2).mean()), scores["test"], rtol=1e-3)
    assert scores["test"] == pytest.approx(model.scores["test"], rel=0.05)
    assert scores["train"] < table.weight.std() / 3
    single_predictions = model.predict([SMILES[9], "[U]", "C" * 300]).prediction
    assert single_predictions[0] == pytest.approx(predictions.prediction[9], abs=0.5)
    assert np.isfinite(single_predictions).all()


def test_from_smiles_encodes_bonds_and_flags_invalid_rows():
    graph, readable = from_smiles(["C=O", "CC O", "", "c1ccccc1"])
    assert (readable.tolist(), graph.n_node.tolist()) == ([True, False, False, True], [2, 6])
    assert graph.edges["features"][[0, 2]].tolist() == [
        [0, 1, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 1, 1, 1, 0, 0],
    ]
    mg.graphs.check_graph(graph)


def test_scaffold_split_matches_ogb(real_data):
    actual = compute_scaffold_split(
        pd.read_csv(real_data / "ogbg_molesol/mapping/mol.csv.gz").smiles
    )
    with gzip.open(real_data / "ogbg_molesol/split/scaffold/test.csv.gz") as file:
        assert_array_equal(actual.test, np.sort(np.loadtxt(file)))


def test_return_probabilities_match_dense_matrix_powers(rng, monkeypatch):
    monkeypatch.setattr("migraph.graphs.structural_encoding.MAX_PAIRS_PER_CHUNK", 100)
    batch = jraph.batch_np(
        [reference.make_random_graph(rng, "directed", n, n) for n in (5, 9, 7, 8)]
    )
    A = reference.build_adjacency(batch._replace(edges=np.ones(len(batch.senders))), False).T
    P = A / np.maximum(A.sum(1, keepdims=True), 1)
    expected = [np.diag(np.linalg.matrix_power(P, steps)) for steps in range(2, 9)]
    assert_allclose(compute_return_probabilities(batch).T, expected, atol=1e-6)


def make_ring_graphs():
    graphs = [nx.cycle_graph(3 + n % 4) for n in range(20)]
    for index, graph in enumerate(graphs):
        nx.set_node_attributes(graph, {n: float(n + index) for n in graph}, "x")
        nx.set_edge_attributes(graph, {e: float(sum(e)) for e in graph.edges}, "length")
        graph.graph["even"] = index % 2
    return graphs


@pytest.mark.parametrize("form", ["attribute", "jraph", "batch", "tables", "pyg", "pyg batch"])
def test_each_source_type_encodes_to_the_same_graphs(form):
    graphs = make_ring_graphs()
    labels = np.arange(20) % 2
    expected = read_training_data(graphs, None, labels, None, Options(), 0).data
    source = graphs
    label = "even"
    nodes = table = None
    if form in ("jraph", "batch"):
        label = labels
        source = [mg.from_networkx(graph, "x") for graph in graphs]
        source = [g._replace(edges={"features": 1.0 * (g.senders + g.receivers)}) for g in source]
        source = jraph.batch_np(source) if form == "batch" else source
    if form == "tables":
        source = pd.concat(
            nx.to_pandas_edgelist(g).assign(graph_id=n) for n, g in enumerate(graphs)
        )[::-1]
        rows = [(n, node, x) for n, g in enumerate(graphs) for node, x in g.nodes(data="x")]
        nodes = pd.DataFrame(rows, columns=["graph_id", "id", "x"])
        table = pd.DataFrame({"graph_id": range(20), "even": labels})
    if form.startswith("pyg"):
        pyg = pytest.importorskip("torch_geometric")
        label = None
        source = [pyg.utils.from_networkx(graph, ["x"], ["length"]) for graph in graphs]
        for data in source:
            data.y = data.even.reshape(1)
        source = pyg.data.Batch.from_data_list(source) if "batch" in form else source
    for _ in range(2):  # Reading must not modify the source.
        actual = read_training_data(source, nodes, label, table, Options(), 0).data
    assert_array_equal(actual.labels, labels)
    assert_allclose(actual.graph.nodes, expected.graph.nodes, atol=1e-5)
    assert_allclose(actual.graph.edges["features"], expected.graph.edges["features"], atol=0.05)


def test_invalid_collections_raise_descriptive_errors():
    for arguments, message in [
        ((make_ring_graphs(), None, np.zeros(3), None, Options()), r"shape \(3,\), for 20 graphs"),
        (([*make_ring_graphs(), nx.Graph()], None, "even", None, Options()), "row 21: .* no nodes"),
        (
            (pd.DataFrame({"s": ["C", "x", "y"], "y": 1}), None, "y", None, Options(smiles="s")),
            "At most 20% of the rows",
        ),
    ]:
        with pytest.raises(DataError, match=message):
            read_training_data(*arguments, 0)


@pytest.mark.parametrize(
    ("arguments", "name", "options"),
    [
        ("cox2_mlp", "COX2", {}),
        ("mutag_mlp --data.name ogbg_molesol", "ogbg_molesol", {}),
        ("texas_mlp", "texas", {}),
        ("mutag_mignn --model.layers 1", "MUTAG", {"edge_features": True}),
    ],
)
@pytest.mark.slow
def test_benchmark_model_applies_its_training_scaling(
    real_data, tmp_path, arguments, name, options
):
    run.main(f"--config {arguments} --splits 2 --training.epochs 2 --out {tmp_path}".split())
    model = mg.load_model(tmp_path / "model-2.npz")
    data = mg.datasets.load(name, **options)
    assert model.evaluate(data)["test"] == pytest.approx(model.scores["test"], rel=1e-4)
    predictions = model.predict(data.graph).prediction.to_numpy()[model.split.test]
    labels = data.labels[model.split.test].ravel()
    expected_score = (
        np.sqrt(((predictions - labels) ** 2).mean())
        if "esol" in name
        else (predictions == labels).mean()
    )
    assert expected_score == pytest.approx(model.scores["test"], rel=1e-4)


def test_benchmark_readers_encode_bond_types(real_data):
    for name, width in ("MUTAG", 4), ("ogbg_molbace", 9):
        features = mg.datasets.load(name, edge_features=True).graph.edges["features"]
        assert features.shape[1] == width
        assert np.isin(features, (0, 1)).all()


def test_single_graph_is_read_as_a_collection():
    assert read_collection(make_ring_graphs()[0], None, None, Options()).graph.n_node.tolist() == [
        3
    ]
