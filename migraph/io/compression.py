"""Read the bytes of a file, and decompress them according to its suffix."""

import lzma
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, NamedTuple

import pyarrow as pa

from migraph.datasets.dataset import DataError
from migraph.datasets.files import translate_data_errors
from migraph.io.table import format_names

ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED_SUFFIXES = (*ARROW_CODECS, ".xz", ".zip")
UNSUPPORTED_ARCHIVES = ".tar", ".tgz", ".7z", ".rar"
# A file may expand to the larger of these two limits.
MAX_EXPANDED_BYTES = 10**9
MAX_EXPANSION_RATIO = 200
CHUNK_BYTES = 2**24


class FileContent(NamedTuple):
    """Decompressed `data`, and its lowercase `suffix`: ".csv" for edges.CSV.gz."""

    suffix: str
    data: bytes


def read_file(path: Path) -> FileContent:
    """Return the decompressed content, or raise a `DataError` if it exceeds the expansion limit."""
    with _open_decompressed(path) as (suffix, stream):
        if path.suffix.lower() not in COMPRESSED_SUFFIXES:
            return FileContent(suffix, stream.read())
        max_bytes = max(MAX_EXPANDED_BYTES, MAX_EXPANSION_RATIO * path.stat().st_size)
        chunks = []
        byte_count = 0
        while chunk := stream.read(CHUNK_BYTES):
            chunks.append(chunk)
            byte_count += len(chunk)
            if byte_count > max_bytes:
                raise DataError(
                    f"{path}: the decompressed size exceeds the limit of {max_bytes / 1e9:,.1f} GB "
                    "for a compressed file of this size. Pass the decompressed file."
                )
        return FileContent(suffix, b"".join(chunks))


def get_content_suffix(path: Path) -> str:
    """Return the suffix of the decompressed file. Only a zip archive is opened to find it."""
    name = PurePath(path.name.lower())
    if name.suffix == ".zip":
        return read_file_head(path).suffix
    return PurePath(name.stem).suffix if name.suffix in COMPRESSED_SUFFIXES else name.suffix


def read_file_head(path: Path) -> FileContent:
    """Return the first 64 KB of the decompressed content."""
    with _open_decompressed(path) as (suffix, stream):
        return FileContent(suffix, stream.read(2**16))


@contextmanager
def _open_decompressed(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    suffix = PurePath(path.name.lower()).suffix
    if suffix != ".zip" and (archive_suffix := get_content_suffix(path)) in UNSUPPORTED_ARCHIVES:
        raise DataError(
            f"{path}: the archive format {archive_suffix} is not supported; only .zip is. Extract "
            "the archive, and pass the extracted file."
        )
    # zipfile raises RuntimeError for an encrypted member.
    with translate_data_errors(path, lzma.LZMAError, RuntimeError):
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                member = _find_only_member(path, archive)
                with archive.open(member) as stream:
                    yield PurePath(member.lower()).suffix, stream
        elif suffix == ".xz":
            with lzma.open(path) as stream:
                yield get_content_suffix(path), stream
        else:
            with pa.input_stream(path, compression=ARROW_CODECS.get(suffix)) as stream:
                yield get_content_suffix(path), stream


def _find_only_member(path: Path, archive: zipfile.ZipFile) -> str:
    # macOS adds hidden files, such as __MACOSX/._edges.csv.
    members = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not PurePath(name).name.startswith(".")
    ]
    if len(members) != 1:
        raise DataError(
            f"{path}: a zip archive must contain exactly one file, but it contains "
            f"{format_names(members) or 'none'}. Extract the archive, and pass one file."
        )
    return members[0]
