"""Passes of heavy-ball iteration on Z = σ(G Z W + B) in Triton.

Pass p measures iterate p, and writes iterate p + 1 over iterate p − 1. A graph is excluded from
later passes once all its rows are within their residual limits.

Kernels take their operands in tuples, in addition to those of `product_kernels`:
    equation: W transposed, B, the slopes, the mask, and each row's graph index.
    settings: an array of α, β, the negative slope and the relative limit; each row's absolute
        limit; the activation kind; the graph count; and whether to write the preactivation.
    norms: outputs for the row norms of the residual and of Z.
"""

import triton
import triton.language as tl

from migraph.sparse.backends.gpu import status_layout
from migraph.sparse.backends.gpu.product_kernels import (
    INFINITY,
    complete_rows,
    gather_tile,
    is_in_bounds,
)
from migraph.sparse.backends.interface import ActivationKind

NEXT_TICKET = tl.constexpr(status_layout.NEXT_TICKET)
FINISHED_TICKETS = tl.constexpr(status_layout.FINISHED_TICKETS)
PASS_LIMIT = tl.constexpr(status_layout.PASS_LIMIT)
TIMED_OUT = tl.constexpr(status_layout.TIMED_OUT)
LAST_PASS = tl.constexpr(status_layout.LAST_PASS)
LAST_PASS_BY_GRAPH = tl.constexpr(status_layout.LAST_PASS_BY_GRAPH)
RECTIFIER = tl.constexpr(int(ActivationKind.RECTIFIER))
TANH = tl.constexpr(int(ActivationKind.TANH))
MASK = tl.constexpr(int(ActivationKind.MASK))

STOPPED = tl.constexpr(2**30)  # a value of FINISHED_TICKETS above every ticket
MAX_POLLS = tl.constexpr(2**22)  # about two seconds


@triton.jit
def update_rows(
    equation,
    settings,
    shape,
    sums,
    source,
    target,
    norms,
    status,
    step,
    index,
    TILING: tl.constexpr,
):
    """Write the norms and the next iterate of one block of rows, from G Z in `sums`."""
    transposed_W, B, slopes, mask, graph_indices = equation
    float_parameters, absolute_limits, kind, graph_count, writes_preactivation = settings
    row_count, width = shape[0], shape[3] * TILING.vector_width
    HEIGHT: tl.constexpr = TILING.block_height
    INPUTS: tl.constexpr = TILING.input_width
    OUTPUTS: tl.constexpr = TILING.output_width
    alpha, beta = tl.load(float_parameters), tl.load(float_parameters + 1)
    negative_slope, relative_limit = tl.load(float_parameters + 2), tl.load(float_parameters + 3)

    rows = index * HEIGHT + tl.arange(0, HEIGHT)
    is_batched = rows < tl.where(graph_count > 1, row_count, 0)
    graphs = tl.load(graph_indices + rows, mask=is_batched, other=0)
    is_batched &= is_in_bounds(graphs, graph_count)
    last_passes = tl.load(status + LAST_PASS_BY_GRAPH + graphs, mask=is_batched, other=step)
    is_active = (rows < row_count) & (last_passes >= step)
    row_offsets = rows.to(tl.int64)[:, None] * width

    # Squares are summed in float64, where they neither underflow nor overflow.
    residual_squares = tl.zeros([HEIGHT], tl.float64)
    state_squares = tl.zeros([HEIGHT], tl.float64)
    for first_output in range(0, width, OUTPUTS):
        outputs = first_output + tl.arange(0, OUTPUTS)[None, :]
        product = tl.zeros([HEIGHT, OUTPUTS], tl.float32)
        for first_input in range(0, width, INPUTS):
            inputs = first_input + tl.arange(0, INPUTS)
            is_read = (rows < row_count)[:, None] & (inputs < width)[None, :]
            left = tl.load(sums + row_offsets + inputs[None, :], mask=is_read, other=0.0)
            is_weight = (inputs < width)[:, None] & (outputs < width)
            pointers = transposed_W + outputs * width + inputs[:, None]
            right = tl.load(pointers, mask=is_weight, other=0.0)
            product = tl.dot(left, right, product, input_precision=TILING.precision)

        offsets, is_entry = row_offsets + outputs, is_active[:, None] & (outputs < width)
        x = tl.where(is_entry, product, 0.0) + tl.load(B + offsets, mask=is_entry, other=0.0)
        z = tl.load(source + offsets, mask=is_entry, other=0.0)
        has_momentum = is_entry & (tl.full([1, 1], beta, tl.float32) != 0)
        momentum = beta * (z - tl.load(target + offsets, mask=has_momentum, other=0.0))
        extrapolated = alpha * x + ((1 - alpha) * z + momentum)
        if kind == RECTIFIER:
            image = apply_rectifier(x, negative_slope)
            next_z = apply_rectifier(extrapolated, compute_prox_slope(negative_slope, alpha))
        elif kind == MASK:
            is_unmasked = tl.load(mask + offsets, mask=is_entry, other=0) != 0
            image, next_z = tl.where(is_unmasked, x, 0.0), tl.where(is_unmasked, extrapolated, 0.0)
        else:
            if kind == TANH:
                image = compute_tanh(x)
                slope = 1 - image * image
            else:
                slope = tl.load(slopes + offsets, mask=is_entry, other=0.0)
                image = slope * x
            # The prox of σ's tangent at x, which has the same fixed point.
            next_z = z + (alpha * (image - z) + slope * momentum) / (slope + alpha * (1 - slope))
        tl.store(target + offsets, tl.where(writes_preactivation != 0, x, next_z), mask=is_entry)
        residual_squares += sum_row_squares(image - z)
        state_squares += sum_row_squares(z)

    residual_norms = tl.sqrt(residual_squares).to(tl.float32)
    state_norms = tl.sqrt(state_squares).to(tl.float32)
    tl.store(norms[0] + rows, residual_norms, mask=is_active)
    tl.store(norms[1] + rows, state_norms, mask=is_active)
    limits = relative_limit * state_norms + tl.load(absolute_limits + rows, mask=is_active, other=0)
    is_unconverged = is_active & (residual_norms > limits)
    is_finite = residual_norms + state_norms < INFINITY
    # The race is benign: all blocks write step + 1, and readers treat it like the old value.
    tl.store(status + LAST_PASS_BY_GRAPH + graphs, step + 1, mask=is_unconverged & is_batched)
    block_status = tl.max(tl.where(is_finite, is_unconverged.to(tl.int32), 2))
    tl.store(status + LAST_PASS, step + 1, mask=block_status == 1)
    tl.store(status + PASS_LIMIT, step + 1, mask=block_status == 2)


@triton.jit
def apply_rectifier(x, negative_slope):
    """Apply a leaky ReLU that propagates NaN, and maps −∞ to 0 if `negative_slope` is 0."""
    return tl.where(x < 0, tl.where(negative_slope == 0, 0.0, negative_slope * x), x)


@triton.jit
def compute_prox_slope(slope, alpha):
    return slope / (slope + alpha * (1 - slope))


@triton.jit
def compute_tanh(x):
    """Use the Taylor series near zero, where the exponential form would cancel."""
    square = x * x
    series = -1382 / 155925 + square * (21844 / 6081075)
    series = -17 / 315 + square * (62 / 2835 + square * series)
    series = x + x * square * (-1 / 3 + square * (2 / 15 + square * series))
    decay = tl.exp(-2 * tl.abs(x))
    magnitude = (1 - decay) / (1 + decay)
    return tl.where(tl.abs(x) < 0.45, series, tl.where(x < 0, -magnitude, magnitude))


@triton.jit
def sum_row_squares(x):
    wide = x.to(tl.float64)
    return tl.sum(wide * wide, 1)


@triton.jit
def is_pass_needed(status, step):
    return (step <= tl.load(status + LAST_PASS)) & (step < tl.load(status + PASS_LIMIT))


@triton.jit
def wait_for_tickets(status, ticket_count):
    """Wait until `ticket_count` tickets are finished. Return False if the run has stopped."""
    finished = tl.atomic_add(status + FINISHED_TICKETS, 0, sem="acquire")
    poll_count = 0
    while (finished < ticket_count) & (poll_count < MAX_POLLS):
        finished = tl.atomic_add(status + FINISHED_TICKETS, 0, sem="acquire")
        poll_count += 1
    tl.store(status + TIMED_OUT, 1, mask=finished < ticket_count)
    return (finished >= ticket_count) & (finished < STOPPED)


@triton.jit
def persistent_kernel(
    matrix, shape, equation, settings, task_counts, iterates, status, sums, carries, residual_norms,
    state_norms, TILING: tl.constexpr,
):  # fmt: skip
    """Run all passes in one launch. `task_counts` is the tile and row block count per pass.

    Thread blocks claim tickets in order, and each waits only for earlier tickets. Those belong to
    blocks that are running, so no grid size can deadlock.
    """
    tile_count, block_count = task_counts
    norms = residual_norms, state_norms
    is_running = tl.program_id(0) >= 0
    while is_running:
        ticket = tl.atomic_add(status + NEXT_TICKET, 1, sem="relaxed")
        step, index = ticket // (tile_count + block_count), ticket % (tile_count + block_count)
        is_gather = index < tile_count
        is_running = wait_for_tickets(status, ticket - index + tl.where(is_gather, 0, tile_count))
        if is_running:
            source = tl.where(step % 2 == 0, iterates[0], iterates[1])
            target = tl.where(step % 2 == 0, iterates[1], iterates[0])
            # A redundant pass writes only `sums`, so the work need not wait for this load.
            is_running = is_pass_needed(status, step)
            if is_gather:
                gather_tile(matrix, shape, source, sums, carries, index, TILING)
            else:
                block = index - tile_count
                complete_rows(matrix, shape, sums, carries, block, TILING)
                tl.debug_barrier()
                update_rows(
                    equation, settings, shape, sums, source, target, norms, status, step, block,
                    TILING,
                )  # fmt: skip
        if is_running:
            tl.debug_barrier()  # orders every thread's stores before the release
            tl.atomic_add(status + FINISHED_TICKETS, 1, sem="release")
    tl.atomic_max(status + FINISHED_TICKETS, STOPPED, sem="relaxed")


# A large graph uses three launches per pass, because each kernel then has more resident warps.
# `pass_position` holds an array with the first pass of a block, and this pass's offset from that.


@triton.jit
def gather_pass_kernel(
    matrix, shape, pass_position, status, z, sums, carries, TILING: tl.constexpr
):
    if is_pass_needed(status, tl.load(pass_position[0]) + pass_position[1]):
        gather_tile(matrix, shape, z, sums, carries, tl.program_id(0), TILING)


@triton.jit
def update_pass_kernel(
    equation,
    settings,
    shape,
    pass_position,
    sums,
    source,
    target,
    norms,
    status,
    TILING: tl.constexpr,
):
    step = tl.load(pass_position[0]) + pass_position[1]
    if is_pass_needed(status, step):
        block = tl.program_id(0)
        update_rows(
            equation, settings, shape, sums, source, target, norms, status, step, block, TILING
        )
