import json
from dataclasses import replace
from pathlib import Path

import pytest

import migraph
from experiments.paper import page, records, reproduce
from migraph.runner import store
from migraph.runner.configs import registry
from migraph.runner.configs.registry import ConfigName
from tests.cli.commands import run_and_read_result

DOCS = Path(__file__).parents[2] / "docs"


def build_record(config_name, **fields):
    config = store.serialize_experiment(
        registry.build_config(registry.parse_config_name(config_name))
    )
    environment = {"migraph": migraph.__version__, "jax": "1", "device": "cpu"}
    return environment | {"test_selected": {}, "config": config} | fields


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_config_runs_again_only_if_it_has_changed(real_data, tmp_path, monkeypatch):
    name = ConfigName("texas", "gcn")
    preset = registry.build_untuned_config(name)
    run_config = reproduce._run_config
    executed_names = []

    def record_and_run_config(name, run_count):
        executed_names.append(name)
        return run_config(name, run_count)

    monkeypatch.setattr(reproduce, "_run_config", record_and_run_config)
    monkeypatch.setattr(registry, "TUNED_DIRECTORY", tmp_path)
    for epochs in 3, 2, 2:
        config = store.serialize_experiment(
            replace(preset, training=replace(preset.training, epochs=epochs))
        )
        store.write_json(
            registry.get_tuned_path(name), {"format": 1, "name": str(name), "config": config}
        )
        reproduce.main(("web",), ("texas",), ("gcn",), Path("out"))
    assert executed_names == [name, name]
    result_paths = reproduce.WORK_DIRECTORY.glob("*/result.json")
    results = [json.loads(path.read_text()) for path in result_paths]
    (result,) = (result for result in results if result["config"]["training"]["epochs"] == 2)
    expected_cell = f"{100 * result['test_mean']:.1f} ± {100 * result['test_std']:.1f}† (52.2)"
    assert expected_cell in Path("out/results.md").read_text("utf-8")


def test_missing_datasets_and_locked_directories_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("MIGRAPH_DATA", str(tmp_path / "missing"))
    with pytest.raises(SystemExit, match=r"No score for arxiv: .* has no files"):
        reproduce.main(("depth",), ("arxiv",))

    def raise_locked_error(name, run_count):
        raise store.DirectoryLockedError

    monkeypatch.setattr(reproduce, "_run_config", raise_locked_error)
    reproduce.main(("web",), ("texas",))
    assert records.read_records(reproduce.WORK_DIRECTORY / "results.json") == {}


def test_failed_config_is_reported_and_retried(monkeypatch):
    executed_models = []

    def run_failing_config(name, run_count):
        executed_models.append(name.model)
        if name.model == "gcn":
            raise ValueError("missing package")
        return build_record(str(name), failure="diverged")

    monkeypatch.setattr(reproduce, "_run_config", run_failing_config)
    for _ in range(2):
        with pytest.raises(SystemExit, match=r"texas_gcn: missing.*\n.*texas_gcnii: diverged"):
            reproduce.main(("web",), ("texas",), ("gcn", "gcnii"))
    assert executed_models == ["gcn", "gcnii"] * 2


def test_config_runs_again_for_more_splits_or_another_version(monkeypatch):
    run_counts = []

    def run_config_stub(name, run_count):
        run_counts.append(run_count)
        config = store.serialize_experiment(replace(registry.build_config(name), splits=run_count))
        return build_record(str(name), test=[0.5], config=config)

    monkeypatch.setattr(reproduce, "_run_config", run_config_stub)
    for splits in 2, 1, 2, 3, None, 3, None:
        reproduce.main(("web",), ("texas",), ("gcn",), splits=splits)
    monkeypatch.setattr(migraph, "__version__", "99")
    reproduce.main(("web",), ("texas",), ("gcn",), splits=1)
    assert run_counts == [2, 3, None, 1]


def test_record_is_not_replaced_by_fewer_runs_or_by_a_failure(monkeypatch):
    path = reproduce.WORK_DIRECTORY / "results.json"
    stored_records = {"texas_gcn": build_record("texas_gcn", test=[0.5] * 10, migraph="0.1.0")}

    def reproduce_with_stub(splits, **record_fields):
        def run_config_stub(name, run_count):
            records.write_records(path, stored_records)  # Simulates a concurrent process.
            return build_record("texas_gcn", **record_fields)

        monkeypatch.setattr(reproduce, "_run_config", run_config_stub)
        reproduce.main(("web",), ("texas",), ("gcn",), splits=splits)

    for _ in range(2):  # The record appears during the first call, and exists before the second.
        reproduce_with_stub(1, test=[0.9])
        assert records.read_records(path) == stored_records
    with pytest.raises(SystemExit, match="diverged"):
        reproduce_with_stub(None, failure="diverged")
    assert records.read_records(path) == stored_records
    reproduce_with_stub(None, test=[0.6] * 10)
    assert records.read_records(path)["texas_gcn"]["test"] == [0.6] * 10


def test_invalid_arguments_and_files_raise_without_overwriting():
    Path("results.md").write_text("# Results\n\nUser text.")
    for arguments, message in [
        ({"data": ("Texas",)}, "Invalid --data 'Texas'"),
        ({"table": ("web",), "data": ("cora",)}, "No config in --table web"),
        ({"out": Path()}, "not written by this command"),
    ]:
        with pytest.raises(ValueError, match=message):
            reproduce.main(**arguments)
    assert Path("results.md").read_text().endswith("User text.")
    Path("results.json").write_text('{"format": 1, "cells": {"texas_gcn": {}}}')
    with pytest.raises(ValueError, match="is damaged"):
        reproduce.main(out=Path())


def test_page_marks_low_scores_and_failures_and_preserves_the_findings():
    record_by_name = {
        # The mean is 51.5, and the standard error is 1.5.
        "cornell_gcn": build_record("cornell_gcn", test=[0.50, 0.53]),
        "texas_gcn": build_record("texas_gcn", test=[0.49, 0.51], migraph="0.1.0"),
        "wisconsin_gcn": build_record("wisconsin_gcn", failure="Run 1: diverged."),
        "chameleon_gcn": build_record("texas_gcn", test=[0.9]),  # The config of another experiment.
    }
    text = page.render_page(record_by_name, "old tables\n\n## Findings\n\nPreserved.\n")
    row = "| `gcn` | 51.5 ± 1.5 (52.7) | 50.0 ± 1.0° (52.2) ▼ | failed (45.9) | 90.0ᵃ (28.2) |"
    assert "- ᵃ `--data.name texas`" in text
    assert f"{row} 2, 2, 0, 1 |" in text
    assert "`wisconsin_gcn` failed. Run 1: diverged." in text
    assert text.endswith("\n\n## Findings\n\nPreserved.\n")
    assert "old tables" not in text


def test_results_page_equals_the_rendering_of_the_records():
    """Detect a stale page, and a change to a preset that has a recorded score.

    To update the page, run `python -m experiments.reproduce --no-train --out docs`.
    """
    page_text = (DOCS / "results.md").read_text("utf-8")
    generated_text, heading, _ = page_text.partition(f"\n{page.FINDINGS_HEADING}\n")
    assert heading
    # The renderer does not receive the page, so it cannot copy any of the expected text.
    rendered_text = page.render_page(records.read_records(DOCS / "results.json"))
    assert rendered_text.splitlines() == generated_text.splitlines()


@pytest.mark.slow
def test_named_config_reproduces_its_recorded_score(real_data, tmp_path):
    record = records.read_records(DOCS / "results.json")["cora_mignn"]
    assert not records.find_overrides(record, ConfigName("cora", "mignn"))
    result = run_and_read_result(tmp_path, "--config", "cora_mignn", "--splits", "1")
    # Rounding differs between machines, which can change the selected epoch.
    assert result["test_mean"] == pytest.approx(record["test"][0], abs=0.015)
