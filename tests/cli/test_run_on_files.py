"""`migraph run` on a user's files, and resuming it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest

import migraph as mg
from experiments.paper import records
from migraph.cli import predict, run
from tests.cli.commands import read_result, run_and_read_result
from tests.helpers.communities import make_communities

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


@pytest.fixture
def csv_arguments(tmp_path):
    """The flags of a run on edges.csv and nodes.csv, which are written to `tmp_path`."""
    edges, nodes = make_communities(prefix="@")
    nodes.loc[::5, "topic"] = ""
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    return [
        *("--config", "csv_mignn"),
        *("--data.edges", str(tmp_path / "edges.csv")),
        *("--data.nodes", str(tmp_path / "nodes.csv")),
        *("--data.label", "topic"),
        *("--model.hidden", "8"),
    ]


def test_run_and_predict_write_the_same_accurate_predictions(csv_arguments, tmp_path, capsys):
    run_directory = tmp_path / "run"
    assert run_and_read_result(run_directory, *csv_arguments)["test_mean"] > 0.85
    assert "30 nodes have no label" in capsys.readouterr().out
    output_path = tmp_path / "p.csv"
    paths = run_directory, tmp_path / "edges.csv", tmp_path / "nodes.csv", output_path
    predict.main(*paths)
    assert output_path.read_bytes() == (run_directory / "predictions.csv").read_bytes()
    predictions = pd.read_csv(output_path)
    _, nodes = make_communities(prefix="@")
    assert predictions.id.tolist() == ("'" + nodes.id).tolist()
    assert (predictions.prediction == nodes.topic.replace("=art", "'=art"))[::5].mean() > 0.85
    with pytest.raises(FileExistsError):
        predict.main(*paths)


def test_resume_rejects_changed_inputs_a_locked_directory_and_a_corrupt_result(
    csv_arguments, tmp_path
):
    output_directory = tmp_path / "run"
    two_epoch_arguments = [*csv_arguments, "--training.epochs", "2"]
    expected = run_and_read_result(output_directory, *two_epoch_arguments)
    assert run_and_read_result(output_directory, *two_epoch_arguments, "--resume") == expected
    with pytest.raises(SystemExit, match="config differs in training"):
        run_and_read_result(output_directory, *csv_arguments, "--resume")
    lock = filelock.FileLock(output_directory / ".lock")
    with lock, pytest.raises(SystemExit, match="Another run"):
        run_and_read_result(output_directory, *two_epoch_arguments, "--resume")
    (tmp_path / "edges.csv").write_text("@1,@2\n")
    with pytest.raises(SystemExit, match="data has changed"):
        run.main(["--resume", str(output_directory)])
    (output_directory / "result.json").write_text("{")
    with pytest.raises(SystemExit, match=r"result\.json is damaged"):
        run.main(["--resume", str(output_directory)])


def test_run_without_out_creates_a_directory_unless_it_resumes(
    csv_arguments, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for resume_flags in [], [], ["--resume"]:
        run.main([*csv_arguments, "--training.epochs", "2", *resume_flags])
    assert len(list((tmp_path / "runs").iterdir())) == 2


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_run_killed_at_random_times_resumes_to_the_same_outputs(csv_arguments, tmp_path, rng):
    command = [sys.executable, "-m", "tests.cli.frequent_checkpoints", *csv_arguments, "--resume"]
    command += ["--training.epochs", "150", "--training.patience", "150", "--seeds", "3"]

    def start_process(output_directory):
        arguments = [*command, "--out", str(output_directory)]
        return subprocess.Popen(arguments, cwd=ROOT, stdout=subprocess.DEVNULL)

    def get_result_mtime(output_directory):
        path = output_directory / "result.json"
        return path.stat().st_mtime_ns if path.exists() else None

    def read_outputs(output_directory):
        model_paths = sorted(output_directory.glob("model*.npz"))
        return {
            "curves": [entry["curves"] for entry in read_result(output_directory)["runs"]],
            "models": [dict(np.load(path)) for path in model_paths],
            "predictions": (output_directory / "predictions.csv").read_text(),
        }

    uninterrupted = tmp_path / "uninterrupted"
    interrupted = tmp_path / "interrupted"
    assert start_process(uninterrupted).wait() == 0
    run_seconds = read_result(uninterrupted)["runs"][-1]["seconds"]
    for signal_number in signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGKILL:
        previous_mtime = get_result_mtime(interrupted)
        process = start_process(interrupted)
        while process.poll() is None and (
            get_result_mtime(interrupted) == previous_mtime
            or not any(interrupted.glob("checkpoint*"))
        ):
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 2) * run_seconds)
        process.send_signal(signal_number)
        process.wait()
    assert start_process(interrupted).wait() == 0
    np.testing.assert_equal(read_outputs(interrupted), read_outputs(uninterrupted))


def test_cora_as_csv_with_shuffled_string_ids_reaches_the_recorded_score(real_data, tmp_path, rng):
    data = mg.datasets.load("cora", real_data, split="geom-gcn")
    ids = np.array([f"paper {index:05}" for index in rng.permutation(2708)])
    features = pd.DataFrame(data.graph.nodes.to_scipy().toarray().astype(int)).add_prefix("word")
    subset_names = np.full(2708, "", object)
    for subset_name, indices in data.splits[0]._asdict().items():
        subset_names[indices] = subset_name
    nodes = pd.DataFrame({"id": ids, "topic": data.labels, "split": subset_names})
    nodes = pd.concat([nodes, features], axis=1)
    nodes.sample(frac=1, random_state=0).to_csv(tmp_path / "nodes.csv", index=False)
    edges = pd.DataFrame({"citing": ids[data.graph.senders], "cited": ids[data.graph.receivers]})
    edges.to_csv(tmp_path / "edges.csv", index=False)
    arguments = (
        f"--data.edges {tmp_path}/edges.csv --data.nodes {tmp_path}/nodes.csv --data.label topic"
    )
    result = run_and_read_result(tmp_path / "run", "--config", "csv_mignn", *arguments.split())
    record = records.read_records(ROOT / "docs" / "results.json")["cora_mignn"]
    assert result["test_mean"] > record["test"][0] - 0.01
