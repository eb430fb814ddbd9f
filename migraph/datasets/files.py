"""Read numeric arrays from text and npz files, with errors that name the file."""

import csv
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from migraph.datasets.dataset import DataError

ENCODING = "utf-8-sig"
READ_ERRORS = OSError, EOFError, ValueError, LookupError, csv.Error, zipfile.BadZipFile, zlib.error


@contextmanager
def translate_data_errors(path: Path, *error_types: type[Exception]) -> Iterator[None]:
    """Re-raise I/O errors, parsing errors and `error_types` as a `DataError` that names `path`."""
    error_types += READ_ERRORS
    try:
        yield
    except DataError:
        raise
    except FileNotFoundError as error:
        raise DataError(f"{error.filename or path} is missing.") from error
    except error_types as error:
        raise DataError(f"Cannot read {path}: {error}") from error


def read_table(
    path: Path, dtype: type = float, column_count: int | None = None, **loadtxt_options: Any
) -> np.ndarray:
    """Read a headerless table, comma-separated by default and gzipped if `path` ends in .gz."""
    with translate_data_errors(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*contained no data")
        options = {"delimiter": ",", "quotechar": '"', "comments": None, **loadtxt_options}
        table: np.ndarray = np.loadtxt(path, dtype, ndmin=2, encoding=ENCODING, **options)
        if column_count is None:
            return table
        if table.size and table.shape[1] != column_count:
            raise ValueError(f"expected {column_count} columns; got {table.shape[1]}.")
        return table.reshape(-1, column_count)


def read_column(path: Path, dtype: type = int) -> np.ndarray:
    return read_table(path, dtype, column_count=1)[:, 0]


def read_npz_arrays(path: Path, *names: str) -> list[np.ndarray]:
    """Read the arrays `names` from an npz file. Other members may be pickles, and are not read."""
    with (
        translate_data_errors(path),
        path.open("rb") as file,
        np.load(file, allow_pickle=False) as archive,
    ):
        return [archive[name] for name in names]


def list_npz_arrays(path: Path) -> list[str]:
    with translate_data_errors(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def check_row_count(path: Path, table: np.ndarray, expected_count: int, item_name: str) -> None:
    if len(table) != expected_count:
        raise DataError(
            f"{path} has {len(table)} rows; expected {expected_count}, one per {item_name}."
        )
