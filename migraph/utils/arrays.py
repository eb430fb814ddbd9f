"""Array functions that work both on concrete values and under a JAX trace."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from migraph.utils.pytree import PyTree

type AnyArray = jax.Array | np.ndarray
type HostMatrix = np.ndarray | scipy.sparse.sparray
type Scalar = float | jax.Array


def is_traced(*trees: PyTree) -> bool:
    """Return whether any leaf of `trees` is a tracer of `jit`, `grad` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def get_array_module(*trees: PyTree) -> ModuleType:
    """Return `jax.numpy` if any leaf of `trees` is traced, else NumPy, which avoids compilation."""
    return jnp if is_traced(*trees) else np


def move_to_device(tree: PyTree) -> PyTree:
    """Copy each distinct NumPy array in `tree` to the device. They stay concrete under `jit`."""
    host_arrays = {id(leaf): leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray)}
    with jax.ensure_compile_time_eval():
        device_arrays = jax.device_put(host_arrays)
    return jax.tree.map(lambda leaf: device_arrays.get(id(leaf), leaf), tree)


def matmul(a: AnyArray, b: AnyArray) -> jax.Array:
    """Return `a @ b` in full precision. Solvers stall at the default precision of accelerators."""
    return jnp.matmul(a, b, precision="highest")


def replace_array_if(
    condition: jax.Array, x: jax.Array, compute_replacement: Callable[[], Scalar]
) -> jax.Array:
    """Return `compute_replacement()` if the scalar `condition` is true, else `x`.

    On a CPU this neither reads nor copies `x`, so it suits a condition that is rarely true.
    """

    def is_pending(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        _, needs_replacement = state
        return needs_replacement

    def replace_value(_: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        replacement = jnp.asarray(compute_replacement(), x.dtype)
        return jnp.broadcast_to(replacement, x.shape), jnp.array(False)

    def replace_in_place() -> jax.Array:
        # XLA copies the operands of a `cond`, but updates the state of a loop in place.
        result, _ = jax.lax.while_loop(is_pending, replace_value, (x, condition))
        return result

    return jax.lax.platform_dependent(
        cpu=replace_in_place, default=lambda: jnp.where(condition, compute_replacement(), x)
    )


def get_default_float_dtype() -> np.dtype:
    """Return float64 if `jax_enable_x64` is set, else float32."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def sum_segments(values: AnyArray, segment_ids: AnyArray, segment_count: int) -> AnyArray:
    """Return the sum of the non-negative `values` in each of `segment_count` segments."""
    if not is_traced(values, segment_ids):
        sums = np.bincount(segment_ids, weights=values, minlength=segment_count)
        return sums.astype(float, copy=False)
    approximate_sums = jax.ops.segment_sum(values, segment_ids, segment_count)
    if approximate_sums.dtype != jnp.float32:
        return approximate_sums
    # A long float32 sum accumulates rounding error. Sum exactly in fixed point, and use floating
    # point only for the remainders.
    resolutions = jax.lax.stop_gradient(jnp.maximum(approximate_sums * 2**-29, 2**-100))
    quantized = jnp.round(jax.lax.stop_gradient(values) / resolutions[segment_ids])
    quantized = quantized.astype(jnp.int32)
    remainders = values - jnp.float32(quantized) * resolutions[segment_ids]
    remainder_sums = jax.ops.segment_sum(remainders, segment_ids, segment_count)
    quantized_sums = jnp.float32(jax.ops.segment_sum(quantized, segment_ids, segment_count))
    # XLA would fuse a plain `+ remainder_sums` into the scatter, adding each term to the large sum.
    return (quantized_sums + remainder_sums / resolutions) * resolutions


def compute_inverse_sqrt(x: AnyArray) -> Any:
    """Return 1 / √x in the array library of `x`, with value and gradient 0 at x = 0."""
    xp = get_array_module(x)
    return xp.where(x == 0, 0, 1 / xp.sqrt(xp.where(x == 0, 1, x)))


def compute_safe_sqrt(x: AnyArray) -> jax.Array:
    """Return √x, with gradient 0 at x = 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def compute_group_means(rows: np.ndarray, group_ids: np.ndarray, group_count: int) -> np.ndarray:
    """Return the mean of `rows` in each of `group_count` groups, or 0 for an empty group."""
    weights = (1 / np.bincount(group_ids)[group_ids]).astype(np.float32)
    coordinates = group_ids, np.arange(len(rows))
    return scipy.sparse.csr_array((weights, coordinates), (group_count, len(rows))) @ rows
