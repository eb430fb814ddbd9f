"""Apply flags such as `--model.hidden 32` to an experiment."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from migraph import activations, solvers
from migraph.activations import Activation
from migraph.runner.experiment import Experiment
from migraph.solvers import Solver


class Constructor(NamedTuple):
    """Creates the value of a flag that is written as `name` or `name:N`.

    Attributes:
        factory: called with N, or without arguments if N is omitted.
        parameter_type: the type of N, or None if the name takes no parameter.
    """

    factory: Callable[..., Solver | Activation]
    parameter_type: type[int] | type[float] | None = None


SOLVERS = {
    "auto": Constructor(solvers.Auto),
    "picard": Constructor(solvers.Picard),
    "sweep": Constructor(solvers.Sweep),
    "forward-backward": Constructor(solvers.ForwardBackward, float),
    "peaceman-rachford": Constructor(solvers.PeacemanRachford, int),
    "douglas-rachford": Constructor(solvers.DouglasRachford, int),
    "anderson": Constructor(lambda memory=5: solvers.Anderson(memory=memory), int),
}
ACTIVATIONS = {
    "relu": Constructor(lambda: activations.relu),
    "leaky-relu": Constructor(activations.leaky_relu, float),
    "tanh": Constructor(lambda: activations.tanh),
    "identity": Constructor(lambda: activations.identity),
}


def apply_overrides(
    experiment: Experiment, overrides: Sequence[str], usage: str, description: str
) -> Experiment:
    """Return `experiment` with `overrides` applied. Exit on `--help` or on an invalid flag."""
    registry = ConstructorRegistry()
    registry.primitive_rule(_find_constructor_spec)
    return tyro.cli(
        Experiment,
        default=experiment,
        args=overrides,
        use_underscores=True,
        config=(tyro.conf.AvoidSubcommands, tyro.conf.FlagConversionOff),
        registry=registry,
        prog=usage,
        description=description,
    )


def _find_constructor_spec(type_info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    """Return the parser for a field that holds a solver or an activation, and otherwise None."""
    field_type = type_info.type
    for base_class, constructors in (Solver, SOLVERS), (Activation, ACTIVATIONS):
        is_subclass = isinstance(field_type, type) and issubclass(field_type, base_class)
        if is_subclass or field_type == base_class | None:
            return _build_constructor_spec(base_class, constructors)
    return None


def _build_constructor_spec(
    base_class: type, constructors: Mapping[str, Constructor]
) -> PrimitiveConstructorSpec:
    choices = ",".join(
        f"{name}[:N]" if constructor.parameter_type else name
        for name, constructor in constructors.items()
    )

    def parse_value(tokens: list[str]) -> Solver | Activation:
        (token,) = tokens
        name, separator, parameter = token.replace("_", "-").partition(":")
        if constructor := constructors.get(name):
            if not separator:
                return constructor.factory()
            if constructor.parameter_type:
                return constructor.factory(constructor.parameter_type(parameter))
        raise ValueError(f"{token!r} is not one of {choices}")

    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=f"{{{choices}}}",
        instance_from_str=parse_value,
        is_instance=lambda value: isinstance(value, base_class | None),
        str_from_instance=lambda value: [repr(value)],
    )
