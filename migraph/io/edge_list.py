"""Read an edge list: detect its header, validate its rows and drop its comments."""

import re
from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from migraph.datasets.dataset import DataError
from migraph.io.endpoint_columns import (
    EndpointColumns,
    match_endpoint_names,
    match_leading_pair,
    select_endpoint_columns,
)
from migraph.io.headers import Row, matches_data_pattern, read_table
from migraph.io.options import Options
from migraph.io.parsing import COMMENT_PREFIXES
from migraph.io.table import Table, TableSource, format_names, is_index_name
from migraph.io.text_columns import match_pattern

DIGIT_PATTERN = re.compile(r"\d")


def read_edges(
    source: TableSource, options: Options, get_node_ids: Callable[[], pd.Index] | None = None
) -> tuple[Table, EndpointColumns]:
    """Return the edge list without comments, and the names of its endpoint columns.

    `get_node_ids` returns the ids of the node table, if there is one.
    """

    def has_column_names(row: Row) -> bool:
        return match_endpoint_names(row, options) is not None

    def is_header(row: Row, later_rows: list[Row]) -> bool:
        if len(row) > 2 and is_index_name(row[0]):
            pandas_default_names = [str(index) for index in range(len(row) - 1)]
            has_number = any(re.fullmatch(r"[-+.,\d]+", cell) for cell in row)
            return row[1:] == pandas_default_names or not has_number
        if matches_data_pattern(row[:2], later_rows):
            return False
        if get_node_ids and get_node_ids().isin(row[:2]).any():
            return False
        columns = zip(*later_rows, strict=True)
        has_digits = [all(map(DIGIT_PATTERN.search, cells)) for cells in columns]
        if all(has_digits[:2]) or any(has_digits[2:]) or match_leading_pair(row):
            return bool(later_rows)
        raise DataError(
            f"{source}: cannot infer whether the row {format_names(row[:2])} is a header or an "
            "edge. If it is a header, pass its names as `source` and `target`. If it is an edge, "
            "add the header source,target above it."
        )

    edges = read_table(source, "edge", has_column_names, is_header)
    if edges.frame.empty:
        raise DataError(f"{edges.name} has no edges. Expected one row per edge.")
    if edges.delimiter is not None:
        _check_no_size_line(edges)
        _check_no_merged_rows(edges)
        edges = _drop_commented_edges(edges, get_node_ids() if get_node_ids else None)
    return edges, select_endpoint_columns(edges, options)


def _check_no_size_line(edges: Table) -> None:
    """Raise a `DataError` if the first row appears to be the node count and the edge count."""
    first_row = edges.frame.head(1).to_numpy().tolist()[0]
    if edges.has_header or not all(map(str.isdecimal, first_row)):
        return
    edge_count = len(edges.frame) - 1
    # An undirected edge may be listed in both directions.
    possible_counts = {str(edge_count), str(edge_count / 2).removesuffix(".0")}
    if possible_counts.isdisjoint(first_row[1:]):
        return
    first_column = edges.frame.columns[0]
    if int(first_row[0]) >= edges.frame[first_column].iloc[1:].nunique() > 2:
        message = "starts a line that appears to contain the node and edge counts. Remove the line."
        edges.raise_for_rows([True], first_column, message)


def _check_no_merged_rows(edges: Table) -> None:
    """Raise a `DataError` if two unescaped quotes have merged several rows into one cell."""
    if edges.index_unit != "row" or not edges.delimiter:
        return
    column_count = edges.frame.shape[1]

    def build_cells_pattern(cell_count: int) -> str:
        return f"[{edges.delimiter}]".join([f"[^{edges.delimiter}\n]*"] * cell_count)

    full_row = build_cells_pattern(column_count)
    for index, column in enumerate(edges.frame):
        row_suffix = build_cells_pattern(column_count - index)
        row_prefix = build_cells_pattern(index + 1)
        is_merged = match_pattern(
            edges.frame[column], f"{row_suffix}\n(?:{full_row}\n)*{row_prefix}"
        )
        message = "appears to contain other rows, so a quote is not closed. Close or escape it."
        edges.raise_for_rows(is_merged, column, message)


def _drop_commented_edges(edges: Table, node_ids: pd.Index | None) -> Table:
    """Drop rows such as `#a,b`, unless other ids start with a comment prefix, as hashtags do."""
    first_column = edges.frame.columns[0]
    sources = edges.get_text(first_column)
    is_comment = sources.str.startswith(COMMENT_PREFIXES)
    if not is_comment.any() or is_comment.all() or edges.frame.shape[1] < 2:
        return edges
    targets = edges.get_text(edges.frame.columns[1])
    if (targets if node_ids is None else node_ids).str.startswith(COMMENT_PREFIXES).any():
        return edges
    if node_ids is None:
        edges.raise_for_rows(
            is_comment,
            first_column,
            "may be a node id or a comment. If it is an id, pass a node table as `nodes`. If it is "
            "a comment, insert a space after the # or %.",
        )
    is_comment &= sources.str.lstrip("#%").isin(node_ids) | ~targets.isin(node_ids)
    log_messages = [*edges.log_messages, f"skipped {is_comment.sum():,} comments"]
    return replace(edges, frame=edges.frame[~is_comment], log_messages=log_messages)
