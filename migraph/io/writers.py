"""Write CSV files that are safe against formula injection in a spreadsheet."""

import csv
from pathlib import Path

import pandas as pd

from migraph.io.text_columns import TEXT_DTYPE, match_pattern
from migraph.utils.storage import write_atomically

FORMULA_PATTERN = r"^\s*[=+\-@]|^[\t\r]"
PLAIN_NUMBER_PATTERN = r"[-+]?\d+(?:\.\d+)?"


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` as CSV, with an apostrophe before text that a spreadsheet would evaluate."""
    columns = [
        _downcast_floats(cells) if pd.api.types.is_numeric_dtype(cells) else _escape_formulas(cells)
        for _, cells in frame.items()
    ]
    header = _escape_formulas(frame.columns.to_series())
    escaped_frame = pd.concat(columns, axis=1).set_axis(header, axis=1)
    # Quoting prevents a spreadsheet with another delimiter from splitting a cell.
    text_columns = [
        escaped_frame.columns,
        *(cells for cells in columns if cells.dtype == TEXT_DTYPE),
    ]
    needs_quotes = any(cells.str.contains("[;\t\r]").any() for cells in text_columns)
    with write_atomically(path) as file:
        quoting = csv.QUOTE_NONNUMERIC if needs_quotes else csv.QUOTE_MINIMAL
        escaped_frame.to_csv(file, index=False, quoting=quoting)


def _downcast_floats(cells: pd.Series) -> pd.Series:
    """Cast probabilities to float32, and integer-valued floats, which may be ids, to int64."""
    if not pd.api.types.is_float_dtype(cells):
        return cells
    if str(cells.name).startswith("probability"):
        return cells.astype("float32")
    is_integer = (cells % 1 == 0) & (cells.abs() < 2**63)
    return cells.astype("int64") if is_integer.all() else cells


def _escape_formulas(cells: pd.Series) -> pd.Series:
    cells = cells.astype(TEXT_DTYPE)
    is_formula = cells.str.contains(FORMULA_PATTERN) & ~match_pattern(cells, PLAIN_NUMBER_PATTERN)
    return cells.mask(is_formula, "'" + cells)
