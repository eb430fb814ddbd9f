"""Each variant of a table file yields the same data set, or an error that names the cause."""

import gzip
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from migraph.datasets import DataError, Dataset, hold_out_links
from migraph.io.graph_reader import read_attributed_graph
from migraph.io.options import Options
from migraph.preprocessing.node_preprocessor import NodePreprocessor, fit_node_preprocessor
from tests.helpers import reference

NODES = """\
name,size,active,colour,kind,split
007,1.5,true,red,cat,train
7,2.5,false,red,dog,train
NA,,true,blue,cat,train
n4,8,,blue,dog,train
n5,1000.25,false,green,cat,val
n6,-3,true,,dog,test
n7,0.5,true,red,,
"""
EDGES = "source,target,weight\n007,7,0.5\n7,NA,2\nn4,n5,1\nn6,n7,1.25\n"


class PreprocessingResult(NamedTuple):
    data: Dataset
    preprocessor: NodePreprocessor
    messages: list[str]


def preprocess_sources(edge_source, node_source, **overrides) -> PreprocessingResult:
    options = Options(**{"label": "kind", "plain": True} | overrides)
    return PreprocessingResult(
        *fit_node_preprocessor(read_attributed_graph(edge_source, node_source, options), options)
    )


def preprocess_text(directory, nodes=NODES, edges=EDGES, **options) -> PreprocessingResult:
    """Write the text or bytes `nodes` and `edges` to files in `directory`, and preprocess them."""
    for filename, content in ("nodes", nodes), ("edges", edges):
        content = content.encode() if isinstance(content, str) else content
        (directory / filename).write_bytes(content)
    return preprocess_sources(directory / "edges", directory / "nodes", **options)


def format_nodes(x_values, delimiter=",", **extra_columns):
    """Return a node table with integer ids, two classes, and `x_values` as the column "x"."""
    columns = {"id": range(len(x_values)), "x": x_values, "kind": "ab" * len(x_values)}
    columns |= extra_columns
    rows = [columns, *zip(*columns.values(), strict=False)]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def preprocess_column(directory, x_values, **options) -> PreprocessingResult:
    return preprocess_text(directory, format_nodes(x_values), "0,1\n", **options)


def test_reference_files_yield_expected_data_set(tmp_path):
    result = preprocess_text(tmp_path)
    data = result.data
    # By id: 007, 7, NA, n4, n5, n6, n7. The training sizes are 1.5, 2.5 and 8.
    sizes = (np.array([1.5, 2.5, 4, 8, 1000.25, -3, 0.5]) - 4) / np.std([1.5, 2.5, 8])
    expected_features = [
        sizes,
        [1, 0, 1, 0, 0, 1, 1],  # active
        [0, 0, 1, 0, 0, 0, 0],  # size is missing
        [0, 0, 0, 1, 0, 0, 0],  # active is missing
        [0, 0, 1, 1, 0, 0, 0],  # blue
        [1, 1, 0, 0, 0, 0, 1],  # red; green is in no training row
    ]
    assert_allclose(data.graph.nodes.T, expected_features, rtol=1e-6)
    assert result.preprocessor.targets.names == ("cat", "dog")
    assert data.labels.tolist() == [0, 1, 0, 1, 0, 1, -1]
    assert [subset.tolist() for subset in data.splits[0]] == [[0, 1, 2, 3], [4], [5]]
    A = reference.build_adjacency(data.graph)
    assert_array_equal(A, A.T)
    assert_allclose(A[[0, 1, 3, 5], [1, 2, 4, 6]] * 4.75 / 4, [0.5, 2, 1, 1.25], rtol=1e-6)
    for fragment in (
        "ids in 'name'",
        "weights in 'weight'",
        "'colour (2 values)'",
        "1 nodes have no",
    ):
        assert fragment in "\n".join(result.messages)


def transform_lines(transform):
    """Return a function that applies `transform` to the list of lines of a text."""
    return lambda text: "\n".join(transform(text.splitlines())) + "\n"


FORMAT_VARIANTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons and decimal points": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no trailing newline": str.rstrip,
    "spaces": lambda text: text.replace(",", " , "),
    "uppercase header": transform_lines(lambda rows: [rows[0].upper(), *rows[1:]]),
    "quotes": transform_lines(lambda rows: ['"' + row.replace(",", '","') + '"' for row in rows]),
    "blank rows": transform_lines(
        lambda rows: ["", *rows[:2], "", "  ", "," * rows[0].count(","), *rows[2:]]
    ),
    "title": lambda text: "Export of 3 May, final\n\n" + text,
    "padded title": lambda text: "Export" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "comments": transform_lines(
        lambda rows: ["# made by a script", *rows[:3], "# more", *rows[3:]]
    ),
    "commented header": lambda text: "# columns: " + text.split("\n")[0] + "\n" + text,
    "empty last column": lambda text: text.replace("\n", ",\n"),
    "reversed rows": transform_lines(lambda rows: [rows[0], *rows[:0:-1]]),
}


@pytest.mark.parametrize("transform", FORMAT_VARIANTS.values(), ids=FORMAT_VARIANTS)
def test_format_variant_yields_same_data_set(tmp_path, transform):
    actual = preprocess_text(tmp_path, transform(NODES), transform(EDGES)).data
    assert actual.compute_fingerprint() == preprocess_text(tmp_path).data.compute_fingerprint()


@pytest.mark.parametrize(
    "edges",
    [
        "007,7,0.5\n7,NA,2\nn4,n5,1\nn6,n7,1.25\n",
        "# a, b, c\n# From To\n007  7 0.5\n 7\tNA 2\n# x y\nn4 n5 1 \nn6 n7 1.25\n",
        "Weight,ToNodeId,FromNodeId,note\n0.5,7,007,a\n2,NA,7,b\n1,n5,n4,\n1.25,n7,n6,\n",
        ",source,target,weight\n0,007,7,0.5\n1,7,NA,2\n2,n4,n5,1\n3,n6,n7,1.25\n",
        EDGES.replace("7,NA,2", "7,NA,1.5\n7,NA,0.5"),
    ],
)
def test_edge_list_variant_yields_same_data_set(tmp_path, edges):
    for directed in False, True:
        actual = preprocess_text(tmp_path, edges=edges, directed=directed).data
        expected = preprocess_text(tmp_path, directed=directed).data
        assert actual.compute_fingerprint() == expected.compute_fingerprint()


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [
        ("user1,user2\n1,2\n2,3\n", ["1", "2", "3"]),
        ("hub,core\nr1,r2\nr2,hub\n", ["core", "hub", "r1", "r2"]),
        ("n1,n2\nn3,n4\n", ["n1", "n2", "n3", "n4"]),
        ("node1,node2\nnode2,node3\n", ["node1", "node2", "node3"]),
        ("node1,node2\n2,3\n", ["2", "3"]),
        ("u,v\nv,w\n", ["u", "v", "w"]),
    ],
)
def test_header_is_detected_without_node_table(tmp_path, text, expected_ids):
    (tmp_path / "edges").write_text(text)
    assert sorted(read_attributed_graph(tmp_path / "edges").ids) == expected_ids


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n2,3,0.5\n3,4,1\n", "line 1: '1,2' does not match"),
        ("caller,callee,start,end\n1,2,7,8\n", "for example source='caller', target='callee'"),
        ("person,friend\nann,bob\n", "is a header or an edge"),
        ("source,target\n#a,b\nb,c\n", "may be a node id or a comment"),
    ],
)
def test_ambiguous_edge_list_without_node_table_raises_data_error(tmp_path, text, message):
    (tmp_path / "edges").write_text(text)
    with pytest.raises(DataError, match=message):
        read_attributed_graph(tmp_path / "edges")


def test_edge_data_frame_keeps_hash_prefixed_ids_and_ignores_named_index():
    edges = pd.DataFrame({"a": ["#x", "y"], "b": ["y", "z"]}).rename_axis("edge")
    assert sorted(read_attributed_graph(edges).ids) == ["#x", "y", "z"]


def test_parquet_gzip_and_data_frame_inputs_yield_same_data_set(tmp_path):
    expected_fingerprint = preprocess_text(tmp_path).data.compute_fingerprint()
    nodes, edges = (
        pd.read_csv(tmp_path / name, keep_default_na=False, na_values="", dtype={"name": str})
        for name in ("nodes", "edges")
    )
    nodes.to_parquet(tmp_path / "nodes.parquet")
    (tmp_path / "edges.csv.gz").write_bytes(gzip.compress(EDGES.encode()))
    for edge_source, node_source in (
        (edges, nodes.set_index("name")),
        (tmp_path / "edges.csv.gz", tmp_path / "nodes.parquet"),
    ):
        data = preprocess_sources(edge_source, node_source).data
        assert data.compute_fingerprint() == expected_fingerprint


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"edges": EDGES + "\nn4,n9,1\n"}, r"edges, line 7: 'n9' in column 'target' is not an id"),
        ({"edges": "x9,y9\n7,NA\n"}, "'x9', 'y9' is a header or an edge"),
        ({"edges": "who,whom\n7,NA\n"}, "pass its names as `source` and `target`"),
        ({"edges": "7\n7,NA\nn4,n5\n"}, "line 1: '7' does not match"),
        ({"edges": "7,NA,1,2\n"}, "`source` and `target` by 1-based position"),
        ({"edges": EDGES.replace("1.25", "-1")}, "line 5: '-1' .* at least 0"),
        ({"edges": EDGES.replace("1.25", "")}, "line 5: '' in column 'weight'"),
        ({"edges": EDGES + "n4,n5\n"}, "line 6: 'n4,n5' does not match the table of 3"),
        ({"edges": "source,target\n"}, "has no edges"),
        ({"edges": ""}, "edges is empty"),
        ({"nodes": NODES + "7,1,true,red,cat,\n"}, "line 9: '7' .* earlier row"),
        ({"nodes": NODES + ",1,true,red,cat,\n"}, "line 9: .* needs an id"),
        (
            {"nodes": NODES.replace("2.5", "inf")},
            "nodes, line 3: 'inf' in column 'size' is infinite",
        ),
        ({"nodes": NODES.replace("2.5", "2.5x")}, "line 3: '2.5x' .* not a number"),
        ({"nodes": NODES.replace("2.5", "2,5")}, "line 3: .* Quote any cell"),
        ({"nodes": NODES.replace("cat,val", 'cat,"val')}, "line 6: a quote is not closed"),
        ({"nodes": NODES.replace("test", "tset")}, "line 7: 'tset' .* train, val, test"),
        ({"nodes": NODES.replace("active", "Size")}, "more than one column named 'size'"),
        (
            {"nodes": NODES.replace("green", "grün").encode("cp1252")},
            "line 6: byte 0xfc is not valid UTF-8",
        ),
        ({"nodes": NODES.replace("dog", "cat")}, "1 distinct labels"),
        ({"nodes": NODES + "Total,9,,,,\n"}, "line 9: 'Total' .* summary row"),
        (
            {"nodes": NODES.replace("cat,val", "CAT,val") + "n8,,,,cat,\n"},
            "line 6: 'CAT' .* spelled",
        ),
        ({"nodes": NODES + "#n8,1,true,red,cat,\n"}, "line 9: '#n8' .* a comment"),
        ({"edges": EDGES + "#x,n4,1\n"}, "line 6: '#x' .* not an id"),
        ({"label": "knid"}, "no column 'knid'. Did you mean 'kind'"),
        ({"source": "sorce", "target": "target"}, "no column 'sorce'"),
        ({"nodes": "index,id,kind\n0,1,a\n1,0,b\n"}, "may be in 'index' or 'id'"),
        ({"label": "name"}, "both the id and the label"),
        ({"ignore": "weight"}, "no column 'weight'"),
    ],
)
def test_error_message_includes_location_and_cause(tmp_path, overrides, message):
    with pytest.raises(DataError, match=message):
        preprocess_text(tmp_path, **overrides)


def test_integer_ids_are_compared_as_strings(tmp_path):
    nodes = format_nodes(range(8))
    data = preprocess_text(tmp_path, nodes, "who,whom\n7,0\n").data
    assert data.graph.senders.tolist() == [0, 7]
    for unknown_id in "007", "0x7", "+7", "7.0", "99999", "-7":
        with pytest.raises(DataError, match="is not an id"):
            preprocess_text(tmp_path, nodes, f"0,1\n1,{unknown_id}\n")


def test_ambiguous_decimal_separator_requires_context_or_option(tmp_path):
    def parse_cell(cell, delimiter, decimal=None, **extra_columns):
        nodes = format_nodes([cell] * 6, delimiter, **extra_columns)
        result = preprocess_text(tmp_path, nodes, "0,1\n", decimal=decimal)
        return result.preprocessor.features.offsets[0]

    with pytest.raises(DataError, match="decimal or a thousands separator"):
        parse_cell("1,250", "\t")
    assert parse_cell("1,250", ";") == 1.25
    assert parse_cell("1,250", "\t", decimal=",") == 1.25
    assert parse_cell("1,250", "\t", y=["0,5"] * 6) == 1.25
    assert parse_cell("1,250", "\t", decimal=".") == 1250
    assert parse_cell("1,250", "\t", y=["0.5"] * 6) == 1250
    assert parse_cell("1.250", "\t", y=["0,5"] * 6) == 1250
    assert parse_cell("1.250", "\t", y=["0.5"] * 6) == 1.25


def test_checkbox_column_is_a_feature_and_empty_column_is_not(tmp_path):
    result = preprocess_column(tmp_path, ["yes", ""] * 5)
    assert result.data.graph.nodes[:, 1].tolist() == [0, 1] * 5
    assert "unused, as constant" not in "".join(result.messages)
    assert not result.preprocessor.reads_labels
    assert preprocess_column(tmp_path, [""] * 10).preprocessor.reads_labels


def test_self_loop_weight_is_not_doubled(tmp_path):
    data = preprocess_text(tmp_path, edges="7,7,2\n7,NA,2\n").data
    assert data.graph.edges.tolist() == [1, 1, 1]


def test_codes_are_categorical_and_unit_suffixes_raise_data_error(tmp_path):
    def fit_preprocessor(x_values, **options) -> NodePreprocessor:
        return preprocess_column(tmp_path, x_values, **options).preprocessor

    assert fit_preprocessor(["01", "02"] * 5).features.categories == (("x", ("01", "02")),)
    assert fit_preprocessor(list("TFN") * 5).features.categories == (("x", tuple("FNT")),)
    assert fit_preprocessor(["05", 0.5, 1.5] * 3).features.numeric_names == ("x",)
    assert fit_preprocessor([1, 2] * 5, categorical="X").features.numeric_names == ()
    assert fit_preprocessor([1, "NA", 2, 3, "?"] * 2).features.numeric_names == ("x",)
    with pytest.raises(DataError, match=r"'05' .* leading zero"):
        fit_preprocessor(["05", *range(10, 19)])
    assert fit_preprocessor(["01.02.2020"] * 9).features.categories == (("x", ("01.02.2020",)),)
    with pytest.raises(DataError, match=r"'5%' .* not a number"):
        fit_preprocessor(["5%", "7%"] * 5)


def test_held_out_rows_and_labels_do_not_leak_into_features(tmp_path):
    expected = preprocess_text(tmp_path)
    modified_nodes = NODES.replace("1000.25,false,green,cat", "5,true,blue,dog")
    preprocessor = preprocess_text(tmp_path, modified_nodes).preprocessor
    preprocessor = replace(preprocessor, fingerprint=expected.preprocessor.fingerprint)
    assert preprocessor == expected.preprocessor
    relabelled_nodes = NODES.replace("cat", "x").replace("dog", "cat").replace("x", "dog")
    relabelled_data = preprocess_text(tmp_path, relabelled_nodes).data
    assert_array_equal(relabelled_data.graph.nodes, expected.data.graph.nodes)


def test_featureless_graph_uses_only_training_labels_as_input(tmp_path):
    data = preprocess_text(tmp_path, ignore=("size", "active", "colour")).data
    label_features = data.build_input_graph(data.splits[0].train).nodes[:, -2:]
    assert label_features.tolist() == [[1, 0], [0, 1]] * 2 + [[0, 0]] * 3


@pytest.mark.parametrize(
    ("cells", "options", "expected_task", "expected_names"),
    [
        ([0.5, 1, "", 3] * 3, {}, "regression", ("x",)),
        (["1.0", "2", "NA", "1"] * 3, {}, "classification", ("1", "2")),
        (["NA", "EU"] * 5, {"missing": []}, "classification", ("EU", "NA")),
        (["TRUE", "FALSE", "NA"] * 4, {}, "classification", ("FALSE", "TRUE")),
        ([1, '"1,000"'] * 5, {"task": "classification"}, "classification", ("1", "1,000")),
        (['"x, y|b"', "b"] * 5, {}, "multilabel", ("b", "x, y")),
        (["a|b", "b", "", "c; a"] * 3, {}, "multilabel", ("a", "b", "c")),
        (range(30), {"task": "regression"}, "regression", ("x",)),
        ([0, 1] * 5, {"label": ("x", "y")}, "multilabel", ("x", "y")),
    ],
)
def test_task_is_inferred_from_labels(tmp_path, cells, options, expected_task, expected_names):
    nodes = format_nodes(list(cells), y=["true", "no", ""] * 10)
    result = preprocess_text(tmp_path, nodes, "0,1\n", **{"label": "x"} | options)
    assert result.preprocessor.targets.task == expected_task
    assert result.preprocessor.targets.names == expected_names


def test_many_distinct_integer_labels_require_explicit_task(tmp_path):
    with pytest.raises(DataError, match="classes or regression targets"):
        preprocess_column(tmp_path, range(30), label="x")


def test_held_out_links_are_removed_in_both_directions(rng):
    graph = reference.make_random_graph(rng, size=40, pairs=100)
    data = hold_out_links(graph)
    split = data.splits[0]
    full_adjacency = reference.build_adjacency(graph) > 0
    training_adjacency = reference.build_adjacency(data.graph) > 0
    assert [len(subset) for subset in split] == [170, 10, 20]
    assert_array_equal(full_adjacency[*data.pairs.T], data.labels[:, 0])
    assert len(np.unique(data.pairs, axis=0)) == 200
    assert training_adjacency.sum() == 170
    assert_array_equal(training_adjacency, training_adjacency.T)
    held_out_pairs = data.pairs[np.concatenate([split.val, split.test])]
    assert not training_adjacency[*held_out_pairs.T].any()
