"""Read and write files atomically, with a format version and without pickle."""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np

from migraph.utils.serialization import flatten_with_keys

FORMAT_VERSION = 3


class StorageError(ValueError):
    """A stored file is missing, corrupt, or of the wrong kind or format version."""


@contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary binary file that replaces `path` once it is complete and synced to disk."""
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        cause = error.strerror or error
        raise OSError(f"Cannot write {path}: {cause}. Any earlier version is intact.") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def write_archive(path: Path, kind: str, header: Mapping[str, Any], arrays: Any) -> None:
    """Write an npz file with the JSON `header` and the leaves of the pytree `arrays`."""
    header_bytes = json.dumps({"kind": kind, "format": FORMAT_VERSION, **header}).encode()
    named_arrays = dict(flatten_with_keys(arrays))
    with write_atomically(path) as file:
        np.savez(
            file, allow_pickle=False, header=np.frombuffer(header_bytes, np.uint8), **named_arrays
        )


def read_archive(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the named arrays that `write_archive` wrote to `path`."""
    with (
        translate_read_errors(path, kind),
        path.open("rb") as file,
        zipfile.ZipFile(file) as archive,
    ):
        if corrupt_member := archive.testzip():
            raise ValueError(f"archive member {corrupt_member} has a CRC mismatch")
        file.seek(0)
        arrays = dict(np.load(file, allow_pickle=False))
        header = json.loads(arrays.pop("header").tobytes())
        if header["kind"] != kind:
            raise StorageError(f"{path} is a {header['kind']}, not a {kind}.")
        check_format(path, header)
    return header, arrays


def check_format(path: Path, header: Mapping[str, Any]) -> None:
    """Raise `StorageError` unless this release can read the format version in `header`."""
    if header["format"] not in range(1, FORMAT_VERSION + 1):
        raise StorageError(
            f"{path} has format {header['format']}, but this release supports formats up to "
            f"{FORMAT_VERSION}. Upgrade migraph."
        )


@contextmanager
def translate_read_errors(path: Path, kind: str) -> Iterator[None]:
    """Re-raise errors from parsing the file at `path` as a `StorageError` that names the file."""
    try:
        yield
    except StorageError:
        raise
    except FileNotFoundError:
        raise StorageError(f"There is no {kind} at {path}.") from None
    except (
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        OSError,
        NotImplementedError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise StorageError(f"{path} is damaged, or is not a {kind}: {error}") from error


def restore_pytree(path: Path, template: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return `template` with each leaf replaced by the array of the same key and shape."""
    leaves = []
    for key, leaf in flatten_with_keys(template):
        array = arrays.get(key)
        if array is None or array.shape != leaf.shape:
            problem = "is missing" if array is None else f"has shape {array.shape}"
            raise StorageError(f"{path}: {key} {problem}, but the expected shape is {leaf.shape}.")
        leaves.append(array)
    return jax.tree.unflatten(jax.tree.structure(template), leaves)
