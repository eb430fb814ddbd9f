"""Traced functions with structural equality, so that equal ones share a compiled program."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.extend import core

from migraph.utils.arrays import AnyArray

DERIVATIVE_RULE_PARAMS = "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"

type Atom = core.Var | core.Literal


def trace_function(
    function: Callable[[jax.Array], jax.Array], z: jax.Array
) -> tuple["TracedFunction", list[AnyArray]]:
    """Trace `function` at `z`, and hoist its constants and literals into a second argument.

    Returns:
        The traced function, and the values to pass as that argument.
    """
    with jax.default_matmul_precision("highest"):
        closed_jaxpr = jax.make_jaxpr(function)(z)
    jaxpr = closed_jaxpr.jaxpr
    constants = list(closed_jaxpr.consts)
    constvars = list(jaxpr.constvars)

    def hoist_literal(operand: Atom) -> core.Var:
        if not isinstance(operand, core.Literal):
            return operand
        constants.append(np.asarray(operand.val, operand.aval.dtype))  # type: ignore[attr-defined]
        constvars.append(core.Var(operand.aval))
        return constvars[-1]

    eqns = [eqn.replace(invars=[*map(hoist_literal, eqn.invars)]) for eqn in jaxpr.eqns]
    return TracedFunction(jaxpr.replace(constvars=constvars, eqns=eqns), z, constants), constants


class TracedFunction:
    """A callable jaxpr that equals any other with the same operations and derivative rules."""

    def __init__(self, jaxpr: core.Jaxpr, z: jax.Array, constants: list[AnyArray]) -> None:
        self._jaxpr = jaxpr
        derivative_rules: list[object] = []
        jaxpr_key = _build_jaxpr_key(jaxpr, derivative_rules)
        self._key = jaxpr_key, self._build_vjp_key(z, constants) if derivative_rules else None

    def __call__(self, z: jax.Array, constants: list[AnyArray]) -> jax.Array:
        (image,) = jax.core.eval_jaxpr(self._jaxpr, constants, z)
        return image

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedFunction) and self._key == other._key

    def __hash__(self) -> int:
        return hash(tuple(eqn.primitive for eqn in self._jaxpr.eqns))

    def _build_vjp_key(self, z: jax.Array, constants: list[AnyArray]) -> object:
        """Return an equality key for the traced VJP.

        A custom derivative rule, such as ReLU's, is a new object in every trace, so the operations
        that it generates are compared instead.
        """

        def apply_vjp(z: jax.Array, constants: list[AnyArray]) -> tuple:
            _, vjp = jax.vjp(self, z, constants)
            return vjp(z)

        try:
            closed_jaxpr = jax.make_jaxpr(apply_vjp)(z, constants)
            constant_bytes = [np.asarray(value).tobytes() for value in closed_jaxpr.consts]
            return _build_jaxpr_key(closed_jaxpr.jaxpr, []), constant_bytes
        except (TypeError, ValueError, NotImplementedError):
            return object()  # There is no comparable VJP, so this key equals no other.


def _build_jaxpr_key(jaxpr: core.Jaxpr, derivative_rules: list[object]) -> tuple:
    """Return an equality key for `jaxpr`, and append its custom rules to `derivative_rules`.

    The string form of a jaxpr is unsuitable as a key, since it rounds numbers.
    """
    variable_indices: dict[core.Var, int] = {}

    def encode_atoms(atoms: Sequence[Atom]) -> tuple:
        return tuple(
            (atom.aval, np.asarray(atom.val).tobytes())
            if isinstance(atom, core.Literal)
            else (atom.aval, variable_indices.setdefault(atom, len(variable_indices)))
            for atom in atoms
        )

    def encode_param(name: str, value: object) -> object:
        if name in DERIVATIVE_RULE_PARAMS:
            derivative_rules.append(value)
            return None
        if type(value) is tuple:
            return [encode_param(name, item) for item in value]
        if isinstance(value, core.ClosedJaxpr) and not value.consts:
            return _build_jaxpr_key(value.jaxpr, derivative_rules)
        return value

    def encode_equation(eqn: core.JaxprEqn) -> tuple:
        params = {name: encode_param(name, value) for name, value in eqn.params.items()}
        return eqn.primitive, params, encode_atoms([*eqn.invars, *eqn.outvars])

    inputs = encode_atoms(jaxpr.constvars), encode_atoms(jaxpr.invars)
    equations = [encode_equation(eqn) for eqn in jaxpr.eqns]
    return inputs, equations, encode_atoms(jaxpr.outvars)
