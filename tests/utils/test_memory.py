import resource

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from migraph.cli.command import exit_on_user_error
from migraph.utils import memory

OVERSIZED_BYTE_COUNT = 2**55


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: bytearray(OVERSIZED_BYTE_COUNT),
        lambda: np.empty(OVERSIZED_BYTE_COUNT, np.uint8),
        lambda: jnp.zeros((2**30, 2**25), jnp.uint8).block_until_ready(),
    ],
    ids=["python", "numpy", "xla"],
)
def test_failed_allocation_exits_with_single_line_error(allocate):
    with (
        pytest.raises(SystemExit, match=r"\AError: Out of memory[^\n]*memory\.\Z"),
        exit_on_user_error(),
    ):
        allocate()


def test_other_errors_are_not_translated():
    with pytest.raises(ValueError, match=r"^no column$"), memory.translate_allocation_errors():
        raise ValueError("no column")


def test_memory_check_applies_cgroup_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP_LIMIT_FILES", [tmp_path / "memory.max"])
    (tmp_path / "memory.max").write_text("max\n")
    memory.check_available_memory(2e8, "The job")
    (tmp_path / "memory.max").write_text("100000000\n")
    with pytest.raises(MemoryError, match=r"about 0\.2 GB of memory, and 0\.[01] GB are available"):
        memory.check_available_memory(2e8, "The job")


def test_program_over_memory_limit_raises_before_execution(monkeypatch):
    argument = jax.ShapeDtypeStruct(
        (25_000, 10_000), jnp.float32
    )  # 1 GB, and the result has the same size
    compiled = jax.jit(jnp.sin).lower(argument).compile()
    monkeypatch.setattr(resource, "getrlimit", lambda _: (0.9e9, 0.9e9))
    with pytest.raises(MemoryError, match=r"about 1\.0 GB"):
        memory.check_program_memory(compiled, "The job")
