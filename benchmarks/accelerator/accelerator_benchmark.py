"""python -m benchmarks.accelerator: check and time the device that JAX finds, in one report."""

import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import Any, Literal

import jax

from benchmarks.accelerator.launch_modes import compare_launch_modes
from benchmarks.accelerator.products import compare_products
from benchmarks.accelerator.startup import measure_startup
from benchmarks.common import cases, device_checks, measure
from benchmarks.common.cases import Problem
from benchmarks.common.hardware_limits import (
    FRACTION_COLUMNS,
    HardwareLimits,
    format_fractions,
    measure_hardware_limits,
)
from benchmarks.peers import peer_tables

Section = Literal["checks", "products", "passes", "solves", "training", "startup"]

WEIGHTS: tuple[cases.WeightKind, ...] = "easy", "near+I"
DEFAULT_WIDTH = 64
ACCELERATOR_WIDTHS: dict[cases.GraphName, tuple[int, ...]] = {
    "cora": (16, 64),
    "nci1": (64,),
    "photo": (64,),
    "pubmed": (64,),
    "physics": (16, 64, 256),
    "arxiv": (16, 64, 256),
    "million": (64,),
}


def main(
    graphs: tuple[cases.GraphName, ...] = (),
    widths: tuple[int, ...] = (),
    seconds: float = 0.3,
    out: Path = Path("runs/benchmarks/accelerator.md"),
    only: tuple[Section, ...] = (),
) -> None:
    """Check the device against float64, and time it against PyTorch. Nothing is downloaded.

    Args:
        graphs: the graphs to time on. By default, on an accelerator, the real graphs that are under
            MIGRAPH_DATA and a generated one of a million nodes; on a CPU, one of 10,000.
        widths: the widths of the hidden state. By default 64, and for some graphs also 16 and 256.
        seconds: about how long to spend on each timing.
        out: where to write the report. The measurements go to a JSON file of the same name.
        only: the sections to run, by default all.
    """
    names = graphs or (("small",) if jax.default_backend() == "cpu" else tuple(ACCELERATOR_WIDTHS))
    problems = [
        Problem(name, graph, width)
        for name, graph in cases.load_graphs(names)
        for width in widths or ACCELERATOR_WIDTHS.get(name, (DEFAULT_WIDTH,))
    ]
    limits, report = measure_hardware_limits(), StringIO()
    sections: dict[str, Callable] = {
        "checks": _run_checks,
        "products": partial(compare_products, problems, limits, seconds),
        "passes": partial(compare_launch_modes, problems, seconds),
        "solves": partial(_compare_solves, problems, limits, seconds),
        "training": partial(_compare_training, problems, seconds),
        "startup": measure_startup,
    }
    record: dict[str, Any] = {"limits": limits._asdict()}
    report.write(
        f"# {measure.get_device_name()}, JAX {jax.__version__}\n\nMeasured peak: {limits}.\n"
    )
    printed_length = 0
    for name in only or sections:
        with redirect_stdout(report):
            record[name] = sections[name]()
        measure.save_results(out.with_suffix(".json"), record)
        out.write_text(report.getvalue(), "utf-8")
        printed_length += sys.stdout.write(report.getvalue()[printed_length:])
    print(f"\nThe report is {out}")
    failures = [f"Failed: {name}" for name, x in record.get("checks", {}).items() if not x <= 1]
    failures += peer_tables.list_failed_checks(
        record.get("solves", []) + record.get("training", [])
    )
    if failures:
        sys.exit("\n".join(failures))


def _run_checks() -> dict[str, float]:
    groups = measure.map_in_threads(lambda run_group: list(run_group()), device_checks.ALL_CHECKS)
    errors = dict(check for group in groups for check in group)
    measure.print_header("Checks against float64", "check", "error over its bound", "verdict")
    for name, error in errors.items():
        measure.print_row(name, f"{error:.2g}", "passed" if error <= 1 else "**FAILED**")
    return errors


def _compare_solves(problems: list[Problem], limits: HardwareLimits, seconds: float) -> list[dict]:
    if not _has_pytorch():
        return _time_solves_without_peers(problems, limits, seconds)
    from benchmarks.peers.peer_solves import SolveBenchmark

    graphs = {name: graph for name, graph, _ in problems}
    solves = {
        name: SolveBenchmark(name, graph, device_checks.TOL) for name, graph in graphs.items()
    }
    measure.map_in_threads(
        lambda problem: solves[problem.name].compile_solve(problem.width), problems
    )
    rows = []
    for kind in WEIGHTS:
        kind_rows = [
            _describe_row("solves", name, width, kind)
            | solves[name].compare_peers(kind, width, limits, seconds, peers=("usual", "replayed"))
            for name, _, width in problems
        ]
        peer_tables.print_tables(kind_rows)
        rows += kind_rows
    return rows


def _time_solves_without_peers(
    problems: list[Problem], limits: HardwareLimits, seconds: float
) -> list[dict]:
    title = 'Solve and gradient, in ms. The extra "peers" would add PyTorch on a CPU or GPU'
    measure.print_header(title, "graph", "width", "weight", "migraph", *FRACTION_COLUMNS)
    solve, rows = jax.jit(partial(device_checks.solve_with_gradients, device_checks.TOL)), []
    for name, graph, width in problems:
        G: Any = cases.build_operator(name, graph)
        for kind in WEIGHTS:
            arrays = cases.make_weight(name, kind, width), *cases.make_node_matrices(graph, width)
            call = partial(solve, *jax.device_put((G, *arrays)))
            pass_count = float(call()[1])
            times = measure.time_interleaved_calls({"migraph": call}, seconds).seconds
            pass_rate = pass_count / times["migraph"]
            shares = limits.compute_fractions(G.size, len(G.matrix.by_row.values), width, pass_rate)
            measure.print_row(
                name,
                width,
                kind,
                measure.format_milliseconds(times["migraph"]),
                *format_fractions(shares),
            )
            row = _describe_row("solves", name, width, kind)
            rows.append(row | {"seconds": times, "checks": {}} | shares)
    return rows


def _compare_training(problems: list[Problem], seconds: float) -> list[dict]:
    if not _has_pytorch():
        print('\nTraining is timed only beside PyTorch, from the extra "peers".')
        return []
    from benchmarks.peers import peer_training

    # One width for each graph, since each training step takes seconds to compile.
    by_distance = sorted(problems, key=lambda problem: -abs(problem.width - DEFAULT_WIDTH))
    widths = {name: width for name, _, width in by_distance}
    training_cases = [
        (name, case)
        for name, graph, width in problems
        if width == widths[name]
        for case in peer_training.list_cases(name, graph, [width])
    ]
    measure.map_in_threads(lambda case: case.compile(), [case for _, case in training_cases])
    rows = [
        _describe_row(case.table, name, case.width, case.detail) | case.run(seconds)
        for name, case in training_cases
    ]
    peer_tables.print_tables(rows)
    return rows


def _describe_row(table: str, graph: str, width: int, detail: str) -> dict[str, Any]:
    return {"table": table, "graph": graph, "width": width, "detail": detail}


def _has_pytorch() -> bool:
    """Return whether the peers are installed, and can use this device."""
    if not all(map(find_spec, ("torch", "torch_geometric", "torchdeq"))):
        return False
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    from benchmarks.peers import torch_device

    try:
        torch_device.match_jax_precision()
    except ValueError:
        return False
    return True
