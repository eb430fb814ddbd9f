"""Read a table of molecules: a .smi file, an SD file, or any table with a SMILES column."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from migraph.datasets.dataset import DataError
from migraph.io.compression import get_content_suffix, read_file
from migraph.io.headers import Row
from migraph.io.list_columns import flatten_list_columns
from migraph.io.node_table import read_rows
from migraph.io.options import Options
from migraph.io.parsing import COMMENT_PREFIXES, decode_text
from migraph.io.table import Table, TableSource, normalize_name
from migraph.io.text_columns import TEXT_DTYPE

SMI_SUFFIXES = ".smi", ".smiles", ".ism", ".cxsmiles"
SDF_SUFFIXES = ".sdf", ".sd", ".mol"
DEFAULT_SMILES_COLUMN = "smiles"
# The SMILES, with any CXSMILES extension between | characters, and the rest of the line.
SMI_LINE = re.compile(r"(\S*(?: \|[^|]*\|)?)\s?(.*)")


def is_molecule_file(source: object) -> bool:
    if not isinstance(source, str | Path):
        return False
    return get_content_suffix(Path(source).expanduser()) in SMI_SUFFIXES + SDF_SUFFIXES


def apply_default_smiles_column(source: object, options: Options) -> Options:
    """Return `options` with `smiles` set to its default if `source` is a .smi or SD file."""
    if options.smiles is None and is_molecule_file(source):
        return replace(options, smiles=DEFAULT_SMILES_COLUMN)
    return options


def read_molecule_table(source: TableSource, smiles_column: str) -> Table:
    """Return a table with one row per molecule, valid or not, and SMILES in `smiles_column`."""
    if isinstance(source, str | Path) and is_molecule_file(source):
        path = Path(source).expanduser()
        suffix, content = read_file(path)
        parser = _parse_smi if suffix in SMI_SUFFIXES else _parse_sdf
        if table := parser(str(path), decode_text(str(path), content), smiles_column):
            return flatten_list_columns(table)
    if not smiles_column.isdecimal():
        return read_rows(source, (smiles_column,), "graph")
    table = read_rows(source, (), "graph", lambda row, _: _has_smiles_name(row, smiles_column))
    names = [name for name in table.frame if _has_smiles_name([name], smiles_column)]
    return _rename_column(table, names[0], smiles_column) if len(names) == 1 else table


def _has_smiles_name(row: Row, smiles_column: str) -> bool:
    """Return whether `row` names a SMILES column. An invalid SMILES alone implies no header."""
    keys = map(normalize_name, row)
    if not smiles_column.isdecimal() and normalize_name(smiles_column) in keys:
        return True
    return any(re.search("(?i)smiles", cell) for cell in row)


def _rename_column(table: Table, name: str, new_name: str) -> Table:
    return replace(table, frame=table.frame.rename(columns={name: new_name}))


def _parse_smi(filename: str, text: str, smiles_column: str) -> Table | None:
    """Parse fields delimited by tabs, or else by spaces. Return None if `text` has a CSV header."""
    lines = {
        line_number: line.lstrip(" ")
        for line_number, line in enumerate(re.split(r"\r\n?|\n", text), 1)
        if line.strip() and not line.lstrip().startswith(COMMENT_PREFIXES)
    }
    first_line_number, first_line = next(iter(lines.items()), (0, ""))
    has_header = _has_smiles_name(re.split(r"[\s,;]+", first_line), smiles_column)
    header_line_count = 1 if has_header else 0
    if len(lines) <= header_line_count:
        raise DataError(f"{filename} has no molecules. Expected one SMILES per line.")
    if has_header and re.search("[,;]", first_line):
        return None
    delimiter = "\t" if "\t" in text else None
    split_lines = {line_number: SMI_LINE.findall(line)[0] for line_number, line in lines.items()}
    rows = {
        line_number: [smiles, *remainder.split(delimiter)]
        for line_number, (smiles, remainder) in split_lines.items()
    }
    column_count = len(rows[first_line_number])
    ragged_lines = [line_number for line_number, row in rows.items() if len(row) != column_count]
    if ragged_lines and has_header and column_count > 2:
        raise DataError(
            f"{filename}, line {ragged_lines[0]}: has {len(rows[ragged_lines[0]])} fields, but the "
            f"header has {column_count}. Delimit the fields with tabs, including empty fields."
        )
    if ragged_lines:  # the remainder of each line is then one name, which may contain spaces
        rows = {line_number: list(fields) for line_number, fields in split_lines.items()}
    frame = _strip_cells(pd.DataFrame(rows.values(), list(rows), dtype=TEXT_DTYPE))
    names = [str(index + 1) for index in range(frame.shape[1])]
    if has_header:
        names = [name or default for name, default in zip(frame.iloc[0], names, strict=True)]
    table = Table(
        filename,
        frame.set_axis(names, axis=1).iloc[header_line_count:],
        index_unit="line",
        delimiter=delimiter or " ",
        log_messages=[] if has_header else ["no header"],
        has_header=has_header,
    )
    return (
        table
        if table.find_column(smiles_column)
        else _rename_column(table, names[0], smiles_column)
    )


def _parse_sdf(filename: str, text: str, smiles_column: str) -> Table:
    """Parse SD records into `smiles_column`, the title as "name", and one column per data field."""
    from migraph.io.molecules import parse_sd_record

    records = re.split(r"(?m)^\$\$\$\$.*\n?", text.replace("\r\n", "\n"))
    records = records if records[-1].strip() else records[:-1]
    if not records:
        raise DataError(f"{filename} has no molecules. Expected at least one SD record.")
    smiles, fields = zip(*map(parse_sd_record, records), strict=True)
    frame = pd.DataFrame(fields, range(1, len(records) + 1))
    smiles_key = normalize_name(smiles_column)
    frame = frame[[name for name in frame if normalize_name(name) != smiles_key]]
    if "name" not in (*map(normalize_name, frame), smiles_key):
        frame.insert(0, "name", [record.partition("\n")[0] for record in records])
    frame.insert(0, smiles_column, smiles)
    frame = _strip_cells(frame.fillna("").astype(TEXT_DTYPE))
    return Table(filename, frame, index_unit="record", delimiter="")


def _strip_cells(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.apply(lambda cells: cells.str.strip())
