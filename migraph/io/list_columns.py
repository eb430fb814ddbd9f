"""Flatten the columns whose cells are vectors, lists or sets."""

from dataclasses import replace

import numpy as np
import pandas as pd

from migraph.datasets.dataset import DataError
from migraph.graphs.convert import from_torch
from migraph.io.table import Table
from migraph.io.text_columns import TEXT_DTYPE, match_pattern

VECTOR_PATTERN = r"\[\s*(?:[-+]?\.?\d[\d.]*(?:e[-+]?\d+)?(?:,\s*|\s+|\b))+\]"


def flatten_list_columns(table: Table) -> Table:
    """Expand equal-length vectors to one column per entry, and join other lists as "a|b"."""
    columns = [_flatten_column(table.name, str(name), cells) for name, cells in table.frame.items()]
    return replace(table, frame=pd.concat(columns, axis=1)) if columns else table


def _flatten_column(table_name: str, column: str, cells: pd.Series) -> pd.Series | pd.DataFrame:
    starts_with_list = (
        cells.dtype == TEXT_DTYPE and len(cells) and str(cells.array[0]).startswith("[")
    )
    if starts_with_list and match_pattern(cells.iloc[:100], VECTOR_PATTERN).all():
        vectors = cells.str.findall(r"[^\s,\[\]]+")
        if vectors.str.len().nunique() != 1:
            return cells
        return pd.DataFrame(vectors.tolist(), cells.index).add_prefix(f"{column}_")
    if cells.dtype != object:
        return cells
    cells = cells.map(_to_builtin)
    lists = cells[cells.map(lambda cell: isinstance(cell, list)).astype(bool)]
    if lists.empty:
        return cells.infer_objects()
    entries = lists.explode().dropna().infer_objects()
    # In the "features" column of a JSON file, integers are set elements.
    is_numeric = pd.api.types.is_numeric_dtype(entries) and column != "features"
    has_fractions = pd.api.types.is_float_dtype(entries) and (entries % 1 > 0).any()
    if is_numeric or has_fractions:
        lengths = lists.map(len)
        if lengths.nunique() == 1:
            vectors = pd.DataFrame(lists.tolist(), lists.index)
            return vectors.reindex(cells.index).add_prefix(f"{column}_")
        if has_fractions:
            raise DataError(
                f"{table_name}: column {column!r} contains vectors of different lengths, from "
                f"{lengths.min()} to {lengths.max()}. Pad them to one length, or remove the column."
            )
    return cells.map(lambda cell: "|".join(map(str, cell)) if isinstance(cell, list) else cell)


def _to_builtin(cell: object) -> object:
    """Convert an array or tuple to a list, a set to "a|b", and a 0-d array to a Python scalar."""
    value = from_torch(cell)
    if hasattr(value, "__array__") and np.ndim(value):
        return np.ravel(value).tolist()
    if isinstance(value, set | frozenset):
        return "|".join(sorted(map(str, value)))
    if hasattr(value, "ndim"):
        return value.item()
    return list(value) if isinstance(value, tuple) else value
