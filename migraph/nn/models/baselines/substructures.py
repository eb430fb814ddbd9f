"""Baseline models with batch normalization: the published GIN, and ring- or clique-based models."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jraph import GraphsTuple

from migraph.graphs import count_nodes
from migraph.graphs.substructures import SubstructureType, find_substructures, list_undirected_edges
from migraph.nn.batch_norm import NodeMask, apply_batch_norm_mlp
from migraph.nn.block import Block, Site
from migraph.nn.blocks import Concatenated
from migraph.nn.layers import Linear
from migraph.nn.model import GraphModel
from migraph.nn.views import Sums, View
from migraph.utils.arrays import AnyArray
from migraph.utils.serialization import register_stored_class

__all__ = ["CIN", "GSN", "SIN", "PublishedGIN"]


@dataclass(frozen=True)
class SubstructureCounts(View):
    """The number of rings or cliques that contain each node, with one column per size from 3."""

    shape: SubstructureType
    max_size: int

    def build(self, graph: GraphsTuple) -> np.ndarray:
        members = find_substructures(graph, self.shape, self.max_size)
        is_member = members >= 0
        sizes = is_member.sum(1)
        counts = np.zeros((count_nodes(graph), self.max_size - 2), np.float32)
        np.add.at(counts, (members[is_member], np.repeat(sizes - 3, sizes)), 1)
        return counts


class BatchNormGINLayer(Block):
    """MLP(H + A H), after appending the columns of the optional view `extra_features` to H."""

    features: int
    extra_features: View | None = None
    sums: View = Sums()
    node_mask: View = NodeMask()

    def build(self, h: jax.Array, site: Site) -> jax.Array:
        if self.extra_features is not None:
            h = jnp.hstack([h, site.structure[self.extra_features]])
        total = h + site.structure[self.sums] @ h
        return apply_batch_norm_mlp(total, self.features, site.structure[self.node_mask], site)


@register_stored_class("PublishedGIN")
class PublishedGIN(GraphModel):
    """Xu et al. 2019, with batch norm: H′ = MLP(H + A H), and a linear head on all layers' sums.

    Dropout is applied to those sums, whereas the authors' code applies it to each layer's logits.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> model = PublishedGIN(out_features=2, readout="sum")
    >>> model.init_with_output(jax.random.key(0), path)[0].globals.shape
    (1, 2)
    """

    layers: int = 4
    input_dropout: float | None = 0.0

    @property
    def body(self) -> Block:
        return Concatenated((BatchNormGINLayer(self.hidden),) * self.layers)

    def build(self, h: jax.Array, site: Site) -> jax.Array:  # type: ignore[override]
        states = super().build(h, site)
        return jnp.hstack([h, states]) if self.readout else states

    @nn.nowrap
    def apply_graph_head(self, pooled: jax.Array, site: Site) -> jax.Array:
        return self.apply_output_layer(pooled, site)


@register_stored_class("GSN")
class GSN(GraphModel):
    """Bouritsas et al. 2020: H′ = MLP([H, C] + A [H, C]), where C counts small subgraphs.

    This is the variant with node-level counts. They are numeric features, and are not embedded.

    Attributes:
        shape: the substructure to count: "rings" for molecules, or "cliques" for proteins.
        largest: the maximum number of nodes in a substructure.

    >>> import migraph as mg
    >>> ring = mg.to_undirected(mg.from_edges([0, 1, 2], [1, 2, 0], nodes=np.eye(3)))
    >>> GSN(out_features=2).init_with_output(jax.random.key(0), ring)[0].nodes.shape
    (3, 2)
    """

    layers: int = 4
    shape: SubstructureType = "rings"
    largest: int = 6

    @property
    def body(self) -> Block:
        layer = BatchNormGINLayer(self.hidden, SubstructureCounts(self.shape, self.largest))
        return Concatenated((layer,) * self.layers)


class Boundary(NamedTuple):
    """The boundary matrix between cells of one dimension and their faces, in padded COO format.

    Attributes:
        cells, faces: the cell index and the face index of each entry.
        entry_mask: 1 for each entry, or 0 if it is padding.
        cell_mask: true for each cell, or false if it is padding.
    """

    cells: AnyArray
    faces: AnyArray
    entry_mask: AnyArray
    cell_mask: AnyArray

    @classmethod
    def from_faces(cls, faces: np.ndarray, cell_capacity: int, entry_capacity: int) -> "Boundary":
        """Build the matrix from `faces`, with one row of face indices per cell, padded with −1."""
        cell_indices, column_indices = np.nonzero(faces >= 0)
        entry_count = len(cell_indices)
        padding = 0, _compute_padded_size(entry_count, entry_capacity) - entry_count
        return cls(
            cells=np.pad(cell_indices, padding).astype(np.int32),
            faces=np.pad(faces[cell_indices, column_indices], padding).astype(np.int32),
            entry_mask=np.pad(np.ones(entry_count, np.int32), padding),
            cell_mask=np.arange(_compute_padded_size(len(faces), cell_capacity)) < len(faces),
        )

    def sum_by_cell(self, values: jax.Array) -> jax.Array:
        masked_values = self.entry_mask[:, None] * values
        return jax.ops.segment_sum(masked_values, self.cells, len(self.cell_mask))

    def sum_by_face(self, values: jax.Array, face_count: int) -> jax.Array:
        return jax.ops.segment_sum(self.entry_mask[:, None] * values, self.faces, face_count)


def _compute_padded_size(count: int, capacity: int) -> int:
    """Return `capacity`, or a power of two if `count` reaches it, so that batches share shapes."""
    return capacity if count < capacity else 1 << count.bit_length()


@dataclass(frozen=True)
class CellComplex(View):
    """The `Boundary` from edges to nodes, and the `Boundary` from rings to edges."""

    max_ring_size: int

    def build(self, graph: GraphsTuple) -> tuple[Boundary, Boundary]:
        edges = list_undirected_edges(graph)
        rings = find_substructures(graph, "rings", self.max_ring_size)
        node_count = count_nodes(graph)
        successors = np.roll(rings, -1, 1)
        successors = np.where(successors < 0, rings[:, :1], successors)
        low, high = np.sort([rings, successors], 0)
        ring_edges = np.searchsorted(edges @ [node_count, 1], low * node_count + high)
        ring_edges = np.where(rings < 0, -1, ring_edges)
        capacity = len(graph.senders) + 8
        return (
            Boundary.from_faces(edges, cell_capacity=capacity // 2, entry_capacity=capacity),
            Boundary.from_faces(ring_edges, cell_capacity=capacity // 8, entry_capacity=capacity),
        )


class CellularMessagePassing(Block):
    """Message passing among nodes, edges and rings, with the final states gathered at the nodes.

    States are indexed by cell dimension: 0 for nodes, 1 for edges and 2 for rings.
    """

    features: int
    layer_count: int
    cell_complex: View
    node_mask: View = NodeMask()

    def build(self, h: jax.Array, site: Site) -> jax.Array:
        boundaries = edge_boundary, ring_boundary = site.structure[self.cell_complex]
        masks = site.structure[self.node_mask], edge_boundary.cell_mask, ring_boundary.cell_mask
        states = [jnp.asarray(h)]
        for boundary in boundaries:
            states.append(boundary.sum_by_cell(states[-1][boundary.faces]))
        for index in range(self.layer_count):
            layer_site = site.create_child(index)
            states = [
                self._update_cells(dimension, states, boundaries, mask, layer_site)
                for dimension, mask in enumerate(masks)
            ]
            site.record_hidden_state(states[0])
        # Each cell's state is split evenly among its faces, so a sum over nodes pools all cells.
        node_states, edge_states, h = states
        for boundary, face_states in (ring_boundary, edge_states), (edge_boundary, node_states):
            ones = jnp.ones((len(boundary.entry_mask), 1), h.dtype)
            face_counts = jnp.maximum(boundary.sum_by_cell(ones), 1)
            gathered = boundary.sum_by_face((h / face_counts)[boundary.cells], len(face_states))
            h = jnp.hstack([face_states, gathered])
        return h

    @nn.nowrap
    def _update_cells(
        self,
        dimension: int,
        states: list[jax.Array],
        boundaries: tuple[Boundary, Boundary],
        mask: AnyArray,
        layer_site: Site,
    ) -> jax.Array:
        """Return the next states of the cells of `dimension`."""
        site = layer_site.create_child(dimension)
        h = boundary_sum = upper_sum = states[dimension]
        if dimension > 0:
            boundary = boundaries[dimension - 1]
            boundary_sum = h + boundary.sum_by_cell(states[dimension - 1][boundary.faces])
        if dimension < len(boundaries):
            coboundary = boundaries[dimension]
            inputs = jnp.hstack([h[coboundary.faces], states[dimension + 1][coboundary.cells]])
            messages = nn.relu(Linear(h.shape[1], name=site.named("message"))(inputs))
            # Each face receives the messages of the other faces of the same cell.
            incoming = coboundary.sum_by_cell(messages)[coboundary.cells] - messages
            upper_sum = h + coboundary.sum_by_face(incoming, len(h))
        branches = [
            apply_batch_norm_mlp(boundary_sum, self.features, mask, site.create_child("below")),
            apply_batch_norm_mlp(upper_sum, self.features, mask, site.create_child("beside")),
        ]
        h = apply_batch_norm_mlp(
            jnp.hstack(branches), self.features, mask, site.create_child("both"), depth=1
        )
        # Padding is excluded from the batch statistics, so it could grow with depth and overflow.
        return h if dimension == 0 else jnp.where(mask[:, None], h, 0)


@register_stored_class("CIN")
class CIN(GraphModel):
    """Bodnar et al. 2021: nodes, edges and rings aggregate over their faces and upper neighbours.

    Edge and ring states are initialized to the sums over their faces. The head is that of
    `GraphModel`, applied to the pooled final states of all three dimensions.

    Attributes:
        largest: the maximum number of nodes in a ring.

    >>> import migraph as mg
    >>> ring = mg.to_undirected(mg.from_edges([0, 1, 2], [1, 2, 0], nodes=np.eye(3)))
    >>> CIN(out_features=2, layers=1).init_with_output(jax.random.key(0), ring)[0].nodes.shape
    (3, 2)
    """

    layers: int = 4
    largest: int = 6

    @property
    def body(self) -> Block:
        return CellularMessagePassing(self.hidden, self.layers, CellComplex(self.largest))


@register_stored_class("SIN")
class SIN(CIN):
    """Bodnar et al. 2021: `CIN` restricted to triangles.

    >>> SIN().largest
    3
    """

    largest: int = 3
