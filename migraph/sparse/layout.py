"""The assignment of nodes to devices."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from migraph.sparse.mesh import replicate, shard_rows
from migraph.utils.arrays import AnyArray, get_array_module, is_traced


@dataclass(frozen=True, eq=False)
class Layout:
    """A row order in which each device has one contiguous shard, zero-padded to a common size.

    Attributes:
        mesh: the devices.
        row_indices: the row index of each node in a sharded array.
        rows_per_device: the number of rows per device, including padding.
    """

    mesh: Mesh
    row_indices: np.ndarray
    rows_per_device: int

    @classmethod
    def from_device_indices(cls, mesh: Mesh, device_indices: np.ndarray) -> Self:
        """Return the layout that assigns node i to device `device_indices[i]`."""
        node_counts = np.bincount(device_indices, minlength=mesh.size)
        shard_size = max(int(node_counts.max()), 1)
        order = np.argsort(device_indices, kind="stable")
        padding_offsets = shard_size * np.arange(mesh.size) - (node_counts.cumsum() - node_counts)
        row_indices = np.empty(len(device_indices), np.int32)
        row_indices[order] = np.arange(len(order)) + padding_offsets[device_indices[order]]
        return cls(mesh, row_indices, shard_size)

    @property
    def padded_row_count(self) -> int:
        return self.mesh.size * self.rows_per_device

    def split(self, x: AnyArray) -> jax.Array:
        """Reorder, pad and shard `x`, which has one row per node in the graph's node order."""
        if np.shape(x)[:1] != self.row_indices.shape:
            raise ValueError(
                f"x has shape {np.shape(x)}; expected {len(self.row_indices)} rows, one per node."
            )
        x = get_array_module(x).asarray(x)
        shape = self.padded_row_count, *x.shape[1:]
        if is_traced(x):
            return shard_rows(self.mesh, jnp.zeros(shape, x.dtype).at[self.row_indices].set(x))
        padded = np.zeros(shape, x.dtype)
        padded[self.row_indices] = x
        return shard_rows(self.mesh, padded)

    def join(self, x: jax.Array) -> AnyArray:
        """Invert `split`. The result is a NumPy array unless `x` is traced."""
        if x.shape[:1] != (self.padded_row_count,):
            raise ValueError(
                f"x has shape {x.shape}; expected the layout's {self.padded_row_count} padded rows."
            )
        if is_traced(x):
            return x[self.row_indices]
        addressable = x if x.is_fully_addressable else replicate(self.mesh, x)
        return np.asarray(addressable)[self.row_indices]
