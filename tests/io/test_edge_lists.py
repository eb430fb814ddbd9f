"""Each edge list format yields the same graph, or raises an error that names the cause."""

import gzip

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io

import migraph as mg
from migraph.datasets import DataError
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.graph_reader import read_attributed_graph
from migraph.io.options import Options

GRAPH = nx.relabel_nodes(nx.circulant_graph(20, [1, 3]), lambda node: node + 1)
EXPECTED_EDGES = {frozenset(map(str, edge)) for edge in GRAPH.edges}


def format_edges(template, header=""):
    """Format each edge of `GRAPH`, with `a` and `b` as its endpoints and `n` as its row number."""
    rows = (template.format(a=a, b=b, n=n) for n, (a, b) in enumerate(GRAPH.edges, 1))
    return header + "".join(row + "\n" for row in rows)


def format_edges_with_notes(third_note, thirtieth_note):
    notes = dict.fromkeys(range(41), "ok") | {3: third_note, 30: thirtieth_note}
    return format_edges("{a},{b},{{{n}}}", "source,target,note\n").format(*notes.values())


def format_test_id(value):
    return value[:30] if isinstance(value, str) else ""


def get_edge_set(graph: AttributedGraph):
    sources = graph.ids[graph.graph.senders]
    targets = graph.ids[graph.graph.receivers]
    return set(map(frozenset, zip(sources, targets, strict=True)))


def read_edge_text(directory, content, nodes=None, **options) -> AttributedGraph:
    (directory / "edges").write_text(content)
    return read_attributed_graph(directory / "edges", nodes, Options(**options))


@pytest.mark.parametrize(
    ("content", "options", "is_weighted"),
    [
        (format_edges("{a},20{n},{b},KNOWS", ":START_ID,since,:END_ID,:TYPE\n"), {}, False),
        (format_edges("{n},{a},{b},route", "~id,~from,~to,~label\n"), {}, False),
        (
            format_edges("{n},{a},{b}", "edge_id,user,friend\n"),
            {"source": "user", "target": "friend"},
            False,
        ),
        (format_edges("{a},{b}", "user_id,friend_id\n"), {}, False),
        (format_edges("{a},{b}", "userId,movieId\n"), {"bipartite": False}, False),
        (format_edges("{a},{b},x", "node_1,node_2,note\n"), {}, False),
        (format_edges("{a},{n},{b}", "user,Weight,friend\n"), {}, True),
        (format_edges("{a} {b} 4{n}", "protein1 protein2 combined_score\n"), {}, False),
        (format_edges("{a} {b} {n}", "% sym positive\n"), {}, True),
        (format_edges("{a} {b}", "% sym, unweighted\n% 40 20 20\n"), {}, False),
        (format_edges("{a}\t{b}", "# Graph (a, b): x\n# FromNodeId\tToNodeId\n"), {}, False),
        (format_edges("{a},{b},1600000{n}", "# source, target, time\n"), {}, False),
        (format_edges("{a} {b} 16000000{n}"), {"source": 1, "target": 2}, False),
        (format_edges("{n}\t{a}\t{b}\t16000000{n}"), {"source": 2, "target": 3, "weight": 1}, True),
        (format_edges("{a} {b} {{}}"), {}, False),
        (format_edges("{a} {b} {{'weight': {n}, 'kind': 'x y'}}"), {}, True),
        (format_edges("{a},{b}", "source,target\n") * 2, {}, False),
        (format_edges('{a},{b},"two, of\nthem, too, here"', "source,target,note\n"), {}, False),
        (format_edges('{a},{b},5" disk', "source,target,note\n"), {}, False),
        (format_edges("{a},{b},p|q|r|s|t", "source,target,tags\n"), {}, False),
    ],
    ids=format_test_id,
)
@pytest.mark.parametrize(
    "nodes", [None, pd.DataFrame({"id": list(GRAPH)})], ids=["no node table", "node table"]
)
def test_valid_edge_list_yields_expected_graph(tmp_path, content, nodes, options, is_weighted):
    graph = read_edge_text(tmp_path, content, nodes, **options)
    assert get_edge_set(graph) == EXPECTED_EDGES
    assert len(graph.ids) == 20
    assert graph.is_weighted == is_weighted


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            format_edges("{n},{a},{b}", "edge_id,user,friend\n"),
            {},
            "cannot infer the source and target columns from 'edge_id', 'user', 'friend'",
        ),
        (format_edges("{a} {b} 1 16000000{n}"), {}, "`source` and `target` by 1-based position"),
        (format_edges("{a}"), {"bipartite": False}, "needs two columns"),
        (format_edges("{a} {b} 16000000{n}"), {}, "weights or timestamps"),
        (format_edges("{a} {b} 1999"), {}, "weights or timestamps"),
        (format_edges("{a} {b}", "20 40\n"), {}, "line 1: .* node and edge counts"),
        (format_edges("{a} {b} 1", "20 20 40\n"), {}, "line 1: .* node and edge counts"),
        (format_edges("{a} {b}", "20 20 40\n"), {}, "line 1: .* does not match"),
        (format_edges("{a} {b}", "20\n"), {}, "line 1: .* does not match"),
        (format_edges("{n} {a} {b}", "from to\n"), {}, "line 1: .* does not match"),
        (format_edges("{a},{b}.0", "source,target\n"), {}, "also occurs as a plain integer"),
        ("source,target\n1,2\n2,NA\n", {}, "line 3: 'NA' .* not a number"),
        ("source,target\n1,2\n3,\uff12\n", {}, "line 3: .* plain integer"),
        ("source,target\n1e+05,2\n100000,3\n", {}, "line 2: .* plain integer"),
        (format_edges("{a},{b}", "userId,movieId\n"), {}, "Pass bipartite=True"),
        (
            format_edges("{a},{b},4", "user,item,rating\n"),
            {"source": "user", "target": "item"},
            "bipartite",
        ),
        (format_edges("{a}\t{b}"), {"source": "a", "target": "b"}, "no column 'a'"),
        (format_edges("{a}\t{b}"), {"weight": "w"}, "no column 'w'"),
        (format_edges_with_notes('"cut off', '"cut off'), {}, "line 4: a quote is not closed"),
        (format_edges_with_notes('"cut off', "ok"), {}, "line 4: a quote is not closed"),
        (format_edges_with_notes('"cut off', '6"'), {}, "row 4: .* a quote is not closed"),
        (format_edges("{a},{b}", "source,target\n") + "7,\n", {}, "line 42: .* is empty"),
        (nx.to_pandas_adjacency(GRAPH).to_csv(), {}, "adjacency matrix"),
        (nx.to_pandas_adjacency(GRAPH).add_prefix("n").to_csv(index=False), {}, "adjacency matrix"),
    ],
    ids=format_test_id,
)
def test_invalid_edge_list_raises_data_error(tmp_path, content, options, message):
    with pytest.raises(DataError, match=message):
        read_edge_text(tmp_path, content, **options)


def test_adjacency_data_frame_raises_data_error():
    with pytest.raises(DataError, match="adjacency matrix"):
        read_attributed_graph(nx.to_pandas_adjacency(nx.circulant_graph(20, [1, 3])))


def test_bipartite_option_separates_source_and_target_ids(tmp_path):
    content = "userId,movieId,rating,time\n1,1,5,9\n1,2,4,9\n3,2,1,9\n"
    graph = read_edge_text(tmp_path, content, bipartite=True)
    assert sorted(graph.ids) == ["source:1", "source:3", "target:1", "target:2"]
    assert frozenset(["source:3", "target:2"]) in get_edge_set(graph)
    nodes = pd.DataFrame({"id": [1, 2, 3]})
    with pytest.raises(DataError, match="ids must be disjoint"):
        read_edge_text(tmp_path, "user,item\n1,2\n2,3\n", nodes, bipartite=True)


def write_workbook(graph, path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"id": list(graph)}).to_excel(writer, sheet_name="Nodes", index=False)
        nx.to_pandas_edgelist(graph).to_excel(writer, sheet_name="Edges", startrow=2, index=False)


def write_matrix_market(graph, path):
    scipy.io.mmwrite(path, nx.to_scipy_sparse_array(graph, range(1, 21)))


WRITERS = {
    "g.graphml": nx.write_graphml,
    "g.graphml.gz": nx.write_graphml,
    "g.GEXF": nx.write_gexf,
    "g.gml": nx.write_gml,
    "g.edges": nx.write_edgelist,
    "g.mtx": write_matrix_market,
    "g.xlsx": write_workbook,
}


@pytest.mark.parametrize("filename", WRITERS)
def test_graph_format_round_trips_and_raises_when_truncated(filename, tmp_path):
    input_graph = GRAPH.copy()
    nx.set_edge_attributes(input_graph, {edge: float(sum(edge)) for edge in GRAPH.edges}, "weight")
    path = tmp_path / filename
    WRITERS[filename](input_graph, path)
    node_table = path if filename == "g.xlsx" else pd.DataFrame({"id": range(20, 0, -1)})
    for nodes in None, node_table:
        graph = read_attributed_graph(path, nodes)
        ids = graph.ids.astype(int).to_numpy()
        expected_weights = ids[graph.graph.senders] + ids[graph.graph.receivers]
        assert get_edge_set(graph) == EXPECTED_EDGES
        assert np.ptp(graph.graph.edges / expected_weights) == 0
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].rstrip(b"0123456789}\n"))
    with pytest.raises(DataError, match=filename):
        read_attributed_graph(path)


def test_graphml_attributes_fall_back_to_defaults(tmp_path):
    input_graph = GRAPH.copy()
    input_graph.graph.update(node_default={"team": "blue"}, edge_default={"Weight": 5.0})
    input_graph.nodes[1]["team"] = "red"
    input_graph.edges[1, 2]["Weight"] = 2.0
    nx.write_graphml(input_graph, tmp_path / "g.graphml")
    graph = read_attributed_graph(tmp_path / "g.graphml")
    assert graph.nodes.frame.team.tolist() == ["red"] + ["blue"] * 19
    assert sorted(graph.graph.edges) == [2, 2] + [5] * 78


def test_excessive_node_count_raises_before_allocation(tmp_path):
    content = b"%%MatrixMarket matrix coordinate pattern general\n2000000000 2000000000 1\n1 2\n"
    (tmp_path / "g.mtx.gz").write_bytes(gzip.compress(content))
    message = "nodes, for only 1 edges"
    with pytest.raises(ValueError, match=message):
        read_attributed_graph(tmp_path / "g.mtx.gz")
    with pytest.raises(ValueError, match=message):
        mg.from_edges([0], [2 * 10**9])
