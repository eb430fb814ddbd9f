"""Segment sums and maxima over entries that are sorted by row, with gathers and no scatter.

On accelerators, scatter is slow and its order is nondeterministic. Here the entries are split into
blocks of equal length. A row reduces its entries before the first block boundary, and then the
blocks that start in the row, recursively. So a high-degree row is reduced as a tree, which limits
the rounding error, and no array shape depends on the degrees.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from migraph.utils.arrays import AnyArray

BLOCK_LENGTH = 8
MAX_DENSE_SIZE = 2**21  # Up to this value of rows × entries × width, use a dense masked reduction.

type EntryReader = Callable[[jax.Array], jax.Array]


class Reduction(NamedTuple):
    """A binary ufunc and its identity element."""

    ufunc: jnp.ufunc
    identity: float

    def reduce_rows(
        self, read_entries: EntryReader, rows: jax.Array, offsets: jax.Array
    ) -> jax.Array:
        """Reduce each row of a CSR pattern. `read_entries(indices)` returns a vector per index."""
        starts, ends = offsets[:-1], offsets[1:]
        entry_indices = jnp.arange(len(rows))
        if len(starts) * jax.eval_shape(read_entries, entry_indices).size <= MAX_DENSE_SIZE:
            return self.reduce_by_label(read_entries(entry_indices), rows, len(starts))
        block_row_ends = gather_rows(ends, rows[::BLOCK_LENGTH])
        return self._reduce_ranges(read_entries, len(rows), starts, ends, block_row_ends)

    def reduce_by_label(self, x: jax.Array, labels: AnyArray, label_count: int) -> jax.Array:
        """Reduce the rows of `x` that have each label, with a dense mask and in any label order."""
        mask = labels == jnp.arange(label_count, dtype=labels.dtype)[:, None]
        return self.ufunc.reduce(jnp.where(mask[..., None], x, self.identity), axis=1)

    def _reduce_ranges(
        self,
        read_entries: EntryReader,
        entry_count: int,
        starts: jax.Array,
        ends: jax.Array,
        block_row_ends: jax.Array,
    ) -> jax.Array:
        """Reduce the entries from each of `starts` up to the corresponding one of `ends`.

        `block_row_ends` is, for each block, the end of the row that contains its first entry.
        """
        if entry_count <= BLOCK_LENGTH:
            return self._reduce_short_ranges(read_entries, starts, ends, entry_count)
        block_indices = jnp.arange(len(block_row_ends))
        start_blocks, end_blocks = _round_up_to_block(starts), _round_up_to_block(ends)
        prefix_ends = jnp.minimum(start_blocks * BLOCK_LENGTH, ends)
        row_prefixes = self._reduce_short_ranges(
            read_entries, starts, prefix_ends, BLOCK_LENGTH - 1
        )
        block_prefixes = self._reduce_short_ranges(
            read_entries, block_indices * BLOCK_LENGTH, block_row_ends, BLOCK_LENGTH
        )
        row_end_blocks = _round_up_to_block(block_row_ends)
        reduce_blocks = partial(
            self._reduce_ranges,
            partial(gather_rows, block_prefixes),
            len(block_indices),
            block_row_ends=row_end_blocks[::BLOCK_LENGTH],
        )
        if len(starts) <= len(block_indices):
            return self.ufunc(row_prefixes, reduce_blocks(start_blocks, end_blocks))
        # With fewer blocks than rows, it is cheaper to reduce from each block to its row's end.
        read_suffixes = partial(gather_rows, reduce_blocks(block_indices, row_end_blocks))
        row_suffixes = self._reduce_short_ranges(read_suffixes, start_blocks, end_blocks, 1)
        return self.ufunc(row_prefixes, row_suffixes)

    def _reduce_short_ranges(
        self, read_entries: EntryReader, starts: jax.Array, ends: jax.Array, max_length: int
    ) -> jax.Array:
        def read_terms(indices: jax.Array, ends: jax.Array) -> jax.Array:
            is_in_range = indices < ends
            terms = read_entries(jnp.where(is_in_range, indices, 0))
            return jnp.where(is_in_range[..., None], terms, self.identity)

        def accumulate_terms(offset: jax.Array, total: jax.Array) -> jax.Array:
            return self.ufunc(total, read_terms(starts + offset, ends))

        def reduce_in_loop() -> jax.Array:  # This materializes one gathered array at a time.
            return lax.fori_loop(1, max_length, accumulate_terms, read_terms(starts, ends))

        def reduce_along_axis() -> jax.Array:  # On a GPU, XLA fuses this into one kernel.
            indices = starts[:, None] + jnp.arange(max_length)
            return self.ufunc.reduce(read_terms(indices, ends[:, None]), axis=1)

        return lax.platform_dependent(
            cuda=reduce_along_axis, rocm=reduce_along_axis, default=reduce_in_loop
        )


SUM = Reduction(jnp.add, 0.0)  # type: ignore[arg-type]
MAXIMUM = Reduction(jnp.maximum, -jnp.inf)  # type: ignore[arg-type]


def gather_rows(x: jax.Array, indices: jax.Array) -> jax.Array:
    """Return `x[indices]` without bounds checks. `indices` must be non-negative and in bounds."""
    return x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _round_up_to_block(entry_indices: jax.Array) -> jax.Array:
    """Return the index of the first block that starts at or after each of `entry_indices`."""
    block_length = jnp.asarray(BLOCK_LENGTH, entry_indices.dtype)
    return lax.div(entry_indices + (BLOCK_LENGTH - 1), block_length)
