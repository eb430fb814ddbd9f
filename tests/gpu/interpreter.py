"""A replacement for `launch_kernel` that runs a kernel in Triton's interpreter, on the CPU."""

import threading
from contextlib import contextmanager
from unittest import mock

import jax
import numpy as np

GUARD_LENGTH = 4096
# The interpreter patches triton.language while it runs.
_lock = threading.Lock()


def interpret_kernel(kernel, grid, inputs, buffers, output_types, **options):
    import torch

    leaves, tree = jax.tree.flatten((inputs, buffers))
    arrays = {index: leaf for index, leaf in enumerate(leaves) if not isinstance(leaf, int)}

    def run_kernel(arrays):
        guards = []

        def copy_with_guards(array):
            """Copy `array` between two poisoned guard regions, to detect out-of-bounds accesses."""
            memory = np.full(
                array.size + 2 * GUARD_LENGTH, get_poison_value(array.dtype), array.dtype
            )
            memory[GUARD_LENGTH:-GUARD_LENGTH] = np.ravel(array)
            guards.extend([memory[:GUARD_LENGTH], memory[-GUARD_LENGTH:]])
            return torch.from_numpy(memory[GUARD_LENGTH:-GUARD_LENGTH].reshape(array.shape))

        tensors = jax.tree.map(copy_with_guards, jax.tree.map(np.asarray, arrays))
        inputs, buffers = tree.unflatten([tensors.get(i, leaf) for i, leaf in enumerate(leaves)])
        outputs = tuple(copy_with_guards(np.full(x.shape, np.nan, x.dtype)) for x in output_types)
        with _lock, patch_language_once(), np.errstate(all="ignore"):
            kernel[(grid,)](*inputs, *buffers, *outputs, **options)
        for guard in guards:
            np.testing.assert_array_equal(
                guard, get_poison_value(guard.dtype), "out-of-bounds write"
            )
        return jax.tree.map(lambda tensor: tensor.numpy(), (buffers, outputs))

    result_types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), buffers)
    return jax.pure_callback(run_kernel, (result_types, output_types), arrays)


@contextmanager
def patch_language_once():
    """Patch triton.language once per module. Patching it per call dominates the run time."""
    from triton.runtime import interpreter

    patch_language = interpreter._patch_lang
    scopes = {}

    def patch_for_new_module(function):
        if function.__module__ not in scopes:
            scopes[function.__module__] = patch_language(function)
        return scopes[function.__module__]

    with mock.patch.object(interpreter, "_patch_lang", patch_for_new_module):
        yield


def get_poison_value(dtype):
    return np.nan if dtype == np.float32 else np.iinfo(dtype).max
