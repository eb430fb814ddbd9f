import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from benchmarks.common.precision import enable_float64
from migraph.datasets import download
from migraph.sparse import backends

# The suite is nearly all compile time, on problems too small for optimisation to matter.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_parallel_codegen_split_count=1 " + os.getenv("XLA_FLAGS", "")
jax.config.update("jax_num_cpu_devices", 4)
if not shutil.which("nvidia-smi"):  # Triton reads this when it is imported
    os.environ["TRITON_INTERPRET"] = "1"
if jax.__version_info__ < (0, 11):  # its older code generator takes a third of the time
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false " + os.getenv("XLA_FLAGS", "")


def pytest_configure(config):
    """Share one compilation cache among all workers and the commands that tests start."""
    cache_directory = config.rootpath / ".pytest_cache" / "jax"
    for name, value in (
        ("compilation_cache_dir", str(cache_directory)),
        ("persistent_cache_min_compile_time_secs", 0),
    ):
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if isinstance(item, pytest.DoctestItem):
            item.add_marker("slow")


settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    with enable_float64():
        yield


@pytest.fixture
def as_accelerator(monkeypatch):
    """Force the platform-dependent branches that a TPU takes."""
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, default, **_: default(*args))
    jax.clear_caches()
    with backends.use_backend("xla"):
        yield
    jax.clear_caches()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    """Return the directory of real data sets. With MIGRAPH_REQUIRE_DATA, fail if it is missing."""
    root = os.environ.get("MIGRAPH_DATA")
    if root and Path(root, "Cora").is_dir():
        return Path(root).absolute()
    (pytest.fail if os.environ.get("MIGRAPH_REQUIRE_DATA") else pytest.skip)(
        "needs the real data sets: set MIGRAPH_DATA (see docs/data.md)"
    )


@pytest.fixture(autouse=True)
def disabled_downloads(monkeypatch):
    """Disable downloads. The download tests point these URLs at their own server."""
    for source in "PLANETOID", "GEOM_GCN", "HETEROPHILOUS", "TU":
        monkeypatch.setattr(download, source, "offline://")
    monkeypatch.setattr(download, "RETRIES", 0)


@pytest.fixture(autouse=True, scope="module")
def release_compiled_programs():
    """Clear JAX's caches, as thousands of programs would exhaust the kernel's memory mappings."""
    yield
    jax.clear_caches()
