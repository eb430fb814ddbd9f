"""Node ids map one-to-one to nodes, and ambiguous ids raise an error."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

from migraph.datasets import DataError
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.graph_reader import read_attributed_graph
from migraph.io.options import Options
from migraph.io.table import Table
from migraph.preprocessing.categorical import read_categories
from migraph.preprocessing.target_encoder import TargetEncoder

LONG_IDS = 1_294_000_000_000_000_000 + np.arange(4)


def read_edge_rows(directory, rows, node_ids=None, **options) -> AttributedGraph:
    (directory / "edges.csv").write_text("source,target\n" + rows, "utf-8")
    nodes = None if node_ids is None else pd.DataFrame({"id": node_ids})
    return read_attributed_graph(directory / "edges.csv", nodes, Options(**options))


@pytest.mark.parametrize("marker", ["\\N", "NULL", "nan", "None", "#N/A"])
@pytest.mark.parametrize("ids", [("1", "2"), ("ann", "bob")])
def test_null_marker_is_valid_id_only_if_in_node_table(tmp_path, marker, ids):
    rows = f"{ids[0]},{ids[1]}\n{ids[1]},{marker}\n"
    with pytest.raises(DataError, match=r"line 3: .* denotes a missing value") as error:
        read_edge_rows(tmp_path, rows)
    assert marker in str(error.value)
    assert read_edge_rows(tmp_path, rows, [*ids, marker]).graph.receivers.tolist() == [1, 2]


@pytest.mark.parametrize(
    "rounded_id", ["1.29400E+18", '"1,294E+18"', "1E+18", "1.23457e+06", "1.294000000000000000e+18"]
)
def test_rounded_id_raises_data_error(tmp_path, rounded_id):
    for options in {}, {"bipartite": True}, {"node_ids": ["1", "2", rounded_id.strip('"')]}:
        with pytest.raises(DataError, match="has lost digits"):
            read_edge_rows(tmp_path, f"1,2\n1,{rounded_id}\n", **options)


@pytest.mark.parametrize("exact_id", ["1e+05", "3.000000000000000000e+00", str(LONG_IDS[1]), "C++"])
def test_exact_id_is_preserved(tmp_path, exact_id):
    assert read_edge_rows(tmp_path, f"1,{exact_id}\n").ids.tolist() == ["1", exact_id]


@pytest.mark.parametrize(
    ("ids", "dtype"), [(LONG_IDS, "float64"), (LONG_IDS, "Float64"), (2**24 + np.arange(4), "f4")]
)
def test_float_id_beyond_dtype_precision_raises_data_error(ids, dtype):
    edges = pd.DataFrame({"source": ids[:-1], "target": ids[1:]})
    assert len(read_attributed_graph(edges).ids) == 4
    with pytest.raises(DataError, match=r"too large for float\d\d"):
        read_attributed_graph(edges.astype(dtype))


def test_long_numeric_id_in_workbook_raises_data_error(tmp_path):
    edges = pd.DataFrame({"source": LONG_IDS[:-1], "target": LONG_IDS[1:]})
    edges.to_excel(tmp_path / "edges.xlsx", index=False)
    with pytest.raises(DataError, match="has lost digits"):
        read_attributed_graph(tmp_path / "edges.xlsx")
    edges.astype(str).to_excel(tmp_path / "edges.xlsx", index=False)
    assert len(read_attributed_graph(tmp_path / "edges.xlsx").ids) == 4


@pytest.mark.parametrize("composed", ["Zoé", "한국"])
def test_unicode_forms_of_an_id_map_to_one_node(tmp_path, composed):
    decomposed = unicodedata.normalize("NFD", composed)
    rows = f"{decomposed},a\na,{composed}\n"
    for node_ids in None, [composed, "a"], [decomposed, "a"]:
        graph = read_edge_rows(tmp_path, rows, node_ids)
        assert graph.ids.tolist() == (node_ids or [composed, "a"])
        assert graph.graph.senders.tolist() == [0, 1]
        assert graph.graph.receivers.tolist() == [1, 0]
    assert read_edge_rows(tmp_path, f"{decomposed},a\n").ids[0] == decomposed
    with pytest.raises(DataError, match="id of an earlier row"):
        read_edge_rows(tmp_path, rows, [composed, decomposed, "a"])


@pytest.mark.parametrize(
    "rows", ["#jax,#ml\nann,#jax\n", "#jax,ann\n#ml,bob\n", "C#,F#\nF#,a#b\n", "#,a\nb,#\n%,b\n"]
)
def test_hash_sign_in_id_does_not_start_a_comment(tmp_path, rows):
    expected = [line.split(",") for line in rows.splitlines()]
    for node_ids in None, np.unique(expected):
        graph = read_edge_rows(tmp_path, f"# a comment, with a comma\n{rows}#\n", node_ids)
        endpoints = np.c_[graph.graph.senders, graph.graph.receivers]
        assert graph.ids.to_numpy()[endpoints].tolist() == expected


def test_id_with_comment_prefix_raises_data_error(tmp_path):
    with pytest.raises(DataError, match=r"line 3: '# 12' .* starts a comment"):
        read_edge_rows(tmp_path, "a,# 12\n# 12,b\n")


def test_inconsistent_thousands_separator_in_id_raises_data_error(tmp_path):
    with pytest.raises(DataError, match=r"line 3: '1,005' .* also occurs as a plain integer"):
        read_edge_rows(tmp_path, '1,1005\n"1,005",2\n')


@pytest.mark.parametrize("bipartite", [False, True])
@pytest.mark.parametrize(
    ("targets", "expected"),
    [([2, 3], [1, 2, 3]), ([2.0, 3.0], [1.0, 2.0, 3.0]), (["2", "c"], [1, 2, "c"])],
)
def test_data_frame_ids_preserve_dtype(targets, expected, bipartite):
    edges = pd.DataFrame({"source": [1, 2], "target": targets})
    ids = read_attributed_graph(edges, None, Options(bipartite=bipartite)).nodes.frame.id
    expected = [1, 2, *targets] if bipartite else expected
    pd.testing.assert_series_equal(ids, pd.Series(expected, name="id"))


def test_unicode_forms_of_a_class_or_category_are_merged():
    cells = ["Zoé", unicodedata.normalize("NFD", "Zoé"), "Bo"] * 3
    table = Table("t", pd.DataFrame({"y": cells}, index=[0] * 9))
    assert TargetEncoder.from_table(table, Options(label="y")).names == ("Bo", "Zoé")
    assert read_categories(table, "y").tolist() == ["Zoé", "Zoé", "Bo"] * 3
