"""`jax.jit` for training programs, whose results must be bitwise reproducible."""

from collections.abc import Callable
from functools import wraps

import jax

from migraph.utils.arrays import is_traced
from migraph.utils.pytree import PyTree

# Autotuning dominates the compile time, and selects each kernel by a noisy timing. Without the
# last option, the summation order of a scatter is nondeterministic.
GPU_COMPILER_OPTIONS = {
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_exclude_nondeterministic_ops": True,
}


def jit_reproducibly[F: Callable](function: F) -> F:
    """Compile `function` with deterministic GPU kernels. Its first argument is static."""
    default_jit = jax.jit(function, static_argnums=0)
    gpu_jit = jax.jit(function, static_argnums=0, compiler_options=GPU_COMPILER_OPTIONS)

    @wraps(function)
    def call_compiled(*arguments: PyTree) -> PyTree:
        # JAX accepts compiler options only for the outermost `jit`.
        uses_gpu_options = jax.default_backend() == "gpu" and not is_traced(arguments)
        return (gpu_jit if uses_gpu_options else default_jit)(*arguments)

    # Not named `lower`, since an outer `jax.jit` would copy that attribute over its own method.
    call_compiled.lower_default = default_jit.lower  # type: ignore[attr-defined]
    return call_compiled  # type: ignore[return-value]
