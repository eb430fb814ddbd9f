"""The output directory of a run."""

import pytest

from migraph.runner import store
from migraph.runner.configs import registry
from migraph.utils import storage

USER_FILES = {
    ".download.partial",
    ".notes.txt.0123abcd.partial",
    ".model.npz.backup.partial",
    "checkpoint-best.npz",
    "checkpoints.npz",
}


@pytest.fixture
def result():
    config = store.serialize_experiment(
        registry.build_config(registry.parse_config_name("chains_mignn"))
    )
    metadata = {"config": config, "data_fingerprint": "0", "device": {"count": 1}}
    return {"format": storage.FORMAT_VERSION, "name": "chains_mignn", "runs": [], **metadata}


def test_resume_deletes_only_its_own_partial_files_and_checkpoints(tmp_path, result):
    store.write_json(tmp_path / store.RESULT_FILENAME, result)
    for name in *USER_FILES, "checkpoint-12.npz":
        (tmp_path / name).touch()
    for name in "model-2.npz", "checkpoint-1.npz", "predictions.csv":
        with storage.write_atomically(tmp_path / "scratch" / name):
            (partial_path,) = (tmp_path / "scratch").glob(".*.partial")
            (tmp_path / partial_path.name).touch()  # A kill during the write leaves this file.
    with store.lock_output_directory(tmp_path, result, resume=True):
        store.remove_checkpoints(tmp_path)
    remaining_names = {path.name for path in tmp_path.iterdir()} - {".lock", "scratch"}
    assert remaining_names == USER_FILES | {store.RESULT_FILENAME}


def test_resume_without_a_matching_run_logs_a_warning(tmp_path, monkeypatch, caplog, result):
    monkeypatch.chdir(tmp_path)
    output_directory = store.select_output_directory(None, result, resume=True)
    assert output_directory.parent == store.RUNS_DIRECTORY
    assert "Starting a new run" in caplog.text
