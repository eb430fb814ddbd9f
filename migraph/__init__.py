"""Deep and infinite-depth graph neural networks in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from migraph import (
    activations,
    datasets,
    graphs,
    nn,
    operators,
    sharding,
    smoothness,
    solvers,
    sparse,
    training,
    weights,
)
from migraph.graphs import from_edges, from_networkx, from_pyg, from_scipy, to_undirected
from migraph.solvers import Solution, SolveError, fixed_point, solve
from migraph.sparse.backends import use_backend

if TYPE_CHECKING:
    from migraph.estimators.factory import load_model
    from migraph.estimators.predictor import Predictor
    from migraph.estimators.training import train

__version__ = "0.2.0"

# These exports need pandas, so their modules are imported on first use.
_LAZY_EXPORT_MODULES = {
    "Predictor": "migraph.estimators.predictor",
    "load_model": "migraph.estimators.factory",
    "train": "migraph.estimators.training",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module 'migraph' has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORT_MODULES[name]), name)


__all__ = [
    "Predictor",
    "Solution",
    "SolveError",
    "activations",
    "datasets",
    "fixed_point",
    "from_edges",
    "from_networkx",
    "from_pyg",
    "from_scipy",
    "graphs",
    "load_model",
    "nn",
    "operators",
    "sharding",
    "smoothness",
    "solve",
    "solvers",
    "sparse",
    "to_undirected",
    "train",
    "training",
    "use_backend",
    "weights",
]
