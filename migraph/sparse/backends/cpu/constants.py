"""Constants and size rules that the kernels share with their JAX wrappers."""

import math
from enum import IntEnum

MAX_WIDTH = 512  # A pass buffers rows on the stack, and a wider W does not fit in the cache.
MIN_SIMD_WIDTH = 8
MAX_PANEL_WIDTH = 112  # The accumulators of one gathered row then fill 14 of 16 AVX2 registers.
STRIP_WIDTH = 64  # W is stored in contiguous strips of this many columns.
TILE_HEIGHT = 6  # Rows that reuse each load of W. Their accumulators fill most vector registers.
MAX_PHASE_COUNT = 8  # Threads wait at most twice per phase of an in-place pass.


class PassMode(IntEnum):
    EVALUATE = 0  # Write each row's preactivation, and do not modify Z.
    RELAX_ALL = 1  # Update Z in place.
    RELAX_PENDING = 2  # Update the pending rows in place, and flag the rows that read them.


class TaskKind(IntEnum):
    WRITE = 0  # Write the new rows to the output.
    STAGE = 1  # Write them to scratch memory, since other rows of this phase read the old ones.
    COMMIT = 2  # Copy the staged rows to the output.


def divide_into_panels(width: int) -> tuple[int, int]:
    """Return the number and the width of equal column panels that cover `width` columns.

    The gather reads a row's entries once per panel. Wide panels with the least padding are chosen.
    """
    min_count = math.ceil(width / MAX_PANEL_WIDTH)
    candidates = [
        (count, MIN_SIMD_WIDTH * math.ceil(width / (MIN_SIMD_WIDTH * count)))
        for count in range(min_count, 2 * min_count)
    ]
    return min(candidates, key=math.prod)
