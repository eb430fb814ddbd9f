"""Compare the kernels of one `Tiling` with the `xla` backend, on a small test graph."""

import jax
import numpy as np

from migraph.sparse.backends import xla
from migraph.sparse.backends.gpu import calls
from migraph.sparse.backends.gpu.tiling import Tiling
from migraph.sparse.backends.interface import ActivationKind, ActivationSpec, Equation
from migraph.sparse.csr import Csr

PASS_COUNT = 3


def measure_product_error(tiling: Tiling, device: jax.Device) -> float:
    @jax.jit
    def run_both_backends(matrix: Csr, W: jax.Array, B: jax.Array) -> tuple[jax.Array, jax.Array]:
        return calls.multiply_matrix(matrix, B, tiling), xla.multiply_matrix(matrix, B)

    return _compute_error(*run_both_backends(*_make_problem(tiling, device)))


def measure_pass_error(tiling: Tiling, device: jax.Device) -> float:
    @jax.jit
    def run_both_backends(matrix: Csr, W: jax.Array, B: jax.Array) -> tuple[jax.Array, jax.Array]:
        equation = Equation(matrix, matrix, W, B, ActivationSpec(ActivationKind.RECTIFIER))
        settings = calls.IterationSettings(
            alpha=1, beta=0, relative_limit=0, absolute_limits=0, pass_limit=PASS_COUNT
        )
        expected = B
        for _ in range(PASS_COUNT):
            # A sum of products, since compiling a matrix product would autotune it.
            product = (xla.multiply_matrix(matrix, expected)[:, :, None] * W).sum(1)
            expected = jax.nn.relu(product + B)
        return calls.GpuPass(equation, tiling).run_iterations(B, B, settings).next_z, expected

    return _compute_error(*run_both_backends(*_make_problem(tiling, device)))


def _make_problem(tiling: Tiling, device: jax.Device) -> tuple[Csr, jax.Array, jax.Array]:
    """Return G, W and B. G has an empty row and a multi-tile row, and B spans two chunks."""
    rng = np.random.default_rng(0)
    row_count = tiling.block_height + 8
    width = tiling.chunk_width + tiling.vector_width
    hub_degree = 2 * tiling.slot_count * tiling.slot_length + 5
    degrees = np.r_[3, hub_degree, 0, rng.integers(1, 6, row_count - 3)]
    rows = np.repeat(np.arange(row_count), degrees)
    indices = rows, rng.integers(row_count, size=len(rows)), np.r_[0, degrees.cumsum()]
    matrix = Csr(1 / degrees[rows].astype(np.float32), *(x.astype(np.int32) for x in indices))
    W = rng.standard_normal((width, width), np.float32) / width
    B = 1 + rng.standard_normal((row_count, width), np.float32)
    return jax.device_put((matrix, W, B), device)


def _compute_error(*arrays: jax.Array) -> float:
    actual, expected = jax.device_get(arrays)
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
