"""The backend for NVIDIA GPUs: Triton kernels, called through jax-triton."""

from migraph.sparse.backends.gpu.availability import (
    PLATFORM,
    check_available,
    find_problem,
    is_available,
)
from migraph.sparse.backends.gpu.backend import BACKEND, REQUIRED_BACKEND
from migraph.sparse.backends.gpu.calls import (
    MAX_PASSES,
    GpuPass,
    Iteration,
    IterationSettings,
)

__all__ = [
    "BACKEND",
    "MAX_PASSES",
    "PLATFORM",
    "REQUIRED_BACKEND",
    "GpuPass",
    "Iteration",
    "IterationSettings",
    "check_available",
    "find_problem",
    "is_available",
]
