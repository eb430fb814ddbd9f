"""The implicit layer, and access to the statistics of its forward and adjoint solves."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from flax.traverse_util import flatten_dict

from migraph.activations import Activation, identity, relu
from migraph.nn.parametrizations import Cayley, WeightFamily
from migraph.operators import Operator
from migraph.operators.eigenbasis import Diagonalized
from migraph.solvers import Auto, ClosedForm, Report, Solution, Solver, solve, solve_truncated
from migraph.solvers.auto import ContractionAuto
from migraph.solvers.well_posedness import WeightCondition, is_parametrization_well_posed
from migraph.utils.pytree import PyTree
from migraph.utils.serialization import register_stored_class


@register_stored_class("ImplicitLayer")
class ImplicitLayer(nn.Module):
    """The solution Z of Z = σ(G Z W + B), with a trainable W.

    A failed solve raises, or returns NaN under `jit`. By default, a linear equilibrium with a
    symmetric W on a `diagonalized` G is solved in closed form.

    Attributes:
        weight: the parametrization of W.
        truncated: whether to iterate the published truncated series; see `solve_truncated`.
        activation, solver, tol, max_steps: as in `migraph.solve`.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0], [1]))
    >>> ImplicitLayer().init_with_output(jax.random.key(0), G, np.ones((2, 4)))[0].shape
    (2, 4)
    """

    # The NNX bridge would treat a callable class-level default as a method.
    weight: WeightFamily = field(default_factory=lambda: Cayley(parent=None))
    activation: Activation = relu
    solver: Solver = Auto()
    tol: float = 1e-3
    max_steps: int = 1000
    truncated: bool = False

    @nn.compact
    def __call__(self, G: Operator, B: jax.Array, z0: jax.Array | None = None) -> jax.Array:
        is_well_posed = is_parametrization_well_posed(self.weight.condition, G)
        W = self.weight(B.shape[-1])
        options: dict[str, Any] = {
            "activation": self.activation,
            "solver": self._select_solver(G, is_well_posed),
            "tol": self.tol,
            "max_steps": self.max_steps,
            "probe": get_adjoint_probe(self),
        }
        if self.truncated:
            if z0 is not None:
                raise ValueError("z0 must be None with truncated=True, which iterates on U, not Z.")
            return record_solution(self, solve_truncated(G, W, B, **options))
        z0 = get_initial_value(self) if z0 is None else z0
        solution = solve(G, W, B, z0=z0, check_pairing=not is_well_posed, **options)
        return record_solution(self, solution)

    @nn.nowrap
    def _select_solver(self, G: Operator, is_well_posed: bool) -> Solver:
        """Return `solver`, with `Auto` specialized if the parametrization of W allows it."""
        if self.solver != Auto():
            return self.solver
        if self.activation == identity and self.weight.symmetric and isinstance(G, Diagonalized):
            return ClosedForm()
        is_contraction = is_well_posed and self.weight.condition is WeightCondition.CONTRACTIVE
        # From about ‖W‖ = 0.996, some problems converge only with Auto's splitting method.
        if not is_contraction or self.weight.is_near_singular_at_init or self.truncated:
            return self.solver
        return ContractionAuto()


def get_adjoint_probe(module: nn.Module) -> Report | None:
    """Return the probe for the solve in `module`, if "probes" is passed or mutable.

    `init` omits the probe, so that an optimizer cannot treat it as a parameter.
    """
    is_requested = module.is_mutable_collection("probes") and not module.is_initializing()
    if is_requested or module.has_variable("probes", "solve"):
        return module.variable("probes", "solve", Report).value
    return None


def get_initial_value(module: nn.Module) -> jax.Array | None:
    """Return the initial value of the solve in `module` from the "guesses" collection, if any."""
    return module.get_variable("guesses", "solve")


def record_solution(module: nn.Module, solution: Solution) -> jax.Array:
    """Sow `solution.report`, store the value in "guesses" if that is mutable, and return it."""
    if module.is_mutable_collection("guesses") and not module.is_initializing():
        module.put_variable("guesses", "solve", solution.value)
    module.sow("intermediates", "solve", solution.report, reduce_fn=lambda _, latest: latest)
    return solution.value


def adjoint_probes(model: nn.Module, variables: Mapping[str, PyTree], *args: Any) -> PyTree:
    """Return a "probes" collection for `model.apply`, whose cotangent holds the adjoint reports.

    Args:
        model: a Flax module.
        variables: the variables of `model`.
        args: the remaining positional arguments of `model.apply`.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> model = mg.nn.MIGNN(hidden=4)
    >>> variables = model.init(jax.random.key(0), path)
    >>> list(adjoint_probes(model, variables, path))
    ['layer_0']
    """
    _, collections = jax.eval_shape(lambda: model.apply(variables, *args, mutable="probes"))
    probe_shapes = collections.get("probes", {})
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape) if leaf.shape else 0.0, probe_shapes)


def solve_reports(collection: Mapping[str, PyTree]) -> dict[str, Report]:
    """Return the solver statistics in `collection`, keyed by layer path.

    Args:
        collection: a model's "intermediates", or the gradient with respect to its "probes".

    >>> list(solve_reports({"layer": {"solve": Report()}}))
    ['layer']
    """
    return {
        "/".join(layer_path): report
        for (*layer_path, name), report in flatten_dict(collection).items()
        if name == "solve"
    }


def describe_first_failure(reports: Mapping[str, Report]) -> str | None:
    """Return the layer and the cause of the first failed solve in `reports`, or None.

    A report may have leading axes for scanned layers or devices.
    """
    for layer, stacked_report in reports.items():
        index = np.argmin(stacked_report.converged)
        report = Report(*(np.ravel(values)[index] for values in stacked_report))
        if not report.converged:
            return f"{layer} {report.describe_failure()}"
    return None
