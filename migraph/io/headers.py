"""Read a table from a path or a DataFrame, and detect the header row of a file."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError

from migraph.datasets.dataset import DataError
from migraph.datasets.files import translate_data_errors
from migraph.io import parsing
from migraph.io.compression import read_file
from migraph.io.parsing import COMMENT_PREFIXES
from migraph.io.table import UNNAMED_PREFIX, RowType, Table, TableSource, from_frame

type Row = list[str]
type RowPredicate = Callable[[Row], bool]
type HeaderPredicate = Callable[[Row, list[Row]], bool]

WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xls", ".ods"


def read_table(
    source: TableSource,
    row_type: RowType,
    has_column_names: RowPredicate,
    is_header: HeaderPredicate,
) -> Table:
    """Read a path or a DataFrame. A `Table` is returned unchanged.

    In a file, the header is the first row that satisfies `has_column_names`. If none does, it is
    the first row if `is_header(row, later_rows)` is true. Otherwise the file has no header.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, pd.DataFrame):
        return from_frame(f"the {row_type} table", source, row_type)
    if not isinstance(source, str | Path):
        raise TypeError(
            f"The {row_type} table must be a path or a DataFrame; got {type(source).__name__}."
        )
    path = Path(source).expanduser()
    suffix, content = read_file(path)
    with translate_data_errors(path, TypeError, CalamineError):
        if content.startswith(b"PAR1"):
            frame = pd.read_parquet(pa.BufferReader(content), dtype_backend="numpy_nullable")
            return from_frame(str(path), frame, row_type)
        if suffix == ".json":
            frame = pd.DataFrame(dict(json.loads(content)).items(), columns=["id", "features"])
            return Table(str(path), frame)
        ragged_lines: dict[int, str] = {}
        if suffix in WORKBOOK_SUFFIXES:
            grid = parsing.parse_workbook(str(path), content, row_type)
        else:
            grid, ragged_lines = parsing.parse_delimited_text(str(path), content)
        # In a single column of SMILES, an empty cell still needs its row in the predictions.
        if row_type != "graph" or grid.frame.shape[1] > 1:
            grid = _drop_blank_rows(grid)
        return _apply_header(grid, ragged_lines, has_column_names, is_header)


def matches_data_pattern(row: Row, later_rows: list[Row]) -> bool:
    """Return whether a cell of `row` equals a leading cell of `later_rows`, ignoring digits."""
    templates = {_mask_digits(cell) for later_row in later_rows for cell in later_row[: len(row)]}
    return any(_mask_digits(cell) in templates for cell in row if cell)


def _mask_digits(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _find_nonempty_cells(frame: pd.DataFrame) -> np.ndarray:
    column_lengths = (pc.binary_length(pa.array(cells.array)) for _, cells in frame.items())
    return np.array([np.asarray(lengths) > 0 for lengths in column_lengths]).T


def _drop_blank_rows(grid: Table) -> Table:
    is_nonempty = _find_nonempty_cells(grid.frame).any(axis=1)
    return grid if is_nonempty.all() else replace(grid, frame=grid.frame[is_nonempty])


def _find_comments(grid: Table) -> np.ndarray:
    """Return the mask of rows that start with # or % and a space. In `#,a,b` the # is a cell."""
    is_comment = np.array(grid.frame.iloc[:, 0].str.startswith(COMMENT_PREFIXES), bool)
    if is_comment.any():  # the prefix test is much faster than the regular expressions
        candidates = grid.frame[is_comment]
        first_cells = candidates.iloc[:, 0].str
        is_single_cell = (candidates.iloc[:, 1:] == "").all(axis=1)
        is_bare_prefix = first_cells.match("[#%]+$") & (is_single_cell | (grid.delimiter == " "))
        is_comment[is_comment] = first_cells.match(r"[#%]+\s") | is_bare_prefix
    return is_comment


def _apply_header(
    grid: Table,
    ragged_lines: dict[int, str],
    has_column_names: RowPredicate,
    is_header: HeaderPredicate,
) -> Table:
    """Return the data rows of `grid`, without comments, repeated headers or empty columns."""
    is_comment = _find_comments(grid)
    start_line, header = _detect_header(grid, is_comment, ragged_lines, has_column_names, is_header)
    first_data_line = start_line + 1 if header else start_line
    is_data = ~is_comment & (grid.frame.index >= first_data_line)
    _check_comments_are_not_values(grid, is_comment, is_data)
    frame = grid.frame
    if header:
        # Concatenated files repeat the header.
        candidates = np.flatnonzero(is_data & (frame.iloc[:, -1] == header[-1]))
        if len(candidates):
            is_data[candidates] = (frame.iloc[candidates].to_numpy() != header).any(axis=1)
        header = [re.sub(r"^[#%]+\s", "", header[0]), *header[1:]]
        names = [cell or f"{UNNAMED_PREFIX}{index}" for index, cell in enumerate(header)]
        frame = frame.set_axis(names, axis=1)
    first_index = len(frame) - is_data.sum()
    # A slice avoids the copy that a mask makes.
    frame = frame.iloc[first_index:] if is_data[first_index:].all() else frame[is_data]
    is_used = _find_nonempty_cells(frame).any(axis=0)
    log_messages = [f"table starts at {grid.index_unit} {start_line}"] if start_line > 1 else []
    if header:
        is_used |= np.array(header, bool)
    else:
        log_messages.append("no header")
    return replace(
        grid, frame=frame.loc[:, is_used], log_messages=log_messages, has_header=bool(header)
    )


def _detect_header(
    grid: Table,
    is_comment: np.ndarray,
    ragged_lines: dict[int, str],
    has_column_names: RowPredicate,
    is_header: HeaderPredicate,
) -> tuple[int, Row | None]:
    """Return the line at which the table starts, or 0 if it has no rows, and its header, if any.

    Raises:
        DataError: if a line outside the table cannot be a title above its header.
    """
    head = grid.frame.head(parsing.HEAD_LINE_COUNT)
    rows = dict(zip(head.index, head.to_numpy().tolist(), strict=True))
    uncommented_lines = head.index[~is_comment[: len(head)]]
    content_rows = {line: rows[line] for line in uncommented_lines if any(rows[line])}
    # A row with only its first cell may be a title that was padded with delimiters.
    body_lines = [line for line, row in content_rows.items() if any(row[1:] or row)]
    body_lines = body_lines or [*content_rows, 0]
    preamble_lines = [
        line for line, row in rows.items() if line < body_lines[0] and row[0].lstrip("#% ")
    ]
    candidate_lines = filter(None, body_lines + preamble_lines)
    header_line = next((line for line in candidate_lines if has_column_names(rows[line])), None)
    start_line = header_line or body_lines[0]
    later_rows = [
        row for line, row in content_rows.items() if line > start_line and row != rows[start_line]
    ]
    has_header = header_line or (start_line and is_header(rows[start_line], later_rows))

    earlier_rows = {
        line: row
        for line, row in content_rows.items()
        if line < start_line and not row[0].startswith(COMMENT_PREFIXES)
    }
    skipped_lines = ragged_lines | {line: " ".join(row) for line, row in earlier_rows.items()}
    for line, text in sorted(skipped_lines.items()):
        is_above_header = has_header and line <= start_line
        if not is_above_header or matches_data_pattern(earlier_rows.get(line, [])[:2], later_rows):
            raise DataError(
                f"{grid.name}, {grid.index_unit} {line}: {text[:80]!r} does not match the table of "
                f"{head.shape[1]} columns that starts at {grid.index_unit} {start_line}. Correct "
                "it, or comment it out with '# '. Quote any cell that contains the delimiter."
            )
    return start_line, rows[start_line] if has_header else None


def _check_comments_are_not_values(
    grid: Table, is_comment: np.ndarray, is_data: np.ndarray
) -> None:
    """Raise a `DataError` for an id such as "# 12", whose outgoing edges would be dropped."""
    if is_comment.any() and grid.frame.shape[1] > 1:
        first_cells, second_cells = grid.frame.iloc[:, 0], grid.frame.iloc[:, 1]
        values = second_cells[is_data & second_cells.str.startswith(COMMENT_PREFIXES)]
        grid.raise_for_rows(
            is_comment & first_cells.isin(values),
            grid.frame.columns[0],
            "starts a comment, but is also a value in the next column. Rename it, or pass the "
            "table as Parquet or as a DataFrame.",
        )
