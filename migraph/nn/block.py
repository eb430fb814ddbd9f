"""The base class of composable blocks, and their build context."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any, NamedTuple, cast

import jax
from flax import linen as nn
from jraph import GraphsTuple

from migraph.nn.dropout import dropout
from migraph.nn.layers import NodeFeatures
from migraph.nn.views import Structure, View


class Site(NamedTuple):
    """The build context of a block.

    Attributes:
        module: the Flax module that owns the parameters of all nested blocks, in one flat scope.
        structure: the cached graph operators.
        train: whether dropout is enabled.
        tag: the suffix that makes this block's parameter names unique, as in `injection_2`.
    """

    module: nn.Module
    structure: Structure
    train: bool
    tag: str = ""

    def named(self, name: str) -> str:
        """Return the scoped parameter name: `name` with `tag` as its suffix."""
        return f"{name}_{self.tag}" if self.tag else name

    def create_child(self, suffix: int | str) -> "Site":
        """Return the context of a nested block, with `suffix` appended to `tag`."""
        return self._replace(tag=f"{self.tag}_{suffix}".strip("_"))

    def apply_dropout[T: NodeFeatures](self, x: T, rate: float) -> T:
        """Apply dropout to `x` if `train` is true."""
        if not self.train or not rate:
            return x
        return cast(T, dropout(self.module.make_rng("dropout"), x, rate))

    def record_hidden_state(self, h: jax.Array) -> jax.Array:
        """Sow `h`, a hidden state or a stack of them, for `hidden_states`, and return it."""
        self.module.sow("intermediates", "hidden", h)
        return h


class Block(nn.Module):
    """A map from node features to node features. Subclasses implement `build`.

    Call a block inside any Flax module, or combine several in a `Stack`.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # These methods run in the scope of the enclosing module, so Flax must not wrap them.
        for name in {"build", "check_structure"} & vars(cls).keys():
            nn.nowrap(vars(cls)[name])
        super().__init_subclass__(**kwargs)

    @nn.compact
    def __call__(self, h: NodeFeatures, structure: Structure, *, train: bool = False) -> jax.Array:
        return self.build(h, Site(self, structure, train).create_child(0))

    @nn.nowrap
    def build(self, h: Any, site: Site) -> jax.Array:
        """Create the layers, with names from `site.named`, and apply them to `h`.

        Each subclass declares whether it accepts a sparse `h`.
        """
        raise NotImplementedError

    @nn.nowrap
    def check_structure(self, structure: Structure) -> None:
        """Raise if `structure` is unsupported. `prepare` calls this while arrays are concrete."""

    @property
    def submodules(self) -> tuple:
        """The blocks and views that this block uses, by default those among its fields."""
        return tuple(getattr(self, field.name) for field in fields(self) if field.name != "parent")

    @property
    def is_built_in(self) -> bool:
        """Whether migraph defines all nested blocks and views, which ignore zero-weight edges."""
        return all(type(node).__module__.startswith("migraph.") for node in _walk_submodules(self))

    @nn.nowrap
    def prepare(self, graph: GraphsTuple) -> Structure:
        """Validate `graph` and build its operators. For speed, call this once, outside `jit`."""
        submodules = list(_walk_submodules(self))
        views = [node for node in submodules if isinstance(node, View)]
        structure = Structure.from_graph(graph, views)
        for node in submodules:
            if isinstance(node, Block):
                node.check_structure(structure)
        return structure


def _walk_submodules(node: object) -> Iterator[Block | View]:
    """Yield the blocks and views in `node` in preorder, descending into blocks and tuples."""
    if isinstance(node, Block | View):
        yield node
    if isinstance(node, Block):
        yield from _walk_submodules(tuple(node.submodules))
    elif isinstance(node, tuple):
        for child in node:
            yield from _walk_submodules(child)
