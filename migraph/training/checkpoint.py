"""Save the training state between epochs, so that `fit` resumes deterministically."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
from jax.experimental import multihost_utils

from migraph.sparse.mesh import broadcast_from_first_process
from migraph.training.steps import TrainState
from migraph.utils import serialization, storage
from migraph.utils.pytree import PyTree

MIN_SAVE_INTERVAL_SECONDS = 2.0
MAX_SAVE_TIME_FRACTION = 0.02


class Checkpoint:
    """The checkpoint file of the run that `run_config` identifies. Only process 0 accesses it."""

    def __init__(self, path: Path, run_config: Mapping[str, object]) -> None:
        self._path = path
        self._run_config = run_config
        self._next_save_time = 0.0

    def restore_state(
        self, initial_state: TrainState
    ) -> tuple[TrainState, PyTree, list[list[float]]] | None:
        """Return the stored state, best parameters and epoch metrics, or None if there is no file.

        Raises:
            StorageError: if the file is corrupt, or was written with a different `run_config`.
        """
        template = {"state": initial_state, "best": initial_state.params}
        tree = jax.device_get(jax.tree.map(_encode_leaf, template))
        epochs = None
        if jax.process_index() == 0 and self._path.exists():
            header, arrays = storage.read_archive(self._path, "checkpoint")
            self._check_run_config(header)
            tree = storage.restore_pytree(self._path, tree, arrays)
            epochs = header["epochs"]
        if (epochs := broadcast_from_first_process(epochs)) is None:
            return None
        if jax.process_count() > 1:
            tree = multihost_utils.broadcast_one_to_all(tree)
        tree = jax.tree.map(_decode_leaf, tree, template)
        return tree["state"], tree["best"], epochs

    def save_if_due(
        self, state: TrainState, best_params: PyTree, epochs: Sequence[Sequence[float]]
    ) -> None:
        """Write the checkpoint, unless the save interval has not elapsed.

        A skipped save does not change the result, since a resumed run repeats the unsaved epochs.
        """
        start_time = time.monotonic()
        if start_time < self._next_save_time or jax.process_index() != 0:
            return
        header = {
            key: serialization.serialize_config(value) for key, value in self._run_config.items()
        }
        arrays = jax.tree.map(_encode_leaf, {"state": state, "best": best_params})
        storage.write_archive(self._path, "checkpoint", header | {"epochs": epochs}, arrays)
        duration = time.monotonic() - start_time
        interval = max(MIN_SAVE_INTERVAL_SECONDS, duration / MAX_SAVE_TIME_FRACTION)
        self._next_save_time = start_time + interval

    def _check_run_config(self, header: Mapping[str, object]) -> None:
        mismatched_keys = [
            key
            for key, value in self._run_config.items()
            if not serialization.matches_serialized(value, header.get(key))
        ]
        if mismatched_keys:
            raise storage.StorageError(
                f"Cannot resume from {self._path}: it was written with other "
                f"{' and '.join(mismatched_keys)} arguments. Pass the original values, or a "
                "different `checkpoint` path."
            )


def describe_structure(tree: PyTree) -> list[str]:
    """Return the path, dtype and shape of each array in `tree`, and the path of each empty tuple.

    An empty tuple is the state of a stateless optax transformation.
    """

    def is_empty_tuple(node: PyTree) -> bool:
        return isinstance(node, tuple) and not node

    descriptions = []
    for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=is_empty_tuple):
        key = jax.tree_util.keystr(path, simple=True, separator="/")
        descriptions.append(key if is_empty_tuple(leaf) else f"{key} {leaf.dtype}{leaf.shape}")
    return descriptions


def _encode_leaf(leaf: jax.Array) -> jax.Array:
    """Losslessly convert a PRNG key or bfloat16 array to a dtype that npz files support."""
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    return leaf.astype("float32") if leaf.dtype == jax.dtypes.bfloat16 else leaf


def _decode_leaf(array: jax.Array, template: jax.Array) -> jax.Array:
    if jax.dtypes.issubdtype(template.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(array)
    return array.astype(template.dtype) if template.dtype == jax.dtypes.bfloat16 else array
