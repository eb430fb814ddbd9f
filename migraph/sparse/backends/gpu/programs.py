"""The kernel launch sequences of the product and the fused pass. This module imports Triton."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from migraph.sparse.backends.gpu import launch, pass_kernels, product_kernels, status_layout
from migraph.sparse.backends.gpu.tiling import Tiling
from migraph.sparse.csr import Csr

MAX_PERSISTENT_GRID = 1024  # Non-resident thread blocks start after all tickets are claimed.
PASSES_PER_SYNC = 4  # Even, so that the two iterates end in their original buffers.


def run_product(matrix: Csr, z: jax.Array, *, tiling: Tiling) -> list[jax.Array]:
    return [_launch_product_kernels(product_kernels.gather_kernel, matrix, (), z, tiling)]


def run_passes(
    matrix: Csr,
    equation: tuple,
    float_parameters: jax.Array,
    absolute_limits: jax.Array,
    iterates: tuple[jax.Array, jax.Array],
    status: jax.Array,
    *,
    integer_parameters: tuple[int, ...],
    max_passes: int,
    tiling: Tiling,
) -> list[jax.Array]:
    """Return the two iterates, the status and the two norms.

    The docstring of `pass_kernels` describes the operands.
    """
    settings = float_parameters, absolute_limits, *integer_parameters
    if tiling.is_persistent:
        results = _run_in_one_launch(matrix, equation, settings, iterates, status, tiling)
    else:
        block_length = min(PASSES_PER_SYNC, max_passes)
        results = _run_in_blocks(matrix, equation, settings, iterates, status, tiling, block_length)
    return jax.tree.leaves(results)


def _run_in_one_launch(
    matrix: Csr,
    equation: tuple,
    settings: tuple,
    iterates: tuple,
    status: jax.Array,
    tiling: Tiling,
) -> tuple:
    z = iterates[0]
    row_count, width = z.shape
    task_counts = (
        tiling.count_gather_programs(len(matrix.values), width),
        tiling.count_blocks(row_count),
    )
    norms_type = jax.ShapeDtypeStruct((row_count,), z.dtype)
    (iterates, status), (_, _, *norms) = launch.launch_kernel(
        pass_kernels.persistent_kernel,
        min(sum(task_counts), MAX_PERSISTENT_GRID),
        (tuple(matrix), _get_shape_operand(matrix, z, tiling), equation, settings, task_counts),
        (iterates, status),
        (*_get_sum_types(matrix, z, tiling), norms_type, norms_type),
        TILING=tiling,
        num_warps=tiling.gather_warps,
        num_stages=1,
    )
    return iterates, status, norms


def _run_in_blocks(
    matrix: Csr,
    equation: tuple,
    settings: tuple,
    iterates: tuple,
    status: jax.Array,
    tiling: Tiling,
    block_length: int,
) -> tuple:
    """Run the passes in blocks of `block_length`, with one host synchronization per block.

    Gather and update kernels that are launched after the last pass return immediately.
    """
    row_count = matrix.num_rows
    shape = _get_shape_operand(matrix, iterates[0], tiling)

    def run_block(carry: tuple) -> tuple:
        first_pass, iterates, status, norms = carry
        for offset in range(block_length):
            pass_position = first_pass, offset
            source, target = iterates[offset % 2], iterates[1 - offset % 2]
            gather_kernel = pass_kernels.gather_pass_kernel
            sums = _launch_product_kernels(
                gather_kernel, matrix, (pass_position, status), source, tiling
            )
            (target, norms, status), _ = launch.launch_kernel(
                pass_kernels.update_pass_kernel,
                tiling.count_blocks(row_count),
                (equation, settings, shape, pass_position, sums, source),
                (target, norms, status),
                (),
                TILING=tiling,
                num_warps=tiling.update_warps,
                num_stages=tiling.update_stages,
            )
            iterates = (target, source) if offset % 2 else (source, target)
        return first_pass + block_length, iterates, status, norms

    def is_pass_needed(carry: tuple) -> jax.Array:
        first_pass, _, status, _ = carry
        return (first_pass <= status[status_layout.LAST_PASS]) & (
            first_pass < status[status_layout.PASS_LIMIT]
        )

    zero_norms = jnp.zeros(row_count, jnp.float32)
    initial_carry = jnp.int32(0), iterates, status, (zero_norms, zero_norms)
    if block_length < PASSES_PER_SYNC:
        _, iterates, status, norms = run_block(initial_carry)
    else:
        _, iterates, status, norms = lax.while_loop(is_pass_needed, run_block, initial_carry)
    return iterates, status, norms


def _launch_product_kernels(
    gather_kernel: Callable, matrix: Csr, predicate_operands: tuple, z: jax.Array, tiling: Tiling
) -> jax.Array:
    operands = tuple(matrix), _get_shape_operand(matrix, z, tiling)
    _, (sums, carries) = launch.launch_kernel(
        gather_kernel,
        tiling.count_gather_programs(len(matrix.values), z.shape[1]),
        (*operands, *predicate_operands, z),
        (),
        _get_sum_types(matrix, z, tiling),
        TILING=tiling,
        num_warps=tiling.gather_warps,
        num_stages=1,
    )
    (sums,), _ = launch.launch_kernel(
        product_kernels.complete_kernel,
        tiling.count_blocks(matrix.num_rows),
        (*operands, carries),
        (sums,),
        (),
        TILING=tiling,
        num_warps=tiling.update_warps,
        num_stages=1,
    )
    return sums


def _get_shape_operand(matrix: Csr, z: jax.Array, tiling: Tiling) -> tuple[int, ...]:
    return matrix.num_rows, len(z), len(matrix.values), z.shape[1] // tiling.vector_width


def _get_sum_types(matrix: Csr, z: jax.Array, tiling: Tiling) -> tuple[jax.ShapeDtypeStruct, ...]:
    """Return the types of the sums and of the carries."""
    slot_count = tiling.count_tiles(len(matrix.values)) * tiling.slot_count
    heights = matrix.num_rows, slot_count
    return tuple(jax.ShapeDtypeStruct((height, z.shape[1]), np.float32) for height in heights)
