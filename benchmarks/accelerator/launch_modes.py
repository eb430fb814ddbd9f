"""Time the fused GPU pass with one and with three kernel launches, to check the size threshold."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax

import migraph as mg
from benchmarks.common import cases, device_checks, measure
from migraph.sparse.backends import Equation, gpu
from migraph.sparse.backends.gpu.tiling import choose_pass_tiling

PASS_COUNT = 32
MODES = {"one launch": True, "three launches a pass": False}


def compare_launch_modes(problems: list[cases.Problem], seconds: float) -> list[dict]:
    if problem := gpu.find_problem():
        print(f"\nThe Triton kernels are not timed: {problem}.")
        return []
    measure.print_header(
        "One fused pass, in ms", "graph", "width", "million entries × width", *MODES
    )
    rows = []
    all_calls = measure.map_in_threads(_compile_modes, problems)
    for (name, graph, width), calls in zip(problems, all_calls, strict=True):
        times = {
            mode: t / PASS_COUNT
            for mode, t in measure.time_interleaved_calls(calls, seconds).seconds.items()
        }
        term_count = (graph.n_edge.sum() + graph.n_node.sum()) * width
        measure.print_row(
            name,
            width,
            f"{term_count / 1e6:.1f}",
            *map(measure.format_milliseconds, times.values()),
        )
        rows.append({"graph": name, "width": width, "seconds": times})
    return rows


def _compile_modes(problem: cases.Problem) -> dict[str, Callable]:
    name, graph, width = problem
    G: Any = cases.build_operator(name, graph)
    arrays: tuple[Any, Any] = (
        cases.make_weight(name, "easy", width),
        cases.make_node_matrices(graph, width)[0],
    )
    activation: Any = mg.activations.relu.get_kernel_spec()
    equation = jax.device_put(Equation(G.matrix.by_row, G.matrix.by_column, *arrays, activation))
    tiling = choose_pass_tiling(len(equation.matrix.values), width, device_checks.TOL)
    return {
        mode: measure.compile_call(
            _run_passes, gpu.GpuPass(equation, replace(tiling, is_persistent=x))
        ).call
        for mode, x in MODES.items()
    }


def _run_passes(fused: gpu.GpuPass) -> jax.Array:
    never_stop = gpu.IterationSettings(1, 0, 0, -1, PASS_COUNT)
    return fused.run_iterations(fused.equation.B, fused.equation.B, never_stop).residual_norms
