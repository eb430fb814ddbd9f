"""Choose between the Triton kernels and a fallback for each input."""

from functools import partial

import jax
import jax.numpy as jnp

from migraph.sparse.backends import vendor, xla
from migraph.sparse.backends.gpu import availability, calls, self_test, tiling
from migraph.sparse.backends.interface import Backend, Equation
from migraph.sparse.csr import Csr
from migraph.sparse.segments import MAX_DENSE_SIZE

# Entry indices and tickets are 32-bit in the kernels.
MAX_ENTRIES = 2**30
MAX_WIDTH = 2**15


def multiply_matrix(matrix: Csr, z: jax.Array, is_required: bool = False) -> jax.Array:
    if matrix.num_rows * len(matrix.values) * z.shape[1] <= MAX_DENSE_SIZE:
        return xla.multiply_matrix(matrix, z)  # One XLA fusion, with no Triton kernel to compile.
    product_tiling = tiling.choose_product_tiling(len(matrix.values), z.shape[1])
    if _is_supported(matrix, z) and availability.check_kernels(
        self_test.measure_product_error, product_tiling, is_required
    ):
        return calls.multiply_matrix(matrix, z, product_tiling)
    return vendor.multiply_on_gpu(matrix, z)


def build_fused_pass(
    equation: Equation, tol: float, is_required: bool = False
) -> calls.GpuPass | None:
    pass_tiling = tiling.choose_pass_tiling(len(equation.matrix.values), len(equation.W), tol)
    if _is_supported(equation.matrix, equation.B) and availability.check_kernels(
        self_test.measure_pass_error, pass_tiling, is_required
    ):
        return calls.GpuPass(equation, pass_tiling)
    return None


def _is_supported(matrix: Csr, z: jax.Array) -> bool:
    entry_count, width = len(matrix.values), z.shape[1]
    if z.dtype != jnp.float32 or tiling.is_vendor_faster(entry_count, width):
        return False
    return max(entry_count, matrix.num_rows) <= MAX_ENTRIES and width <= MAX_WIDTH


# After a failed self-test, BACKEND falls back to XLA and REQUIRED_BACKEND raises `RuntimeError`.
BACKEND = Backend("gpu", multiply_matrix, build_fused_pass)
REQUIRED_BACKEND = Backend(
    "gpu", partial(multiply_matrix, is_required=True), partial(build_fused_pass, is_required=True)
)
