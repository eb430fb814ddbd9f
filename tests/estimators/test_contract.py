"""The `Predictor` contract, for every task and kind of source, trained or loaded from a file."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import migraph as mg
from migraph.estimators.training import train_predictor
from migraph.graphs.structural_encoding import add_structural_encoding
from migraph.preprocessing.base import TrainingData
from migraph.preprocessing.benchmark_preprocessor import BenchmarkPreprocessor
from migraph.runner.experiment import BenchmarkConfig, Experiment
from migraph.training import Settings
from tests.fixtures import make_format_1, make_format_2

NETWORK = mg.nn.GCN(hidden=4, layers=2)
SETTINGS = Settings(epochs=1, passes=1, annealed=False, averaging=1)
FIXTURES = Path(__file__).parents[1] / "fixtures"


class Case(NamedTuple):
    """A predictor, the arguments of its methods, and the number of rows that they describe."""

    predictor: mg.Predictor
    arguments: tuple[Any, ...]
    row_count: int


def train_tiny_model(*arguments, plain=False, **options):
    return mg.train(
        *arguments, model=NETWORK, settings=SETTINGS, plain=plain, verbose=False, **options
    )


def make_table_case():
    edges, nodes = make_format_2.make_node_tables()
    arguments = edges[["source", "target"]], nodes[["id", "size", "class"]]
    return Case(train_tiny_model(*arguments, "class", metric="roc_auc"), arguments, 60)


def make_matrix_case():
    adjacency = nx.to_scipy_sparse_array(nx.cycle_graph(60))
    arguments = adjacency, np.sin(np.arange(60))[:, None], np.arange(60) / 7
    return Case(train_tiny_model(*arguments, plain=True), arguments, 60)


def make_link_case():
    edges = make_format_2.make_node_tables()[0][["source", "target"]]
    return Case(train_tiny_model(edges, task="link"), (edges,), 60)


def make_molecule_case():
    table = make_format_2.make_achiral_molecules()
    return Case(train_tiny_model(table, smiles="smiles", label="amount"), (table,), 48)


def make_graph_list_case():
    graphs = [nx.cycle_graph(3 + index % 3) for index in range(30)]
    arguments = graphs, None, np.arange(30) % 2
    return Case(train_tiny_model(*arguments, plain=True), arguments, 30)


def make_chains_case(**options):
    experiment = Experiment(BenchmarkConfig("chains", length=5, **options), NETWORK, SETTINGS)
    training_data = experiment.prepare_training_data(experiment.data.load_data(), 0, 3)
    predictor = train_predictor(training_data, NETWORK, SETTINGS, None).predictor
    data = mg.datasets.chains(5)
    return Case(predictor, (data,), len(data.labels))


def make_graph_benchmark_case():
    raw_data = make_format_1.small_graphs()
    data = replace(raw_data, graph=add_structural_encoding(raw_data.graph))
    preprocessor = BenchmarkPreprocessor.fit(data, data.splits[0], False, "none", True)
    predictor = train_predictor(
        TrainingData(data, preprocessor, []), NETWORK, SETTINGS, None
    ).predictor
    return Case(predictor, (raw_data,), 12)


def load_format_2_case(name, row_count):
    predictor = mg.load_model(FIXTURES / "format-2" / "models" / f"{name}.npz")
    return Case(predictor, make_format_2.get_prediction_arguments(name), row_count)


CASE_FACTORIES = {
    "node tables": make_table_case,
    "node matrix": make_matrix_case,
    "node benchmark": lambda: make_chains_case(label_inputs=True, scaling="columns"),
    "node benchmark, format 2": lambda: load_format_2_case("benchmark", 200),
    "node tables, format 2": lambda: load_format_2_case("plain", 60),
    "pair tables": make_link_case,
    "pair benchmark": lambda: make_chains_case(links=True),
    "pair tables, format 2": lambda: load_format_2_case("links", 60),
    "graph molecules": make_molecule_case,
    "graph list": make_graph_list_case,
    "graph benchmark": make_graph_benchmark_case,
    "graph tables, format 2": lambda: load_format_2_case("graphs", 30),
}
LINK_CASES = [name for name in CASE_FACTORIES if name.startswith("pair")]
LABEL_CASES = [name for name in CASE_FACTORIES if name not in LINK_CASES]
BENCHMARK_CASES = [name for name in CASE_FACTORIES if "benchmark" in name]
EXPLAIN_ARGUMENTS = {
    "node tables": {"node": "n5"},
    "node matrix": {"node": 5},
    "node tables, format 2": {"node": "n5", "target": "b"},
    "pair tables": {"link": ("n1", "n7")},
    "pair tables, format 2": {"link": ("n1", "n7")},
    "graph molecules": {"row": 3},
    "graph list": {"row": 3, "target": 1},
    "graph tables, format 2": {"row": 3},
}


@pytest.fixture(scope="module")
def get_case():
    return cache(lambda name: CASE_FACTORIES[name]())


def predict_table(predictor, arguments):
    if predictor.level == "pair":
        return predictor.predict_links(*arguments, top=2)
    return predictor.predict(*arguments)


def test_predictor_is_abstract():
    with pytest.raises(TypeError, match="abstract"):
        mg.Predictor()


@pytest.mark.parametrize("name", CASE_FACTORIES)
def test_predictor_has_documented_attributes(get_case, name):
    predictor = get_case(name).predictor
    assert isinstance(predictor, mg.Predictor)
    assert predictor.level == name.split()[0]
    assert isinstance(predictor.model, mg.nn.GraphModel)
    assert predictor.variables.keys() == {"params"}
    assert predictor.scores.keys() == {"val", "test"}
    assert bool(predictor.blend) == ("stacking" in predictor.named_stages)


@pytest.mark.parametrize(
    ("name", "expected_stages"),
    [
        ("node tables", ["label_propagation", "stacking", "decision_threshold"]),
        ("node matrix", []),
        ("pair tables", ["link_heuristics", "stacking"]),
        ("pair tables, format 2", ["link_heuristics", "stacking"]),
        ("graph molecules", ["subtrees", "stacking"]),
        ("graph benchmark", ["subtrees", "stacking"]),
        ("graph tables, format 2", ["subtrees", "stacking"]),
    ],
)
def test_stages_are_named_in_pipeline_order(get_case, name, expected_stages):
    assert list(get_case(name).predictor.named_stages) == expected_stages


@pytest.mark.parametrize("name", LABEL_CASES)
def test_label_model_predicts_and_evaluates_but_rejects_predict_links(get_case, name):
    predictor, arguments, row_count = get_case(name)
    predictions = predictor.predict(*arguments)
    assert predictions.index.equals(pd.RangeIndex(row_count))
    assert predictions.prediction.notna().all()
    scores = predictor.evaluate(*arguments)
    assert scores.keys() == {"train", "val", "test"}
    assert {subset: scores[subset] for subset in predictor.scores} == pytest.approx(
        predictor.scores, rel=1e-3
    )
    with pytest.raises(ValueError, match=r"not links\. Use `predict`"):
        predictor.predict_links(*arguments[:2])


@pytest.mark.parametrize("name", LINK_CASES)
def test_link_model_scores_pairs_but_rejects_predict_and_evaluate(get_case, name):
    predictor, arguments, row_count = get_case(name)
    suggestions = predictor.predict_links(*arguments, top=2)
    assert suggestions.shape == (2 * row_count, 3)
    pairs = suggestions[["source", "target"]]
    assert_frame_equal(predictor.predict_links(*arguments, pairs=pairs), suggestions)
    with pytest.raises(ValueError, match=r"(?i)pairs"):
        predictor.predict_links(*arguments, pairs=[[0, row_count]])
    for method in predictor.predict, predictor.evaluate:
        with pytest.raises(ValueError, match=r"predicts links.* Use `predict_links`"):
            method(*arguments)


@pytest.mark.parametrize("name", CASE_FACTORIES)
def test_embed_returns_one_vector_per_row(get_case, name):
    predictor, arguments, row_count = get_case(name)
    embeddings = predictor.embed(*arguments)
    assert len(embeddings) == row_count
    assert embeddings.shape[1] >= predictor.model.hidden
    assert np.isfinite(embeddings.to_numpy()).all()


@pytest.mark.parametrize("name", CASE_FACTORIES)
def test_result_of_read_can_replace_the_arguments(get_case, name):
    predictor, arguments, _ = get_case(name)
    source = predictor.read(*arguments)
    assert_frame_equal(predict_table(predictor, (source,)), predict_table(predictor, arguments))


@pytest.mark.parametrize("name", CASE_FACTORIES)
def test_saved_model_has_the_same_class_stages_and_predictions(get_case, name, tmp_path):
    predictor, arguments, _ = get_case(name)
    predictor.on(2).save(tmp_path)
    loaded = mg.load_model(tmp_path)
    assert type(loaded) is type(predictor)
    assert loaded.mesh is None
    for attribute in "model", "preprocessor", "scores", "blend":
        assert getattr(loaded, attribute) == getattr(predictor, attribute)
    for actual, expected in zip(loaded.stages, predictor.stages, strict=True):
        assert type(actual) is type(expected)
        np.testing.assert_equal(vars(actual), vars(expected))
    assert_frame_equal(predict_table(loaded, arguments), predict_table(predictor, arguments))
    with pytest.raises(FileExistsError):
        predictor.save(tmp_path)


@pytest.mark.parametrize("name", CASE_FACTORIES)
def test_sharded_model_gives_the_same_predictions(get_case, name):
    predictor, arguments, _ = get_case(name)
    sharded = predictor.on(2)
    assert type(sharded) is type(predictor)
    assert (sharded.mesh.size, predictor.mesh) == (2, None)
    actual, expected = (
        predict_table(model, arguments).select_dtypes(float) for model in (sharded, predictor)
    )
    assert_allclose(actual, expected, atol=5e-3)


@pytest.mark.parametrize("method", ["predict", "embed"])
def test_graph_model_runs_on_the_requested_devices(get_case, method, monkeypatch):
    predictor, arguments, _ = get_case("graph list")
    mesh_sizes = []
    shard_map = jax.shard_map

    def record_shard_map(function, *, mesh, **options):
        mesh_sizes.append(mesh.size)
        return shard_map(function, mesh=mesh, **options)

    monkeypatch.setattr(jax, "shard_map", record_shard_map)
    getattr(predictor.on(3), method)(*arguments)
    assert set(mesh_sizes) == {3}


@pytest.mark.parametrize("name", EXPLAIN_ARGUMENTS)
@pytest.mark.slow
def test_explain_returns_finite_influences(get_case, name):
    predictor, arguments, _ = get_case(name)
    explanation = predictor.explain(*arguments, **EXPLAIN_ARGUMENTS[name])
    for table in explanation.nodes, explanation.edges, explanation.features:
        assert len(table) > 0
        assert np.isfinite(table.influence).all()


@pytest.mark.parametrize("name", EXPLAIN_ARGUMENTS)
def test_explain_rejects_missing_and_inapplicable_arguments(get_case, name):
    predictor, arguments, _ = get_case(name)
    for keyword in {"node", "link", "row"} - EXPLAIN_ARGUMENTS[name].keys():
        with pytest.raises(ValueError, match=f"does not take `{keyword}`"):
            predictor.explain(*arguments, **{keyword: 0}, **EXPLAIN_ARGUMENTS[name])
    with pytest.raises(ValueError, match=r"requires `(node|link)`|row is None"):
        predictor.explain(*arguments)


@pytest.mark.parametrize("name", BENCHMARK_CASES)
def test_benchmark_model_rejects_explain_and_tables(get_case, name):
    predictor, arguments, _ = get_case(name)
    with pytest.raises(ValueError, match="needs node ids and column names"):
        predictor.explain(*arguments, node=0)
    with pytest.raises(ValueError, match="takes a Dataset or a GraphsTuple"):
        predictor.embed("edges.csv")


@pytest.mark.parametrize(
    "method", ["read", "predict", "predict_links", "evaluate", "embed", "explain"]
)
def test_model_without_a_preprocessor_raises_from_every_method(method):
    predictor = mg.load_model(FIXTURES / "format-1/models/mlp.graphs.npz")
    with pytest.raises(ValueError, match="without its preprocessing"):
        getattr(predictor, method)([nx.cycle_graph(3)])
