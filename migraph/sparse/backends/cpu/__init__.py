"""The CPU backend: Numba kernels that run on XLA's thread pool."""

from migraph.sparse.backends.cpu.availability import check_available, find_problem
from migraph.sparse.backends.cpu.calls import (
    BACKEND,
    CpuPass,
    RelaxationState,
    plan_relaxation,
    run_relaxation_pass,
)

__all__ = [
    "BACKEND",
    "CpuPass",
    "RelaxationState",
    "check_available",
    "find_problem",
    "plan_relaxation",
    "run_relaxation_pass",
]
