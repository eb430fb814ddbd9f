"""Read and write experiment files, and manage the output directories of runs."""

import hashlib
import json
import logging
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path

import filelock

from migraph.runner.experiment import Experiment
from migraph.runner.results import JsonObject
from migraph.utils import serialization, storage

logger = logging.getLogger(__name__)

RUNS_DIRECTORY = Path("runs")
RESULT_FILENAME = "result.json"
CHECKPOINT_PATTERN = r"checkpoint-\d+\.npz"
OUTPUT_PATTERN = (
    rf"result\.json|model(-\d+)?\.npz|{CHECKPOINT_PATTERN}|predictions\.csv"
    r"|(curves|smoothness)\.png"
)
# The temporary files of `storage.write_atomically`.
PARTIAL_OUTPUT_PATTERN = rf"\.({OUTPUT_PATTERN})\.[0-9a-f]{{8}}\.partial"


class DirectoryLockedError(ValueError):
    """Another process holds the lock of the output directory."""


def serialize_experiment(experiment: Experiment) -> JsonObject:
    """Serialize `experiment` without its output directory."""
    return serialization.serialize_config(replace(experiment, out=None))


def deserialize_experiment(config: JsonObject) -> Experiment:
    return serialization.deserialize_config(config)


def compute_config_hash(experiment: Experiment, context: str = "") -> str:
    """Return an 8-digit hash of `experiment` and `context`, for use in file names."""
    return hashlib.sha256(f"{serialize_experiment(experiment)}{context}".encode()).hexdigest()[:8]


def read_config_file(path: Path) -> JsonObject:
    """Read and validate a JSON file that has the keys "format", "name" and "config"."""
    return _read_experiment_file(path, "config", required_keys=set())


def read_result(output_directory: Path) -> JsonObject:
    """Read and validate the result.json in `output_directory`."""
    required_keys = {"runs", "data_fingerprint", "device"}
    return _read_experiment_file(output_directory / RESULT_FILENAME, "result", required_keys)


def write_json(path: Path, content: JsonObject) -> None:
    """Write `content` to `path` atomically, as strict JSON."""
    with storage.write_atomically(path) as file:
        file.write(json.dumps(content, indent=1, allow_nan=False).encode())


def select_output_directory(
    requested_directory: Path | None, new_result: JsonObject, resume: bool
) -> Path:
    """Return the output directory of a run.

    That is `requested_directory` if it is not None. Otherwise it is the newest directory with the
    name and config of `new_result` if `resume` is set and one exists, or else a new path.
    """
    if requested_directory is not None:
        return requested_directory
    name = new_result["name"]
    if resume:
        for path in sorted(RUNS_DIRECTORY.glob(f"{name}-*/{RESULT_FILENAME}"), reverse=True):
            if not _list_changed_fields(read_result(path.parent)["config"], new_result["config"]):
                return path.parent
        logger.warning(
            "No run under %s has this config. Starting a new run.", RUNS_DIRECTORY.absolute()
        )
    return RUNS_DIRECTORY / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"


@contextmanager
def lock_output_directory(
    output_directory: Path, new_result: JsonObject, resume: bool
) -> Iterator[JsonObject]:
    """Lock `output_directory`, and yield its stored result on a resume, or else `new_result`.

    Raises:
        DirectoryLockedError: if another process holds the lock.
        ValueError: if the directory holds the output of a run that cannot be resumed.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(output_directory / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise DirectoryLockedError(f"Another run is writing to {output_directory}.") from None
    result_path = output_directory / RESULT_FILENAME
    with lock:
        if resume and result_path.exists():
            yield _prepare_resume(output_directory, new_result)
        elif existing_paths := _find_matching_files(output_directory, OUTPUT_PATTERN):
            filename = RESULT_FILENAME if result_path in existing_paths else existing_paths[0].name
            raise ValueError(
                f"{output_directory} already contains {filename}. Pass --resume, or another --out."
            )
        else:
            yield new_result


def remove_checkpoints(output_directory: Path) -> None:
    """Delete the checkpoints that a run wrote, and no other file."""
    for path in _find_matching_files(output_directory, CHECKPOINT_PATTERN):
        path.unlink()


def _read_experiment_file(path: Path, file_type: str, required_keys: set[str]) -> JsonObject:
    with storage.translate_read_errors(path, file_type):
        content = json.loads(path.read_bytes())
        storage.check_format(path, content)
        if missing_keys := {"name", "config", *required_keys} - content.keys():
            raise ValueError(f"the key {min(missing_keys)!r} is missing")
        if not isinstance(deserialize_experiment(content["config"]), Experiment):
            raise ValueError("the value of 'config' is not an experiment")
    return content


def _list_changed_fields(old_config: JsonObject, new_config: JsonObject) -> list[str]:
    """Return the top-level fields in which two configs differ. A missing key means the default."""
    old_experiment = deserialize_experiment(old_config)
    new_experiment = deserialize_experiment(new_config)
    return [
        field.name
        for field in fields(old_experiment)
        if getattr(old_experiment, field.name) != getattr(new_experiment, field.name)
    ]


def _find_matching_files(directory: Path, name_pattern: str) -> list[Path]:
    # Some file systems ignore letter case, so a run would overwrite Model.npz.
    return sorted(
        path for path in directory.iterdir() if re.fullmatch(name_pattern, path.name.lower())
    )


def _prepare_resume(output_directory: Path, new_result: JsonObject) -> JsonObject:
    """Validate the stored result, delete partial files, and return it without failed runs."""
    stored_result = read_result(output_directory)
    if changed_fields := _list_changed_fields(stored_result["config"], new_result["config"]):
        raise ValueError(
            f"Cannot resume {output_directory}: its config differs in "
            f"{' and '.join(changed_fields)}. To use the stored config, pass only "
            f"--resume {output_directory}"
        )
    if stored_result["data_fingerprint"] != new_result["data_fingerprint"]:
        raise ValueError(
            f"Cannot resume {output_directory}: the data has changed since the run was started."
        )
    stored_device_count = stored_result["device"]["count"]
    if stored_device_count != new_result["device"]["count"]:
        raise ValueError(
            f"Cannot resume {output_directory}: it has a different device count. "
            f"Pass --devices {stored_device_count}"
        )
    for path in _find_matching_files(output_directory, PARTIAL_OUTPUT_PATTERN):
        path.unlink()
    successful_runs = [run for run in stored_result["runs"] if "failure" not in run]
    return stored_result | {"runs": successful_runs}
