"""Delimited text, compressed files and graph formats round-trip the table that was written."""

import bz2
import gzip
import lzma
import zipfile
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from migraph.datasets import DataError
from migraph.io import compression, parsing
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.graph_reader import read_attributed_graph
from migraph.io.node_table import read_rows
from migraph.io.options import Options

EDGES = pd.DataFrame({"source": ["ann", "bob", "cy", "di"], "target": ["bob", "cy", "di", "ann"]})
EXPECTED_EDGES = sorted(EDGES.itertuples(index=False, name=None))


def list_edges(graph: AttributedGraph):
    sources = graph.ids[graph.graph.senders]
    targets = graph.ids[graph.graph.receivers]
    return sorted(zip(sources, targets, strict=True))


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "text",
    ["1 High St\nLeeds", 'a, b; c\n"d"|e\tf\n\ng, h', "x\r\ny", "\n".join(["# a;b"] * 300)],
    ids=["address", "delimiters", "crlf", "long"],
)
def test_quoted_cell_preserves_line_breaks(tmp_path, delimiter, text):
    frame = pd.DataFrame({"id": [*"abcd"], "note": text, "club": "chess"})
    frame.to_csv(tmp_path / "nodes.csv", sep=delimiter, index=False)
    table = read_rows(tmp_path / "nodes.csv", ["club"], "node")
    assert table.frame.to_dict("list") == frame.to_dict("list")


def test_multiline_cell_with_delimiters_is_not_an_unclosed_quote(tmp_path):
    EDGES.assign(note="Flat 2, 1 High St,\nLeeds").to_csv(tmp_path / "edges.csv", index=False)
    assert list_edges(read_attributed_graph(tmp_path / "edges.csv")) == EXPECTED_EDGES


@pytest.mark.parametrize("note", ["x" * 200_000, "x, " * 70_000 + "x"], ids=["unquoted", "quoted"])
def test_row_of_200_kb_is_read(tmp_path, note):
    EDGES.assign(note=note).to_csv(tmp_path / "edges.csv", index=False)
    assert read_attributed_graph(tmp_path / "edges.csv").edges.frame.note.tolist() == [note] * 4


@pytest.mark.parametrize(
    ("constant", "message"), [("MAX_ROW_BYTES", "a row exceeds"), ("MAX_COLUMNS", "1,001 columns")]
)
def test_row_over_size_limit_raises_data_error(tmp_path, monkeypatch, constant, message):
    monkeypatch.setattr(parsing, constant, 100)
    (tmp_path / "edges.csv").write_text(("1," * 1000 + "1\n") * 3)
    with pytest.raises(DataError, match=message):
        read_attributed_graph(tmp_path / "edges.csv")


def test_concatenated_files_with_byte_order_marks_parse_as_one_table(tmp_path):
    chunks = (rows.to_csv(index=False).encode("utf-8-sig") for rows in (EDGES[:2], EDGES[2:]))
    (tmp_path / "edges.csv").write_bytes(b"".join(chunks))
    assert list_edges(read_attributed_graph(tmp_path / "edges.csv")) == EXPECTED_EDGES


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_compressed_file(path, content):
    if path.suffix == ".zip":  # with the directory entry and hidden file that macOS adds
        write_zip(path, {"d/": "", f"d/{path.stem}": content, f"__MACOSX/._{path.stem}": "x"})
    else:
        module = {".gz": gzip, ".bz2": bz2, ".xz": lzma}[path.suffix.lower()]
        path.write_bytes(module.compress(content))


@pytest.mark.parametrize("suffix", [".zip", ".xz", ".bz2", ".GZ"])
@pytest.mark.parametrize("name", ["g.csv", "g.xlsx", "g.gml", "g.graphml", "g.edgelist"])
def test_compressed_file_round_trips_and_raises_when_truncated(tmp_path, name, suffix):
    uncompressed_path = tmp_path / name
    path = tmp_path / (name + suffix)
    if writer := {"g.csv": EDGES.to_csv, "g.xlsx": EDGES.to_excel}.get(name):
        writer(uncompressed_path, index=False)
    else:
        getattr(nx, f"write_{name[2:]}")(nx.DiGraph(EXPECTED_EDGES), uncompressed_path)
    write_compressed_file(path, uncompressed_path.read_bytes())
    assert list_edges(read_attributed_graph(path)) == EXPECTED_EDGES
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataError, match=f"Cannot read .*{path.name}"):
        read_attributed_graph(path)


def test_multi_file_or_unsupported_archive_raises_data_error(tmp_path):
    write_zip(tmp_path / "data.zip", {"edges.csv": "", "nodes.csv": ""})
    with pytest.raises(DataError, match=r"one file, .* 'edges\.csv', 'nodes\.csv'"):
        read_attributed_graph(tmp_path / "data.zip")
    write_compressed_file(tmp_path / "data.tar.gz", bytes(512))
    with pytest.raises(DataError, match=r"archive format \.tar is not supported"):
        read_attributed_graph(tmp_path / "data.tar.gz")


@pytest.mark.parametrize("suffix", [".zip", ".xz", ".gz"])
def test_decompressed_size_over_limit_raises_data_error(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(compression, "MAX_EXPANDED_BYTES", 10**5)
    path = tmp_path / f"edges.csv{suffix}"
    write_compressed_file(path, b"1,2\n" * 10**5)
    with pytest.raises(DataError, match="decompressed size exceeds the limit"):
        read_attributed_graph(path)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("index_name", ["", "#", "Unnamed: 0"])
@pytest.mark.parametrize("names", ["source target", "Gene1 Gene2", "person friend", "0 1"])
def test_row_index_before_endpoint_columns_is_ignored(tmp_path, delimiter, index_name, names):
    frame = EDGES.set_axis(names.split(), axis=1)
    frame.to_csv(tmp_path / "edges.csv", sep=delimiter, index_label=index_name)
    graph = read_attributed_graph(tmp_path / "edges.csv")
    assert list_edges(graph) == EXPECTED_EDGES
    assert graph.is_weighted is False
    assert list(graph.edges.frame) == []


def test_first_row_with_empty_source_is_not_a_header(tmp_path):
    (tmp_path / "edges.csv").write_text(",5,0.5\n1,2,0.5\n2,3,0.5\n")
    with pytest.raises(DataError, match=r"line 1: .* is empty"):
        read_attributed_graph(tmp_path / "edges.csv")


@pytest.mark.parametrize("index_name", ["", "#"])
def test_id_column_is_inferred_from_edge_endpoints(tmp_path, index_name):
    def read_ids_and_column_count(values, edges):
        pd.DataFrame({"user": values, "y": "a"}).to_csv(tmp_path / "n.csv", index_label=index_name)
        graph = read_attributed_graph(pd.DataFrame(edges), tmp_path / "n.csv", Options(label="y"))
        return graph.ids.tolist(), graph.nodes.frame.shape[1]

    assert read_ids_and_column_count([*"abc"], [["a", "b"]]) == (["a", "b", "c"], 2)
    assert read_ids_and_column_count([*"abc"], [[0, 1]]) == (["0", "1", "2"], 3)
    with pytest.raises(DataError, match=r"may be in .* or 'user'"):
        read_ids_and_column_count([2, 0, 1], [[0, 1]])


def test_column_names_preserve_hash_and_percent_signs(tmp_path):
    (tmp_path / "nodes.csv").write_text("#,# posts,posts,% change,y\n1,5,a,2,p\n2,6,b,3,q\n")
    table = read_rows(tmp_path / "nodes.csv", ["y", "#"], "node")
    assert list(table.frame) == ["#", "# posts", "posts", "% change", "y"]
    columns = [table.find_column(name) for name in ["#", "Posts", "# posts", "change"]]
    assert columns == ["#", "posts", "# posts", "% change"]


def test_headerless_table_with_string_ids_has_positional_columns(tmp_path):
    (tmp_path / "nodes.csv").write_text("ann,chess\nbob,choir\ncy,chess\ndi,choir\n")
    graph = read_attributed_graph(EDGES, tmp_path / "nodes.csv", Options(label=2))
    assert graph.nodes.get_text("2").tolist() == ["chess", "choir"] * 2
    (tmp_path / "nodes.csv").write_text("name,0,1,2\nann,0,1,2\nbob,2,1,0\n")
    assert len(read_rows(tmp_path / "nodes.csv", ["2"], "node").frame) == 2


@pytest.mark.parametrize("delimiter", " ,\t")
def test_networkx_edgelist_supports_numpy_scalars_and_hash_signs(tmp_path, delimiter):
    input_graph = nx.DiGraph()
    input_graph.add_edge("C#", "F#", weight=np.float64(1.5), ok=np.True_, note="np.int64(3)")
    input_graph.add_edge("it's", "C#", weight=np.int64(3), ok=np.False_, note=np.str_("a, (b)"))
    nx.write_edgelist(input_graph, tmp_path / "edges", delimiter=delimiter)
    graph = read_attributed_graph(tmp_path / "edges")
    assert list_edges(graph) == [("C#", "F#"), ("it's", "C#")]
    assert (graph.graph.edges * graph.weight_scale).tolist() == [1.5, 3]
    expected = {"ok": [True, False], "note": ["np.int64(3)", "a, (b)"]}
    assert graph.edges.frame.to_dict("list") == expected


def test_networkx_edgelist_supports_hashtag_source_ids(tmp_path):
    nx.write_edgelist(nx.DiGraph([("#a", "#b"), ("#b", "#c")]), tmp_path / "edges")
    assert list_edges(read_attributed_graph(tmp_path / "edges")) == [("#a", "#b"), ("#b", "#c")]


def test_networkx_edgelist_with_expression_raises_with_line_number(tmp_path):
    (tmp_path / "edges").write_text("0 1 {}\n# comment\n1 2 {'weight': len('ab')}\n")
    with pytest.raises(DataError, match=r"line 3: .* literal values"):
        read_attributed_graph(tmp_path / "edges")


@pytest.mark.parametrize(
    ("namespace", "key"),
    [("http://www.gephi.org/gexf", "id"), ("http://gexf.net/1.2", "for"), ("", "for")],
)
def test_gexf_parses_in_any_xml_namespace(tmp_path, namespace, key):
    (tmp_path / "g.gexf").write_text(f"""<gexf xmlns="{namespace}"><graph type="static">
        <attributes class="node"><attribute id="0" title="club" type="string"/></attributes>
        <nodes>
          <node id="a"><attvalues><attvalue {key}="0" value="chess"/></attvalues></node>
          <node id="b"/>
        </nodes>
        <edges><edge id="0" source="a" target="b" weight="2"/></edges></graph></gexf>""")
    graph = read_attributed_graph(tmp_path / "g.gexf")
    assert list_edges(graph) == [("a", "b"), ("b", "a")]
    assert graph.is_weighted is True
    assert graph.nodes.get_text("club").tolist() == ["chess", ""]


@pytest.mark.parametrize("keys", ["", "directed 1", "multigraph 0"])
def test_gml_supports_duplicate_edges_and_utf8_labels(tmp_path, keys):
    content = f"""Creator "graph [ tool" # graph [
        graph
        [ {keys} node [ id 1 label "Zoé" ] node [ id 2 label "Bo" ]
          edge [ source 1 target 2 ] edge [ source 2 target 1 ] edge [ source 1 target 2 ] ]"""
    (tmp_path / "g.gml").write_text(content, "utf-8")
    graph = read_attributed_graph(tmp_path / "g.gml")
    assert set(list_edges(graph)) == {("Zoé", "Bo"), ("Bo", "Zoé")}
    assert graph.is_weighted is False


def test_edge_attribute_lookup_is_independent_of_input_type():
    edges = EDGES.assign(length=[1, 2, 3, 4])
    nodes = pd.DataFrame({"id": EDGES.source})
    graph = nx.from_pandas_edgelist(edges, edge_attr="length", create_using=nx.DiGraph)
    tables = [
        read_attributed_graph(*source).edges for source in [(edges,), (graph,), (graph, nodes)]
    ]
    for training_table, table in product(tables, repeat=2):
        assert table.frame[table.require_column(*training_table.frame)].tolist() == [1, 2, 3, 4]
