"""Hash matrix rows by value, independently of row order and of dense or sparse storage."""

import numpy as np
import scipy.sparse

from migraph.graphs.colour_refinement import hash_uint64
from migraph.utils.arrays import HostMatrix


def hash_matrix_rows(*blocks: HostMatrix) -> np.ndarray:
    """Return a uint64 hash of each row of dense or sparse `blocks`, from its values in float32."""
    hashes = np.zeros(blocks[0].shape[0], np.uint64)
    for block in blocks:
        if scipy.sparse.issparse(block):
            bits = scipy.sparse.csr_array(block, copy=True)
            bits.data = _get_float32_bits(bits.data)
        else:
            bits = _get_float32_bits(block)
        # Integer sums do not depend on the summation order or on explicit zeros.
        multipliers = hash_uint64(np.arange(block.shape[1])) | np.uint64(1)
        hashes = hash_uint64(hashes + bits @ multipliers)
    return hashes


def _get_float32_bits(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32) + np.float32(0)  # −0.0 becomes 0.0
    rounded[np.isnan(rounded)] = np.nan  # NaN has several bit patterns
    return rounded.view(np.uint32).astype(np.uint64)
