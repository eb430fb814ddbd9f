"""Validate node ids, which are compared as strings, and map them to row indices."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from migraph.io.numeric_columns import MISSING_MARKERS
from migraph.io.table import Table
from migraph.io.text_columns import (
    TEXT_DTYPE,
    match_pattern,
    merge_unicode_forms,
    normalize_unicode,
)

MAX_LOOKUP_ENTRIES_PER_ID = 8
# What databases, Python and spreadsheets write for a missing value. NA is a common real id.
NULL_MARKERS = (
    *("\\N", "NULL", "null", "NaN", "nan", "None", "<NA>", "N/A"),
    *("#N/A", "#REF!", "#VALUE!", "#NAME?"),
)
SCIENTIFIC_PATTERN = r"^-?[0-9](?:[.,](?P<fraction>[0-9]+))?[eE]\+(?P<exponent>[0-9]{2,3})$"
INTEGER_PATTERN = r"-?[0-9]+"
GROUPED_INTEGER_PATTERN = "[1-9][0-9]{0,2}(?:[,. \xa0\u202f][0-9]{3})+"
INTEGER_LIKE_PATTERN = rf"{INTEGER_PATTERN}(?:[.,]0+|(?:\.[0-9]+)?[eE]\+[0-9]{{2}})?"


def read_ids(table: Table, column: str) -> pd.Index:
    """Return `column` in Unicode NFC, after checking that its ids are present, exact and unique."""
    ids = pd.Index(normalize_unicode(table.get_text(column)))
    table.raise_for_rows(
        ids == "", column, "is empty, but each row needs an id. Add it or remove the row."
    )
    check_not_rounded(table, column, pd.Series(ids))
    if len(ids.unique()) < len(ids):
        message = "duplicates the id of an earlier row. Ids must be unique."
        table.raise_for_rows(ids.duplicated(), column, message)
    return ids


def check_not_rounded(table: Table, column: str, ids: pd.Series) -> None:
    """Raise a `DataError` if any of `ids`, the values of `column`, may have lost digits."""
    hint = "so different ids may have been merged. Export the ids again, as text or as integers."
    cells = table.frame[column]
    if pd.api.types.is_float_dtype(cells):
        dtype = getattr(cells.dtype, "numpy_dtype", cells.dtype)
        is_inexact = cells.abs().to_numpy(float, na_value=0) >= 2 ** (np.finfo(dtype).nmant + 1)
        table.raise_for_rows(
            is_inexact, column, f"is too large for {dtype} to represent exactly, {hint}"
        )
    scientific_ids = ids[ids.str.contains("+", regex=False)].str.extract(SCIENTIFIC_PATTERN)
    digit_count = scientific_ids.fraction.fillna("").str.len()
    exponent = scientific_ids.exponent.astype(float)
    is_exact_abbreviation = (digit_count == 0) & (exponent < 11)  # R writes 100000 as 1e+05
    is_rounded = ((digit_count < exponent) & ~is_exact_abbreviation) | (exponent > 15)
    if is_rounded.any():
        is_invalid = table.get_text(column).isin(ids[is_rounded.index[is_rounded]])
        table.raise_for_rows(
            is_invalid, column, f"is in scientific notation and has lost digits, {hint}"
        )


def collect_ids(edges: Table, columns: tuple[str, ...]) -> pd.Series:
    """Return the validated unique ids in `columns`, for an edge list without a node table."""

    def find_unique_ids(column: str) -> pd.Series:
        return pd.Series(edges.get_text(column).unique())

    with ThreadPoolExecutor() as pool:
        ids_by_column = list(pool.map(find_unique_ids, columns))
    for column, column_ids in zip(columns, ids_by_column, strict=True):
        check_not_rounded(edges, column, column_ids)
    declared_ids = pd.Series(edges.frame.attrs.get("ids", ())).astype(TEXT_DTYPE)
    ids = pd.Series(pd.concat([*ids_by_column, declared_ids]).unique())
    for invalid_ids, message in _find_invalid_ids(ids):
        if len(invalid_ids):
            for column in columns:
                edges.raise_for_rows(edges.get_text(column).isin(invalid_ids), column, message)
    return _restore_id_dtype(edges, columns, pd.Series(merge_unicode_forms(ids).unique()))


def _restore_id_dtype(edges: Table, columns: tuple[str, ...], ids: pd.Series) -> pd.Series:
    """Return the original values of the string `ids`, so that integer ids remain integers."""
    if all(edges.frame[column].dtype == TEXT_DTYPE for column in columns):
        return ids
    column_values = [edges.frame[column].drop_duplicates() for column in columns]
    if declared_ids := edges.frame.attrs.get("ids"):
        column_values.append(pd.Series(declared_ids))
    values = pd.concat(column_values, ignore_index=True)
    strings = Table(edges.name, values.to_frame("id")).get_text("id").drop_duplicates()
    # Columns of different dtypes may have no common dtype that preserves every id.
    return values[strings.index] if strings.reset_index(drop=True).equals(ids) else ids


def _find_invalid_ids(ids: pd.Series) -> list[tuple[pd.Series, str]]:
    """Return the ids that fail each check, with its error message."""
    normalized = ids.str.normalize("NFKC") if ids.str.contains(r"[^\x00-\x7f]").any() else ids
    is_integer = match_pattern(normalized, INTEGER_LIKE_PATTERN)
    is_missing = ids.str.lower().isin(MISSING_MARKERS)
    # Non-canonical integers, such as 2.0 or 1,005, conflict with an id in the canonical form.
    float_ids = normalized[is_integer & ~match_pattern(ids, INTEGER_PATTERN)]
    float_values = float_ids.str.replace(",", ".").astype(float)
    grouped_ids = ids[match_pattern(ids, GROUPED_INTEGER_PATTERN)]
    canonical_ids = pd.concat(
        [
            float_values.map("{:.0f}".format).astype(TEXT_DTYPE),
            grouped_ids.str.replace("[^0-9]", "", regex=True),
        ]
    )
    has_conflict = np.zeros(0, bool)
    if len(canonical_ids):
        has_conflict = find_rows(canonical_ids, pd.Index(ids)) >= 0
    return [
        (ids[ids == ""], "is empty, but an edge needs both endpoints. Add it or remove the row."),
        (
            ids[canonical_ids.index[has_conflict]],
            "also occurs as a plain integer, which may be the same node. Use one format for ids.",
        ),
        (
            ids[ids.isin(NULL_MARKERS)],
            "denotes a missing value. Remove these rows or, if it is an id, pass a node table as "
            "`nodes`.",
        ),
        (
            ids[is_missing & (is_integer | is_missing).all()],
            "is not a number, but the other ids are integers. Remove these rows.",
        ),
    ]


def find_endpoint_indices(
    edges: Table, columns: tuple[str, ...], ids: pd.Index, hint: str = ""
) -> list[np.ndarray]:
    """Return, for each of `columns`, the index in `ids` of each cell.

    Raises:
        DataError: if a cell is not in `ids`. `hint` is appended to the message.
    """

    def find_column_indices(column: str) -> np.ndarray:
        return find_rows(edges.get_text(column), ids)

    with ThreadPoolExecutor() as pool:
        indices_by_column = list(pool.map(find_column_indices, columns))
    for column, indices in zip(columns, indices_by_column, strict=True):
        edges.raise_for_rows(indices < 0, column, f"is not an id in the node table.{hint}")
    return indices_by_column


def find_rows(cells: pd.Series, ids: pd.Index) -> np.ndarray:
    """Return the index in `ids` of each cell, or −1. Unicode forms of one string are equal."""
    with suppress(ValueError):
        return _find_integer_rows(_to_chunked_array(cells), _to_chunked_array(ids).combine_chunks())
    cell_keys = _to_chunked_array(normalize_unicode(pd.Series(cells)))
    id_keys = _to_chunked_array(normalize_unicode(pd.Series(ids)))
    return pc.index_in(cell_keys, id_keys.combine_chunks()).fill_null(-1).to_numpy()


def _to_chunked_array(strings: pd.Series | pd.Index) -> pa.ChunkedArray:
    return pa.table([pa.array(strings.array)], ["text"])["text"]


def _find_integer_rows(cells: pa.ChunkedArray, ids: pa.Array) -> np.ndarray:
    """Implement `find_rows` with a lookup array, which is several times as fast as hashing.

    Raises:
        ValueError: unless all strings are canonical non-negative integers, and `ids` are dense.
    """
    integer_ids = pc.cast(ids, pa.uint32()).to_numpy()
    max_id = integer_ids.max()
    if max_id > MAX_LOOKUP_ENTRIES_PER_ID * len(ids):
        raise ValueError(f"The maximum of `ids`, {max_id}, is too large for a lookup array.")
    # 007 and 0x7 cast to the integer 7, but are different ids.
    if _has_leading_zero(ids) or _has_leading_zero(cells):
        raise ValueError("`ids` or `cells` has a leading zero, so a lookup array cannot be used.")
    row_by_id = np.full(max_id + 2, -1, np.int32)
    row_by_id[integer_ids] = np.arange(len(ids))
    return np.hstack(
        [row_by_id.take(chunk.cast(pa.uint32()), mode="clip") for chunk in cells.chunks]
    )


def _has_leading_zero(strings: pa.Array | pa.ChunkedArray) -> bool:
    zero_prefixed = pc.unique(pc.filter(strings, pc.starts_with(strings, "0")))
    return any(text != "0" for text in zero_prefixed.to_pylist())
