"""Select the backend for each lowering platform."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Literal, get_args

import jax
from jax import lax

from migraph.sparse.backends import cpu, gpu, vendor, xla
from migraph.sparse.backends.interface import Backend
from migraph.utils.pytree import PyTree

BackendName = Literal["auto", "xla", "cpu", "gpu"]

# The platforms with a specialized product. All others use the product of the `xla` backend.
PLATFORMS = "cpu", "cuda", "rocm"
XLA_WITH_CUSPARSE = xla.BACKEND._replace(multiply_matrix=vendor.multiply_on_gpu)

_requested_name = jax.make_user_context("auto")


def use_backend(name: BackendName) -> AbstractContextManager:
    """Select the kernels for the sparse products and solves that are traced inside a `with` block.

    It does not move arrays between devices. A function under `jit` is compiled once for each name.

    Args:
        name: "auto", the default, selects the fastest available kernels on each device. "xla" uses
            only portable XLA operations. "cpu" (Numba) and "gpu" (Triton) require those kernels.

    Returns:
        A context manager, which affects the current thread.

    Raises:
        ValueError: if `name` is not one of these values.
        RuntimeError: if the kernels that `name` requires are unavailable. A GPU kernel's
            self-test runs on first use, so its failure is raised by that product or solve.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
    >>> with use_backend("xla"):
    ...     round(mg.solve(G, [[0.5]], [[1.0], [1.0]]).value[0].item(), 3)
    2.0
    """
    if name not in get_args(BackendName):
        raise ValueError(f"name is {name!r}; it must be one of {get_args(BackendName)}.")
    if name == "gpu":
        gpu.check_available()
    elif name == "cpu":
        cpu.check_available()
    return _requested_name(name)


def get_requested_name() -> BackendName:
    return _requested_name.value


def get_backend(name: BackendName, platform: str | None) -> Backend:
    """Return the backend that `name` selects on a lowering platform."""
    if name == "xla":
        return xla.BACKEND
    if backend := get_kernel_backends(name).get(platform or ""):
        return backend
    if name != "auto":
        raise ValueError(
            f"use_backend({name!r}) is active, but the program is compiled for a different "
            "platform. Move its arrays with jax.device_put, or use the backend 'auto'."
        )
    return XLA_WITH_CUSPARSE if platform in ("cuda", "rocm") else xla.BACKEND


def get_kernel_backends(name: BackendName) -> dict[str, Backend]:
    """Return the backends other than `xla` that `name` enables, by lowering platform."""
    backends = {}
    if name in ("auto", "cpu") and cpu.find_problem() is None:
        backends["cpu"] = cpu.BACKEND
    if name == "gpu":
        backends[gpu.PLATFORM] = gpu.REQUIRED_BACKEND
    elif name == "auto" and gpu.is_available():
        backends[gpu.PLATFORM] = gpu.BACKEND
    return backends


def dispatch_by_platform[T](
    function: Callable[..., T], variants: Mapping[str, object], *args: PyTree
) -> T:
    """Return `function(variant, *args)`, where `variant` is `variants.get(platform)`."""
    branches = {platform: partial(function, variant) for platform, variant in variants.items()}
    return lax.platform_dependent(*args, default=partial(function, None), **branches)
