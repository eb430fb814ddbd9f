"""Read graph file formats: GraphML, GEXF, GML, Matrix Market and networkx edge lists."""

import ast
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from migraph.datasets.dataset import DataError
from migraph.datasets.files import translate_data_errors
from migraph.graphs.validation import check_node_count
from migraph.io.compression import FileContent, read_file, read_file_head
from migraph.io.parsing import COMMENT_PREFIXES, decode_text
from migraph.io.table import Table

# The `graph` argument of `migraph.train`. It is duck-typed, since PyTorch Geometric is optional.
type GraphSource = Any
type GraphParser = Callable[[str, bytes], nx.Graph | Table | pd.DataFrame]

GEXF_NAMESPACE = "{http://www.gexf.net/1.2draft}"  # networkx's default
# A line of networkx.write_edgelist: two ids and a dict, with any one delimiter.
EDGELIST_LINE = re.compile(
    r"""([^\t,;"{]++)([\t,;])([^\t,;"{]++)\2(\{(?:'.*)?\})|(\S++)( )(\S++) (\{(?:'.*)?\})"""
)
STRING_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
NUMPY_SCALAR = re.compile(rf"({STRING_LITERAL})|np\.\w+(?=\()|np\.(True|False)_")


def read_graph_file(source: GraphSource) -> GraphSource:
    """Parse a path in a graph format to a networkx graph or an edge table; else return `source`."""
    if not isinstance(source, str | Path):
        return source
    path = Path(source).expanduser()
    if (parser := _select_parser(read_file_head(path))) is None:
        return source
    with translate_data_errors(path, nx.NetworkXError, SyntaxError, TypeError):
        return parser(str(path), read_file(path).data)


def _select_parser(head: FileContent) -> GraphParser | None:
    if head.data.startswith(b"%%MatrixMarket"):
        return _parse_matrix_market
    for line in head.data.decode(errors="replace").splitlines():
        if EDGELIST_LINE.fullmatch(line):
            return _parse_networkx_edgelist
        if not line.startswith(COMMENT_PREFIXES):
            break
    return {".graphml": _parse_graphml, ".gexf": _parse_gexf, ".gml": _parse_gml}.get(head.suffix)


def _parse_graphml(filename: str, content: bytes) -> nx.Graph:
    return nx.read_graphml(io.BytesIO(content))


def _parse_gexf(filename: str, content: bytes) -> nx.Graph:
    """Parse any GEXF version. Their node and edge elements differ only in the XML namespace."""
    root = ElementTree.fromstring(content)
    for element in root.iter():
        element.tag = GEXF_NAMESPACE + element.tag.rpartition("}")[2]
        if element.tag.endswith("}attvalue") and "id" in element.attrib:
            element.attrib.setdefault("for", element.attrib["id"])  # renamed in version 1.1
    return nx.read_gexf(io.BytesIO(ElementTree.tostring(root)))


def _parse_gml(filename: str, content: bytes) -> nx.Graph:
    """Parse GML. Node ids are the `label` values if those are unique, and else the `id` values."""
    # Without the key "multigraph", networkx rejects duplicate edges.
    graph_start = r'\A((?:"[^"]*+"|#.*+|[^"#\[])*?\bgraph\s*\[)'
    text = re.sub(graph_start, r"\1 multigraph 1 ", decode_text(filename, content))
    graph = nx.parse_gml(text, label="id")
    labels = dict(graph.nodes(data="label"))
    if len(set(labels.values()) - {None}) < len(graph):
        return graph
    for _, attributes in graph.nodes(data=True):
        del attributes["label"]
    return nx.relabel_nodes(graph, labels)


def _parse_networkx_edgelist(filename: str, content: bytes) -> Table:
    """Parse the output of `networkx.write_edgelist`.

    networkx's reader rejects NumPy scalars, and truncates a line at a # within an id.
    """
    endpoints_by_line = {}
    attribute_rows = []
    for line_number, line in enumerate(decode_text(filename, content).split("\n"), 1):
        line = line.strip()
        if not line or re.match(r"[#%]+\s", line):
            continue
        try:
            if match := EDGELIST_LINE.fullmatch(line):
                source, _, target, dict_text = filter(None, match.groups())
                attributes = dict(ast.literal_eval(NUMPY_SCALAR.sub(r"\1\2", dict_text)))
            elif line.startswith(COMMENT_PREFIXES):
                continue
            else:
                source, target = line.split()
                attributes = {}
        except (ValueError, SyntaxError, TypeError):
            raise DataError(
                f"{filename}, line {line_number}: cannot parse {line[:80]!r} as a networkx edge: "
                "expected two ids and a dict of literal values. Export the edges as CSV."
            ) from None
        endpoints_by_line[line_number] = source, target
        attribute_rows.append(attributes)
    if not endpoints_by_line:
        raise DataError(f"{filename} has no edges. Expected one line per edge.")
    endpoints = pd.DataFrame(list(endpoints_by_line.values()), columns=["source", "target"])
    frame = pd.concat([endpoints, pd.DataFrame(attribute_rows)], axis=1)
    frame = frame.set_axis(list(endpoints_by_line))
    return Table(filename, frame, index_unit="line", delimiter=" ")


def _parse_matrix_market(filename: str, content: bytes) -> pd.DataFrame:
    """Return the edges with 1-based ids. For a square matrix, `attrs["ids"]` has all node ids."""
    content += b"\n"  # SciPy crashes on a truncated last line that has no line break
    row_count, column_count, entry_count, _, field, _ = scipy.io.mminfo(io.BytesIO(content))
    check_node_count(max(row_count, column_count), entry_count)
    if field == "complex":
        raise ValueError("the Matrix Market field is 'complex', but edge weights must be real.")
    matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content), spmatrix=False))
    is_square = row_count == column_count
    columns = ("source", "target") if is_square else ("row id", "column id")
    edges = pd.DataFrame(dict(zip(columns, np.add(matrix.coords, 1), strict=True)))
    if field != "pattern":
        edges = edges.assign(weight=matrix.data)[matrix.data != 0]
    edges.attrs["ids"] = range(1, row_count + 1) if is_square else ()
    return edges
