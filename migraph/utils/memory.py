"""Check memory requirements in advance, and report failed allocations as one exception type."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax

CGROUP_LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
DEFAULT_HINT = "Use a smaller graph, a smaller hidden width or batch size, or more memory."


class InsufficientMemoryError(MemoryError, ValueError):
    """Raised when a job needs more memory than this process can allocate."""


def get_available_bytes() -> float:
    """Return the bytes available under the physical memory, cgroup and `ulimit -v` limits."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    page_bytes = os.sysconf("SC_PAGE_SIZE")
    virtual_bytes = resident_bytes = 0
    with suppress(OSError):  # only Linux has this file
        page_counts = Path("/proc/self/statm").read_bytes().split()[:2]
        virtual_bytes, resident_bytes = (page_bytes * int(count) for count in page_counts)
    resident_limits = [page_bytes * os.sysconf("SC_PHYS_PAGES")]
    for path in CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # the file is absent, or contains "max"
            resident_limits.append(int(Path(path).read_bytes()))
    available_bytes = min(resident_limits) - resident_bytes
    virtual_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if virtual_limit > 0:
        available_bytes = min(available_bytes, virtual_limit - virtual_bytes)
    return max(available_bytes, 0)


def check_available_memory(required_bytes: float, job: str, hint: str = DEFAULT_HINT) -> None:
    """Raise an `InsufficientMemoryError` if this process cannot allocate `required_bytes` more."""
    if required_bytes > (available_bytes := get_available_bytes()):
        raise InsufficientMemoryError(
            f"{job} would need about {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{available_bytes / 1e9:,.1f} GB are available. {hint}"
        )


def check_program_memory(compiled: jax.stages.Compiled, job: str) -> None:
    """Check that the results and temporary buffers of a compiled CPU program fit in memory."""
    if (sizes := compiled.memory_analysis()) is not None:
        output_bytes = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        check_available_memory(output_bytes + sizes.temp_size_in_bytes, job)


@contextmanager
def translate_allocation_errors() -> Iterator[None]:
    """Raise the failed allocations of Python, NumPy, Arrow and XLA as `InsufficientMemoryError`."""
    try:
        yield
    except InsufficientMemoryError:
        raise
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        is_xla_error = "RESOURCE_EXHAUSTED" in cause or "Out of memory allocating" in cause
        if not (is_xla_error or isinstance(error, MemoryError)):
            raise
        detail = f" ({cause})" if cause else ""
        raise InsufficientMemoryError(f"Out of memory{detail}. {DEFAULT_HINT}") from None
