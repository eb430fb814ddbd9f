"""The sparse product and the fused pass, in three backends: `xla`, `cpu` and `gpu`."""

from migraph.sparse.backends.interface import (
    ActivationKind,
    ActivationSpec,
    Backend,
    Equation,
    FusedPass,
)
from migraph.sparse.backends.selection import (
    PLATFORMS,
    BackendName,
    dispatch_by_platform,
    get_backend,
    get_kernel_backends,
    get_requested_name,
    use_backend,
)

__all__ = [
    "PLATFORMS",
    "ActivationKind",
    "ActivationSpec",
    "Backend",
    "BackendName",
    "Equation",
    "FusedPass",
    "dispatch_by_platform",
    "get_backend",
    "get_kernel_backends",
    "get_requested_name",
    "use_backend",
]
