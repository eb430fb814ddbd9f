"""Backend selection, and the handling of GPU kernels that cannot run."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import migraph as mg
from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.sparse import backends
from migraph.sparse.backends import gpu
from migraph.sparse.backends.gpu import availability, backend, self_test
from tests.helpers import reference


@pytest.fixture
def problem(rng):
    """G, W, B and the exact solution."""
    graph = reference.make_random_graph(rng)
    W = reference.make_rotation(rng, 3, 0.5)
    B = rng.normal(size=(8, 3))
    expected = reference.solve_equilibrium(reference.build_normalized_adjacency(graph), W, B)
    return mg.operators.normalized_adjacency(graph), W, B, expected


@pytest.fixture
def mock_gpu(monkeypatch):
    monkeypatch.setattr(availability, "find_device", lambda: jax.devices("cpu")[0])
    monkeypatch.setattr(availability, "find_spec", lambda name: True)
    monkeypatch.setattr(availability, "_record", availability.SelfTestRecord())


def test_jitted_function_is_retraced_for_each_backend(problem):
    G, W, B, expected = problem
    solve = jax.jit(lambda B: mg.solve(G, W, B, solver=mg.solvers.Picard()).value + 0 * (G @ B))
    for name, has_kernels in ("auto", True), ("xla", False), ("cpu", True):
        with mg.sharding.on_host(), mg.use_backend(name):
            program = solve.trace(B).lower(lowering_platforms=("cpu",)).as_text()
            assert ("@migraph_" in program) == has_kernels
    with mg.use_backend("xla"):
        assert_allclose(solve(B), expected, atol=1e-4)


def test_cpu_backend_raises_when_lowered_for_tpu(problem):
    G, _, B, _ = problem
    with mg.use_backend("cpu"), pytest.raises(ValueError, match="a different platform"):
        jax.jit(lambda B: G @ B).trace(B).lower(lowering_platforms=("tpu",))


def test_use_backend_raises_on_unknown_name():
    with pytest.raises(ValueError, match="name is 'cuda'; it must be one of"):
        mg.use_backend("cuda")


def raise_compiler_error(tiling, device):
    raise RuntimeError("ptxas failed\nwith many lines")


def patch_self_tests(monkeypatch, measure_error):
    monkeypatch.setattr(backend, "MAX_DENSE_SIZE", 0)
    monkeypatch.setattr(self_test, "measure_product_error", measure_error)
    monkeypatch.setattr(self_test, "measure_pass_error", measure_error)


def trace_operation(problem, operation):
    G, W, B, _ = problem

    def run_operation(B):
        if operation == "product":
            return G @ B
        equation = EquilibriumProblem.create(G, jnp.asarray(W), B, mg.activations.relu, 1e-3)
        return equation.precompute_invariants().compute_preactivation_and_norms(B)

    return jax.jit(run_operation).trace(B)


SELF_TEST_FAILURES = [
    (raise_compiler_error, "raised RuntimeError: ptxas failed"),
    (lambda *_: 0.5, "a relative error of 5.0e-01"),
    (lambda *_: np.nan, "a relative error of nan"),
]


@pytest.mark.parametrize(
    ("is_installed", "measure_error", "cause"),
    [
        (False, None, 'jax-triton is not installed (install the "cuda" extra)'),
        *((True, *failure) for failure in SELF_TEST_FAILURES),
    ],
)
@pytest.mark.parametrize("operation", ["product", "solve"])
def test_auto_backend_falls_back_to_xla_and_logs_the_cause_once(
    mock_gpu, problem, monkeypatch, caplog, operation, is_installed, measure_error, cause
):
    monkeypatch.setattr(availability, "find_spec", lambda name: is_installed)
    patch_self_tests(monkeypatch, measure_error)
    program = trace_operation(problem, operation).lower(lowering_platforms=("cuda",)).as_text()
    assert "triton" not in program
    assert backends.get_backend("auto", "cuda").name == "xla"
    (message,) = caplog.messages
    assert message.endswith(f"{cause}.")
    with pytest.raises(RuntimeError, match="Cannot use the backend 'gpu'"):
        mg.use_backend("gpu")


@pytest.mark.parametrize(("measure_error", "cause"), SELF_TEST_FAILURES)
@pytest.mark.parametrize("operation", ["product", "solve"])
def test_gpu_backend_raises_with_the_cause_of_a_failed_self_test(
    mock_gpu, problem, monkeypatch, caplog, operation, measure_error, cause
):
    patch_self_tests(monkeypatch, measure_error)
    pattern = f"Cannot use the backend 'gpu': the self-test .*{re.escape(cause)}"
    with mg.use_backend("gpu"):
        for _ in range(2):  # A retry must not fall back either.
            with pytest.raises(RuntimeError, match=pattern):
                trace_operation(problem, operation).lower(lowering_platforms=("cuda",))
    assert not caplog.messages
    assert backends.get_backend("auto", "cuda").name == "xla"
    (message,) = caplog.messages
    assert message.endswith(f"{cause}.")


def test_gpu_backend_raises_if_lowered_outside_the_context(mock_gpu, problem, monkeypatch):
    patch_self_tests(monkeypatch, raise_compiler_error)
    with mg.use_backend("gpu"):
        traced = trace_operation(problem, "product")
    with pytest.raises(RuntimeError, match="ptxas failed"):
        traced.lower(lowering_platforms=("cuda",))


def test_self_test_runs_once_per_tiling(mock_gpu, problem, monkeypatch, caplog):
    G, W, B, _ = problem
    tilings = []

    def record_tiling(tiling, device):
        tilings.append(tiling)
        return 1e-7

    monkeypatch.setattr(self_test, "measure_pass_error", record_tiling)
    spec = mg.activations.relu.get_kernel_spec()
    equation = backends.Equation(G.matrix.by_row, G.matrix.by_column, W, np.float32(B), spec)
    for tol in 1e-3, 1e-4, 1e-7:
        assert isinstance(
            backends.get_backend("auto", "cuda").build_fused_pass(equation, tol), gpu.GpuPass
        )
    assert [tiling.precision for tiling in tilings] == ["tf32x3", "ieee"]
    assert not caplog.messages
