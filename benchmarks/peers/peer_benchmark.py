"""python -m benchmarks.peers: compare migraph with PyTorch and jraph, on one device, in one run."""

import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from jraph import GraphsTuple

from benchmarks.common import cases, measure
from benchmarks.common.hardware_limits import HardwareLimits, measure_hardware_limits
from benchmarks.peers import peer_tables
from benchmarks.peers.peer_tables import Case

SUITE: tuple[cases.GraphName, ...] = (
    *("cora", "chameleon", "photo", "computers", "pubmed", "physics"),
    *("nci1", "chains", "arxiv", "million"),
)

Weight = Literal["easy", "trained", "near+I", "near-I"]


def main(
    graphs: tuple[cases.GraphName, ...] = ("cora",),
    suite: bool = False,
    only: Literal["solves", "steps"] | None = None,
    widths: tuple[int, ...] = (16, 40, 64, 100),
    weights: tuple[Weight, ...] = ("easy", "trained", "near+I"),
    tol: float = 1e-4,
    largest: float = 6.4e7,
    seconds: float = 0.5,
    resume: bool = False,
    out: Path = Path("runs/benchmarks/peers.json"),
) -> None:
    """Time a solve with its gradient, and a training step, and check that the results are correct.

    Args:
        graphs: the graphs to run.
        suite: run all the graphs.
        only: one half of the benchmark.
        widths: the widths of the hidden state.
        weights: the kinds of W for the solves.
        tol: the tolerance of the solves. Training uses its model's 1e-3.
        largest: leave out cases with more nodes × width than this, or a quarter of it for a
            nearly singular W.
        seconds: about how long to spend on each implementation in each case.
        resume: keep the cases that `out` holds, and add the others.
        out: the JSON file for the results, which is written after each case.
    """
    if not all(map(find_spec, ("torch", "torch_geometric", "torchdeq"))):
        sys.exit('The peers are not installed: pip install -e ".[peers]"')
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    from benchmarks.peers import peer_training, torch_device

    torch_device.match_jax_precision()
    record = _read_record(out, tol) if resume and out.exists() else _create_record(tol)
    limits = HardwareLimits(**record["limits"])
    rows = record["cases"]
    completed_keys = {(row["table"], row["graph"], row["width"], row["detail"]) for row in rows}

    for name, graph in cases.load_graphs(SUITE if suite else graphs):
        max_width = largest / graph.n_node.sum()
        solves = _list_solve_cases(name, graph, widths, max_width, weights, tol, limits)
        steps = peer_training.list_cases(name, graph, [x for x in widths if x <= max_width])
        selected_cases = {"solves": solves, "steps": steps, None: chain(solves, steps)}[only]
        for table, width, detail, run, _ in selected_cases:
            if (table, name, width, detail) not in completed_keys:
                row = {"table": table, "graph": name, "width": width, "detail": detail}
                measurements, elapsed_seconds = measure.time_call(partial(run, seconds))
                rows.append(row | measurements)
                measure.save_results(out, record)
                print(
                    f"done in {elapsed_seconds:.0f} s: {peer_tables.format_title(row)}",
                    file=sys.stderr,
                )
        torch_device.release_memory()

    print(f"{measure.get_device_name()}: {limits}")
    peer_tables.print_tables(rows)
    if failures := peer_tables.list_failed_checks(rows):
        sys.exit("\n".join(failures))


def _list_solve_cases(
    name: cases.GraphName,
    graph: GraphsTuple,
    widths: Sequence[int],
    max_width: float,
    weights: Sequence[Weight],
    tol: float,
    limits: HardwareLimits,
) -> Iterator[Case]:
    from benchmarks.peers.peer_solves import SolveBenchmark

    solves = SolveBenchmark(name, graph, tol)
    for kind in weights:
        for width in widths:
            if width <= max_width / (4 if kind.startswith("near") else 1):
                run = partial(solves.compare_peers, kind, width, limits)
                yield Case("solves", width, kind, run, partial(solves.compile_solve, width))


def _create_record(tol: float) -> dict[str, Any]:
    versions = {name: version(name) for name in ("torch", "torch-geometric", "torchdeq")}
    return {
        "tol": tol,
        "peer_versions": versions,
        "limits": measure_hardware_limits()._asdict(),
        "cases": [],
    }


def _read_record(out: Path, tol: float) -> dict[str, Any]:
    record = json.loads(out.read_text())
    if (record.get("tol"), record.get("hardware")) != (tol, measure.get_device_name()):
        raise ValueError(f"{out} was measured with another tolerance or machine. Pass a new --out.")
    return record
