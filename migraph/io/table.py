"""A DataFrame with its origin, so that errors can name the file, the line and the column."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype

from migraph.datasets.dataset import DataError
from migraph.io.text_columns import TEXT_DTYPE

UNNAMED_PREFIX = "Unnamed: "  # pandas names a column with an empty header "Unnamed: <index>"

RowType = Literal["node", "edge", "graph"]


def normalize_name(name: Hashable) -> str:
    """Return the lookup key of a column name: no case, extra whitespace or leading # or %."""
    return _casefold_name(name).lstrip("#% ") or _casefold_name(name)


def _casefold_name(name: Hashable) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def is_index_name(name: str) -> bool:
    """Return whether a first column called `name` is a row index, as pandas and R write it."""
    return name in ("", "#") or name.startswith(UNNAMED_PREFIX)


@dataclass
class Table:
    """A validated DataFrame. Cells from a text file are strings; other cells keep their dtype.

    Attributes:
        name: the filename, or a description such as "the node table".
        index_unit: what the index of `frame` counts: "line", "row" or "record".
        delimiter: None unless all cells are strings from a file, with whitespace stripped.
        log_messages: log messages on what the reader skipped or inferred.
        has_header: whether the columns have names. If not, they are numbered from 1.
        optional_prefix: a prefix of column names that lookups ignore.
    """

    name: str
    frame: pd.DataFrame
    index_unit: str = "row"
    delimiter: str | None = None
    log_messages: list[str] = field(default_factory=list)
    has_header: bool = True
    optional_prefix: str = ""

    def __post_init__(self) -> None:
        self.frame = self.frame.set_axis([str(name).strip() for name in self.frame], axis=1)
        name_counts = Counter(map(_casefold_name, self.frame))
        if duplicates := [name for name in self.frame if name_counts[_casefold_name(name)] > 1]:
            raise DataError(
                f"{self.name} has more than one column named {duplicates[0]!r}. Rename the "
                "duplicates; column names are case-insensitive."
            )
        object_columns = self.frame.columns[self.frame.dtypes == "object"]
        text_columns = [
            name for name in object_columns if infer_dtype(self.frame[name]) == "string"
        ]
        if text_columns:
            self.frame = self.frame.astype(dict.fromkeys(text_columns, TEXT_DTYPE))
        # The key "posts" finds the column "# posts", unless another column is named "posts".
        self._column_by_key = {self._compute_key(name): name for name in self.frame}
        self._column_by_key |= {_casefold_name(name): name for name in self.frame}

    def find_column(self, *names: str) -> str | None:
        """Return the exact name of the first of the columns `names` that exists, or None."""
        for name in names:
            for key in _casefold_name(name), self._compute_key(name):
                if key in self._column_by_key:
                    return self._column_by_key[key]
        return None

    def _compute_key(self, name: str) -> str:
        return normalize_name(name).removeprefix(self.optional_prefix)

    def require_column(self, name: str) -> str:
        """Return the exact name of the column that matches `name`, or raise a `DataError`."""
        if column := self.find_column(name):
            return column
        columns = list(self.frame)
        if close_matches := difflib.get_close_matches(name, columns, 1):
            hint = f"Did you mean {close_matches[0]!r}?"
        else:
            hint = f"Available columns: {format_names(columns) or 'none'}."
        if not self.has_header:
            hint += " It has no header: add one, or specify columns by 1-based position."
        raise DataError(f"{self.name} has no column {name!r}. {hint}")

    def get_text(self, column: str) -> pd.Series:
        """Return `column` as stripped strings, with "" for a missing value."""
        cells = self.frame[column]
        if (
            self.delimiter is not None
            and cells.dtype == TEXT_DTYPE
            and not cells.array.isna().any()
        ):
            return cells
        if pd.api.types.is_float_dtype(cells) and (cells.dropna() % 1 == 0).all():
            # pandas converts an integer column to floats if it has a missing value.
            cells = cells.astype("Int64") if cells.abs().max() < 2**53 else cells
        return cells.astype(TEXT_DTYPE).fillna("").str.strip()

    def raise_for_rows(self, is_invalid: ArrayLike, column: str, message: str) -> None:
        """Raise a `DataError` if the row mask `is_invalid` has a true entry.

        The error names the first invalid row and its value in `column`, followed by `message`.
        """
        row_indices = np.flatnonzero(is_invalid)
        if not row_indices.size:
            return
        cell = self.frame[column].iloc[row_indices[0]]
        value = "" if cell is pd.NA else str(cell)[:80]
        # The index of a file's rows is 1-based already.
        row_number = self.frame.index[row_indices[0]] + (self.delimiter is None)
        if len(row_indices) > 1:
            message += f" ({len(row_indices):,} rows have this error.)"
        raise DataError(
            f"{self.name}, {self.index_unit} {row_number}: {value!r} in column {column!r} {message}"
        )


type TableSource = str | Path | pd.DataFrame | Table


def from_frame(name: str, frame: pd.DataFrame, row_type: RowType) -> Table:
    """Convert `frame` to a table. An index of node ids or endpoints becomes the first columns."""
    index = frame.index
    is_row_index = index.names == [None] and pd.api.types.is_integer_dtype(index)
    if is_row_index or (row_type == "edge" and index.nlevels == 1 and frame.shape[1] > 1):
        source_names = "source", "src", "from"
        is_source_column = index.name is not None and normalize_name(index.name) in source_names
        return Table(name, frame.reset_index(drop=not is_source_column))
    return Table(name, frame.drop(columns=index.names, errors="ignore").reset_index())


def format_names(names: Sequence[object], max_count: int = 8) -> str:
    """Return the first `max_count` of `names`, quoted and comma-separated, and count the rest."""
    text = ", ".join(repr(str(name)) for name in names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return text


class FeatureColumns(NamedTuple):
    """The feature columns `names` of `table`, and a `matrix` of further features for its rows."""

    table: Table
    names: list[str]
    matrix: Any  # a NumPy array or a `SparseMatrix`
