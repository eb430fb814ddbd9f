"""Run a kernel's tasks on XLA's thread pool.

The calling thread also claims tasks, and waits only for tasks that have started, so a busy pool
cannot block it. A job is reference-counted, because a worker may start after the call has returned.
"""

import sys

import numpy as np
from numba import types

from migraph.sparse.backends.cpu.call_frame import (
    call_function,
    call_thread_pool,
    get_operand,
    handle_metadata_query,
)
from migraph.sparse.backends.cpu.ffi_layout import API_COUNT_THREADS, API_SCHEDULE, WORD_BYTES
from migraph.sparse.backends.cpu.signatures import LAUNCH_OPERAND, LAUNCH_PARAMETER
from migraph.sparse.backends.cpu.simd import (
    Pointer,
    atomic_add,
    atomic_load,
    jit_inline,
    to_pointer,
)

# Word offsets in the job struct.
JOB_NEXT_TASK = 0
JOB_TASK_COUNT = 1
JOB_REFERENCE_COUNT = 2
JOB_FRAME = 3
JOB_POOL_SIZE = 4
JOB_API_ARGS = 5  # Five words, for `call_thread_pool`.
JOB_FINISHED_COUNT = 24  # Threads spin on this word, so it has a separate cache line.
JOB_WORD_COUNT = 40

MAX_SPIN_COUNT = 4096  # After this many spins, the awaited thread was probably preempted.

_calloc = types.ExternalFunction("calloc", types.int64(types.int64, types.int64))
_free = types.ExternalFunction("free", types.void(types.int64))
_yield_thread = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


@jit_inline
def wait_for_tasks(job: Pointer, task_count: int) -> None:
    """Wait until `task_count` tasks have finished.

    Tasks are claimed in order, so all tasks before the caller's have started.
    """
    spin_count = 0
    while atomic_load(job, JOB_FINISHED_COUNT) < task_count:
        spin_count += 1
        if spin_count > MAX_SPIN_COUNT:
            _yield_thread()


@jit_inline
def claim_task(job: Pointer) -> int:
    """Return the index of the next unclaimed task, or −1 if there is none."""
    task_index = atomic_add(job, JOB_NEXT_TASK, 1)
    return task_index if task_index < job[JOB_TASK_COUNT] else -1


@jit_inline
def release_job(job_address: int) -> None:
    if atomic_add(to_pointer(np.int64, job_address), JOB_REFERENCE_COUNT, -1) == 1:
        _free(job_address)


@jit_inline
def run_job(frame: int, worker_address: int) -> None:
    """Run the worker on up to `thread_count` threads, until `task_count` tasks have finished."""
    if handle_metadata_query(frame):
        return
    job_address = _calloc(JOB_WORD_COUNT, WORD_BYTES)
    parameters = get_operand(frame, LAUNCH_OPERAND, np.int32)
    job = to_pointer(np.int64, job_address)
    args_address = job_address + WORD_BYTES * JOB_API_ARGS
    pool_size_address = job_address + WORD_BYTES * JOB_POOL_SIZE
    job[JOB_TASK_COUNT] = parameters[LAUNCH_PARAMETER.task_count]
    job[JOB_FRAME] = frame
    job[JOB_REFERENCE_COUNT] = 2  # This function, and its direct call of the worker.
    if parameters[LAUNCH_PARAMETER.thread_count] > 1 and call_thread_pool(
        frame, API_COUNT_THREADS, args_address, pool_size_address, 0
    ):
        for _ in range(min(parameters[LAUNCH_PARAMETER.thread_count], job[JOB_POOL_SIZE]) - 1):
            atomic_add(job, JOB_REFERENCE_COUNT, 1)
            if not call_thread_pool(frame, API_SCHEDULE, args_address, worker_address, job_address):
                release_job(job_address)
    call_function(worker_address, job_address)
    wait_for_tasks(job, parameters[LAUNCH_PARAMETER.task_count])
    release_job(job_address)
