"""Build an attributed graph from an edge list and an optional node table."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from migraph.graphs import from_edges
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.edge_list import read_edges
from migraph.io.edge_weights import read_weights
from migraph.io.endpoint_columns import EndpointColumns, check_id_namespaces, get_named_columns
from migraph.io.ids import collect_ids, find_endpoint_indices, find_rows
from migraph.io.node_table import NodeSource, NodeTable, build_ambiguous_id_error, read_nodes
from migraph.io.options import Options
from migraph.io.table import Table, TableSource, is_index_name

SUMMARY_ROW_IDS = ("total", "grand total", "sum", "average", "mean")
# Separates networkx's edge attributes from the endpoint columns. Saved models contain such names.
ATTRIBUTE_PREFIX = "edge "


class _IndexedTables(NamedTuple):
    """The node and edge tables, with the endpoints resolved to row indices of the node table."""

    nodes: NodeTable
    edges: Table
    endpoints: EndpointColumns
    senders: np.ndarray
    receivers: np.ndarray
    is_target_node: np.ndarray | None = None


def read_tabular_graph(
    edge_source: TableSource, node_source: NodeSource | None, options: Options
) -> AttributedGraph:
    """Read and validate a graph. Without `node_source`, its nodes are the ids in the edge list."""
    if node_source is None:
        tables = _read_without_node_table(edge_source, options)
    else:
        tables = _read_with_node_table(edge_source, node_source, options)
    nodes, edges, endpoints, senders, receivers, is_target_node = tables
    if options.bipartite is None:
        check_id_namespaces(edges, endpoints, senders, receivers)

    weight_column, weights = read_weights(edges, options)
    weight_scale = 1.0
    if weights is not None:
        # A power of two brings any weight into the range of float32, without rounding.
        _, max_exponent = np.frexp(weights.max())
        weight_scale = float(np.ldexp(0.5, max_exponent))
        weights = weights / weight_scale
    names = get_named_columns(edges) if edges.has_header else []
    attribute_columns = [name for name in names if name not in (*endpoints, weight_column)]
    log_messages = (
        f"{len(edges.frame):,} rows, from {endpoints.source!r} to {endpoints.target!r}",
        f"weights in {weight_column!r}" if weight_column else "no weights",
        *edges.log_messages,
    )
    return AttributedGraph(
        graph=from_edges(senders, receivers, len(nodes.ids), weights=weights),
        nodes=nodes.table,
        edges=replace(
            edges, frame=edges.frame[attribute_columns], optional_prefix=ATTRIBUTE_PREFIX
        ),
        edge_matrix=np.zeros((len(senders), 0)),
        id_column=nodes.id_column,
        is_weighted=weights is not None,
        log_messages=log_messages,
        is_target_node=is_target_node,
        weight_scale=weight_scale,
    )


def _read_without_node_table(edge_source: TableSource, options: Options) -> _IndexedTables:
    edges, endpoints = read_edges(edge_source, options)
    namespaces = [(column,) for column in endpoints] if options.bipartite else [tuple(endpoints)]
    ids_by_namespace = [collect_ids(edges, columns) for columns in namespaces]
    table = Table(edges.name, pd.DataFrame({"id": pd.concat(ids_by_namespace, ignore_index=True)}))
    ids = pd.Index(table.get_text("id"))
    nodes = NodeTable(table, "id", ids)
    if not options.bipartite:
        senders, receivers = find_endpoint_indices(edges, endpoints, ids)
        return _IndexedTables(nodes, edges, endpoints, senders, receivers)
    source_count = len(ids_by_namespace[0])
    is_target_node = np.arange(len(ids)) >= source_count
    (senders,) = find_endpoint_indices(edges, (endpoints.source,), ids[~is_target_node])
    (receivers,) = find_endpoint_indices(edges, (endpoints.target,), ids[is_target_node])
    receivers = receivers + source_count
    return _IndexedTables(nodes, edges, endpoints, senders, receivers, is_target_node)


def _read_with_node_table(
    edge_source: TableSource, node_source: NodeSource, options: Options
) -> _IndexedTables:
    with ThreadPoolExecutor() as pool:
        nodes_future = pool.submit(read_nodes, node_source, options)
        try:
            edges, endpoints = read_edges(edge_source, options, lambda: nodes_future.result().ids)
        finally:  # an error in the node table takes precedence
            nodes = nodes_future.result()
    if id_column := _find_id_column_after_index(nodes, edges, endpoints, options):
        nodes = read_nodes(node_source, replace(options, id=id_column))
    hint = _format_id_column_hint(nodes, edges, endpoints)
    senders, receivers = find_endpoint_indices(edges, endpoints, nodes.ids, hint)
    _check_no_comment_or_summary_rows(nodes, senders, receivers)
    if options.bipartite:
        edges.raise_for_rows(
            np.isin(receivers, senders),
            endpoints.target,
            f"also occurs in column {endpoints.source!r}. With bipartite=True and a node table, "
            "the source and target ids must be disjoint.",
        )
    return _IndexedTables(nodes, edges, endpoints, senders, receivers)


def _check_no_comment_or_summary_rows(
    nodes: NodeTable, senders: np.ndarray, receivers: np.ndarray
) -> None:
    is_invalid = np.array(nodes.ids.str.startswith("#")) & (nodes.table.delimiter is not None)
    is_invalid[-1] |= nodes.ids[-1].casefold() in SUMMARY_ROW_IDS
    if is_invalid.any():
        is_invalid[senders] = is_invalid[receivers] = False
        nodes.table.raise_for_rows(
            is_invalid,
            nodes.id_column,
            "has no edges, and appears to be a comment or a summary row. Remove the row.",
        )


def _find_id_column_after_index(
    nodes: NodeTable, edges: Table, endpoints: EndpointColumns, options: Options
) -> str | None:
    """Return the column after the row index, if the edges refer to it instead of the index."""
    table = nodes.table
    if options.id or not is_index_name(nodes.id_column) or table.frame.shape[1] < 2:
        return None
    candidate = table.frame.columns[1]
    index_ids = pd.Index(table.get_text(nodes.id_column))
    candidate_ids = pd.Index(table.get_text(candidate))

    def has_all_endpoints(ids: pd.Index) -> bool:
        return all((find_rows(edges.get_text(column), ids) >= 0).all() for column in endpoints)

    is_label = candidate in map(table.find_column, options.label)
    if is_label or not candidate_ids.is_unique or not has_all_endpoints(candidate_ids):
        return None
    if not index_ids.equals(candidate_ids) and has_all_endpoints(index_ids):
        raise build_ambiguous_id_error(table, nodes.id_column, candidate)
    return candidate


def _format_id_column_hint(nodes: NodeTable, edges: Table, endpoints: EndpointColumns) -> str:
    """Return a hint if the first source ids are in a node column other than the id column."""
    sample_ids = replace(edges, frame=edges.frame.head(20)).get_text(endpoints.source)
    for column in [nodes.id_column, *nodes.table.frame.columns[:50]]:
        cells = nodes.table.get_text(column)
        matching_ids = cells[cells.isin(sample_ids)]
        if matching_ids.is_unique and len(matching_ids) == sample_ids.nunique():
            if column == nodes.id_column:
                return ""
            return f" If the edges refer to column {column!r}, pass id={column!r}."
    return ""
