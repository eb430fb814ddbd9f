"""Parse delimited text or a workbook into a grid of strings, before header detection."""

import codecs
import io
import re
from collections import Counter
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from migraph.datasets.dataset import DataError
from migraph.io.table import RowType, Table
from migraph.io.text_columns import TEXT_DTYPE

HEAD_LINE_COUNT = 200  # the delimiter and the header are detected within this many lines
MAX_ROW_BYTES = 2**24
MAX_COLUMNS = 100_000
COMMENT_PREFIXES = ("#", "%")
DELIMITERS = "\t;,|"
# A quoted cell under any of the delimiters, and a record, which may span lines inside such cells.
QUOTED_CELL = rb'(?<![^\t;,| \r\n])"(?:[^"]++|"")*+"(?![^\t;,| \r\n])'
RECORD = re.compile(rb'(?:[^"\r\n]++|%b|")++' % QUOTED_CELL)
SPREADSHEET_DIGITS = 15


def decode_text(filename: str, content: bytes) -> str:
    """Decode UTF-8 with an optional byte-order mark, or raise a `DataError` with the line."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{filename}, line {line_number}: byte {error.object[error.start]:#04x} is not valid "
            "UTF-8. Save the file as UTF-8, or as CSV UTF-8 from a spreadsheet. If it is "
            "compressed or a workbook, add the suffix of its format, such as .gz or .xlsx."
        ) from None


def parse_delimited_text(filename: str, content: bytes) -> tuple[Table, dict[int, str]]:
    """Parse UTF-8 `content` as delimited text, and detect its delimiter.

    Returns:
        A `Table` of the rows that have the most common column count, indexed by line number, and a
        dict from line number to text for all other lines, except blank lines and comments.

    Raises:
        DataError: if `content` is empty, is not UTF-8, or has an unclosed quote.
    """
    content = content.removeprefix(codecs.BOM_UTF8)
    if not (is_ascii := content.isascii()):
        decode_text(filename, content)
        content = content.replace(b"\n" + codecs.BOM_UTF8, b"\n")  # from concatenated files
    delimiter, column_count = _detect_delimiter(filename, content)
    if delimiter == " ":
        content = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\s|\Z)", b"", content).replace(b"\t", b" ")
    frame, ragged_rows = _read_cells(filename, content, delimiter, column_count)
    has_quotes = b'"' in content
    row_count = len(frame) + len(ragged_rows)
    is_multiline = has_quotes and max(content.count(b"\n"), content.count(b"\r")) > row_count
    if is_multiline:
        _check_quotes_are_closed(filename, content, delimiter)
    if column_count == 1:  # drop blank lines, but keep a quoted empty string
        frame = frame[~frame["1"].fillna(" ").str.isspace()]
    padding_characters = {" ", "\t"} - {delimiter}
    if has_quotes or not is_ascii or any(char.encode() in content for char in padding_characters):
        frame = frame.apply(lambda cells: cells.str.strip())
    ragged_lines = {}
    for row in ragged_rows:
        text = row.text.strip(f'" \t{delimiter}')
        if text and not text.startswith(COMMENT_PREFIXES):
            ragged_lines[row.number] = text
    return Table(filename, frame, "row" if is_multiline else "line", delimiter), ragged_lines


def parse_workbook(filename: str, content: bytes, row_type: RowType) -> Table:
    """Return the only non-empty sheet, or the one whose name starts with `row_type`."""
    sheets = pd.read_excel(
        io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    sheet_names = [name for name, sheet in sheets.items() if sheet.size]
    candidates = [name for name in sheet_names if name.lower().startswith(row_type)] or sheet_names
    if len(candidates) != 1:
        raise DataError(
            f"{filename}: cannot select the {row_type} table from the non-empty sheets "
            f"{sheet_names}. Name exactly one sheet '{row_type}s'."
        )
    frame = sheets[candidates[0]].map(_format_workbook_cell).astype(TEXT_DTYPE)
    frame = frame.rename(index=lambda index: index + 1, columns=lambda index: index + 1)
    return Table(filename, frame, index_unit="row", delimiter="")


def _format_workbook_cell(cell: object) -> str:
    """Format `cell`. A long number keeps only its stored digits, so rounding is detectable."""
    if isinstance(cell, int | float) and abs(cell) >= 10**SPREADSHEET_DIGITS:
        return f"{cell:.{SPREADSHEET_DIGITS - 1}E}"
    return str(cell).strip()


def _read_cells(
    filename: str, content: bytes, delimiter: str, column_count: int
) -> tuple[pd.DataFrame, list[pa.csv.InvalidRow]]:
    """Return the rows that have `column_count` cells, indexed from 1, and the other rows."""
    names = [str(index + 1) for index in range(column_count)]
    ragged_rows = []

    def skip_ragged_row(row: pa.csv.InvalidRow) -> str:
        ragged_rows.append(row)
        return "skip"

    try:
        arrow_table = pa.csv.read_csv(
            pa.py_buffer(content),
            pa.csv.ReadOptions(use_threads=False, block_size=MAX_ROW_BYTES, column_names=names),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=b'"' in content,
                ignore_empty_lines=False,
                invalid_row_handler=skip_ragged_row,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=column_count == 1,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if "straddl" not in str(error):  # Arrow's term for a row that is longer than a block
            raise
        raise DataError(
            f"{filename}: a row exceeds the limit of {MAX_ROW_BYTES >> 20} MB, or a quote is not "
            "closed. Close the quote, or pass the table as Parquet or as a DataFrame."
        ) from None
    frame = arrow_table.to_pandas(types_mapper=lambda _: TEXT_DTYPE)
    line_numbers = pd.RangeIndex(1, len(frame) + len(ragged_rows) + 1)
    frame.index = line_numbers.delete([row.number - 1 for row in ragged_rows])
    return frame, ragged_rows


def _check_quotes_are_closed(filename: str, content: bytes, delimiter: str) -> None:
    """Raise a `DataError` for an unclosed quote. Arrow would read later rows into its cell."""
    quoted_cell = f'(?<![^{delimiter}\r\n])"(?:[^"]|"")*+(?P<closing>" *(?![^{delimiter}\r\n]))?'
    for match in re.finditer(quoted_cell.encode(), content):
        if not match["closing"]:
            line_number = len(content[: match.start() + 1].splitlines())
            raise DataError(
                f"{filename}, line {line_number}: a quote is not closed. Add the closing quote, "
                'and escape a quote inside a quoted cell as "".'
            )


def _detect_delimiter(filename: str, content: bytes) -> tuple[str, int]:
    """Return the delimiter that splits the most records into equally many cells, and that count."""
    head = islice(RECORD.finditer(content, 0, 2 * MAX_ROW_BYTES), HEAD_LINE_COUNT)
    records = [re.sub(QUOTED_CELL, b"_", match[0]).strip(b" ") for match in head]
    records = [text for text in records if text.strip() and not re.match(rb"[#%]+(\s|$)", text)]
    if not records:
        raise DataError(f"{filename} is empty, or contains only comments. Expected a table.")
    record_counts = Counter(
        (delimiter, count + 1)
        for delimiter in DELIMITERS
        for text in records
        if (count := text.count(delimiter.encode()))
    )
    if 2 * max(record_counts.values(), default=0) < len(records):
        field_counts = (len(text.split()) for text in records)
        record_counts += Counter((" " if count > 1 else "\t", count) for count in field_counts)

    def score_candidate(candidate: tuple[str, int]) -> tuple[int, int, int]:
        delimiter, column_count = candidate
        return record_counts[candidate], -f"{DELIMITERS} ".index(delimiter), column_count

    delimiter, column_count = max(record_counts, key=score_candidate)
    if column_count > MAX_COLUMNS:
        raise DataError(
            f"{filename} has {column_count:,} columns; the limit for delimited text is "
            f"{MAX_COLUMNS:,}. Pass the table as Parquet or as a DataFrame."
        )
    return delimiter, column_count
