"""Per-layer smoothness measures, with a summary and a plot."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from migraph.graphs import to_undirected
from migraph.graphs.convert import from_pyg, from_torch
from migraph.smoothness.eigenspace import Eigenspace, eigenspace
from migraph.smoothness.measures import dirichlet_energy, distance, normalized
from migraph.utils.arrays import compute_inverse_sqrt, is_traced

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Distance to the subspace, as a fraction of the norm.
OVERSMOOTHED_THRESHOLD = 0.01
NEARLY_OVERSMOOTHED_THRESHOLD = 0.1
FADING_THRESHOLD = 1e-4  # The last norm, as a fraction of the largest.


class Diagnosis(NamedTuple):
    """Smoothness measures with one entry per hidden state. `verdict` summarizes them.

    GCN's layers collapse into M, where a node's row is √degree times its component's. Layers that
    take means or use attention collapse to equal rows. A state is measured against those
    where they are clearly nearer, and otherwise against M.

    Attributes:
        distance: the distance to that subspace.
        energy: the Dirichlet energy. Against equal rows, each node counts as of the mean degree.
        norm: ‖H‖_F. If it falls along with the other two, the features are fading, not smoothing.
        smoothness: the mean normalized smoothness of the columns that are not all zero, or 1.
        dead: the fraction of columns that are all zero.
    """

    distance: jax.Array
    energy: jax.Array
    norm: jax.Array
    smoothness: jax.Array
    dead: jax.Array

    @property
    def verdict(self) -> str:
        """A one-sentence summary of whether the last hidden state is over-smoothed."""
        norm = np.asarray(self.norm, float)
        state_count = len(norm)
        if not np.isfinite(norm).all():
            return f"Broken: state {np.isfinite(norm).argmin() + 1} holds NaN or infinity."
        if norm[-1] == 0:
            return f"Dead: every feature is zero in state {state_count}, the last."
        relative_distance = np.asarray(self.distance) / np.where(norm > 0, norm, 1)
        percent = 100 * relative_distance[-1]
        is_near = relative_distance[-1] < NEARLY_OVERSMOOTHED_THRESHOLD
        percentage = f"{percent:.2g} %" if is_near else f"{percent:.0f} %"
        detail = f"differences between connected nodes make up {percentage} of the last state"
        if relative_distance[-1] < OVERSMOOTHED_THRESHOLD:
            first_state = (
                np.flatnonzero(relative_distance >= OVERSMOOTHED_THRESHOLD).max(initial=-1) + 2
            )
            return f"Over-smoothed from state {first_state} of {state_count} on: {detail}."
        if norm[-1] < FADING_THRESHOLD * norm.max():
            return f"Fading: the features shrink to {norm[-1] / norm.max():.0e} of their size."
        return f"{'Nearly over-smoothed' if is_near else 'Not over-smoothed'}: {detail}."


def diagnose(graph: Any, hidden_states: Iterable[Any], mask: Any = None) -> Diagnosis:
    """Measure the over-smoothing of each hidden state. The model may be from any library.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`. Or PyTorch Geometric's `Data`, which
            is taken as undirected. Nodes without neighbours are left out, as they cannot mix.
        hidden_states: arrays or tensors with one row per node. They may differ in width.
        mask: the real nodes of a padded batch, from `jraph.get_node_padding_mask`.

    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2]))
    >>> diagnose(path, [np.eye(3), np.ones((3, 2))]).verdict.partition(":")[0]
    'Over-smoothed from state 2 of 2 on'
    """
    M = eigenspace(to_undirected(from_pyg(graph)) if hasattr(graph, "edge_index") else graph)
    component_sizes = M.components.spread(M.components.sum(jnp.ones_like(M.basis)))
    is_measured = (component_sizes > 1) & jnp.asarray(True if mask is None else from_torch(mask))
    if not is_traced(is_measured) and not is_measured.any():
        raise ValueError("`graph` has no edges between unmasked nodes, so smoothness is undefined.")
    states = (M.validate_features(from_torch(h)) for h in hidden_states)
    layers = [
        _measure_nearest_subspace(M, component_sizes, is_measured, jnp.where(is_measured, h.T, 0).T)
        for h in states
    ]
    if not layers:
        raise ValueError("`hidden_states` is empty; pass at least one array.")
    return jax.tree.map(lambda *values: jnp.stack(values), *layers)


@jax.jit
def _measure_nearest_subspace(
    M: Eigenspace, component_sizes: jax.Array, is_measured: jax.Array, h: jax.Array
) -> Diagnosis:
    ones = jnp.ones_like(M.basis)
    constant_space = M.replace(
        basis=ones * compute_inverse_sqrt(component_sizes),
        degrees=ones * M.degrees.mean(where=is_measured),
    )
    eigenspace_measures, constant_measures = _measure_state(M, h), _measure_state(constant_space, h)
    is_nearer_to_constant = constant_measures.distance < 0.9 * eigenspace_measures.distance
    return jax.tree.map(
        partial(jnp.where, is_nearer_to_constant), constant_measures, eigenspace_measures
    )


def _measure_state(M: Eigenspace, h: jax.Array) -> Diagnosis:
    is_nonzero = (h != 0).any(0)
    smoothness = jnp.where(is_nonzero.any(), normalized(M, h).mean(where=is_nonzero), 1)
    max_magnitude = jnp.maximum(jnp.abs(h).max(), jnp.finfo(h.dtype).tiny)
    norm = max_magnitude * jnp.linalg.norm(h / max_magnitude)
    zero_fraction = (~is_nonzero).mean(dtype=h.dtype)
    return Diagnosis(distance(M, h), dirichlet_energy(M, h), norm, smoothness, zero_fraction)


def plot_diagnosis(diagnoses: Diagnosis | Mapping[str, Diagnosis]) -> "Figure":
    """Plot one panel per measure, with one line per model. Save it with `figure.savefig`.

    Args:
        diagnoses: one `Diagnosis`, or a mapping from model names to them.

    >>> import migraph as mg
    >>> len(plot_diagnosis({"mine": diagnose(mg.from_edges([0, 1], [1, 0]), [np.eye(2)])}).axes)
    4
    """
    from matplotlib.figure import Figure

    diagnosis_by_name = {"": diagnoses} if isinstance(diagnoses, Diagnosis) else diagnoses
    panels = {
        "norm": "Size of the features, ‖H‖",
        "distance": "Distance from collapse",
        "energy": "Dirichlet energy",
        "smoothness": "Normalized smoothness (1 is collapsed)",
    }
    figure = Figure(figsize=(9, 6), layout="constrained")
    for axes, (field, title) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        curves = [np.asarray(getattr(diagnosis, field)) for diagnosis in diagnosis_by_name.values()]
        lines = [axes.plot(1 + np.arange(len(curve)), curve, marker=".")[0] for curve in curves]
        axes.set(title=title, xlabel="hidden state")
        axes.locator_params("x", integer=True, min_n_ticks=1)
        if field == "smoothness":
            axes.set_ylim(0, 1.02)
        elif (values := np.concatenate(curves)).max() > 30 * values[values > 0].min(initial=np.inf):
            axes.set_yscale("log")
        else:
            axes.set_ylim(bottom=0)
    if any(diagnosis_by_name):
        names = [
            name.replace("$", r"\$") for name in diagnosis_by_name
        ]  # Matplotlib reads $ as TeX.
        figure.legend(lines, names, loc="outside upper center", ncols=min(len(names), 4))
    return figure
