"""python -m benchmarks.solvers: time each solver on this device, offline and without PyTorch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import numpy as np
import tyro
from matplotlib.figure import Figure

import migraph as mg
from benchmarks.common import cases, measure
from benchmarks.common.hardware_limits import HardwareLimits, measure_hardware_limits
from migraph import sharding, solvers
from migraph.cli.command import exit_on_user_error
from migraph.cli.devices import use_virtual_devices

SOLVERS = {
    "Auto": solvers.Auto(),
    "Picard": solvers.Picard(),
    "ForwardBackward(0.5)": solvers.ForwardBackward(0.5),
    "ForwardBackward": solvers.ForwardBackward(),
    "PeacemanRachford(3)": solvers.PeacemanRachford(3),
    "DouglasRachford(3)": solvers.DouglasRachford(3),
    "Anderson": solvers.Anderson(solvers.ForwardBackward()),
    "Sweep": solvers.Sweep(),
}
DEFAULT_SOLVERS = "Auto", "Picard", "ForwardBackward", "PeacemanRachford(3)"
MAX_STEPS = 3000
LEGEND = """
A cell is the time in ms, and in brackets the passes, or products with G, of both directions.
The fastest is bold. "fails" means no residual of {tol:g} in {steps:,} steps. "–" does not apply.
The easy W is 0.9 times a rotation. near+I and near-I are close to ±0.99 I, and so nearly singular.
The monotone W has a norm of about 3. A solver's number is its step size or its Neumann order.
For compile time, memory, traffic and fractions of the device's peaks, see {out}.
The plot beside it shows the residuals against time."""


def main(
    graphs: tuple[cases.GraphName, ...] = ("small",),
    widths: tuple[int, ...] = (16,),
    weights: tuple[cases.WeightKind, ...] = ("easy", "near+I", "near-I", "monotone"),
    tol: float = 1e-4,
    seconds: float = 0.1,
    only: tuple[str, ...] = (),
    devices: int = 1,
    out: Path = Path("runs/benchmarks/solvers.json"),
) -> None:
    """Time each solver to a true residual of `tol`, alone and with its gradient.

    Args:
        graphs: real ones are skipped unless they are under the data root.
        widths: the widths of the hidden state.
        weights: the kinds of W.
        tol: the residual to reach, in both directions.
        seconds: about how long to spend on each timing.
        only: the solvers to run. Besides the defaults, there are "Sweep", "Anderson",
            "ForwardBackward(0.5)" and "DouglasRachford(3)".
        devices: the number of devices to shard over, virtual on a CPU. Memory is per device.
        out: the JSON file for the results. The plot gets the same name, with the suffix .png.
    """
    if unknown := set(only) - set(SOLVERS):
        raise ValueError(f"Unknown solver {min(unknown)!r}. Choose from {', '.join(SOLVERS)}.")
    use_virtual_devices(devices)
    limits = measure_hardware_limits()
    names = only or ((*DEFAULT_SOLVERS, "Sweep") if "chains" in graphs else DEFAULT_SOLVERS)
    measure.print_header(f"Solve and gradient on {measure.get_device_name()}", "case", *names)
    programs = {name: jax.jit(partial(_solve_with_gradient, SOLVERS[name], tol)) for name in names}
    results = []
    for name, graph in cases.load_graphs(graphs):
        layout = sharding.partition(graph, devices) if devices > 1 else None
        for width in widths:
            for kind in weights:
                G: Any = cases.build_operator(name, graph, kind)
                W = cases.make_weight(name, kind, width)
                B, cotangent = list(cases.make_node_matrices(graph, width))
                case: dict[str, Any] = {"graph": name, "width": width, "weight": kind}
                case |= {
                    "nodes": G.size,
                    "entries": G.matrix.by_row.values.size,
                    "devices": devices,
                }
                if layout is not None:
                    G, B, cotangent = (
                        sharding.shard(G, layout),
                        layout.split(B),
                        layout.split(cotangent),
                    )
                case["exchanged_bytes"] = 4 * width * sharding.exchanged_rows(G)
                case["solvers"] = _time_solvers(
                    programs, jax.device_put((G, W, B, cotangent)), seconds
                )
                _add_peak_fractions(case, limits)
                measure.print_row(_format_title(case), *_format_cells(case, names))
                results.append(case)
                measure.save_results(
                    out, {"tol": tol, "limits": limits._asdict(), "cases": results}
                )
    if results:
        plot_residuals(results).savefig(out.with_suffix(".png"), dpi=100)
        print(LEGEND.format(tol=tol, steps=MAX_STEPS, out=out))
    if results and (not only or {"Auto"} < set(only)):
        ratios = list(map(compute_auto_slowdown, results))
        print(
            f"Auto takes {measure.compute_geometric_mean(ratios):.2f}x the time of the best other "
            f"solver, and at worst {max(ratios):.2f}x."
        )


def compute_auto_slowdown(case: dict[str, Any]) -> float:
    times = {name: run["both_seconds"] for name, run in case["solvers"].items() if run["converged"]}
    auto = times.pop("Auto", np.inf)
    return auto / min(times.values(), default=auto)


def _time_solvers(
    programs: dict[str, Any], arguments: tuple, seconds: float
) -> dict[str, dict[str, Any]]:
    names = [name for name in programs if name != "Sweep" or arguments[0].schedule is not None]
    runs: dict[str, dict[str, Any]] = {}
    calls: dict[str, Callable] = {}
    for name in names:
        start_time = perf_counter()
        program = programs[name].lower(*arguments, True).compile()
        compile_seconds = perf_counter() - start_time
        solution, _, adjoint = program(*arguments, True)
        history = np.asarray(solution.history)
        checked_steps = np.flatnonzero(np.isfinite(history))
        runs[name] = {
            "converged": bool(solution.converged and adjoint.converged),
            "forward_passes": float(solution.passes),
            "adjoint_passes": float(adjoint.passes),
            "history": {
                "step": (checked_steps + 1).tolist(),
                "residual": history[checked_steps].tolist(),
            },
            "compile_seconds": compile_seconds,
            "peak_bytes": measure.get_peak_bytes(program),
        }
        for part in ("forward", "both") if runs[name]["converged"] else ():
            calls[f"{name}/{part}"] = partial(program, *arguments, part == "both")
    for key, time in measure.time_interleaved_calls(calls, seconds).seconds.items():
        name, part = key.split("/")
        runs[name][f"{part}_seconds"] = time
    return runs


def _solve_with_gradient(
    solver: Any, tol: float, G: Any, W: Any, B: Any, cotangent: Any, with_gradient: Any
) -> tuple:
    """Solve, and differentiate if `with_gradient`. One program for both halves the compile time."""
    options = {"solver": solver, "tol": tol, "max_steps": MAX_STEPS, "strict": False}

    def solve_equilibrium(W: jax.Array, B: jax.Array, probe: solvers.Report) -> tuple:
        solution = mg.solve(G, W, B, history=True, probe=probe, **options)
        return solution.value, solution

    solution: Any
    _, pullback, solution = jax.vjp(solve_equilibrium, W, B, solvers.Report(), has_aux=True)
    skipped = W, B, solvers.Report(*np.zeros(5, np.float32))
    *gradients, adjoint = jax.lax.cond(
        with_gradient & solution.converged, lambda: pullback(cotangent), lambda: skipped
    )
    return solution, gradients, adjoint


def _add_peak_fractions(case: dict[str, Any], limits: HardwareLimits) -> None:
    nodes, entries = case["nodes"] / case["devices"], case["entries"] / case["devices"]
    for run in case["solvers"].values():
        if run["converged"]:
            rate = run["forward_passes"] / run["forward_seconds"]
            run |= limits.compute_fractions(nodes, entries, case["width"], rate)


def _format_cells(case: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    cells = dict.fromkeys(names, "–") | dict.fromkeys(case["solvers"], "fails")
    runs = {name: run for name, run in case["solvers"].items() if run["converged"]}
    for name, run in runs.items():
        min_seconds = min(other["both_seconds"] for other in runs.values())
        mark = "**" if run["both_seconds"] == min_seconds else ""
        passes = run["forward_passes"] + run["adjoint_passes"]
        cells[name] = (
            f"{mark}{measure.format_milliseconds(run['both_seconds'])}{mark} ({passes:.0f})"
        )
    return [*cells.values()]


def _format_title(case: dict[str, Any]) -> str:
    return f"{case['graph']}, width {case['width']}, {case['weight']} W"


def plot_residuals(results: list[dict[str, Any]]) -> Figure:
    """Plot residual against time, with each solve's time divided evenly among its steps."""
    columns = len({case["weight"] for case in results})
    rows = len(results) // columns
    figure = Figure(figsize=(max(9, 3.4 * columns), 1 + 2.6 * rows), layout="constrained")
    lines = {}
    for axes, case in zip(figure.subplots(rows, columns, squeeze=False).flat, results, strict=True):
        for name, run in case["solvers"].items():
            if run["converged"]:
                steps = np.array(run["history"]["step"])
                (lines[name],) = axes.loglog(
                    1e3 * run["forward_seconds"] * steps / steps[-1],
                    np.maximum(run["history"]["residual"], 1e-8),
                    color="black" if name == "Auto" else f"C{list(SOLVERS).index(name) - 1}",
                    marker="o",
                    markevery=[-1],
                    linewidth=2 if name == "Auto" else 1,
                )
        axes.set(xlabel="ms", ylabel="residual")
        axes.set_title(_format_title(case), fontsize=10)
        axes.tick_params(which="minor", labelbottom=False)
    figure.suptitle(measure.get_device_name())
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4)
    return figure


if __name__ == "__main__":
    with exit_on_user_error():
        tyro.cli(main)
