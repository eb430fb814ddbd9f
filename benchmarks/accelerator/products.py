"""Time one sparse product with each kernel that the device supports."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from benchmarks.common import cases, measure
from benchmarks.common.hardware_limits import HardwareLimits
from migraph.sparse import backends
from migraph.sparse.backends import vendor, xla
from migraph.sparse.csr import Csr

REPEAT_COUNT = 20  # products in one call, which hide the cost of the call


def compare_products(
    problems: list[cases.Problem], limits: HardwareLimits, seconds: float
) -> list[dict]:
    platform = {"gpu": "cuda"}.get(jax.default_backend(), jax.default_backend())
    kernels = {
        "migraph": backends.get_backend("auto", platform).multiply_matrix,
        "xla backend": xla.multiply_matrix,
        "scatter": multiply_by_scatter,
    }
    if platform == "cuda":
        kernels["cuSPARSE"] = vendor.multiply_with_cusparse

    def compile_kernels(problem: cases.Problem) -> dict[str, Any]:
        z = cases.make_node_matrices(problem.graph, problem.width)[0]
        G: Any = cases.build_operator(problem.name, problem.graph)
        operands = jax.device_put((G.matrix.by_row, z))
        return {
            name: measure.compile_call(partial(_repeat_product, kernel), *operands).call
            for name, kernel in kernels.items()
        }

    title = "One product G Z, in ms (and reading G and Z and writing once, as % of the bandwidth)"
    measure.print_header(title, "graph", "width", *kernels)
    rows = []
    all_calls = measure.map_in_threads(compile_kernels, problems)
    for (name, graph, width), calls in zip(problems, all_calls, strict=True):
        times = {
            k: t / REPEAT_COUNT
            for k, t in measure.time_interleaved_calls(calls, seconds).seconds.items()
        }
        node_count = graph.n_node.sum()
        min_time = 8 * (graph.n_edge.sum() + node_count * (1 + width)) / limits.bytes_per_second
        measure.print_row(
            name,
            width,
            *(
                f"{measure.format_milliseconds(t)} ({100 * min_time / t:.0f} %)"
                for t in times.values()
            ),
        )
        rows.append({"graph": name, "width": width, "seconds": times})
    return rows


def multiply_by_scatter(matrix: Csr, z: jax.Array) -> jax.Array:
    terms = matrix.values[:, None] * z[matrix.columns]
    return jax.ops.segment_sum(terms, matrix.rows, matrix.num_rows, indices_are_sorted=True)


def _repeat_product(kernel: Callable, matrix: Csr, z: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, REPEAT_COUNT, lambda _, z: kernel(matrix, z), z)
