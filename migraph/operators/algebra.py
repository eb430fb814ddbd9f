"""The operator interface, and sums, scalings and products that propagate spectral bounds."""

from collections.abc import Callable
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np

from migraph.sparse import Partition, SparseMatrix
from migraph.sparse.layout import Layout
from migraph.sparse.schedule import Schedule
from migraph.sparse.sharded import HaloExchangeMatrix
from migraph.utils.arrays import AnyArray, Scalar
from migraph.utils.pytree import PyTreeDataclass


class Spectrum(NamedTuple):
    """The bound ‖G − center · I‖₂ ≤ radius.

    Every eigenvalue lies in that disc, so those of a symmetric G lie in [low, high].

    Attributes:
        center, radius: the centre and radius of the disc.

    >>> Spectrum(0.5, 0.5).high
    1.0
    """

    center: Any  # A Python float or a traced scalar.
    radius: Any

    @property
    def low(self) -> Scalar:
        return self.center - self.radius

    @property
    def high(self) -> Scalar:
        return self.center + self.radius

    @property
    def norm_bound(self) -> Scalar:
        return abs(self.center) + self.radius


class OperatorProperties(NamedTuple):
    """The static properties of an operator.

    Attributes:
        size: the number of nodes.
        spectrum: a bound on its norm and eigenvalues.
        symmetric: True only if symmetry was verified, or follows from the operands.
        graphs: the diagonal blocks of the operator, which are the graphs of a batch.
    """

    size: int
    spectrum: Spectrum
    symmetric: bool
    graphs: Partition


class Operator(PyTreeDataclass):
    """A linear map on per-node arrays. Subclasses define `apply`, `T` and `properties`.

    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> G = mg.operators.normalized_adjacency(pair)
    >>> ((2 * G) @ np.array([1.0, 3.0])).tolist()
    [4.0, 4.0]
    """

    __array_ufunc__ = None  # makes a NumPy scalar on the left defer to __rmul__

    def apply(self, z: jax.Array) -> jax.Array:
        """Return the product with an array of shape (nodes, columns)."""
        raise NotImplementedError

    @property
    def T(self) -> "Operator":
        raise NotImplementedError

    @property
    def properties(self) -> OperatorProperties:
        raise NotImplementedError

    @property
    def schedule(self) -> Schedule | None:
        """The entries in topological order, if the graph was verified to be acyclic."""
        return None

    def get_matrix(self) -> SparseMatrix | None:
        """Return the matrix if this operator is one sparse matrix on one device, else None."""
        return None

    def get_sharded_matrix(self) -> HaloExchangeMatrix | None:
        """Return the matrix if this operator is one sharded sparse matrix, else None."""
        return None

    def with_weights(self, weights: AnyArray, symmetric: bool = False) -> "Operator":
        """Return this operator with new `weights`, one per edge, without sorting the entries again.

        The spectral bound and the topological schedule are preserved, even under `jit`. With
        `symmetric`, each edge gets the mean of its weight and its reverse edge's, and the result
        is marked as symmetric.
        """
        raise ValueError(f"A {type(self).__name__} has no edge weights to replace.")

    def shard(self, layout: Layout) -> "Operator":
        """Distribute the rows according to `layout`; see `sharding.shard`."""
        raise ValueError(
            f"Cannot shard a {type(self).__name__}. Only migraph's sparse operators, and their "
            "sums and products, can be sharded."
        )

    @property
    def size(self) -> int:
        return self.properties.size

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def spectrum(self) -> Spectrum:
        return self.properties.spectrum

    @property
    def symmetric(self) -> bool:
        return self.properties.symmetric

    def is_numerically_symmetric(self) -> bool | jax.Array:
        """Return whether G is symmetric, by its flag or by a traceable test on a random vector."""
        if self.symmetric:
            return True
        probe = np.random.default_rng(0).standard_normal(self.size, np.float32)
        difference = jnp.abs(self @ probe - self.T @ probe)
        return jnp.all(difference <= 1e-5 * self.spectrum.norm_bound)

    def to_dense(self) -> jax.Array:
        return self @ jnp.eye(self.size)

    @overload
    def __matmul__(self, other: "Operator") -> "Operator": ...
    @overload
    def __matmul__(self, other: AnyArray) -> jax.Array: ...
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Operator):
            return Product(self, self._check_same_size(other))
        z = jnp.asarray(other)
        if z.shape[:1] != (self.size,):
            raise ValueError(
                f"The operator acts on {self.size} nodes, so the array needs {self.size} rows; "
                f"got shape {z.shape}."
            )
        if not jnp.issubdtype(z.dtype, jnp.inexact):
            z = z.astype(float)
        return self.apply(z.reshape(self.size, -1)).reshape(z.shape) if z.size else z

    def __add__(self, other: "Operator") -> "Operator":
        if not isinstance(other, Operator):
            return NotImplemented
        return Sum(self, self._check_same_size(other))

    def __mul__(self, factor: Scalar) -> "Operator":
        if isinstance(factor, Operator) or jnp.ndim(factor) != 0:
            raise TypeError("An operator can only be multiplied by a scalar. Use @ for products.")
        return Scaled(self, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Scalar) -> "Operator":
        return self * (1 / divisor)

    def __neg__(self) -> "Operator":
        return self * -1.0

    def __sub__(self, other: "Operator") -> "Operator":
        return self + -other

    def _check_same_size(self, other: "Operator") -> "Operator":
        if other.size != self.size:
            raise ValueError(f"Cannot combine operators on {self.size} and {other.size} nodes.")
        return other


class Composite(Operator):
    """An operator whose fields include other operators, its operands."""

    def with_weights(self, weights: AnyArray, symmetric: bool = False) -> Operator:
        return self._map_operands(lambda operand: operand.with_weights(weights, symmetric))

    def shard(self, layout: Layout) -> Operator:
        return self._map_operands(lambda operand: operand.shard(layout))

    def _map_operands(self, transform: Callable[[Operator], Operator]) -> Operator:
        operands = {
            name: operand for name, operand in vars(self).items() if isinstance(operand, Operator)
        }
        return self.replace(**{name: transform(operand) for name, operand in operands.items()})


class Scaled(Composite):
    operator: Operator
    factor: Any

    def apply(self, z: jax.Array) -> jax.Array:
        return jnp.asarray(self.factor, z.dtype) * self.operator.apply(z)

    @property
    def T(self) -> Operator:
        return Scaled(self.operator.T, self.factor)

    @property
    def properties(self) -> OperatorProperties:
        center, radius = self.operator.spectrum
        spectrum = Spectrum(self.factor * center, abs(self.factor) * radius)
        return self.operator.properties._replace(spectrum=spectrum)

    @property
    def schedule(self) -> Schedule | None:
        schedule = self.operator.schedule
        return None if schedule is None else schedule.scale_values(self.factor)

    def get_matrix(self) -> SparseMatrix | None:
        matrix = self.operator.get_matrix()
        return matrix and matrix.map_entries(lambda x, *_: jnp.asarray(self.factor, x.dtype) * x)

    def get_sharded_matrix(self) -> HaloExchangeMatrix | None:
        matrix = self.operator.get_sharded_matrix()
        return matrix and matrix.scale_values(self.factor)


class Sum(Composite):
    left: Operator
    right: Operator

    def apply(self, z: jax.Array) -> jax.Array:
        return self.left.apply(z) + self.right.apply(z)

    @property
    def T(self) -> Operator:
        return Sum(self.left.T, self.right.T)

    @property
    def properties(self) -> OperatorProperties:
        left, right = self.left.properties, self.right.properties
        a, b = left.spectrum, right.spectrum
        spectrum = Spectrum(a.center + b.center, a.radius + b.radius)
        return OperatorProperties(
            left.size,
            spectrum,
            left.symmetric and right.symmetric,
            _get_common_partition(left, right),
        )


class Product(Composite):
    left: Operator
    right: Operator

    def apply(self, z: jax.Array) -> jax.Array:
        return self.left.apply(self.right.apply(z))

    @property
    def T(self) -> Operator:
        return Product(self.right.T, self.left.T)

    @property
    def properties(self) -> OperatorProperties:
        left, right = self.left.properties, self.right.properties
        a, b = left.spectrum, right.spectrum
        radius = abs(a.center) * b.radius + abs(b.center) * a.radius + a.radius * b.radius
        return OperatorProperties(
            left.size,
            Spectrum(a.center * b.center, radius),
            False,
            _get_common_partition(left, right),
        )


def _get_common_partition(left: OperatorProperties, right: OperatorProperties) -> Partition:
    """Return the batch partition that both operands share, or a single group if they differ."""
    return (
        left.graphs
        if left.graphs.num_groups == right.graphs.num_groups
        else left.graphs.single_group
    )
