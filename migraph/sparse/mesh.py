"""One-dimensional device meshes and array placement, in one or several processes."""

import json
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from migraph.utils.arrays import is_traced
from migraph.utils.pytree import PyTree

SHARD_AXIS = "shards"
SHARDED_SPEC = PartitionSpec(SHARD_AXIS)
REPLICATED_SPEC = PartitionSpec()


def device_mesh(devices: Mesh | int) -> Mesh:
    """Return a one-dimensional mesh of `devices`.

    Args:
        devices: a device count, which selects the first devices, or a `jax.sharding.Mesh`.

    >>> device_mesh(1).size
    1
    """
    if not isinstance(devices, Mesh) and not 1 <= devices <= jax.device_count():
        raise ValueError(
            f"devices is {devices}; it must be between 1 and jax.device_count(), which is "
            f"{jax.device_count()}. For virtual CPU devices, set JAX_NUM_CPU_DEVICES before JAX "
            "is initialized."
        )
    mesh_devices = devices.devices.ravel() if isinstance(devices, Mesh) else jax.devices()[:devices]
    return Mesh(np.array(mesh_devices), (SHARD_AXIS,), axis_types=(AxisType.Auto,))


def on_host() -> AbstractContextManager:
    """Return a context that allocates new arrays in host memory, for data too large for a device.

    It has no effect if `jax_platforms` excludes the CPU.

    >>> import migraph as mg
    >>> with on_host():
    ...     G = mg.operators.normalized_adjacency(mg.from_edges([0], [1]))
    """
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    if platforms and "cpu" not in platforms.split(","):
        return nullcontext()
    return jax.default_device(jax.local_devices(backend="cpu")[0])


def shard_rows(mesh: Mesh, tree: PyTree) -> PyTree:
    """Shard the first axis of each array in `tree` across `mesh`."""
    return _apply_sharding(NamedSharding(mesh, SHARDED_SPEC), tree)


def replicate(mesh: Mesh, tree: PyTree) -> PyTree:
    """Copy each array in `tree` to every device of `mesh`.

    Args:
        mesh: the result of `device_mesh`.
        tree: a pytree of arrays.

    >>> replicate(device_mesh(1), np.ones(2)).is_fully_replicated
    True
    """
    return _apply_sharding(NamedSharding(mesh, REPLICATED_SPEC), tree)


def _apply_sharding(sharding: NamedSharding, tree: PyTree) -> PyTree:
    def shard_leaf(x: ArrayLike) -> jax.Array:
        if is_traced(x) or not getattr(x, "is_fully_addressable", True):
            return jax.lax.with_sharding_constraint(x, sharding)
        if jax.dtypes.issubdtype(getattr(x, "dtype", float), jax.dtypes.prng_key):
            return jax.random.wrap_key_data(shard_leaf(jax.random.key_data(x)))
        array = np.asarray(x)
        with jax.ensure_compile_time_eval():
            return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    return jax.tree.map(shard_leaf, tree)


def broadcast_from_first_process(json_data: Any) -> Any:
    """Broadcast `json_data` from process 0, which is the only process that accesses files."""
    if jax.process_count() == 1:
        return json_data
    encoded = np.frombuffer(json.dumps(json_data).encode(), np.uint8)
    byte_count = int(multihost_utils.broadcast_one_to_all(np.int32(len(encoded))))
    encoded = multihost_utils.broadcast_one_to_all(np.resize(encoded, byte_count))
    return json.loads(np.asarray(encoded, np.uint8).tobytes())
