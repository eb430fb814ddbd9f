"""Choose the kernel variant and its tile shapes from the problem size."""

from dataclasses import dataclass, replace

# The term count is the matrix's entry count × the width of Z.
MAX_PERSISTENT_TERMS = 2**21  # Above this, a thread block would process several tiles per phase.
MIN_LARGE_TERMS = 2**25
MAX_LARGE_WIDTH = 128  # cuSPARSE and cuBLAS are faster on a large problem above this width.
# Three TF32 products have a relative error of about 5e-7, too large for a smaller tolerance.
MIN_TF32X3_TOL = 1e-5


@dataclass(frozen=True)
class Tiling:
    """The compile-time constants of the kernels.

    Attributes:
        vector_width: the number of floats per load, which divides the width of Z.
        chunk_width: the number of columns of Z that a tile gathers.
        slot_count, slot_length: the number of slots per tile, and of entries per slot.
        unroll: the number of gathers that a slot has in flight.
        block_height: the number of rows that a thread block completes or updates.
        input_width, output_width: the shape of a tile of W.
        precision: Triton's `input_precision` for the product with W.
        is_persistent: whether all passes run in one launch.
    """

    vector_width: int
    chunk_width: int
    slot_count: int
    slot_length: int
    unroll: int
    gather_warps: int = 4
    block_height: int = 32
    input_width: int = 16
    output_width: int = 16
    update_warps: int = 4
    update_stages: int = 1
    precision: str = "tf32x3"
    is_persistent: bool = False

    def count_tiles(self, entry_count: int) -> int:
        return ceil_divide(entry_count, self.slot_count * self.slot_length)

    def count_gather_programs(self, entry_count: int, width: int) -> int:
        return self.count_tiles(entry_count) * ceil_divide(width, self.chunk_width)

    def count_blocks(self, row_count: int) -> int:
        return ceil_divide(row_count, self.block_height)


def is_vendor_faster(entry_count: int, width: int) -> bool:
    return entry_count * width >= MIN_LARGE_TERMS and width > MAX_LARGE_WIDTH


def choose_product_tiling(entry_count: int, width: int) -> Tiling:
    """Assign one vector of a slot to each thread. Small problems use short slots for occupancy."""
    chunk_width = 4 if width <= 4 else _round_up_width(width, 64)
    term_count = entry_count * width
    slot_length = 8 if term_count <= MAX_PERSISTENT_TERMS else 16
    return Tiling(
        vector_width=4 if width % 4 == 0 else 1,
        chunk_width=chunk_width,
        slot_count=16 if chunk_width >= 32 else 32,
        slot_length=32 if term_count >= MIN_LARGE_TERMS else slot_length,
        unroll=4,
        gather_warps=8 if chunk_width == 64 else 4,
        update_warps=8 if chunk_width == 64 else 4,
    )


def choose_pass_tiling(entry_count: int, width: int, tol: float) -> Tiling:
    return replace(
        choose_product_tiling(entry_count, width),
        block_height=64 if width <= 16 else 32,
        input_width=_round_up_width(width, 32),
        output_width=_round_up_width(width, 64),
        precision="tf32x3" if tol >= MIN_TF32X3_TOL else "ieee",
        is_persistent=entry_count * width <= MAX_PERSISTENT_TERMS,
    )


def ceil_divide(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _round_up_width(width: int, max_width: int) -> int:
    """Round `width` up to a power of two, from 16 (the minimum of `tl.dot`) to `max_width`."""
    return min(max(1 << (width - 1).bit_length(), 16), max_width)
