"""Presets for the generated chains."""

from dataclasses import replace

from migraph import nn
from migraph.runner.configs.catalogue import DatasetName
from migraph.runner.configs.presets.table import DataOverrides, Preset, PresetByDataset, PresetTable
from migraph.training import Settings

SETTINGS = Settings(patience=30, learning_rate=0.03, weight_decay=0.0)


def build_default_preset(model: nn.GraphModel, dataset: DatasetName) -> Preset:
    has_control_term = isinstance(model, nn.DeepModel) and model.control != "none"
    # Both of these require a symmetric adjacency.
    is_undirected = has_control_term or isinstance(model, nn.MIGNN_Mon)
    model = replace(model, hidden=16, dropout=0.0)
    return Preset(model, SETTINGS, DataOverrides(directed=not is_undirected))


def _build_implicit_presets(model: nn.ImplicitModel) -> PresetByDataset:
    """Return the default preset with a tight tolerance, and no bias to mask the weak signal."""
    model = replace(
        model, normalize=True, propagate_input=False, control="none", tol=1e-5, max_steps=10_000
    )
    return {"chains": build_default_preset(model, "chains")}


# Self-loops would make the graph cyclic, which rules out the exact `Sweep` solver.
PRESETS = PresetTable(
    best_model="mignn_plain",
    build_default=build_default_preset,
    entries={
        "mignn_plain": _build_implicit_presets(nn.MIGNN(self_loops=False, reach="graph")),
        "mignn_gated": _build_implicit_presets(nn.MIGNN_Gated(self_loops=False, reach="graph")),
        "mignn_residual": _build_implicit_presets(
            nn.MIGNN_Residual(self_loops=False, reach="graph")
        ),
        "mignn_nkdp": _build_implicit_presets(nn.MIGNN_NKDP(self_loops=False, reach="graph")),
        "mignn_mon": _build_implicit_presets(nn.MIGNN_Mon()),
        "ignn": _build_implicit_presets(nn.IGNN(self_loops=False)),
        "eignn": _build_implicit_presets(nn.EIGNN(self_loops=False)),
    },
)
