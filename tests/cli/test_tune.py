"""`migraph tune`."""

import json
import shutil
import sys

import numpy as np
import pytest

from migraph.cli import tune
from migraph.runner import search
from migraph.runner.search import study
from tests.cli.commands import run_and_read_result

SMALL_CONFIG = (
    "--config chains_mlp --data.length 10 --training.epochs 4 --model.hidden 4 --splits 3"
)


def run_tune(output_directory, trial_count, *overrides):
    """Run a search of `SMALL_CONFIG`, and return the contents of the config file that it wrote."""
    flags = ["--trials", str(trial_count), "--out", str(output_directory)]
    tune.main([*SMALL_CONFIG.split(), *flags, *overrides])
    return json.loads(find_config_path(output_directory).read_text())


def find_config_path(output_directory):
    (path,) = output_directory.glob("*.json")
    return path


def read_trial_lines(capsys):
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith("trial")]


@pytest.mark.slow
def test_resumed_search_equals_uninterrupted_search_and_its_config_runs(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(study, "STARTUP_TRIAL_COUNT", 2)
    overrides = "--model.dropout", "0.25"
    expected = run_tune(tmp_path / "uninterrupted", 3, *overrides)
    expected_lines = read_trial_lines(capsys)
    resumed_directory = tmp_path / "resumed search? 100%"
    run_tune(resumed_directory, 1, *overrides)
    assert run_tune(resumed_directory, 3, *overrides) == expected
    lines = read_trial_lines(capsys)
    assert lines == expected_lines
    assert len(lines) == 3
    assert "--training.learning_rate 0.03" in lines[0]  # The first trial is the preset.
    assert expected["config"]["model"]["dropout"] == 0.25
    assert not any("--model.dropout" in line for line in lines)

    config_path = str(find_config_path(resumed_directory))
    result = run_and_read_result(tmp_path / "run", "--config", config_path, "--splits", "3")
    curves = [entry["curves"]["val_score"] for entry in result["runs"]]
    assert np.mean(curves) == pytest.approx(expected["search"]["score"])


@pytest.mark.slow
def test_search_prunes_trials_and_resumes_after_a_kill(tmp_path, capsys, monkeypatch):
    uninterrupted_directory = tmp_path / "uninterrupted"
    killed_directory = tmp_path / "killed ?%20"
    call_count = 0

    def compute_fake_score(experiment, run_index):
        nonlocal call_count
        call_count += 1
        if call_count == 15:  # A copy made during a trial has the state that a kill leaves.
            shutil.copytree(uninterrupted_directory, killed_directory)
        first_run_offset = 0.2 if run_index == 0 else 0.0
        return first_run_offset + 0.5 - abs(experiment.model.dropout - 0.2) / 4

    monkeypatch.setattr(study, "compute_validation_score", compute_fake_score)
    expected = run_tune(uninterrupted_directory, 14)
    expected_lines = capsys.readouterr().out.splitlines()
    assert any("below the median after run 2" in line for line in expected_lines)
    assert expected["config"]["model"]["dropout"] == 0.2
    assert run_tune(killed_directory, 14) == expected
    resumed_lines = capsys.readouterr().out.splitlines()
    assert 3 < len(resumed_lines) < len(expected_lines)
    assert resumed_lines[:-1] == expected_lines[-len(resumed_lines) : -1]

    next(uninterrupted_directory.glob("*.db")).write_text("not a database")
    with pytest.raises(SystemExit, match="Cannot use the search database"):
        run_tune(uninterrupted_directory, 14)


@pytest.mark.slow
def test_search_exits_with_an_error_if_all_trials_fail(tmp_path):
    arguments = "--model.solver picard --model.max_steps 1 --trials 1 --data.length 10"
    with pytest.raises(SystemExit, match="All 1 trials failed"):
        tune.main([*arguments.split(), "--out", str(tmp_path)])


def test_search_without_optuna_exits_with_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.delitem(sys.modules, study.__name__)
    monkeypatch.delattr(search, "study")
    with pytest.raises(SystemExit, match=r"requires optuna\. Run pip install"):
        run_tune(tmp_path, 1)
