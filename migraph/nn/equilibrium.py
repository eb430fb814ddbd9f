"""The equilibrium block, and the blocks that compute its input injection."""

import jax
from flax import linen as nn

from migraph.nn.block import Block, Site
from migraph.nn.control import Control, add_control_term, get_control_views
from migraph.nn.implicit import ImplicitLayer
from migraph.nn.layers import Linear, NodeFeatures, normalize_rows
from migraph.nn.views import Adjacency, Structure, Sums, View
from migraph.solvers.well_posedness import is_parametrization_well_posed
from migraph.utils.serialization import register_stored_class


@register_stored_class("Equilibrium")
class Equilibrium(Block):
    """The solution Z of Z = σ(G Z W + B), where `injection` computes B from the input.

    Attributes:
        injection: the block that computes B, which determines the output width.
        layer: the parametrization of W, the activation σ, the solver and its tolerance.
        operator: the view that builds G.
        normalize: whether to scale each node's state to unit norm, which amplifies small states.

    >>> import migraph as mg
    >>> graph = mg.from_edges([0, 1], [1, 2], nodes=[[1.0], [0.0], [0.0]])
    >>> block = Equilibrium(Injection(8), ImplicitLayer(mg.nn.Cayley(reach=10.0), tol=1e-4))
    >>> block.init_with_output(jax.random.key(0), graph.nodes, block.prepare(graph))[0].shape
    (3, 8)
    """

    injection: Block
    layer: ImplicitLayer = ImplicitLayer()
    operator: View = Adjacency()
    normalize: bool = False

    def check_structure(self, structure: Structure) -> None:
        is_parametrization_well_posed(self.layer.weight.condition, structure[self.operator])

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        weight = self.layer.weight.clone(name=None)  # Each use of the block has a separate W.
        layer = self.layer.clone(weight=weight, parent=site.module, name=site.named("layer"))
        z = layer(site.structure[self.operator], self.injection.build(h, site))
        return normalize_rows(z) if self.normalize else z


@register_stored_class("Injection")
class Injection(Block):
    """The input injection H Ω, plus a learned additive term.

    Attributes:
        features: the output width.
        control: the bias type: none, a bias vector, or a smoothness control term.
        through: a view whose matrix multiplies H Ω, as in the published G X Ω.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> block = Injection(4)
    >>> block.init_with_output(jax.random.key(0), path.nodes, block.prepare(path))[0].shape
    (3, 4)
    """

    features: int
    control: Control = "bias"
    through: View | None = None

    @property
    def submodules(self) -> tuple:
        return self.through, get_control_views(self.control)

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        B = Linear(self.features, use_bias=False, name=site.named("injection"))(h)
        if self.through is not None:
            B = site.structure[self.through] @ B
        return add_control_term(B, self.control, site.structure, site.named("control"))


@register_stored_class("Counting")
class Counting(Block):
    """GIN-style sum aggregation: LayerNorm(block(H) + A H Ω′).

    Unlike a normalized G, the unnormalized adjacency A preserves the neighbour count.

    Attributes:
        block: the wrapped block, which determines the output width.
        sums: the view that builds A.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> block = Counting(Injection(4))
    >>> block.init_with_output(jax.random.key(0), path.nodes, block.prepare(path))[0].shape
    (3, 4)
    """

    block: Block
    sums: View = Sums()

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        output = self.block.build(h, site)
        messages = Linear(output.shape[1], use_bias=False, name=site.named("neighbours"))(h)
        return nn.LayerNorm(name=site.named("norm"))(output + site.structure[self.sums] @ messages)
