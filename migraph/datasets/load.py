"""Locate a dataset by name, detect its file format, and call the matching reader."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, get_args

from migraph.datasets import download, geom_gcn, npz, ogb, planetoid, tu
from migraph.datasets.dataset import DataError, Dataset
from migraph.datasets.files import translate_data_errors

SplitName = Literal["public", "geom-gcn", "given"]

FORMAT_PATTERNS = {
    "Planetoid": "ind.*.graph",
    "Geom-GCN": geom_gcn.NODE_FILENAME,
    "TU": "*_graph_indicator.txt",
    "OGB": "edge.csv.gz",
    "npz": "[!.]*.npz",
}


def data_root(root: str | Path | None = None) -> Path:
    """Return the absolute path of the directory that contains the datasets.

    Args:
        root: the directory. The default is MIGRAPH_DATA, or else a directory in the user's cache.

    >>> data_root("sets").name
    'sets'
    """
    import pooch

    directory = root or os.environ.get("MIGRAPH_DATA") or pooch.os_cache("migraph") / "data"
    return Path(directory).expanduser().absolute()


def list_local_datasets(root: str | Path | None = None) -> list[str]:
    """Return the sorted names of the datasets in `data_root(root)`."""
    return sorted(raw_directory.parent.name for raw_directory in data_root(root).glob("*/raw"))


def detect_dataset_format(raw_directory: Path) -> str | None:
    """Return the name of the first format whose pattern matches a file in `raw_directory`."""
    for format_name, pattern in FORMAT_PATTERNS.items():
        if any(raw_directory.glob(pattern)):
            return format_name
    return None


def available(root: str | Path | None = None) -> list[str]:
    """Return the names of the local datasets, followed by those of the downloadable ones.

    Args:
        root: see `data_root`.

    >>> "Cora" in available()
    True
    """
    names = [*list_local_datasets(root), *download.read_checksums(), *download.MANUAL_DOWNLOAD_URLS]
    return list(dict.fromkeys(names))


def load(
    name: str,
    root: str | Path | None = None,
    *,
    split: SplitName = "public",
    attributes: bool = True,
    features: bool = True,
    edge_features: bool = False,
) -> Dataset:
    """Read the dataset in `<root>/<name>/raw`, after downloading any missing files if possible.

    Args:
        name: the dataset name. It is case-insensitive, and "-" is equivalent to "_".
        root: see `data_root`.
        split: "public" or "geom-gcn" for a Planetoid dataset. For a dataset in one npz file,
            "given" reads the split in its directory `split`. All other formats have one protocol.
        attributes: whether to include a TU dataset's node attributes after its node labels.
        features: whether to read an OGB dataset's node features, which may be large or absent.
        edge_features: whether to read the edge labels and features of a TU or OGB dataset into
            `edges["features"]`.

    >>> data = load("cora", split="geom-gcn")  # doctest: +SKIP
    """
    if split not in get_args(SplitName):
        raise ValueError(f"split is {split!r}; it must be 'public', 'geom-gcn' or 'given'.")
    root = data_root(root)
    name = _resolve_name(name, root)
    raw_directory = root / name / "raw"
    split_directory = root / name / "split"
    _download_required_files(name, raw_directory, split)

    if split == "given" and not any(split_directory.glob("*.npz")):
        raise DataError(
            f"split='given' requires an npz file in {split_directory}, with the arrays train, "
            "valid and test."
        )
    with translate_data_errors(raw_directory):
        match detect_dataset_format(raw_directory):
            case "Planetoid":
                return planetoid.read_dataset(raw_directory, name, split == "public")
            case "Geom-GCN":
                return geom_gcn.read_dataset(raw_directory, name)
            case "TU":
                return tu.read_dataset(raw_directory, name, attributes, edge_features)
            case "OGB":
                return ogb.read_dataset(raw_directory, name, features, edge_features)
        if len(npz_paths := list(raw_directory.glob(FORMAT_PATTERNS["npz"]))) == 1:
            data = npz.read_dataset(npz_paths[0], name)
            return npz.attach_stored_split(data, split_directory) if split == "given" else data
    if official_name := _find_name(name, download.MANUAL_DOWNLOAD_URLS):
        raise DataError(
            f"{raw_directory} has no files of dataset {official_name}. Download "
            f"{download.MANUAL_DOWNLOAD_URLS[official_name]} to that directory. For a zip archive, "
            f"extract its directories raw and split to {raw_directory.parent}. "
            "The config chains_mignn requires no download."
        )
    raise DataError(
        f"Cannot detect the format of {raw_directory}. Expected ind.*.graph (Planetoid), "
        f"{geom_gcn.NODE_FILENAME} (Geom-GCN), *_graph_indicator.txt (TU), edge.csv.gz (OGB) or "
        "one npz file."
    )


def normalize_dataset_name(name: str) -> str:
    return name.lower().replace("-", "_")


def _find_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the first of `candidates` that equals `name` after normalization, or None."""
    for candidate in candidates:
        if normalize_dataset_name(candidate) == normalize_dataset_name(name):
            return candidate
    return None


def _resolve_name(name: str, root: Path) -> str:
    """Return the directory name of dataset `name`, or raise `DataError` with a suggestion."""
    available_names = available(root)
    if directory_name := _find_name(name, available_names):
        return directory_name
    normalized_names = [
        normalize_dataset_name(available_name) for available_name in available_names
    ]
    if close_matches := difflib.get_close_matches(normalize_dataset_name(name), normalized_names):
        hint = f"Did you mean {close_matches[0]}?"
    else:
        hint = f"Available datasets: {', '.join(available_names)}."
    raise DataError(f"Unknown dataset {name!r}: {root / name / 'raw'} is missing. {hint}")


def _download_required_files(name: str, raw_directory: Path, split: SplitName) -> None:
    official_name = _find_name(name, download.read_checksums())
    if official_name is None:
        return
    filenames = list(download.read_checksums()[official_name])
    planetoid_filenames = [filename for filename in filenames if filename.startswith("ind.")]
    if split == "public" and planetoid_filenames:
        filenames = planetoid_filenames
    download.download_missing_files(official_name, raw_directory, filenames)
