"""Distributed runs with two processes on the loopback interface."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cli.commands import read_result

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="JAX's CPU collectives need Linux"),
]


@contextmanager
def start_two_processes(tmp_path, module, *arguments):
    """Run `module` in the working directories `tmp_path`/0 and `tmp_path`/1, as on two hosts."""
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        _, free_port = probe_socket.getsockname()
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "JAX_PLATFORMS": "cpu",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    cluster_flags = ["--coordinator", f"127.0.0.1:{free_port}", "--processes", "2"]
    processes = []
    for process_id in "0", "1":
        (tmp_path / process_id).mkdir(exist_ok=True)
        processes.append(
            subprocess.Popen(
                [sys.executable, "-m", module, *arguments, *cluster_flags, "--process", process_id],
                cwd=tmp_path / process_id,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def wait_for_success(processes):
    """Assert that both processes exit with status 0, and return their outputs."""
    outputs = [process.communicate(timeout=240)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    return outputs


def test_values_and_gradients_match_one_device(tmp_path):
    with start_two_processes(tmp_path, "tests.sharding.agreement", "--devices", "4") as processes:
        assert all("agreed on 2 processes" in output for output in wait_for_success(processes))


def test_run_fails_when_a_process_is_killed_and_then_resumes(tmp_path):
    command = "experiments.run --data.length 6 --data.directed False --training.epochs 24"
    command = [*command.split(), "--model.tol", "1e-2", "--resume", "--out"]
    with start_two_processes(tmp_path, *command, "interrupted") as (coordinator, worker):
        while coordinator.poll() is None and not any(tmp_path.glob("0/interrupted/checkpoint*")):
            time.sleep(0.005)
        worker.kill()
        assert coordinator.wait(timeout=90) != 0
    assert read_result(tmp_path / "0" / "interrupted")["runs"] == []

    runs = []
    for output_directory in "interrupted", "uninterrupted":
        with start_two_processes(tmp_path, *command, output_directory) as processes:
            wait_for_success(processes)
        runs += read_result(tmp_path / "0" / output_directory)["runs"]
    resumed_run, uninterrupted_run = runs
    assert resumed_run["curves"] == uninterrupted_run["curves"]
    assert resumed_run["test"] == 1
    assert not list((tmp_path / "1").iterdir())


def test_workers_wait_for_a_write_that_exceeds_the_heartbeat_timeout(tmp_path):
    command = "tests.sharding.slow_writer --data.length 6 --training.epochs 2 --out run"
    with start_two_processes(tmp_path, *command.split()) as processes:
        wait_for_success(processes)
    assert read_result(tmp_path / "0" / "run")["test_mean"] is not None
