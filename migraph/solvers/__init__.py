"""Solvers for Z = σ(G Z W + B) and other fixed points, with implicit gradients."""

from migraph.solvers.anderson import Anderson
from migraph.solvers.api import fixed_point, solve, solve_truncated
from migraph.solvers.auto import Auto, ContractionAuto
from migraph.solvers.closed_form import ClosedForm
from migraph.solvers.forward_backward import ForwardBackward
from migraph.solvers.loop import Solver, Step, StepMap
from migraph.solvers.picard import Picard
from migraph.solvers.problem import Problem
from migraph.solvers.solution import Report, Solution, SolveError, Status
from migraph.solvers.splitting import DouglasRachford, PeacemanRachford
from migraph.solvers.stability import jacobian_penalty, spectral_radius
from migraph.solvers.sweep import Sweep

__all__ = [
    "Anderson",
    "Auto",
    "ClosedForm",
    "ContractionAuto",
    "DouglasRachford",
    "ForwardBackward",
    "PeacemanRachford",
    "Picard",
    "Problem",
    "Report",
    "Solution",
    "SolveError",
    "Solver",
    "Status",
    "Step",
    "StepMap",
    "Sweep",
    "fixed_point",
    "jacobian_penalty",
    "solve",
    "solve_truncated",
    "spectral_radius",
]
