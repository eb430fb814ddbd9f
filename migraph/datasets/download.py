"""Download the missing files of a benchmark dataset, and verify their checksums."""

import hashlib
import logging
import tempfile
import time
import zipfile
from collections import defaultdict
from functools import cache
from importlib.resources import files
from pathlib import Path

from migraph.datasets.dataset import DataError

logger = logging.getLogger(__name__)

PLANETOID = "https://github.com/kimiyoung/planetoid/raw/master/data/"
GEOM_GCN = "https://raw.githubusercontent.com/graphdml-uiuc-jlu/geom-gcn/"
HETEROPHILOUS = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data/"
TU = "https://www.chrsmrrs.com/graphkerneldatasets/"
CHAMELEON_COMMIT = "f1fc0d14b3b019c562737240d06ec83b07d16a8f"

# These files have no recorded checksum, so they are not downloaded automatically.
MANUAL_DOWNLOAD_URLS = {
    "Physics": "https://github.com/shchur/gnn-benchmark/raw/master/data/npz/ms_academic_phy.npz",
    "Photo": "https://github.com/shchur/gnn-benchmark/raw/master/data/npz/"
    "amazon_electronics_photo.npz",
    "ogbn_arxiv": "http://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip",
    "ogbg_molbace": "http://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download/bace.zip",
}

TIMEOUT_SECONDS = 10, 60  # The connect timeout and the read timeout.
RETRIES = 2


@cache
def read_checksums() -> dict[str, dict[str, str]]:
    """Return the SHA-256 digests of the downloadable files, by dataset name and filename."""
    checksums: dict[str, dict[str, str]] = defaultdict(dict)
    for line in files(__package__).joinpath("checksums.txt").read_text().splitlines():
        digest, path = line.split()
        dataset_name, filename = path.split("/")
        checksums[dataset_name][filename] = digest
    return dict(checksums)


def get_url(dataset_name: str, filename: str) -> str:
    """Return the official URL of `filename`, or of the zip archive that contains it."""
    if filename.startswith("ind."):
        return PLANETOID + filename
    revision = CHAMELEON_COMMIT if dataset_name == "chameleon" else "master"
    if "_split_" in filename:
        return f"{GEOM_GCN}{revision}/splits/{filename}"
    if filename.startswith("out1_"):
        return f"{GEOM_GCN}{revision}/new_data/{dataset_name}/{filename}"
    return HETEROPHILOUS + filename if filename.endswith(".npz") else f"{TU}{dataset_name}.zip"


def download_missing_files(dataset_name: str, raw_directory: Path, filenames: list[str]) -> None:
    """Download the `filenames` that `raw_directory` lacks, and move each there once verified."""
    missing_filenames = [name for name in filenames if not (raw_directory / name).exists()]
    if not missing_filenames:
        return
    url = get_url(dataset_name, missing_filenames[0])
    try:
        raw_directory.mkdir(parents=True, exist_ok=True)
        # A warning, because Python displays no lower level unless logging is configured.
        logger.warning("Downloading dataset %s to %s.", dataset_name, raw_directory)
        with tempfile.TemporaryDirectory(dir=raw_directory) as temporary_directory:
            for filename in missing_filenames:
                url = get_url(dataset_name, filename)
                path = Path(temporary_directory, url.rpartition("/")[2])
                if not path.exists():  # One archive contains several files.
                    _download_with_retries(url, path)
                if path.suffix == ".zip":
                    with zipfile.ZipFile(path) as archive:
                        member = f"{dataset_name}/{filename}"
                        path = Path(archive.extract(member, temporary_directory))
                digest = hashlib.sha256(path.read_bytes()).hexdigest()
                if digest != read_checksums()[dataset_name][filename]:
                    raise OSError(f"{filename} does not match its checksum, and was discarded")
                path.replace(raw_directory / filename)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        remaining_filenames = [name for name in filenames if not (raw_directory / name).exists()]
        raise DataError(
            f"{dataset_name} requires these files in {raw_directory}: "
            f"{', '.join(remaining_filenames)}.\n"
            f"Downloading {url} failed: {error}\n"
            "Copy the files there, or set MIGRAPH_DATA to a directory that contains them. "
            "The config chains_mignn requires no download."
        ) from error


def _download_with_retries(url: str, path: Path) -> None:
    # `Pooch.fetch` can retry too, but prints through a logger outside the `logging` hierarchy.
    from pooch import HTTPDownloader

    logger.info("Downloading %s.", url)
    for attempt in range(1, RETRIES + 2):
        try:
            HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, path, None)
            return
        except OSError as error:
            if attempt > RETRIES:
                raise
            logger.warning("Downloading %s failed: %s. Retrying in %d s.", url, error, attempt)
            time.sleep(attempt)
