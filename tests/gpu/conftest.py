from dataclasses import replace
from functools import partial

import jax
import pytest

import migraph as mg
from migraph.sparse.backends import gpu
from migraph.sparse.backends.gpu import availability, backend, launch, tiling
from tests.gpu.interpreter import interpret_kernel


@pytest.fixture(scope="module")
def gpu_backend():
    """Use the Triton kernels for inputs of any size, in the interpreter if there is no GPU."""
    pytest.importorskip("triton")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "MAX_DENSE_SIZE", 0)
        if availability.find_device() is None:
            pytest.importorskip("torch", reason="Triton's interpreter requires PyTorch")
            patch.setattr(launch, "launch_kernel", interpret_kernel)
            patch.setattr(gpu, "PLATFORM", "cpu")
            patch.setattr(gpu, "find_problem", lambda: None)
            patch.setattr(gpu, "check_available", lambda: None)
            patch.setattr(availability, "check_kernels", lambda *_: True)
        with mg.use_backend("gpu"):
            yield
            assert gpu.find_problem() is None
    jax.clear_caches()


@pytest.fixture
def override_tiling(monkeypatch):
    """Return a function that overrides the given fields in every chosen `Tiling`."""

    def choose_with_overrides(choose_tiling, *arguments, **fields):
        return replace(choose_tiling(*arguments), **fields)

    def override_fields(**fields):
        for name in "choose_product_tiling", "choose_pass_tiling":
            patched = partial(choose_with_overrides, getattr(tiling, name), **fields)
            monkeypatch.setattr(tiling, name, patched)
        jax.clear_caches()

    yield override_fields
    jax.clear_caches()


@pytest.fixture(params=[True, False], ids=["one launch", "three launches per pass"])
def launch_mode(request, override_tiling):
    override_tiling(is_persistent=request.param)
