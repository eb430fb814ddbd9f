"""Read and write results.json, which records the scores and the config of each experiment."""

import json
from pathlib import Path

from flax.traverse_util import flatten_dict

import migraph
from migraph.runner import store
from migraph.runner.configs import registry
from migraph.runner.configs.registry import ConfigName
from migraph.runner.experiment import Experiment
from migraph.runner.results import JsonObject
from migraph.utils import storage

type Record = JsonObject
type RecordByName = dict[str, Record]


def is_current_version(record: Record) -> bool:
    """Return whether the installed version of migraph produced `record`."""
    return record.get("migraph") == migraph.__version__


def find_overrides(record: Record, name: ConfigName) -> JsonObject:
    """Return the settings in which the config of `record` differs from the config `name`."""
    recorded_settings = _flatten_settings(store.deserialize_experiment(record["config"]))
    current_settings = _flatten_settings(registry.build_config(name))
    return {
        key: value
        for key, value in recorded_settings.items()
        if key not in current_settings or current_settings[key] != value
    }


def build_record(result: JsonObject) -> Record:
    """Return the record for the contents of a result.json, which omits the curves."""
    runs = result["runs"]
    record = {package: result["versions"][package] for package in ("migraph", "jax")}
    record["device"] = result["device"]["kind"]
    if failure := runs[-1].get("failure"):
        record["failure"] = f"Run {len(runs)}: {failure}"
    else:
        for subset in "val", "test":
            record[subset] = [round(run[subset], 6) for run in runs]
        record["test_selected"] = result.get("test_selected", {})
    return record | {"config": result["config"]}


def read_records(path: Path) -> RecordByName:
    """Read and validate the records in `path`. A missing file has no records."""
    if not path.exists():
        return {}
    with storage.translate_read_errors(path, "table of results"):
        content = json.loads(path.read_bytes())
        storage.check_format(path, content)
        record_by_name = dict(content["cells"])
        for record in record_by_name.values():
            store.deserialize_experiment(record["config"])
        return record_by_name


def write_records(path: Path, record_by_name: RecordByName) -> None:
    """Write one record per line, so that changing a record gives a one-line diff."""
    lines = ",\n".join(
        f'"{name}": {json.dumps(record_by_name[name])}' for name in sorted(record_by_name)
    )
    with storage.write_atomically(path) as file:
        file.write(f'{{"format": {storage.FORMAT_VERSION}, "cells": {{\n{lines}\n}}}}\n'.encode())


def _flatten_settings(experiment: Experiment) -> JsonObject:
    return flatten_dict(store.serialize_experiment(experiment), sep=".")
