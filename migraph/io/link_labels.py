"""Drop the rows of an edge list that are labelled as non-links."""

from dataclasses import replace

import numpy as np

from migraph.datasets.dataset import DataError
from migraph.graphs import from_edges
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.numeric_columns import BOOLEAN_VALUES, read_numbers
from migraph.io.options import Options
from migraph.io.table import Table, format_names

LINK_LABEL_VALUES = {*BOOLEAN_VALUES, "-1", "0", "1", "-1.0", "0.0", "1.0"}


def drop_non_links(attributed_graph: AttributedGraph, options: Options) -> AttributedGraph:
    """Keep the edges that have a positive weight, and 1 in each edge column of `options.label`.

    Raises:
        DataError: if another edge column may label non-links, and is not in `options.ignore`.
    """
    edges = attributed_graph.edges
    graph = attributed_graph.graph
    label_columns = _find_columns(edges, options.label)
    is_link = graph.edges > 0
    for column in label_columns:
        values = read_numbers(edges, column, options.decimal, required=True)
        assert values is not None
        is_valid = np.isin(values, (-1, 0, 1)) | np.isnan(values)
        message = "is not a link label. Use 1 or true for a link, and 0, -1 or false otherwise."
        edges.raise_for_rows(~is_valid, column, message)
        is_link &= values == 1
    if not label_columns:
        _check_no_label_column(edges, options)
    if is_link.all():
        return attributed_graph
    senders, receivers = graph.senders[is_link], graph.receivers[is_link]
    node_count = len(attributed_graph.ids)
    return replace(
        attributed_graph,
        graph=from_edges(senders, receivers, node_count, graph.nodes, graph.edges[is_link]),
        edges=replace(edges, frame=edges.frame[is_link]),
        edge_matrix=attributed_graph.edge_matrix[is_link],
        log_messages=(
            *attributed_graph.log_messages,
            f"dropped {(~is_link).sum():,} rows that are not links",
        ),
    )


def find_node_labels(graph: AttributedGraph, options: Options) -> list[str]:
    """Return the node columns in `options.label`, which a link task must not use as features."""
    for name in options.label:
        if not (graph.edges.find_column(name) or graph.nodes.find_column(name)):
            available_columns = format_names(list(graph.edges.frame)) or "none"
            raise DataError(
                f"{graph.edges.name}: label is {name!r}, but for link prediction it must name an "
                "edge column other than the source, target and weight. Available columns: "
                f"{available_columns}. A weight of 0 denotes a non-link."
            )
    return _find_columns(graph.nodes, options.label)


def _find_columns(table: Table, names: tuple[str, ...]) -> list[str]:
    return [column for name in names if (column := table.find_column(name))]


def _check_no_label_column(edges: Table, options: Options) -> None:
    for column in edges.frame.columns.difference(_find_columns(edges, options.ignore)):
        values = {value.lower() for value in edges.get_text(column).unique()} - {""}
        if len(values) > 1 and (
            values <= LINK_LABEL_VALUES or column == edges.find_column("label")
        ):
            raise DataError(
                f"{edges.name}: column {column!r} may mark pairs that are not links. If so, train "
                f"with label={column!r}, or remove those rows. If every row is a link, train with "
                f"ignore={column!r}, or remove the column."
            )
