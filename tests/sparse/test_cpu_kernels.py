"""Compare the Numba kernels with dense float64 NumPy, and test their memory and thread safety."""

import os
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import llvmlite.binding
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph.sparse import SparseMatrix
from migraph.sparse.backends import Equation, cpu
from migraph.sparse.backends.cpu import availability, ffi_layout
from migraph.sparse.backends.cpu.constants import MAX_PHASE_COUNT, TaskKind
from migraph.sparse.csr import Csr
from tests.helpers import reference

ROW_COUNT = 131  # Several batches of rows, and a partial last tile.
ENTRY_COUNT = 2000  # Dense enough that some neighbours share a phase.


@pytest.fixture(autouse=True)
def cpu_default_device():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def make_problem(rng, width):
    """Return G, W, B and Z. G is directed, with duplicate entries, empty rows and a long row."""
    rows = (rng.random(ENTRY_COUNT) ** 4 * (ROW_COUNT - 3)).astype(int)
    values = rng.normal(size=ENTRY_COUNT) / np.bincount(rows)[rows]
    matrix = SparseMatrix.from_entries(
        values, rows, rng.integers(ROW_COUNT, size=ENTRY_COUNT), (ROW_COUNT, ROW_COUNT)
    )
    W = np.float32(rng.normal(size=(width, width)) / width**0.5)
    return matrix, W, *np.float32(rng.normal(size=(2, ROW_COUNT, width)))


@jax.jit
def run_kernels(matrix, W, B, z, activation):
    """Return the result of an evaluation, Z after one in-place pass, and that pass's plan."""
    spec = activation.get_kernel_spec()
    equation = cpu.BACKEND.build_fused_pass(
        Equation(matrix.by_row, matrix.by_column, W, B, spec), 0
    )
    task_plan = cpu.plan_relaxation(equation, symmetric=False)
    state = cpu.run_relaxation_pass(
        equation, task_plan, jnp.ones(len(z)), (0, 0), cpu.RelaxationState.from_initial_value(z)
    )
    return equation.evaluate_equation(z), state.z[:, : len(W)], task_plan


def list_phases(task_plan):
    """Return the row indices of each phase, in the order of the phases."""
    phases = defaultdict(list)
    for start, end, dependency_count, kind in task_plan.tasks[: task_plan.task_count].tolist():
        if kind != TaskKind.COMMIT:
            phases[dependency_count] += task_plan.order[start:end].tolist()
    return list(phases.values())


def check_passes(seed, width, activation_name, is_adjoint):
    matrix, W, B, z = make_problem(np.random.default_rng(seed), width)
    activation, sigma, compute_slopes = reference.ACTIVATIONS[activation_name]
    if is_adjoint:
        activation = activation.build_linearization(jnp.asarray(B))
        sigma = partial(np.multiply, compute_slopes(B))
    evaluation, updated_z, task_plan = run_kernels(matrix, W, B, z, activation)
    preactivation, residual_norms, state_norms = evaluation

    G = matrix.to_scipy().toarray().astype(float)
    z = z.astype(float)
    expected = G @ z @ W + B
    assert_allclose(cpu.BACKEND.multiply_matrix(matrix.by_row, jnp.float32(z)), G @ z, atol=1e-5)
    assert_allclose(preactivation, expected, atol=2e-5)
    assert_allclose(
        residual_norms, np.linalg.norm(sigma(expected) - z, axis=1), atol=1e-5, rtol=1e-5
    )
    assert_allclose(state_norms, np.linalg.norm(z, axis=1), rtol=1e-5)
    phases = list_phases(task_plan)
    assert len(phases) <= MAX_PHASE_COUNT
    assert sorted(row for rows in phases for row in rows) == list(range(ROW_COUNT))
    assert task_plan.conflict_weights.any()
    for rows in phases:
        z[rows] = sigma(G @ z @ W + B)[rows]
    assert_allclose(updated_z, z, atol=1e-4)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10_000),
    width=st.sampled_from([1, 7, 16, 40, 64, 130]),
    activation_name=st.sampled_from(list(reference.ACTIVATIONS)),
    is_adjoint=st.booleans(),
)
def test_passes_match_dense_numpy(seed, width, activation_name, is_adjoint):
    check_passes(seed, width, activation_name, is_adjoint)


def test_vmapped_pass_matches_unbatched_pass(rng):
    matrix, W, B, z = make_problem(rng, 7)
    run_with_matrix = partial(run_kernels, matrix, z=z, activation=mg.activations.relu)
    batched_results = jax.vmap(run_with_matrix)(np.stack([W, -W]), np.stack([B, 2 * B]))
    *actual, _ = jax.tree.map(lambda leaf: leaf[1], batched_results)
    *expected, _ = run_with_matrix(-W, 2 * B)
    jax.tree.map(assert_array_equal, actual, expected)


def test_concurrent_solves_are_correct_and_bitwise_identical(rng):
    """The graph is large enough for a multithreaded pass with prefetching and staged rows."""
    node_count = 40_000
    graph = mg.to_undirected(
        mg.from_edges(*rng.integers(node_count, size=(2, 12 * node_count)), node_count)
    )
    G = mg.operators.normalized_adjacency(graph)
    W = reference.make_rotation(rng, 64, 0.5)
    B = rng.standard_normal((node_count, 64), np.float32)

    def solve_on_cpu(_):
        with jax.default_device(jax.devices("cpu")[0]):
            return np.asarray(mg.solve(G, W, B, tol=1e-3).value)

    expected = solve_on_cpu(None)
    assert reference.compute_residual(G.matrix.to_scipy(), W, B, expected) < 1e-3
    with ThreadPoolExecutor(4) as executor:
        for value in executor.map(solve_on_cpu, range(6)):
            assert_array_equal(value, expected)


@given(seed=st.integers(0, 10_000))
def test_corrupt_matrix_causes_no_out_of_bounds_read(seed):
    """All values and all of Z are 1, so each row sum is the number of entries that were read."""
    rng = np.random.default_rng(seed)
    sample_corrupt_indices = partial(
        rng.choice, np.int32([-(2**31), -1, 0, 5, ROW_COUNT, ENTRY_COUNT, 2**31 - 1])
    )
    csr = Csr(
        np.ones(ENTRY_COUNT, np.float32),
        sample_corrupt_indices(ENTRY_COUNT),
        sample_corrupt_indices(ENTRY_COUNT),
        sample_corrupt_indices(ROW_COUNT + 1),
    )
    ones = np.ones((ROW_COUNT, 7), np.float32)
    W = np.eye(7, dtype=np.float32)
    matrix = SparseMatrix(csr, csr)
    (preactivation, _, _), _, task_plan = run_kernels(
        matrix, W, 0 * ones, ones, mg.activations.relu
    )
    read_counts = np.diff(np.minimum(csr.offsets.view(np.uint32), ENTRY_COUNT).astype(int)).clip(0)
    assert_array_equal(preactivation, read_counts[:, None] * ones)
    assert_array_equal(cpu.BACKEND.multiply_matrix(csr, ones), preactivation)
    assert sorted(task_plan.order.tolist()) == list(range(ROW_COUNT))


@pytest.mark.slow
def test_avx2_kernels_are_correct_and_load_from_the_disk_cache(tmp_path):
    if not llvmlite.binding.get_host_cpu_features().get("avx2"):
        pytest.skip("needs a processor with AVX2")
    script = "import tests.sparse.test_cpu_kernels as t; "
    script += "t.check_passes(0, 64, 'tanh', False); t.check_passes(1, 16, 'relu', True)"
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_DEBUG_CACHE": "1",
    }
    run_script = partial(subprocess.check_output, [sys.executable, "-c", script], env=environment)
    cold_output = run_script()
    warm_output = run_script()
    assert cold_output.count(b"data saved") == warm_output.count(b"data loaded") > 0
    assert b"data saved" not in warm_output


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "length"), [("nbi", 0), ("nbc", 100)])
def test_truncated_cache_file_is_replaced(tmp_path, suffix, length):
    script = "import migraph as mg, numpy as np; "
    script += "print(mg.sparse.SparseMatrix.from_scipy(2 * np.eye(2)) @ np.ones(2))"
    environment = {
        "JAX_PLATFORMS": "cpu",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_DEBUG_CACHE": "1",
    }
    run_script = partial(
        subprocess.check_output, [sys.executable, "-c", script], env=os.environ | environment
    )
    run_script()
    for path in tmp_path.rglob(f"*.{suffix}"):
        os.truncate(path, length)
    recompile_output = run_script()
    cached_output = run_script()
    assert recompile_output.endswith(b"[2. 2.]\n")
    assert recompile_output.count(b"data saved") == cached_output.count(b"data loaded") == 2


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_row_norms_do_not_underflow_or_overflow(rng, scale):
    matrix, W, B, z = make_problem(rng, 7)
    (_, _, state_norms), _, _ = run_kernels(matrix, W, B, scale * z, mg.activations.relu)
    assert_allclose(state_norms, scale * np.linalg.norm(z.astype(float), axis=1), rtol=1e-5)


def test_solve_falls_back_to_xla_if_the_ffi_version_is_rejected():
    script = """
import jax, migraph as mg, sys
from migraph.sparse.backends.cpu import availability
availability.API_VERSION = 99
G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
value = mg.solve(G, [[0.5]], [[1.0], [1.0]], solver=mg.solvers.Picard()).value
print(round(value[0].item(), 3), "numba" in sys.modules)
mg.use_backend("cpu")
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.stdout == "2.0 False\n"
    assert process.stderr.count("falls back to the backend 'xla'") == 1
    assert "RuntimeError: Cannot use the backend 'cpu'" in process.stderr
    assert availability.find_problem() is None


def test_call_frame_offsets_match_the_installed_xla_header(tmp_path):
    if not (compiler := shutil.which("c++")):
        pytest.skip("needs a C++ compiler")
    word_offsets = {
        "CallFrame, extension_start": ffi_layout.FRAME_EXTENSION,
        "CallFrame, api": ffi_layout.FRAME_API,
        "CallFrame, ctx": ffi_layout.FRAME_CONTEXT,
        "CallFrame, args.args": ffi_layout.FRAME_OPERANDS,
        "CallFrame, rets.rets": ffi_layout.FRAME_RESULTS,
        "Buffer, data": ffi_layout.BUFFER_DATA,
        "Buffer, dims": ffi_layout.BUFFER_DIMS,
        "Metadata_Extension, extension_base.type": ffi_layout.EXTENSION_TYPE,
        "Metadata_Extension, metadata": ffi_layout.EXTENSION_METADATA,
        "Metadata, api_version.major_version": ffi_layout.METADATA_VERSION,
        "Api, XLA_FFI_Error_Destroy": ffi_layout.API_DESTROY_ERROR,
        "Api, XLA_FFI_ThreadPool_Schedule": ffi_layout.API_SCHEDULE,
        "Api, XLA_FFI_ThreadPool_NumThreads": ffi_layout.API_COUNT_THREADS,
        "ThreadPool_Schedule_Args, struct_size": ffi_layout.ARGS_STRUCT_SIZE,
        "ThreadPool_Schedule_Args, extension_start": ffi_layout.ARGS_EXTENSION,
        "ThreadPool_Schedule_Args, ctx": ffi_layout.POOL_ARGS_CONTEXT,
        "ThreadPool_Schedule_Args, task": ffi_layout.POOL_ARGS_FIRST,
        "ThreadPool_Schedule_Args, data": ffi_layout.POOL_ARGS_SECOND,
        "ThreadPool_NumThreads_Args, num_threads": ffi_layout.POOL_ARGS_FIRST,
        "Error_Destroy_Args, error": ffi_layout.DESTROY_ARGS_ERROR,
    }
    conditions = [
        f"offsetof(XLA_FFI_{field}) == {ffi_layout.WORD_BYTES * offset}"
        for field, offset in word_offsets.items()
    ]
    conditions.append(f"XLA_FFI_Extension_Metadata == {ffi_layout.METADATA_EXTENSION_TYPE}")
    source = tmp_path / "frame.cc"
    assertions = "".join(f'static_assert({condition}, "");\n' for condition in conditions)
    source.write_text(f'#include "xla/ffi/api/c_api.h"\n{assertions}')
    command = [compiler, "-fsyntax-only", "-I", jax.ffi.include_dir(), source]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
