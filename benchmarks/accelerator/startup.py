"""Measure the time from process start to the first result, with cold and with warm caches."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.common import cases, measure

SOLVE_SCRIPT = """
from functools import partial
import jax
from benchmarks.common import cases, device_checks, measure
graph = cases.load_graph("small")
arrays = cases.make_weight("small", "easy", 64), *cases.make_node_matrices(graph, 64)
arguments = jax.device_put((cases.build_operator("small", graph), *arrays))
solve = jax.jit(partial(device_checks.solve_with_gradients, device_checks.TOL))
print(measure.time_call(partial(solve, *arguments))[1])
"""


def measure_startup() -> dict[str, list[float]]:
    """Return the cold and warm start times of a solve, and of `cora_mignn` if Cora is on disk."""
    seconds = {"first solve and gradient, 10,000 nodes": _run_twice(_time_first_solve)}
    if cases.load_graph("cora"):
        seconds["cora_mignn, from the command to ten splits"] = _run_twice(_time_cora_mignn)
    measure.print_header("In a new process, compiling included, in s", "work", "cold", "warm")
    for name, (cold, warm) in seconds.items():
        measure.print_row(name, f"{cold:.1f}", f"{warm:.1f}")
    return seconds


def _run_twice(time_process: Callable[[dict[str, str], Path], float]) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        variables = "JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR", "CUDA_CACHE_PATH", "TRITON_HOME"
        environment = os.environ | {name: str(Path(directory, name)) for name in variables}
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        return [time_process(environment, Path(directory, run)) for run in ("cold", "warm")]


def _time_first_solve(environment: dict[str, str], output_directory: Path) -> float:
    return float(subprocess.check_output([sys.executable, "-c", SOLVE_SCRIPT], env=environment))


def _time_cora_mignn(environment: dict[str, str], output_directory: Path) -> float:
    command = [sys.executable, "-m", "experiments.run", "--config", "cora_mignn"]
    command += ["--out", str(output_directory)]
    return measure.time_call(lambda: subprocess.check_output(command, env=environment))[1]
