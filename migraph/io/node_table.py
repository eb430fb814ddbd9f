"""Read node tables: select the id column, and join further tables on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from migraph.datasets.dataset import DataError
from migraph.io.headers import HeaderPredicate, Row, matches_data_pattern, read_table
from migraph.io.ids import read_ids
from migraph.io.list_columns import flatten_list_columns
from migraph.io.options import Options
from migraph.io.table import (
    UNNAMED_PREFIX,
    RowType,
    Table,
    TableSource,
    is_index_name,
    normalize_name,
)

type NodeSource = TableSource | list[TableSource] | tuple[TableSource, ...]


class NodeTable(NamedTuple):
    """A node table with its validated ids."""

    table: Table
    id_column: str
    ids: pd.Index


def read_nodes(source: NodeSource, options: Options) -> NodeTable:
    """Read one node table, or left-join a list of them on their ids."""
    first_source, *other_sources = source if isinstance(source, list | tuple) else [source]
    nodes = read_rows(first_source, (*options.label, options.id), "node")
    nodes, id_column = select_id_column(nodes, options)
    ids = read_ids(nodes, id_column)
    for other_source in other_sources:
        table = read_rows(other_source, (), "node")
        key_column = table.find_column(id_column) or table.frame.columns[0]
        keys = read_ids(table, key_column)
        table.raise_for_rows(
            ~keys.isin(ids),
            key_column,
            f"is not an id in column {id_column!r} of {nodes.name}, which must list all nodes.",
        )
        new_columns = table.frame.drop(columns=key_column).set_axis(keys).reindex(ids)
        if table.delimiter is not None:
            new_columns = new_columns.fillna("")
        frame = pd.concat([nodes.frame, new_columns.set_axis(nodes.frame.index)], axis=1)
        nodes = replace(
            nodes, frame=frame, log_messages=[*nodes.log_messages, f"joined with {table.name}"]
        )
    return NodeTable(nodes, id_column, ids)


def read_rows(
    source: TableSource,
    columns: Sequence[str | None],
    row_type: RowType,
    is_header: HeaderPredicate | None = None,
) -> Table:
    """Read a table with one row per node or graph, and flatten its list columns.

    In a file, the header is the row that contains one of `columns`, or else the first row if it
    satisfies `is_header`. By default it does if its format differs from that of the later rows.
    """
    names = [name for name in columns if name and not name.startswith(UNNAMED_PREFIX)]
    expected_keys = {normalize_name(name) for name in names if not name.isdecimal()}

    def has_column_names(row: Row) -> bool:
        return not expected_keys.isdisjoint(map(normalize_name, row))

    def differs_from_data_pattern(row: Row, later_rows: list[Row]) -> bool:
        positions = [int(name) for name in names if name.isdecimal() and name not in row]
        indices = {0, *(position - 1 for position in positions if 0 < position <= len(row))}
        return not any(
            matches_data_pattern([row[index]], [[later_row[index]] for later_row in later_rows])
            for index in indices
        )

    table = read_table(source, row_type, has_column_names, is_header or differs_from_data_pattern)
    if table.frame.empty:
        raise DataError(f"{table.name} has no rows. Expected one row per {row_type}.")
    return flatten_list_columns(table)


def select_id_column(nodes: Table, options: Options) -> tuple[Table, str]:
    """Return `nodes` without an unused row index column, and the name of the id column."""
    first_column = nodes.frame.columns[0]
    has_row_index = is_index_name(first_column)
    label_columns = [nodes.find_column(name) for name in options.label]
    column_named_id = nodes.find_column("id", "node", "node_id", "node id")
    if options.id:
        id_column = nodes.require_column(options.id)
    elif column_named_id and (has_row_index or first_column in label_columns):
        id_column = column_named_id
    else:
        id_column = first_column
    if column_named_id and id_column != column_named_id and not options.id:
        ids = nodes.get_text(id_column)
        other_ids = nodes.get_text(column_named_id)
        if other_ids.is_unique and (other_ids.isin(ids) & (other_ids != ids)).any():
            raise build_ambiguous_id_error(nodes, id_column, column_named_id)
    if has_row_index and id_column != first_column:
        log_messages = [*nodes.log_messages, "dropped the first column, which is a row index"]
        nodes = replace(
            nodes, frame=nodes.frame.drop(columns=first_column), log_messages=log_messages
        )
    if id_column in map(nodes.find_column, options.label):
        raise DataError(
            f"{nodes.name}: column {id_column!r} cannot be both the id and the label. Pass another "
            "column as `id` or as `label`."
        )
    return nodes, id_column


def build_ambiguous_id_error(nodes: Table, column: str, other_column: str) -> DataError:
    return DataError(
        f"{nodes.name}: the node ids may be in {column!r} or {other_column!r}. Pass `id`, for "
        f"example id={other_column!r}."
    )
