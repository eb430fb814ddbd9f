"""Compare the Triton kernels with dense float64 NumPy, and test them on invalid input."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph.sparse import SparseMatrix
from migraph.sparse.backends import Equation, gpu
from migraph.sparse.backends.gpu import availability, calls, self_test, status_layout, tiling
from migraph.sparse.csr import Csr
from tests.helpers import reference

pytestmark = pytest.mark.usefixtures("gpu_backend")
ROW_COUNT = 37
ENTRY_COUNT = 700
seeds = st.integers(0, 10_000)


def make_matrix(rng, skew=4, column_count=ROW_COUNT):
    """Return a matrix with duplicates and empty rows. A high `skew` gives a multi-tile row."""
    rows = rng.permutation(ROW_COUNT)[(rng.random(ENTRY_COUNT) ** skew * 34).astype(int)]
    values = rng.normal(size=ENTRY_COUNT) / np.bincount(rows)[rows]
    columns = rng.integers(column_count, size=ENTRY_COUNT)
    return SparseMatrix.from_entries(values, rows, columns, (ROW_COUNT, column_count))


def make_arrays(rng, width):
    """Return W, B, and two iterates."""
    W = np.float32(rng.normal(size=(width, width)) / width**0.5)
    return W, *np.float32(rng.normal(size=(3, ROW_COUNT, width)))


def make_pass(matrix, W, B, activation=mg.activations.relu) -> gpu.GpuPass:
    spec = activation.get_kernel_spec()
    return gpu.BACKEND.build_fused_pass(Equation(matrix.by_row, matrix.by_column, W, B, spec), 1e-4)


@jax.jit
def evaluate_pass(fused: gpu.GpuPass, z):
    return fused.evaluate_equation(z)


@jax.jit
def run_passes(
    fused: gpu.GpuPass, z, previous_z, alpha=1.0, beta=0.0, relative_limit=0.0, pass_limit=2
):
    iteration_settings = gpu.IterationSettings(alpha, beta, relative_limit, 0, pass_limit)
    return fused.run_iterations(z, previous_z, iteration_settings)


@settings(max_examples=10)
@given(seed=seeds, width=st.sampled_from([1, 7, 16, 100]), skew=st.sampled_from([1, 4, 60]))
def test_product_matches_numpy_including_nan_propagation(seed, width, skew):
    rng = np.random.default_rng(seed)
    matrix = make_matrix(rng, skew, column_count=90)
    z = rng.normal(size=(90, width))
    z[0, 0] = np.nan
    z[1, -1] = np.inf
    values, rows, columns, _ = map(np.asarray, matrix.by_row)
    expected = np.zeros((ROW_COUNT, width))
    with np.errstate(invalid="ignore"):
        np.add.at(expected, rows, values[:, None] * z[columns])
    assert_allclose(matrix @ z, expected, atol=1e-5)


@pytest.mark.slow
def test_sum_of_multi_tile_row_is_compensated(override_tiling):
    """The first tile's sum is so large that uncompensated float32 would lose the later sums."""
    override_tiling(slot_count=16, slot_length=4, unroll=4)
    values = np.r_[2.0**25, np.full(64 * 60, 1 / 64)]
    matrix = SparseMatrix.from_entries(values, 0 * values + 1, np.arange(len(values)), (3, 3841))
    assert_allclose(matrix @ np.ones(3841), [0, 2**25 + 60, 0], atol=4, rtol=0)


@pytest.mark.parametrize("is_adjoint", [False, True])
@pytest.mark.parametrize(
    "activation_name",
    ["relu", *(pytest.param(x, marks=pytest.mark.slow) for x in ("leaky", "tanh", "identity"))],
)
@settings(max_examples=2)
@given(seed=seeds, width=st.sampled_from([1, 7, 16, 100]))
@example(seed=0, width=7)
def test_passes_match_numpy(launch_mode, activation_name, is_adjoint, seed, width):
    rng = np.random.default_rng(seed)
    matrix = make_matrix(rng)
    W, B, z, previous_z = make_arrays(rng, width)
    activation, sigma, get_slope = reference.ACTIVATIONS[activation_name]
    if is_adjoint:
        slopes = get_slope(B)
        activation = activation.build_linearization(jnp.asarray(B))
        sigma = partial(np.multiply, slopes)
    fused = make_pass(matrix, W, B, activation)
    G = matrix.to_scipy().toarray().astype(float)

    preactivation, residual_norms, state_norms = evaluate_pass(fused, z)
    expected = G @ z @ W + B
    assert_allclose(preactivation, expected, atol=1e-5)
    assert_allclose(residual_norms, np.linalg.norm(sigma(expected) - z, axis=1), 1e-5, 1e-6)
    assert_allclose(state_norms, np.linalg.norm(z, axis=1), 1e-5)

    # The tanh kernel linearizes its prox, which is exact for a Picard step.
    alpha, beta = (1.0, 0.0) if activation_name == "tanh" and not is_adjoint else (1.3, 0.4)
    result = run_passes(fused, z, previous_z, alpha, beta)
    iterates = [previous_z, z.astype(float)]
    for _ in range(2):
        older_z, current_z = iterates[-2:]
        x = alpha * (G @ current_z @ W + B) + (1 - alpha) * current_z + beta * (current_z - older_z)
        slope = slopes if is_adjoint else get_slope(x)
        iterates.append(sigma(x) / (slope + alpha * (1 - slope)))
    assert_allclose([result.z, result.next_z], iterates[-2:], atol=2e-5)
    assert result.pass_count == 2
    assert not result.has_stopped.any()


def test_tanh_has_full_relative_accuracy(rng):
    matrix = make_matrix(rng)
    W, B, *_ = make_arrays(rng, 16)
    B = np.float32(np.sign(B) * np.geomspace(1e-4, 100, B.size).reshape(B.shape))
    result = run_passes(
        make_pass(matrix, 0 * W, B, mg.activations.tanh), 0 * B, 0 * B, pass_limit=1
    )
    assert_allclose(result.next_z, np.tanh(B.astype(float)), rtol=5e-7)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_norms_neither_underflow_nor_overflow(rng, scale):
    matrix = make_matrix(rng)
    W, B, z, _ = make_arrays(rng, 7)
    _, *expected = evaluate_pass(make_pass(matrix, W, B), z)
    _, *actual = evaluate_pass(make_pass(matrix, W, scale * B), scale * z)
    assert_allclose(np.divide(actual, scale), expected, rtol=1e-4)


def test_nan_terminates_iteration_and_affects_only_its_row(launch_mode, rng):
    matrix = make_matrix(rng)
    W, B, z, _ = make_arrays(rng, 7)
    B[5, 2] = np.nan
    B[6, 1] = -np.inf  # ReLU maps it to 0.
    result = run_passes(make_pass(matrix, W, B), z, z, pass_limit=9)
    assert result.pass_count == 1
    assert np.flatnonzero(~np.isfinite(result.residual_norms)).tolist() == [5]


@settings(max_examples=4)
@given(seed=seeds)
@pytest.mark.slow
def test_corrupt_matrix_causes_no_out_of_bounds_access(launch_mode, seed):
    """In the interpreter, a read outside Z gives NaN, and a write outside a buffer raises."""
    rng = np.random.default_rng(seed)
    choices = np.int32([-(2**31), -2, -1, 0, 5, ROW_COUNT, ROW_COUNT + 1, ENTRY_COUNT, 2**31 - 1])
    sample_indices = partial(rng.choice, choices)
    matrix = make_matrix(rng)
    W, B, z, _ = make_arrays(rng, 7)
    corrupt_matrix = matrix.replace(
        by_row=matrix.by_row._replace(columns=sample_indices(ENTRY_COUNT))
    )
    preactivation, _, _ = evaluate_pass(make_pass(corrupt_matrix, W, B), z)
    assert np.isfinite(preactivation).all()
    csr = Csr(matrix.by_row.values, *map(sample_indices, (ENTRY_COUNT, ENTRY_COUNT, ROW_COUNT + 1)))
    iteration_settings = gpu.IterationSettings(1, 0, 0, 0, 2, sample_indices(ROW_COUNT), 3)
    assert (
        1
        <= make_pass(SparseMatrix(csr, csr), W, B)
        .run_iterations(z, z, iteration_settings)
        .pass_count
        <= 2
    )


def test_deadlocked_wait_times_out_with_nan_residuals(rng, monkeypatch, override_tiling):
    """With the first ticket missing, the gather phase never completes."""
    import triton.language as tl

    from migraph.sparse.backends.gpu import pass_kernels, programs

    def skip_first_ticket(*operands, run_program=programs.run_passes, **options):
        *inputs, status = operands
        return run_program(*inputs, status.at[status_layout.NEXT_TICKET].set(1), **options)

    override_tiling(is_persistent=True)
    monkeypatch.setattr(programs, "run_passes", skip_first_ticket)
    if availability.find_device() is None:
        monkeypatch.setattr(pass_kernels, "MAX_POLLS", tl.constexpr(10))
    W, B, z, _ = make_arrays(rng, 7)
    assert np.isnan(run_passes(make_pass(make_matrix(rng), W, B), z, z).residual_norms).all()


@pytest.mark.parametrize(("entry_count", "width"), [(100, 64), (10**8, 7)])
@pytest.mark.slow
def test_self_tests_pass_and_detect_an_incorrect_kernel(monkeypatch, entry_count, width):
    arguments = tiling.choose_pass_tiling(entry_count, width, 1e-3), jax.devices()[0]
    self_tests = self_test.measure_product_error, self_test.measure_pass_error
    cast_matrix = calls._cast_matrix

    def reverse_columns(matrix):
        return cast_matrix(matrix._replace(columns=matrix.columns[::-1]))

    assert all(measure_error(*arguments) < 2e-6 for measure_error in self_tests)
    monkeypatch.setattr(calls, "_cast_matrix", reverse_columns)
    assert all(
        measure_error(*arguments) > availability.MAX_SELF_TEST_ERROR for measure_error in self_tests
    )


@pytest.mark.slow
def test_vmapped_passes_match_unbatched_passes(rng):
    matrix = make_matrix(rng)
    W, B, z, _ = make_arrays(rng, 7)

    def run_with_weights(W):
        return run_passes(make_pass(matrix, W, B), z, z)

    batched_results = jax.vmap(run_with_weights)(np.stack([W, -W]))
    actual = jax.tree.map(lambda leaf: leaf[1], batched_results)
    jax.tree.map(assert_array_equal, actual, run_with_weights(-W))
