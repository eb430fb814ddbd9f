"""The sparse product, its JAX transformations, and segment reductions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose

from migraph.sparse import Partition, SparseMatrix
from migraph.sparse.backends import cpu, xla
from migraph.sparse.mesh import on_host
from migraph.sparse.product import multiply_csr
from migraph.utils.arrays import sum_segments

SHAPE = (7, 5)


def make_entries(rng, count=18):
    """Return unsorted values, rows and columns, with duplicates and empty first and last rows."""
    return rng.normal(size=count), rng.integers(1, 6, count), rng.integers(0, 5, count)


def build_dense_matrix(values, rows, columns):
    return scipy.sparse.coo_array((values, (rows, columns)), shape=SHAPE).toarray()


@pytest.mark.parametrize("kernel", [cpu.BACKEND.multiply_matrix, xla.multiply_matrix])
@given(seed=st.integers(0, 1000))
def test_every_kernel_matches_scipy(kernel, seed):
    rng = np.random.default_rng(seed)
    entries = make_entries(rng)
    z = rng.normal(size=(5, 3)).astype(np.float32)
    with on_host():
        matrix = SparseMatrix.from_entries(*entries, SHAPE)
        assert_allclose(
            jax.jit(kernel)(matrix.by_row, z), build_dense_matrix(*entries) @ z, atol=1e-5
        )


@pytest.mark.parametrize("trailing_shape", [(), (3,), (2, 3), (0,)])
def test_transposed_product_supports_any_operand_rank(rng, trailing_shape):
    entries = make_entries(rng)
    z = rng.normal(size=(7, *trailing_shape))
    actual = SparseMatrix.from_entries(*entries, SHAPE).T @ z
    assert_allclose(actual, np.tensordot(build_dense_matrix(*entries).T, z, 1), atol=1e-5)


def test_forward_and_reverse_derivatives_are_correct_to_second_order(rng, x64):
    values, rows, columns = make_entries(rng)

    @jax.jit
    def compute_output(values, z):
        return jnp.sin(SparseMatrix.from_entries(values, rows, columns, SHAPE) @ z)

    check_grads(compute_output, (values, rng.normal(size=(5, 2))), order=2)


@pytest.mark.parametrize("axes", [(None, None, 2), (0, None, None), (0, 0, 2)])
def test_vmap_over_z_values_or_indices_gives_correct_gradients(rng, axes):
    values, rows, columns = make_entries(rng)
    batched_values = rng.normal(size=(4, 18))
    batched_rows = rng.integers(0, 7, (4, 18))
    batched_z = rng.normal(size=(5, 3, 4))
    values_axis, rows_axis, z_axis = axes
    arguments = (
        values if values_axis is None else batched_values,
        rows if rows_axis is None else batched_rows,
        batched_z[..., 0] if z_axis is None else batched_z,
    )

    def compute_loss(values, rows, z):
        return ((SparseMatrix.from_entries(values, rows, columns, SHAPE) @ z) ** 2).sum() / 2

    gradients = jax.jit(jax.vmap(jax.grad(compute_loss, 2), axes))(*arguments)
    for index, gradient in enumerate(gradients):
        values, rows, z = (
            x if axis is None else x.take(index, axis)
            for x, axis in zip(arguments, axes, strict=True)
        )
        matrix = build_dense_matrix(values, rows, columns)
        assert_allclose(gradient, matrix.T @ matrix @ z, atol=1e-4)


def test_vmapped_gradient_lowers_to_the_cpu_kernel_without_scatter(rng):
    matrix = SparseMatrix.from_entries(*make_entries(rng), SHAPE)
    compute_gradient = jax.jit(jax.vmap(jax.grad(lambda z: ((matrix @ z) ** 2).sum())))
    traced = compute_gradient.trace(jnp.ones((4, 5, 3)))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    assert "migraph_product" in text
    assert "scatter" not in text


def test_product_preserves_bfloat16_dtype(rng):
    matrix = SparseMatrix.from_entries(*make_entries(rng), SHAPE)
    assert (matrix @ jnp.ones((5, 2), jnp.bfloat16)).dtype == jnp.bfloat16


def test_product_of_empty_matrix_is_zero():
    assert not (SparseMatrix.from_scipy(np.zeros(SHAPE)) @ np.ones((5, 2))).any()


def test_product_raises_on_shape_mismatch(rng):
    with pytest.raises(ValueError, match="needs 5 rows"):
        SparseMatrix.from_entries(*make_entries(rng), SHAPE) @ np.ones((7, 2))


def test_from_entries_raises_on_int32_overflow(rng):
    with pytest.raises(ValueError, match="2,147,483,647"):
        SparseMatrix.from_entries(*make_entries(rng), (2**31, 5))


def test_partition_computes_sum_max_and_broadcast():
    groups = Partition.from_labels(np.array([2, 0, 2]), 3)
    x = jnp.array([1.0, -2.0, 4.0])
    assert groups.sum(x).tolist() == [-2, 0, 5]
    assert groups.max(x).tolist() == [-2, -np.inf, 4]
    assert groups.spread(x).tolist() == [4, 1, 4]
    assert groups.spread(x < 2).tolist() == [False, True, False]


@pytest.mark.parametrize("kernel", [lambda matrix, z: multiply_csr(z, matrix), xla.multiply_matrix])
def test_rounding_error_is_small_for_a_row_with_millions_of_entries(kernel):
    entry_count = 3 * 10**6
    matrix = SparseMatrix.from_entries(
        np.full(entry_count, 0.1), np.ones(entry_count), np.arange(entry_count), (3, entry_count)
    )
    actual = jax.jit(kernel)(matrix.by_row, jnp.ones((entry_count, 1)))
    assert_allclose(actual[:, 0], [0, 0.1 * entry_count, 0], rtol=1e-5)


def test_rounding_error_of_traced_degree_sum_is_small():
    entry_count = 3 * 10**6
    actual = jax.jit(sum_segments, static_argnums=2)(
        np.full(entry_count, 0.1), np.ones(entry_count, int), 3
    )
    assert_allclose(actual, [0, 0.1 * entry_count, 0], rtol=1e-4)


@pytest.mark.parametrize("invalid_column", [-1, 5])
def test_out_of_bounds_entry_raises_or_gives_nan_under_jit(invalid_column):
    def compute_row_sums(columns):
        return SparseMatrix.from_entries(np.ones(2), np.arange(2), columns, SHAPE) @ np.ones(5)

    with pytest.raises(ValueError, match=rf"Entry 1 has indices \(1, {invalid_column}\)"):
        compute_row_sums(np.array([0, invalid_column]))
    assert np.isnan(jax.jit(compute_row_sums)(np.array([0, invalid_column]))[:2]).all()


@pytest.mark.parametrize("sharded_name", ["z", "values"])
def test_gradients_under_shard_map_sum_over_the_devices(rng, sharded_name):
    values, rows, columns = make_entries(rng)
    z = rng.normal(size=(5, 3))
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), "batch")
    replicated = {"z": z, "values": values, "W": rng.normal(size=(3, 3))}
    shards = rng.normal(size=(2, *replicated.pop(sharded_name).shape))

    def compute_loss(to_matrix, replicated, shard):
        arrays = replicated | {sharded_name: shard[0]}
        return (((to_matrix(arrays["values"]) @ arrays["z"]) @ arrays["W"]) ** 2).sum()

    def to_sparse(values):
        return SparseMatrix.from_entries(values, rows, columns, SHAPE)

    def to_dense(values):
        return jnp.zeros(SHAPE).at[rows, columns].add(values)

    def compute_dense_loss(replicated):
        return sum(compute_loss(to_dense, replicated, shard[None]) for shard in shards)

    compute_sharded_loss = jax.shard_map(
        lambda *arrays: jax.lax.psum(compute_loss(to_sparse, *arrays), "batch"),
        mesh=mesh,
        in_specs=(jax.P(), jax.P("batch")),
        out_specs=jax.P(),
    )
    actual = jax.jit(jax.grad(compute_sharded_loss))(replicated, shards)
    with on_host():
        expected = jax.jit(jax.grad(compute_dense_loss))(replicated)
    jax.tree.map(lambda *pair: assert_allclose(*pair, rtol=1e-4, atol=1e-4), actual, expected)
