"""Check whether the Triton kernels can run. The first failure disables all of them."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec

import jax

from migraph.sparse.backends.gpu.tiling import Tiling

PLATFORM = "cuda"
MAX_SELF_TEST_ERROR = 1e-4

type SelfTest = Callable[[Tiling, jax.Device], float]


@dataclass
class SelfTestRecord:
    passed_tests: set[tuple[SelfTest, Tiling]] = field(default_factory=set)
    failure_cause: str | None = None
    is_failure_logged: bool = False


_record = SelfTestRecord()
_lock = threading.Lock()


def find_device() -> jax.Device | None:
    try:
        return jax.local_devices(backend=PLATFORM)[0]
    except RuntimeError:
        return None


def find_problem() -> str | None:
    """Return the reason why the kernels cannot run, or None if no failure is known."""
    if find_device() is None:
        return "no NVIDIA GPU is available to JAX"
    with _lock:
        if _record.failure_cause is None and not all(map(find_spec, ("jax_triton", "triton"))):
            _record.failure_cause = 'jax-triton is not installed (install the "cuda" extra)'
        return _record.failure_cause


def is_available() -> bool:
    """Return whether the kernels can run. If they fail on an NVIDIA GPU, log the cause once."""
    cause = find_problem()
    with _lock:
        if _record.failure_cause and not _record.is_failure_logged:
            _record.is_failure_logged = True
            logging.getLogger("migraph").warning(
                "migraph falls back to the backend 'xla' on this GPU: %s.", _record.failure_cause
            )
    return cause is None


def check_available() -> None:
    """Raise `RuntimeError` if the kernels cannot run."""
    if cause := find_problem():
        raise RuntimeError(f"Cannot use the backend 'gpu': {cause}.")


def check_kernels(self_test: SelfTest, tiling: Tiling, is_required: bool) -> bool:
    """Run `self_test` once per `tiling`, and return whether the kernels can run.

    Later calls with the same `tiling` reuse the kernels that the self-test compiled.

    Raises:
        RuntimeError: if `is_required` is true and this or an earlier self-test failed.
    """
    with _lock:
        if _record.failure_cause is None and (self_test, tiling) not in _record.passed_tests:
            if failure := _run_self_test(self_test, tiling):
                _record.failure_cause = f"the self-test of the Triton kernels {failure}"
            else:
                _record.passed_tests.add((self_test, tiling))
    if is_required:
        check_available()
    return is_available()


def _run_self_test(self_test: SelfTest, tiling: Tiling) -> str | None:
    """Return a description of the failure, or None if `self_test` passes."""
    try:
        # A new thread is outside the caller's trace, mesh and other JAX contexts.
        with ThreadPoolExecutor(1) as executor:
            error = executor.submit(self_test, tiling, find_device()).result()
    except Exception as exception:  # A compiler or driver can raise any exception.
        message = str(exception).strip().partition("\n")[0]
        return f"raised {type(exception).__name__}: {message}"
    return None if error <= MAX_SELF_TEST_ERROR else f"has a relative error of {error:.1e}"
