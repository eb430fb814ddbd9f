"""Plot the figures of the slides with this library."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import jax
import numpy as np
from jraph import GraphsTuple
from matplotlib.figure import Figure

import migraph as mg
from migraph import smoothness
from migraph.runner.configs import registry
from migraph.runner.experiment import BenchmarkConfig
from migraph.training import Epoch, fit
from migraph.utils.pytree import PyTree

FigureName = Literal["shift", "trajectories", "chains", "perron", "reach"]

LEAKY_RELU_SLOPE = 0.2
NODE_COUNT = 100
CHAIN_LENGTHS = (25, 50, 100, 200, 400)
CHAIN_CLASS_COUNT = 3


class ChainSeries(NamedTuple):
    """One line of the chains figure. `reach`, if set, overrides that of the model's preset."""

    label: str
    model_name: str
    line_style: str
    reach: float | None = None


CHAIN_SERIES = (
    ChainSeries("MIGNN", "mignn", "o-"),
    ChainSeries("MIGNN, ordinary start", "mignn", "o--", reach=2.0),
    ChainSeries("MIGNN-N3D5", "mignn_n3d5", "x:"),
    ChainSeries("MIGNN-Mon (undirected)", "mignn_mon", "v-"),
    ChainSeries("EIGNN", "eignn", "s-"),
    ChainSeries("IGNN", "ignn", "^-"),
)


def build_random_graph(rng: np.random.Generator) -> GraphsTuple:
    """Return a ring with random chords, which is connected and has degrees from 2 to 10."""
    edges = {(node, (node + 1) % NODE_COUNT) for node in range(NODE_COUNT)}
    chord_counts = rng.integers(0, 9, NODE_COUNT)
    endpoints = rng.permutation(np.repeat(np.arange(NODE_COUNT), chord_counts))
    edges |= {(u, v) for u, v in zip(endpoints[::2], endpoints[1::2], strict=False) if u != v}
    return mg.to_undirected(mg.from_edges(*np.array(sorted(edges)).T))


def plot_shift() -> Figure:
    """Plot the distance to M and the normalized smoothness of σ(x + α e) against α."""
    rng = np.random.default_rng(0)
    M = smoothness.eigenspace(build_random_graph(rng))
    x = rng.uniform(-1.5, 1.5, NODE_COUNT)
    figure = Figure(figsize=(9, 6), layout="constrained")
    measures = {
        "distance to M": smoothness.distance,
        "normalized smoothness": smoothness.normalized,
    }
    activations: dict[str, Callable] = {
        "input z = x + α e": mg.activations.identity,
        "ReLU(z)": mg.activations.relu,
        f"leaky ReLU(z), a = {LEAKY_RELU_SLOPE}": mg.activations.leaky_relu(LEAKY_RELU_SLOPE),
    }
    # e has unit norm, so the range of the slides shifts each entry by only about 0.15.
    alpha_limits = {"the slides' range": 1.5, "a wider range": 25.0}
    for row, (title, limit) in zip(figure.subplots(2, 2), alpha_limits.items(), strict=True):
        alphas = np.linspace(-limit, limit, 601)
        z = (x[:, None] + smoothness.control_term(M, alphas[None])).T
        for axes, (y_label, measure) in zip(row, measures.items(), strict=True):
            for label, activation in activations.items():
                axes.plot(alphas, jax.vmap(measure, (None, 0))(M, activation(z)), label=label)
            axes.set(xlabel=f"α, over {title}", ylabel=y_label)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def plot_trajectories() -> Figure:
    """Plot the iteration h ← ReLU(1.2 G h + α e) on two nodes, from 20 initial states."""
    G = np.array([[0.592, 0.194], [0.194, 0.908]])
    e = np.abs(np.linalg.eigh(G).eigenvectors[:, -1])
    coordinates = np.meshgrid(np.linspace(-1, 1, 5), np.linspace(-1, 1, 4))
    initial_states = np.stack(coordinates, -1).reshape(-1, 2)
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, alpha in zip(figure.subplots(1, 3, sharey=True), (-0.25, 0.0, 0.25), strict=True):
        states = [initial_states]
        for _ in range(12):
            states.append(np.asarray(mg.activations.relu(1.2 * states[-1] @ G + alpha * e)))
        trajectories = np.stack(states)
        axes.plot(trajectories[..., 0], trajectories[..., 1], color="0.75", linewidth=0.7, zorder=1)
        norms = np.linalg.norm(trajectories.T, axis=0)
        points = axes.scatter(*trajectories.T, c=norms, s=12, vmin=0, vmax=3)
        axes.axline((0, 0), e, color="red", linestyle="--", linewidth=1, label="M")
        title = f"α = {alpha}, a plain GCN" if alpha == 0 else f"α = {alpha}"
        axes.set(xlim=(-1.2, 2), ylim=(-1.2, 2.8), title=title, xlabel="node 1")
    figure.axes[0].set_ylabel("node 2")
    figure.axes[0].legend(loc="upper left")
    figure.colorbar(points, label="‖h‖", extend="max")
    return figure


def plot_chain_accuracy() -> Figure:
    """Plot the test accuracy against the length of directed chains, with one run per point."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for series in CHAIN_SERIES:
        experiment = registry.build_config(registry.ConfigName("chains", series.model_name))
        model = experiment.model
        assert isinstance(model, mg.nn.GraphModel) and isinstance(experiment.data, BenchmarkConfig)
        if series.reach is not None:
            model = model.clone(reach=series.reach)
        scores = []
        for length in CHAIN_LENGTHS:
            data = (
                replace(experiment.data, length=length, classes=CHAIN_CLASS_COUNT).load_data().data
            )
            scores.append(100 * fit(model, data, None, experiment.training).best.test_score)
        print(series.label, np.round(scores, 1), flush=True)
        axes.plot(CHAIN_LENGTHS, scores, series.line_style, label=series.label, fillstyle="none")
    axes.axhline(100 / CHAIN_CLASS_COUNT, color="0.6", linewidth=1, label="chance")
    axes.set(
        xscale="log", xlabel=f"chain length, {CHAIN_CLASS_COUNT} classes", ylabel="test accuracy, %"
    )
    axes.set_xticks(CHAIN_LENGTHS, map(str, CHAIN_LENGTHS))
    axes.minorticks_off()
    figure.legend(loc="outside right upper")
    return figure


def plot_perron_root() -> Figure:
    """Plot the Perron root of |W| while MIGNN-Mon trains on the first fold of MUTAG."""
    experiment = registry.build_config(registry.ConfigName("mutag", "mignn_mon"))
    model = experiment.model
    assert isinstance(model, mg.nn.MIGNN_Mon)
    parametrization = mg.nn.Monotone(model.m, model.stiffness)
    perron_roots = []

    def record_perron_roots(epoch: Epoch, params: PyTree) -> None:
        layer_params = (params[f"layer_{index}"]["weight"] for index in range(model.layers))
        weights = np.array(
            [parametrization.apply({"params": layer}, model.hidden) for layer in layer_params]
        )
        perron_roots.append(np.abs(np.linalg.eigvals(np.abs(weights))).max(1))

    fit(
        model,
        experiment.data.load_data().data,
        None,
        experiment.training,
        on_epoch=record_perron_roots,
    )
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    labels = [f"layer {index + 1}" for index in range(model.layers)]
    axes.plot(range(1, len(perron_roots) + 1), perron_roots, label=labels)
    axes.axhline(1, color="0.3", linestyle="--", label="IGNN's limit")
    axes.set(
        xlabel="epoch", ylabel="Perron root of |W|", ylim=(0, None), title="MIGNN-Mon on MUTAG"
    )
    axes.legend()
    return figure


def plot_impulse_response() -> Figure:
    """Plot the response of each node of a path graph to a unit input at its first node."""
    nodes = np.arange(41)
    G = mg.operators.normalized_adjacency(mg.to_undirected(mg.from_edges(nodes[:-1], nodes[1:])))
    impulse = np.eye(len(nodes), 1, dtype=np.float32)
    layer_states = [impulse]
    for _ in range(8):
        layer_states.append(np.asarray(G @ layer_states[-1]))
    states = {f"{depth} layers": layer_states[depth] for depth in (2, 8)}
    for w in 0.9, 0.99:
        states[f"equilibrium, W = {w}"] = np.asarray(mg.solve(G, np.eye(1) * w, impulse).value)

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    responses = np.array([np.ravel(z) / z.max() for z in states.values()])
    log_responses = np.ma.log10(np.ma.masked_equal(responses, 0))
    columns, rows = np.meshgrid(nodes, range(len(states)))
    points = axes.scatter(columns, rows, s=90, c=log_responses, vmin=-9, vmax=0)
    axes.scatter(columns, rows, s=90, c="none", edgecolors="0.6")
    axes.set_yticks(range(len(states)), list(states))
    axes.set(xlabel="hops from the signal", ylim=(len(states) - 0.5, -0.5))
    axes.set_title("What each node of a path hears of its first node; white is nothing", size=10)
    figure.colorbar(points, label="log₁₀ of the strength")
    return figure


PLOT_FUNCTIONS: dict[FigureName, Callable[[], Figure]] = {
    "shift": plot_shift,
    "trajectories": plot_trajectories,
    "chains": plot_chain_accuracy,
    "perron": plot_perron_root,
    "reach": plot_impulse_response,
}


def main(only: tuple[FigureName, ...] = (), out: Path = Path("runs/figures")) -> None:
    """Plot the figures of the slides. `chains` trains for minutes, and `perron` requires MUTAG.

    Args:
        only: the figures to plot, by default all.
        out: the output directory for the PNG files.
    """
    out.mkdir(parents=True, exist_ok=True)
    for name in only or PLOT_FUNCTIONS:
        path = out / f"{name}.png"
        PLOT_FUNCTIONS[name]().savefig(path, dpi=110)
        print(path)
