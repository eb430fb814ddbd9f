"""Flax layers, composable blocks, and graph models."""

from migraph.nn.block import Block, Site
from migraph.nn.blocks import Chain, Concatenated, Dense, Embedded, Gated, Residual
from migraph.nn.control import SmoothnessControl
from migraph.nn.dropout import dropout
from migraph.nn.edges import EdgeFeatures, EdgeList, Messages, Weighted
from migraph.nn.equilibrium import Counting, Equilibrium, Injection
from migraph.nn.implicit import ImplicitLayer, adjoint_probes, solve_reports
from migraph.nn.inspection import diagnose, hidden_states
from migraph.nn.layers import Linear, pool
from migraph.nn.model import GraphModel, Stack
from migraph.nn.models import adaptive, deep, mignn
from migraph.nn.models.adaptive import *
from migraph.nn.models.baselines import explicit, readouts, relational, substructures, unrolled
from migraph.nn.models.baselines import implicit as implicit_baselines
from migraph.nn.models.baselines.explicit import *
from migraph.nn.models.baselines.implicit import *
from migraph.nn.models.baselines.readouts import *
from migraph.nn.models.baselines.relational import *
from migraph.nn.models.baselines.substructures import *
from migraph.nn.models.baselines.unrolled import *
from migraph.nn.models.deep import *
from migraph.nn.models.mignn import *
from migraph.nn.parametrizations import Cayley, Gram, Monotone, Projected, WeightFamily
from migraph.nn.views import Adjacency, HalfLaplacian, Reversed, Structure, Sums, View

__all__ = [
    "Adjacency",
    "Block",
    "Cayley",
    "Chain",
    "Concatenated",
    "Counting",
    "Dense",
    "EdgeFeatures",
    "EdgeList",
    "Embedded",
    "Equilibrium",
    "Gated",
    "Gram",
    "GraphModel",
    "HalfLaplacian",
    "ImplicitLayer",
    "Injection",
    "Linear",
    "Messages",
    "Monotone",
    "Projected",
    "Residual",
    "Reversed",
    "Site",
    "SmoothnessControl",
    "Stack",
    "Structure",
    "Sums",
    "View",
    "WeightFamily",
    "Weighted",
    "adjoint_probes",
    "diagnose",
    "dropout",
    "hidden_states",
    "pool",
    "solve_reports",
]
# Each model module defines `__all__`, so adding a model to one requires no change here.
__all__ += explicit.__all__
__all__ += implicit_baselines.__all__
__all__ += readouts.__all__
__all__ += relational.__all__
__all__ += substructures.__all__
__all__ += unrolled.__all__
__all__ += adaptive.__all__
__all__ += deep.__all__
__all__ += mignn.__all__
