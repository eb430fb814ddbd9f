"""Label sentinels, target leakage, multi-hot columns and validation of feature columns."""

import json
import resource

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from migraph.datasets import DataError
from migraph.io.label_arrays import read_labelled_graph
from migraph.io.options import Options
from migraph.io.writers import write_csv
from migraph.preprocessing.node_preprocessor import fit_node_preprocessor

IDS = np.arange(60)
EDGES = pd.DataFrame({"source": IDS, "target": np.roll(IDS, 1)})
CLASSES = np.array(list("abc"))[IDS * IDS % 7 % 3]
TOKEN_LISTS = [[7, 30, 100][: node % 4] + ([] if node % 5 else [5]) for node in range(60)]


def preprocess_tables(nodes, label="y", edges=EDGES, **options):
    """Return the data set, the fitted preprocessor and the log messages."""
    nodes = pd.DataFrame({"id": IDS} | nodes) if isinstance(nodes, dict) else nodes
    return fit_node_preprocessor(
        *read_labelled_graph(edges, nodes, label, Options(**{"plain": True} | options))
    )


def build_graph(*args, **kwargs):
    data, _, _ = preprocess_tables(*args, **kwargs)
    return data.graph


def fit_preprocessor(*args, **kwargs):
    _, preprocessor, _ = preprocess_tables(*args, **kwargs)
    return preprocessor


@pytest.mark.parametrize(
    ("sentinel", "valid_labels"),
    [(sentinel, CLASSES) for sentinel in ("NA", "?", "Unknown", "n/a", "unlabeled", "-1")]
    + [(sentinel, IDS % 2 + 1) for sentinel in (-1, -100, -1.0, "unknown")],
)
@pytest.mark.parametrize("source", ["column", "array", "file"])
def test_label_sentinel_raises_unless_missing_is_set(sentinel, valid_labels, source, tmp_path):
    y = np.where(IDS % 10 == 0, sentinel, valid_labels.astype(object))
    nodes, label = ({"x": IDS % 4}, y) if source == "array" else ({"y": y}, "y")
    if source == "file":
        pd.DataFrame({"id": IDS} | nodes).to_csv(tmp_path / "nodes.csv", index=False)
        nodes = tmp_path / "nodes.csv"
    with pytest.raises(DataError, match="set missing to"):
        preprocess_tables(nodes, label)
    class_count = len(set(valid_labels))
    data, preprocessor, _ = preprocess_tables(nodes, label, missing=[sentinel])
    assert len(preprocessor.targets.names) == class_count
    assert (data.labels < 0).sum() == 6
    assert len(fit_preprocessor(nodes, label, missing=[]).targets.names) == class_count + 1


def test_negative_labels_raise_only_if_ambiguous():
    assert fit_preprocessor({"y": IDS % 2 * 2 - 1}).targets.names == ("-1", "1")
    assert len(fit_preprocessor({"y": IDS % 5 - 2}).targets.names) == 5
    label_array = np.where(IDS < 9, -100, IDS % 2)
    assert fit_preprocessor({"x": IDS}, label_array).targets.names == ("0", "1")
    for labels in {"y": np.where(IDS < 9, -999, IDS / 7)}, {"y": IDS % 3 - 1, "z": IDS % 2}:
        with pytest.raises(DataError, match="set missing to"):
            preprocess_tables(labels, list(labels))


@pytest.mark.parametrize(
    ("label", "leaking_columns"),
    [
        (CLASSES, {"c": CLASSES}),
        (CLASSES, {"c": pd.factorize(CLASSES)[0] * 10.0}),
        (CLASSES, {"c": np.where(IDS % 4 == 0, "", np.char.upper(CLASSES))}),
        (CLASSES, {name: name == CLASSES for name in "abc"}),
        (CLASSES == "a", {"c": np.where(CLASSES == "a", "yes", "")}),
        (np.sin(IDS), {"c": -np.exp(np.sin(IDS))}),
    ],
)
def test_column_with_target_leakage_is_excluded(label, leaking_columns):
    nodes = {"y": label, "x": np.cos(IDS), "group": np.array(["p", "q"])[IDS % 2]}
    _, preprocessor, messages = preprocess_tables(nodes | leaking_columns)
    assert preprocessor.features.numeric_names == ("x",)
    assert list(dict(preprocessor.features.categories)) == ["group"]
    assert "target leakage" in "".join(messages)


def test_predictive_column_is_not_target_leakage():
    codes, _ = pd.factorize(CLASSES)
    preprocessor = fit_preprocessor({"y": CLASSES, "x": codes + IDS / 100, "b": codes > 0})
    assert preprocessor.features.numeric_names == ("x", "b")


def test_matrix_column_with_target_leakage_is_zeroed():
    codes, _ = pd.factorize(CLASSES)
    graph = build_graph(np.c_[np.cos(IDS), codes], codes, np.eye(60, k=1))
    assert (graph.nodes[:, :2].std(0) > 0).tolist() == [True, False]


@pytest.mark.parametrize(
    "input_format", ["lists", "sets", "arrays", "delimited", "repr", "json", "parquet"]
)
def test_token_sets_are_multi_hot_encoded(input_format, tmp_path):
    converters = {
        "sets": set,
        "arrays": np.array,
        "repr": str,
        "delimited": lambda tokens: "|".join(map(str, tokens)),
    }
    cells = list(map(converters.get(input_format, list), TOKEN_LISTS))
    nodes = pd.DataFrame({"id": IDS, "y": CLASSES, "s": cells})
    if input_format == "json":
        tokens_by_id = {str(node): TOKEN_LISTS[node] for node in IDS[::-1] if TOKEN_LISTS[node]}
        (tmp_path / "s.json").write_text(json.dumps(tokens_by_id))
        nodes = [nodes.drop(columns="s"), tmp_path / "s.json"]
    if input_format == "parquet":
        nodes.to_parquet(tmp_path / "nodes.parquet")
        nodes = tmp_path / "nodes.parquet"
    data, preprocessor, _ = preprocess_tables(nodes)
    ((_, vocabulary),) = preprocessor.features.multi_hot_vocabularies
    expected = [
        [int(token) in TOKEN_LISTS[node] for token in vocabulary] for node in sorted(IDS, key=str)
    ]
    assert vocabulary == ("100", "30", "5", "7")
    assert_array_equal(data.graph.nodes[:, :4] > 0, expected)


@pytest.mark.parametrize("input_format", ["list", "str", "torch"])
def test_vector_attribute_expands_to_numeric_columns(input_format):
    if input_format == "torch":
        convert_vector = pytest.importorskip("torch").tensor
    else:
        convert_vector = {"list": list, "str": str}[input_format]
    x = np.c_[np.sin(IDS), np.cos(IDS)].round(3)
    graph = nx.cycle_graph(60)
    for node in graph:
        graph.nodes[node].update(x=convert_vector(x[node].tolist()), y=CLASSES[node])
    expected = build_graph({"y": CLASSES, "a": x[:, 0], "b": x[:, 1]}).nodes
    assert_allclose(build_graph(None, edges=graph).nodes, expected, atol=1e-5)


def test_headerless_node_table_requires_label_column_index(tmp_path):
    path = tmp_path / "papers"
    nodes = pd.DataFrame({"id": IDS, "x": IDS % 4, "y": CLASSES})
    nodes.to_csv(path, sep="\t", header=False, index=False)
    with pytest.raises(DataError, match="It has no header"):
        preprocess_tables(path)
    data, preprocessor, _ = preprocess_tables(path, 3)
    assert len(data.labels) == 60
    assert preprocessor.features.numeric_names == ("2",)


def test_unknown_endpoint_error_suggests_matching_id_column():
    with pytest.raises(DataError, match="refer to column 'number', pass id"):
        preprocess_tables({"id": IDS + 1000, "y": CLASSES, "x": IDS % 3, "number": IDS})


@pytest.mark.parametrize(
    ("training_values", "prediction_values"),
    [
        (["01501", "02139"], [1501, 2139]),
        (["01501", "92139"], [1501, 92139]),
        (["Oslo", "Molde"], ["OSLO", "Molde"]),
        (["Oslo", "Molde"], ["1", "2"]),
        (["Oslo", "Molde"], ["", ""]),
        (["a|b", "c"], ["", ""]),
        ([1.5, 2.5], [np.nan, np.nan]),
    ],
)
def test_encoding_raises_on_empty_or_mismatched_column(training_values, prediction_values):
    preprocessor = fit_preprocessor({"y": CLASSES, "city": training_values * 30})

    def encode_graph(values):
        nodes = pd.DataFrame({"id": IDS, "y": CLASSES, "city": values * 30})
        return preprocessor.transform(preprocessor.read_source(EDGES, nodes, None))

    assert encode_graph(training_values).nodes.any()
    with pytest.raises(DataError, match="column 'city'"):
        encode_graph(prediction_values)


def test_csv_output_preserves_precision_of_float_ids(tmp_path):
    write_csv(
        pd.DataFrame({"id": 123456000.0 + IDS, "other": IDS + 0.123456789}), tmp_path / "p.csv"
    )
    assert (tmp_path / "p.csv").read_text().splitlines()[2] == "123456001,1.123456789"


def test_self_loop_weight_is_independent_of_input_format():
    graph = nx.cycle_graph(60)
    graph.add_edge(0, 0)
    nx.set_edge_attributes(graph, 2.0, "weight")
    for edges in graph, nx.to_pandas_edgelist(graph), nx.to_scipy_sparse_array(graph):
        assert (build_graph({"y": CLASSES}, edges=edges).edges == 1).all()


def test_class_count_over_memory_limit_raises(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (6e9, 6e9))
    ids = np.arange(50_000)
    with pytest.raises(ValueError, match=r"5,000 classes would need about 15\.0 GB"):
        preprocess_tables({"id": ids, "y": np.char.add("c", (ids % 5000).astype(str))})
