"""The process setup and error handling that all commands share."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import jax
import pooch
import tyro

from migraph.solvers import SolveError
from migraph.utils.console import configure_stdout
from migraph.utils.memory import translate_allocation_errors

RESUMABLE_INTERRUPT_MESSAGE = "Interrupted. Repeat the command to resume."


def run_command(
    function: Callable[..., None],
    interrupt_message: str = "Interrupted.",
    arguments: Sequence[str] | None = None,
) -> None:
    """Call `function` with its parameters parsed from `arguments`, by default `sys.argv`."""
    enable_compilation_cache()
    with exit_on_user_error(interrupt_message):
        tyro.cli(function, args=arguments)


@contextmanager
def exit_on_user_error(interrupt_message: str = "Interrupted.") -> Iterator[None]:
    """Exit with a message and no traceback on an interrupt, or an error that a user can fix."""
    configure_stdout()
    try:
        with translate_allocation_errors():
            yield
    except (ValueError, OSError, SolveError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(interrupt_message)


def enable_compilation_cache() -> None:
    """Enable JAX's persistent compilation cache, unless the user has configured one."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(Path(pooch.os_cache("migraph"), "jax")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
