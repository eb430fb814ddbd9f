"""Present a result as a summary table and as a plot of its training curves."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.table import Table
from rich.text import Text

from migraph.runner.results import JsonObject
from migraph.training.metrics import LOWER_IS_BETTER
from migraph.utils.storage import write_atomically

METRIC_LABELS = {"roc_auc": "ROC-AUC", "mae": "MAE", "rmse": "RMSE"}
SELECTION_LABELS = {
    "mean_curve": "best epoch of the mean curve",
    "each_fold": "best epoch of each fold",
}
SOLVE_DIRECTIONS = ("forward", "adjoint")
LINE_STYLES = {
    "training": "C0-",
    "validation": "C1-",
    "test": "C2-",
    "forward": "C4-",
    "adjoint": "k:",
}


def format_score(metric: str, score: float) -> str:
    """Format an error metric to four significant digits, and any other metric as a percentage."""
    return f"{score:.4g}" if metric in LOWER_IS_BETTER else f"{100 * score:.2f}"


def build_summary_table(result: JsonObject) -> Table:
    """Build the table of scores and solver statistics that is printed after the last run."""
    metric = result["metric"]
    runs = result["runs"]

    def format_statistics(mean: float, std: float) -> str:
        if len(runs) == 1:
            return format_score(metric, mean)
        return f"{format_score(metric, mean)} ± {format_score(metric, std)}"

    unit = "" if metric in LOWER_IS_BETTER else ", %"
    run_count = "1 run" if len(runs) == 1 else f"{len(runs)} runs"
    title = Text(f"{result['name']} on {result['data']}, {run_count}")
    table = Table("", _get_metric_label(metric) + unit, title=title, min_width=len(title))
    table.add_row("validation", format_score(metric, result["val_mean"]))
    test_statistics = format_statistics(result["test_mean"], result["test_std"])
    table.add_row("test, chosen on validation", test_statistics, style="bold")
    for baseline in runs[0].get("rivals", ()):
        mean_score = np.mean([run["rivals"][baseline] for run in runs])
        table.add_row(f"test of {baseline}", format_score(metric, mean_score))
    for method, statistics in result.get("test_selected", {}).items():
        table.add_row(f"test-selected: {SELECTION_LABELS[method]}", format_statistics(**statistics))
    if result["published"] is not None:
        model_label = result.get("published_for", "").replace("_", "-").upper() or "this model"
        table.add_row(f"published for {model_label}", format_score(metric, result["published"]))
        caveat = " Most are test-selected." if result["level"] == "graph" else ""
        table.caption = f"Published scores are from Bao Wang's CBMS lecture on MIGNN.{caveat}"
    if _has_solver_steps(runs):
        table.add_section()
        for direction in SOLVE_DIRECTIONS:
            step_counts = np.concatenate([run["curves"][f"{direction}_steps"] for run in runs])
            table.add_row(f"{direction} solves, all converged", f"{step_counts.mean():.1f} steps")
    return table


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` atomically, as a PNG file."""
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=120)


def plot_curves(result: JsonObject) -> Figure:
    """Plot one line for each run, with a dot at the epoch that was selected on validation."""
    runs = [run for run in result["runs"] if "curves" in run]
    metric = result["metric"]
    panel_count = 3 if _has_solver_steps(runs) else 2
    figure = Figure(figsize=(4 * panel_count, 3.5), layout="constrained")
    loss_axes, score_axes, *step_axes = figure.subplots(1, panel_count)

    _plot_panel(loss_axes, runs, "loss", {"train_loss": "training", "val_loss": "validation"})
    score_labels = {"test_score": "test", "val_score": "validation"}
    _plot_panel(score_axes, runs, _get_metric_label(metric), score_labels)
    _plot_reported_scores(score_axes, runs, metric)
    for axes in step_axes:
        step_labels = {f"{direction}_steps": direction for direction in SOLVE_DIRECTIONS}
        _plot_panel(axes, runs, "solver steps", step_labels)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    for axes in figure.axes:
        axes.legend(fontsize="small")
    figure.suptitle(
        f"{result['name']} on {result['data']}; a dot marks the chosen epoch", parse_math=False
    )
    return figure


def _plot_panel(
    axes: Axes, runs: list[JsonObject], y_label: str, label_by_curve: dict[str, str]
) -> None:
    for curve_name, label in label_by_curve.items():
        for run in runs:
            curve = run["curves"][curve_name]
            axes.plot(
                range(1, len(curve) + 1),
                curve,
                f"{LINE_STYLES[label]}o",
                markevery=[run["best_epoch"] - 1],
                markersize=4,
                linewidth=1,
                alpha=max(0.5, 1 / len(runs)),
                label=label if run is runs[0] else None,
            )
    axes.set(xlabel="epoch", ylabel=y_label)


def _plot_reported_scores(axes: Axes, runs: list[JsonObject], metric: str) -> None:
    """Add the reported scores to the legend, and as stars if stacking changed them."""
    label_by_subset = {"test": "test", "val": "validation"}
    is_stacked = any(
        run[subset] != run["curves"][f"{subset}_score"][run["best_epoch"] - 1]
        for run in runs
        for subset in label_by_subset
    )
    unit = "" if metric in LOWER_IS_BETTER else " %"
    for subset, label in label_by_subset.items():
        scores = [run[subset] for run in runs]
        score_text = format_score(metric, np.mean(scores)) + unit
        (curve,) = (line for line in axes.lines if line.get_label() == label)
        curve.set_label(f"{label}, network alone" if is_stacked else f"{label}: {score_text}")
        if is_stacked:
            axes.plot(
                [run["best_epoch"] for run in runs],
                scores,
                "*",
                color=curve.get_color(),
                markeredgecolor="black",
                markeredgewidth=0.5,
                markersize=11,
                label=f"{label}, with blend: {score_text}",
            )


def _get_metric_label(metric: str) -> str:
    return METRIC_LABELS.get(metric, metric.replace("_", " "))


def _has_solver_steps(runs: list[JsonObject]) -> bool:
    return all("curves" in run and any(run["curves"]["forward_steps"]) for run in runs)
