"""The graph operators G, as pytrees with `@`, `.T`, `+` and scalar `*`."""

from migraph.operators.adjacency import half_laplacian, identity, normalized_adjacency
from migraph.operators.algebra import Operator, Spectrum
from migraph.operators.custom import linear_map
from migraph.operators.diffusion import diffusion
from migraph.operators.eigenbasis import diagonalized
from migraph.operators.incidence import incidence
from migraph.operators.pagerank import sparsified_pagerank

__all__ = [
    "Operator",
    "Spectrum",
    "diagonalized",
    "diffusion",
    "half_laplacian",
    "identity",
    "incidence",
    "linear_map",
    "normalized_adjacency",
    "sparsified_pagerank",
]
