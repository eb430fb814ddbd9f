"""Compile a kernel or load it from the disk cache, and register it as an XLA FFI target."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import resources

import jax
import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.typing import Context
from numba.extending import intrinsic, overload

from migraph.sparse.backends.cpu import colouring, pass_kernels, product_kernels, thread_pool
from migraph.sparse.backends.cpu.call_frame import WORD
from migraph.sparse.backends.cpu.simd import (
    COMPILER_OPTIONS,
    Intrinsic,
    Pointer,
    atomic_add,
    build_intrinsic,
    to_pointer,
)

TASK_FACTORIES = {
    "product": product_kernels.make_product_task,
    "plan": lambda width: colouring.run_plan_task,
    "pass": pass_kernels.make_pass_task,
}

_lock = threading.Lock()
# XLA stores only addresses, so these references keep the compiled code loaded.
_callbacks_by_target: dict[str, tuple[CFunc, CFunc]] = {}


def register_target(kernel_name: str, width: int) -> str:
    """Register the kernel for `width` columns if necessary, and return its FFI target name.

    The name includes a hash of the source code, because disk caches are keyed by name.
    """
    name = f"migraph_{kernel_name}_{width}_{_compute_source_hash()}"
    with _lock:
        if name not in _callbacks_by_target:
            run_worker = _make_worker(kernel_name, width)
            worker = _compile_callback(run_worker, f"{name}_worker")
            llvmlite.binding.add_symbol(name, worker.address)
            handler = _compile_callback(_make_handler(name), f"{name}_handler")
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler.ctypes), platform="cpu")
            _callbacks_by_target[name] = worker, handler
    return name


def _run_task(kernel_name: str, width: int, job: Pointer, task_index: int) -> None:
    """Run one task, in compiled code. `kernel_name` and `width` must be constants."""


@overload(_run_task, jit_options=COMPILER_OPTIONS, prefer_literal=True, strict=False)
def _specialize_task(
    kernel_name: types.StringLiteral, width: types.IntegerLiteral, job: Pointer, task_index: int
) -> Callable:
    run_task = TASK_FACTORIES[kernel_name.literal_value](width.literal_value)
    return lambda kernel_name, width, job, task_index: run_task(
        job[thread_pool.JOB_FRAME], job, task_index
    )


def _make_worker(kernel_name: str, width: int) -> Callable[[int], int]:
    # Numba's cache key hashes the pickled closure, which is reproducible only for plain values.
    def run_worker(job_address: int) -> int:
        job = to_pointer(np.int64, job_address)
        task_index = thread_pool.claim_task(job)
        while task_index >= 0:
            _run_task(kernel_name, width, job, task_index)
            atomic_add(job, thread_pool.JOB_FINISHED_COUNT, 1)
            task_index = thread_pool.claim_task(job)
        thread_pool.release_job(job_address)
        return 0

    return run_worker


def _make_handler(worker_symbol: str) -> Callable[[int], int]:
    def handle_call(frame: int) -> int:
        thread_pool.run_job(frame, _get_symbol_address(worker_symbol))
        return 0

    return handle_call


@intrinsic(prefer_literal=True)
def _get_symbol_address(context: Context, symbol: types.StringLiteral) -> Intrinsic:
    """Resolve `symbol` at load time. A cached constant address is invalid in another process."""

    def emit_address(builder: ir.IRBuilder, _: ir.Value) -> ir.Value:
        ir_type = ir.FunctionType(WORD, [WORD])
        function = cgutils.get_or_insert_function(builder.module, ir_type, symbol.literal_value)
        return builder.ptrtoint(function, WORD)

    return build_intrinsic(types.int64(symbol), emit_address)


def _compile_callback(function: Callable[[int], int], name: str) -> CFunc:
    # Numba names cache files after the function. Two processes could race on a shared file.
    function.__qualname__ = name
    make_compiler = partial(numba.cfunc, "int64(int64)", **COMPILER_OPTIONS)
    with suppress(Exception):  # Unpickling a corrupt cache file can raise any exception.
        return make_compiler(cache=True)(function)
    try:
        FunctionCache(function).flush()
        return make_compiler(cache=True)(function)
    except (RuntimeError, OSError):  # No cache directory is writable.
        return make_compiler()(function)


@cache
def _compute_source_hash() -> str:
    files = sorted(resources.files(__package__).iterdir(), key=str)
    sources = [file.read_bytes() for file in files if file.name.endswith(".py")]
    processor = repr((numba.config.CPU_NAME, numba.config.CPU_FEATURES)).encode()
    return hashlib.sha256(b"".join([*sources, processor])).hexdigest()[:12]
