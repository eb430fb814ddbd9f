"""The products of the `xla` backend and of cuSPARSE, on the default device."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph.sparse import Partition, SparseMatrix, segments
from migraph.sparse.backends import vendor, xla


@pytest.fixture(params=[0, 2**21], ids=["blocked", "dense"])
def reduction_mode(request, monkeypatch):
    monkeypatch.setattr(segments, "MAX_DENSE_SIZE", request.param)


@pytest.mark.parametrize(("row_count", "entry_count"), [(1, 5), (40, 8), (3, 700), (300, 700)])
def test_xla_product_matches_scipy_with_long_rows_duplicates_and_empty_rows(
    rng, reduction_mode, row_count, entry_count
):
    # A new function, so that the trace of the other reduction mode is not reused.
    multiply_matrix = jax.jit(lambda matrix, z: xla.multiply_matrix(matrix, z))
    shape = row_count, 9
    for skew in 1, 3, 30:
        rows = rng.permutation(row_count)[(row_count * rng.random(entry_count) ** skew).astype(int)]
        values = rng.normal(size=entry_count)
        columns = rng.integers(1, 9, size=entry_count)
        matrix = SparseMatrix.from_entries(values, rows, columns, shape)
        z = rng.normal(size=(9, 3))
        expected = scipy.sparse.coo_array((values, (rows, columns)), shape) @ z
        assert_allclose(multiply_matrix(matrix.by_row, z), expected, atol=1e-4)
        z[1] = np.nan  # It must propagate only to the rows with an entry in column 1.
        expected_is_nan = np.isin(np.arange(row_count), rows[columns == 1])
        assert_array_equal(np.isnan(multiply_matrix(matrix.by_row, z)).any(1), expected_is_nan)


def test_partition_max_matches_numpy_without_scatter(rng, reduction_mode, as_accelerator):
    labels = rng.integers(1, 6, 200)
    x = rng.normal(size=(200, 2)).astype(np.float32)
    expected = [x[labels == group].max(0, initial=-np.inf) for group in range(7)]
    assert_array_equal(jax.jit(lambda x: Partition.from_labels(labels, 7).max(x))(x), expected)


def test_large_xla_product_does_not_materialize_all_terms(rng):
    node_count, entry_count, width = 20_000, 400_000, 64
    entries = np.ones(entry_count), *rng.integers(node_count, size=(2, entry_count))
    with mg.sharding.on_host():
        matrix = SparseMatrix.from_entries(*entries, (node_count, node_count)).by_row
        program = (
            jax.jit(xla.multiply_matrix).lower(matrix, jnp.ones((node_count, width))).compile()
        )
    assert program.memory_analysis().temp_size_in_bytes < 4 * entry_count * width / 3


def make_cycle_graph(node_count):
    nodes = np.arange(node_count)
    return mg.to_undirected(mg.from_edges(nodes, np.roll(nodes, 1)))


# Each graph, and whether its matrix is in canonical format.
GRAPHS = {
    "unsorted": (mg.from_edges([3, 1, 2, 0, 1], [0, 3, 0, 2, 0]), True),
    "multigraph": (mg.from_edges([0, 0, 1, 2], [1, 1, 2, 3]), False),
    "more entries than elements": (mg.from_edges([0, 1] * 4, [1, 0] * 4), False),
    "padded": (jraph.pad_with_graphs(make_cycle_graph(5), 8, 40), False),
}


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("graph_name", GRAPHS)
def test_cusparse_receives_only_canonical_matrices(rng, monkeypatch, graph_name, is_traced):
    graph, is_canonical = GRAPHS[graph_name]
    multiply_with_cusparse = vendor.multiply_with_cusparse
    monkeypatch.setattr(vendor, "MIN_CUSPARSE_WIDTH", 0)
    monkeypatch.setattr(vendor, "MIN_CUSPARSE_TERMS", 0)

    def multiply_with_offset(matrix, z):
        assert len(matrix.values) <= matrix.num_rows * len(z)
        return multiply_with_cusparse(matrix, z) + 100

    monkeypatch.setattr(vendor, "multiply_with_cusparse", multiply_with_offset)
    build_operator = mg.operators.normalized_adjacency
    matrix = (jax.jit(build_operator) if is_traced else build_operator)(graph).matrix
    z = jnp.asarray(rng.normal(size=(matrix.shape[1], 3)))
    expected = matrix.to_scipy() @ np.asarray(z) + (100 if is_canonical else 0)
    assert_allclose(vendor.multiply_on_gpu(matrix.by_row, z), expected, atol=1e-4)
