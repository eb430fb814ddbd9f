"""Check whether XLA accepts FFI handlers of the version that the kernels are written for."""

import ctypes
import logging
from functools import cache

import jax

from migraph.sparse.backends.cpu.ffi_layout import (
    API_VERSION,
    EXTENSION_METADATA,
    FRAME_EXTENSION,
    METADATA_VERSION,
)

_WordPointer = ctypes.POINTER(ctypes.c_int64)


@ctypes.CFUNCTYPE(ctypes.c_void_p, _WordPointer)
def _answer_metadata_query(frame: ctypes.Array) -> None:
    """Declare the kernels' version. Unlike their handlers, this one does not require Numba."""
    extension = ctypes.cast(frame[FRAME_EXTENSION], _WordPointer)
    metadata = ctypes.cast(extension[EXTENSION_METADATA], _WordPointer)
    metadata[METADATA_VERSION] = API_VERSION


@cache
def find_problem() -> str | None:
    """Return the reason why the kernels cannot run, or None. A reason is logged once."""
    jax.devices()  # JAX defers a registration, and so its error, until its backends exist.
    capsule = jax.ffi.pycapsule(_answer_metadata_query)
    try:
        jax.ffi.register_ffi_target("migraph_version_probe", capsule, platform="cpu")
    except jax.errors.JaxRuntimeError as error:
        cause = f"JAX {jax.__version__} rejects the FFI version of the CPU kernels ({error})"
        logging.getLogger("migraph").warning("migraph falls back to the backend 'xla': %s.", cause)
        return cause
    return None


def check_available() -> None:
    """Raise `RuntimeError` if the kernels cannot run."""
    if cause := find_problem():
        raise RuntimeError(f"Cannot use the backend 'cpu': {cause}.")
