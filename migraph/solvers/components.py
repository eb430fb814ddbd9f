"""The components of z that must each meet the tolerance: its rows, or the leaves of a pytree."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from migraph.utils.linalg import compute_scale_divisor


@dataclass(frozen=True)
class Components:
    """A partition of the entries of z."""

    def reduce_entries(self, reduction: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
        """Apply `reduction` to each component of `x`, which has the shape of z."""
        raise NotImplementedError

    def broadcast_values(self, values: jax.Array) -> jax.Array:
        """Expand `values`, one per component, to a shape that broadcasts against z."""
        raise NotImplementedError

    def compute_norms(self, x: jax.Array) -> jax.Array:
        """Return the 2-norm of each component of `x`, rescaling to avoid underflow and overflow."""
        scales = compute_scale_divisor(self.reduce_entries(partial(jnp.max, initial=0), jnp.abs(x)))
        scaled = x * self.broadcast_values(1 / scales)
        return scales * jnp.sqrt(self.reduce_entries(jnp.sum, scaled**2))


@dataclass(frozen=True)
class RowComponents(Components):
    """One component per row of z."""

    def reduce_entries(self, reduction: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
        return reduction(x, axis=1)

    def broadcast_values(self, values: jax.Array) -> jax.Array:
        return values[:, None]


@dataclass(frozen=True)
class LeafComponents(Components):
    """One component per leaf of a pytree that is flattened into a single row."""

    leaf_sizes: tuple[int, ...]

    def reduce_entries(self, reduction: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
        split_offsets = list(itertools.accumulate(self.leaf_sizes[:-1]))
        return jnp.stack([reduction(leaf) for leaf in jnp.split(x[0], split_offsets)])

    def broadcast_values(self, values: jax.Array) -> jax.Array:
        return jnp.hstack(
            [jnp.full((1, size), values[index]) for index, size in enumerate(self.leaf_sizes)]
        )
