"""Align labels that are passed as an array, not as column names, and add them to a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from migraph.datasets.dataset import DataError
from migraph.graphs.convert import from_torch
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.graph_formats import GraphSource
from migraph.io.graph_reader import NodeInput, is_table, read_attributed_graph
from migraph.io.options import Options
from migraph.io.table import RowType, Table, format_names
from migraph.io.text_columns import TEXT_DTYPE

# The `label` argument of `migraph.train`: column names or positions, or an array of labels.
type LabelInput = str | int | Sequence[str] | ArrayLike | pd.Series | pd.DataFrame | None

SENTINELS = -1, -100  # unknown labels in scikit-learn and PyTorch


def read_labelled_graph(
    graph: GraphSource, nodes: NodeInput, label: LabelInput, options: Options
) -> tuple[AttributedGraph, Options]:
    """Return the training graph with its label columns, and `options` with their names."""
    if options.task != "link":
        label = get_label_argument(graph, label)
    if (names := get_column_names(label)) is not None:
        options = replace(options, label=names)
        return read_attributed_graph(graph, nodes, options), options

    attributed_graph = read_attributed_graph(graph, nodes, options)
    labels = align_to_nodes(label, attributed_graph, graph, nodes)
    table = attributed_graph.nodes
    feature_columns = (name for name in table.frame if name != attributed_graph.id_column)
    leaky_columns = [name for name in feature_columns if _is_label_copy(table.frame[name], labels)]
    labels = mask_sentinel_labels(labels, options)
    label_count = labels.shape[1]
    if len(leaky_columns) == label_count == 1 and _is_identical(table, leaky_columns[0], labels):
        return attributed_graph, replace(options, label=tuple(leaky_columns))
    log_messages = [f"dropped {name!r}, which duplicates the label" for name in leaky_columns]
    table = replace(
        table,
        frame=table.frame.drop(columns=leaky_columns),
        log_messages=table.log_messages + log_messages,
    )
    names = ("label",) if label_count == 1 else tuple(f"label_{i}" for i in range(label_count))
    while table.find_column(*names):  # an unrelated column of that name remains a feature
        names = tuple(f"{name}_" for name in names)
    table = set_columns(table, names, labels)
    attributed_graph = replace(attributed_graph, nodes=table, has_array_labels=True)
    return attributed_graph, replace(options, label=names)


def get_label_argument(graph: GraphSource, label: LabelInput) -> LabelInput:
    """Return `label`, or by default the `y` of a PyTorch Geometric `graph`."""
    return graph.y if label is None and hasattr(graph, "edge_index") else label


def get_column_names(label: LabelInput) -> tuple[str, ...] | None:
    """Return the column names in a `label` argument, or None if it is an array of labels."""
    if label is None:
        return ()
    if isinstance(label, str | int):
        return (str(label),)
    if not isinstance(label, list | tuple):
        return None
    names = tuple(name for name in label if isinstance(name, str))
    return names if len(set(names)) == len(label) else None


def align_to_nodes(
    label: LabelInput, attributed_graph: AttributedGraph, graph: GraphSource, nodes: NodeInput
) -> pd.DataFrame:
    """Return the array `label` as a frame with one row per node of `attributed_graph`.

    `graph` and `nodes` are the arguments from which `attributed_graph` was read.
    """
    labels = to_label_frame(label, len(attributed_graph.ids), "node")
    if nodes is not None and not is_indexed(label):
        return labels
    # An edge list without a node table defines no node order for positional alignment.
    is_ordered = not (nodes is None and is_table(graph))
    return align_labels(labels, attributed_graph.ids, get_frame_index(nodes), "node", is_ordered)


def mask_sentinel_labels(labels: pd.DataFrame, options: Options) -> pd.DataFrame:
    """Replace `SENTINELS` by NaN, unless the task is regression or `options.missing` is set."""
    if options.task != "regression" and options.missing is None and _is_class_index_array(labels):
        return labels.mask(labels < 0)
    return labels


def select_columns(table: Table, names: tuple[str, ...]) -> pd.DataFrame:
    return table.frame[[table.require_column(name) for name in names]]


def set_columns(table: Table, names: tuple[str, ...], labels: pd.DataFrame) -> Table:
    """Return `table` with `labels` as the columns `names`, replacing any existing ones."""
    if labels.shape[1] != len(names):
        raise DataError(
            f"The model has {len(names)} label columns, but got {labels.shape[1]}. Pass `label` "
            f"with one column for each of {format_names(names)}."
        )
    labels = labels.set_axis(names, axis=1).set_axis(table.frame.index)
    return replace(table, frame=pd.concat([drop_columns(table, names).frame, labels], axis=1))


def drop_columns(table: Table, names: tuple[str, ...]) -> Table:
    columns = [column for name in names if (column := table.find_column(name))]
    return replace(table, frame=table.frame.drop(columns=columns))


def is_indexed(values: object) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame)


def get_frame_index(source: object) -> pd.Index | None:
    return source.index if isinstance(source, pd.DataFrame) else None


def to_label_frame(label: LabelInput, row_count: int, row_type: RowType) -> pd.DataFrame:
    """Convert the array `label` to a frame, after checking that it has `row_count` rows."""
    values = from_torch(label)
    if np.shape(values)[:1] != (row_count,) or np.ndim(values) > 2:
        raise DataError(
            f"`label` has shape {np.shape(values)}, for {row_count} {row_type}s. Expected shape "
            f"({row_count},) or ({row_count}, label_count)."
        )
    return pd.DataFrame(values if is_indexed(values) else np.array(values))


def align_labels(
    labels: pd.DataFrame,
    ids: pd.Index,
    table_index: pd.Index | None,
    row_type: RowType,
    is_ordered: bool = True,
) -> pd.DataFrame:
    """Return one row of `labels` for each of `ids`.

    Rows are matched on `table_index`, the index of the input DataFrame, or else on `ids`, or else
    by position if `is_ordered`.
    """
    index = labels.index
    if table_index is not None:
        if index.equals(table_index):
            return labels
        if index.is_unique and index.name == table_index.name:
            row_indices = index.get_indexer(table_index)
            if (row_indices >= 0).all():
                return labels.iloc[row_indices]
    is_positional = is_ordered and index.equals(pd.RangeIndex(len(labels))) and index.name is None
    if index.is_unique and (row_indices := index.astype(TEXT_DTYPE).get_indexer(ids)).min() >= 0:
        labels_by_id = labels.iloc[row_indices]
        if is_positional and not labels_by_id.index.equals(index):
            raise DataError(
                f"`label` can be aligned by id or by position, because the {row_type} ids are a "
                f"permutation of 0 to {len(labels) - 1}. Pass `label` as a column of the "
                f"{row_type} table, or as a Series whose index is named 'id'."
            )
        return labels_by_id
    if not is_positional:
        raise DataError(
            f"The index of `label` cannot be matched to the {row_type}s. Pass a Series that is "
            f"indexed by the {row_type} ids, or has the index of the {row_type} table."
        )
    return labels


def _is_label_copy(column: pd.Series, labels: pd.DataFrame) -> bool:
    """Return whether `column` has the name of a label, or equals it in all labelled rows."""
    for name, label in labels.items():
        is_labelled = (label.notna() & (label != -1)).to_numpy(bool, na_value=False)
        cells = column.to_numpy(object, na_value=None)[is_labelled]
        if name == column.name:
            return True
        if is_labelled.any() and (cells == label.to_numpy(object)[is_labelled]).all():
            return True
    return False


def _is_identical(table: Table, column: str, labels: pd.DataFrame) -> bool:
    """Return whether `column` equals the single column of `labels`, including missing values."""
    cells = Table("the labels", labels.set_axis([column], axis=1)).get_text(column)
    return bool((cells.to_numpy() == table.get_text(column).to_numpy()).all())


def _is_class_index_array(labels: pd.DataFrame) -> bool:
    """Return whether `labels` are 0-based class indices, apart from `SENTINELS` and NaN."""
    if not all(map(pd.api.types.is_numeric_dtype, labels.dtypes)):
        return False
    values = labels.to_numpy(float, na_value=np.nan)
    values = values[~np.isnan(values)]
    negatives_are_sentinels = np.isin(values[values < 0], SENTINELS).all()
    return bool((values % 1 == 0).all() and negatives_are_sentinels and (values == 0).any())
