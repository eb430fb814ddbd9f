"""Run the experiments of the result tables, and write results.json and results.md."""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import filelock
import jax

import migraph
from experiments.paper import page, records, tables
from experiments.paper.records import Record, RecordByName
from experiments.paper.tables import TableName
from migraph.datasets import DataError
from migraph.runner import execution, store
from migraph.runner.configs import registry
from migraph.runner.configs.registry import ConfigName
from migraph.utils import storage

WORK_DIRECTORY = store.RUNS_DIRECTORY / "reproduce"


def main(
    table: tuple[TableName, ...] = tuple(tables.TABLES),
    data: tuple[str, ...] = tables.DATASETS_BY_COST,
    model: tuple[str, ...] = (),
    out: Path = WORK_DIRECTORY,
    train: bool = True,
    splits: int | None = None,
) -> None:
    """Run the experiments that have no score for their config and this version; write results.md.

    Repeat the command to resume it. Concurrent processes divide the experiments between them.

    Args:
        table: the tables to run.
        data: the datasets to run, in this order.
        model: the models to run, by default all.
        out: the directory of results.json and results.md. The runs are written to runs/reproduce.
        train: run the experiments. With --no-train, only write the page.
        splits: the number of runs of each experiment. A record with more runs is kept.
    """
    names = _select_configs(table, data, model)
    _update_results(out, {})
    errors = _run_configs(names, out, splits) if train else {}
    print(f"The tables are in {out / 'results.md'}")
    if errors:
        sys.exit("\n".join(f"No score for {key}: {message}" for key, message in errors.items()))


def _select_configs(
    table_names: Sequence[TableName], datasets: Sequence[str], models: Sequence[str]
) -> list[ConfigName]:
    """Return the configs of these tables that match the filters, in the order of `datasets`."""
    candidates = [name for table in table_names for name in tables.list_table_configs(table)]
    _check_choices("--data", datasets, tables.DATASETS_BY_COST)
    _check_choices("--model", models, dict.fromkeys(name.model for name in candidates))
    names = [
        name
        for dataset in datasets
        for name in candidates
        if name.data == dataset and (not models or name.model in models)
    ]
    if not names:
        raise ValueError(
            f"No config in --table {' '.join(table_names)} matches --data and --model."
        )
    return names


def _check_choices(flag: str, values: Sequence[str], choices: Collection[str]) -> None:
    for value in values:
        if value not in choices:
            raise ValueError(f"Invalid {flag} {value!r}. The choices are {', '.join(choices)}.")


def _run_configs(
    names: Sequence[ConfigName], output_directory: Path, run_count: int | None
) -> dict[str, str]:
    """Run each config that is out of date, and return the error messages by config or dataset."""
    errors: dict[str, str] = {}
    for name in names:
        record = records.read_records(output_directory / "results.json").get(str(name), {})
        if _is_up_to_date(record, name, run_count) or name.data in errors:
            continue
        if _has_more_runs(record, run_count):
            print(
                f"{name}: keeping its outdated record of {len(record['test'])} runs. "
                "Omit --splits to replace it, or pass another --out."
            )
            continue
        try:
            record = _run_config(name, run_count)
        except store.DirectoryLockedError:
            print(f"{name}: skipped, since another process is running it")
        except DataError as error:  # It would recur for every config of this dataset.
            errors[name.data] = str(error)
        except ValueError as error:
            errors[str(name)] = str(error)
        else:
            _update_results(output_directory, {str(name): record}, run_count)
            if "failure" in record:
                errors[str(name)] = record["failure"]
    return errors


def _is_up_to_date(record: Record, name: ConfigName, run_count: int | None) -> bool:
    """Return whether `record` has enough runs of the current config and version."""
    if "test" not in record or not records.is_current_version(record):
        return False
    overrides = records.find_overrides(record, name)
    recorded_run_count = overrides.pop("splits", math.inf)
    return recorded_run_count >= (run_count or math.inf) and not overrides


def _has_more_runs(record: Record, run_count: int | None) -> bool:
    return run_count is not None and len(record.get("test", ())) > run_count


def _run_config(name: ConfigName, run_count: int | None) -> Record:
    experiment = replace(registry.build_config(name), splits=run_count)
    config_hash = store.compute_config_hash(experiment, migraph.__version__)
    experiment = replace(experiment, out=WORK_DIRECTORY / f"{name}-{config_hash}")
    jax.clear_caches()  # No two configs share a compiled program, so they would accumulate.
    return records.build_record(execution.run_experiment(name, experiment, resume=True, mesh=None))


def _update_results(
    output_directory: Path, new_records: RecordByName, run_count: int | None = None
) -> None:
    """Merge `new_records` into results.json and render results.md, under a lock."""
    records_path = output_directory / "results.json"
    page_path = output_directory / "results.md"
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(WORK_DIRECTORY / ".lock"):
        record_by_name = records.read_records(records_path)
        for name, record in new_records.items():
            # Another process may have stored a record during this run.
            stored_record = record_by_name.get(name, {})
            would_discard_scores = "test" in stored_record and "failure" in record
            if not (would_discard_scores or _has_more_runs(stored_record, run_count)):
                record_by_name[name] = record
        previous_page = page_path.read_text("utf-8") if page_path.exists() else ""
        if previous_page and page.SIGNATURE not in previous_page:
            raise ValueError(f"{page_path} was not written by this command. Pass another --out.")
        text = page.render_page(record_by_name, previous_page)
        records.write_records(records_path, record_by_name)
        with storage.write_atomically(page_path) as file:
            file.write(text.encode())
