"""python -m benchmarks.pipeline: time the pipeline stages, and measure time and memory scaling."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import tyro

import migraph as mg
from benchmarks.common import cases, measure
from migraph.io.graph_reader import read_attributed_graph
from migraph.io.options import Options
from migraph.preprocessing.node_preprocessor import fit_node_preprocessor


def main(
    graphs: tuple[cases.GraphName, ...] = ("cora", "pubmed", "physics", "arxiv"),
    nodes: int = 1_000_000,
    scaling_nodes: int = 2_500_000,
    out: Path = Path("runs/benchmarks/pipeline.json"),
) -> None:
    """Time each pipeline stage and the command line, and measure the scaling of a solve.

    Args:
        graphs: on which to time the stages.
        nodes: the node count of the generated graph and tables, with ten edges per node.
        scaling_nodes: the node count of the larger graph. A tenth should exceed the cache.
        out: the JSON file for the results.
    """
    print(measure.get_device_name())
    # First, as a child's peak memory starts from that of its parent.
    measurements: dict[str, Any] = {
        "training_bytes": _measure_training_memory(nodes),
        "command_seconds": _time_command_line(),
    }
    measurements["table_seconds"] = {
        kind: _time_tables(nodes, kind) for kind in ("integer", "text")
    }
    stages = {name: _time_stages(name, graph) for name, graph in cases.load_graphs(graphs)}
    if stages:
        measure.print_header("Stages at width 64, in ms", "graph", *next(iter(stages.values())))
    for name, times in stages.items():
        measure.print_row(name, *map(measure.format_milliseconds, times.values()))
    measure.save_results(
        out, measurements | {"stages": stages, "scaling": _measure_scaling(scaling_nodes)}
    )


def _time_stages(name: cases.GraphName, graph: Any) -> dict[str, float]:
    h, _ = cases.make_node_matrices(graph, 64)
    graph = mg.to_undirected(graph)
    M = mg.smoothness.eigenspace(graph)
    calls: dict[str, Callable] = {
        "load": partial(cases.load_graph, name),
        "operator": partial(mg.operators.normalized_adjacency, graph),
        "eigenspace": partial(mg.smoothness.eigenspace, graph),
    }
    for function in (
        mg.smoothness.distance,
        mg.smoothness.dirichlet_energy,
        mg.smoothness.normalized,
    ):
        calls[function.__name__] = measure.compile_call(function, M, h).call
    calls["second_eigenvalue"] = measure.compile_call(mg.smoothness.second_eigenvalue, M).call
    return measure.time_interleaved_calls(calls, 0.3).seconds


def _measure_scaling(nodes: int) -> list[dict[str, float]]:
    """Measure pass time and memory at two sizes. Picard with tol=0 runs exactly `steps` passes."""

    def solve(steps: int, G: Any, W: jax.Array, B: jax.Array) -> jax.Array:
        return mg.solve(
            G, W, B, solver=mg.solvers.Picard(), tol=0, max_steps=steps, strict=False
        ).value

    def compute_gradient(steps: int, G: Any, W: jax.Array, B: jax.Array) -> Any:
        return jax.grad(lambda W, B: mg.solve(G, W, B, max_steps=steps).value.sum(), (0, 1))(W, B)

    columns = "nodes", "entries of G", "ms a pass", "MB at 10 steps", "MB at 1,000 steps"
    measure.print_header(
        "Scaling at width 64; memory is that of a solve with its gradient", *columns
    )
    rows = []
    for size in nodes // 10, nodes:
        graph = cases.generate_graph(size, 10 * size)
        G: Any = mg.operators.normalized_adjacency(graph)
        arguments = (
            G,
            cases.make_weight("million", "easy", 64),
            cases.make_node_matrices(graph, 64)[0],
        )
        calls = {str(n): measure.compile_call(partial(solve, n), *arguments).call for n in (4, 10)}
        times, _ = measure.time_interleaved_calls(calls, 2 * size / 1e6)
        bytes_at_10, bytes_at_1000 = (
            measure.compile_call(partial(compute_gradient, n), *arguments).peak_byte_count
            for n in (10, 1000)
        )
        entries = G.matrix.by_row.values.size
        pass_seconds = (times["10"] - times["4"]) / 6
        measure.print_row(
            f"{size:,}",
            f"{entries:,}",
            measure.format_milliseconds(pass_seconds),
            bytes_at_10 // 10**6,
            bytes_at_1000 // 10**6,
        )
        rows.append(
            {
                "nodes": size,
                "pass_seconds": pass_seconds,
                "bytes_at_10": bytes_at_10,
                "bytes_at_1000": bytes_at_1000,
            }
        )
    return rows


def _time_tables(nodes: int, kind: str) -> dict[str, float]:
    """Time reading, validating and joining two CSV files, against `pandas.read_csv` alone."""
    rng = np.random.default_rng(0)
    ids = pd.Series(rng.permutation(nodes))
    ids = "user-" + ids.astype("str") if kind == "text" else ids
    table = pd.DataFrame(rng.normal(size=(nodes, 8)).round(4)).add_prefix("x")
    table.insert(0, "id", ids)
    table["label"] = rng.choice(["a", "b", "c"], nodes)
    endpoints = {
        end: ids.array[rng.integers(nodes, size=10 * nodes)] for end in ("source", "target")
    }
    options = Options(label=("label",))
    with tempfile.TemporaryDirectory() as directory:
        files = Path(directory, "edges.csv"), Path(directory, "nodes.csv")
        for frame, file in zip((pd.DataFrame(endpoints), table), files, strict=True):
            frame.to_csv(file, index=False)
        calls: dict[str, Callable] = {
            "pandas": lambda: len([pd.read_csv(file) for file in files]),
            "read": lambda: read_attributed_graph(*files, options).id_column,
            "prepared": lambda: fit_node_preprocessor(
                read_attributed_graph(*files, options), options
            )[2],
        }
        times, _ = measure.time_interleaved_calls(calls, 10 * nodes / 1e6)
    report = "pandas {pandas:.1f} s, read and checked {read:.1f} s, ready to train {prepared:.1f} s"
    print(f"Tables of {nodes:,} nodes, with {kind} ids: {report.format(**times)}", flush=True)
    return times


def train_briefly(nodes: int) -> None:
    graph = cases.generate_graph(nodes, 10 * nodes)
    graph = graph._replace(nodes=cases.make_node_matrices(graph, 64)[0].copy())
    split = mg.datasets.random_split(nodes, 0.5, 0.25)
    data = mg.datasets.Dataset("generated", graph, graph.nodes[:, :7].argmax(1), (split,))
    mg.training.fit(mg.nn.MIGNN(hidden=64), data, settings=mg.training.Settings(epochs=2))


def _measure_training_memory(nodes: int) -> int:
    script = f"from benchmarks.pipeline import train_briefly; train_briefly({nodes})"
    subprocess.run([sys.executable, "-c", script], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    print(f"Peak memory of a process that trains MIGNN on {nodes:,} nodes: {peak / 1e9:.2f} GB")
    return peak


def _time_command_line() -> dict[str, float]:
    times = {}
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": str(Path(directory, "cache")),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        for cache in "cold", "warm":
            command = [
                sys.executable,
                "-m",
                "experiments.run",
                "--out",
                str(Path(directory, cache)),
            ]
            run = partial(subprocess.run, command, check=True, env=environment, capture_output=True)
            times[cache] = measure.time_call(run)[1]
    print("python -m experiments.run: {cold:.1f} s, and {warm:.1f} s once cached".format(**times))
    return times


if __name__ == "__main__":
    tyro.cli(main)
