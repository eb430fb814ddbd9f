"""The options that control how a user's tables are read and preprocessed."""

from dataclasses import dataclass
from typing import Literal, get_args

from migraph.utils.serialization import register_stored_class

TaskChoice = Literal["auto", "classification", "multilabel", "regression", "link"]
MetricChoice = Literal["auto", "accuracy", "roc_auc", "average_precision", "mae", "rmse"]


@register_stored_class("Options")
@dataclass(frozen=True)
class Options:
    """Input options. Column names are case-insensitive, or 1-based positions without a header.

    Attributes:
        label: the node column, or columns, to predict. An empty cell is an unknown label.
            For link prediction, the edge column that is 1 for a link and 0 for any other pair.
        task: by default inferred from the labels. "link" predicts missing edges without a label.
        id: the node column that the edges refer to, by default the first.
        split: the node column with the values train, val and test, by default one named "split".
        categorical: numeric columns to encode as categories.
        ignore: node or edge columns to exclude.
        source: the edge column of source nodes, if it cannot be inferred from its name.
        target: the edge column of target nodes.
        weight: the edge column of weights, by default one named "weight".
        directed: pass messages only from source to target.
        decimal: the decimal separator, where the numbers are ambiguous.
        missing: the label values that mean "unknown", such as NA or -1. If empty, they are classes.
        bipartite: whether sources and targets are two node types, whose ids may overlap.
        metric: the metric for scores and early stopping. "auto" is ROC-AUC if one class has over
            two thirds of the labels. None is the task's default metric for any class balance.
        plain: disable feature engineering and stacking: use only the standardised node columns,
            and no edge columns, known labels or link heuristics. For many graphs it keeps the edge
            columns, and omits the subtree model. By default it is true for a `model` other than
            `Adaptive`, `MIGNN_Deep` or the task's default class, except in link prediction.
        smiles: the SMILES column of a table of molecules. `split` may then be "scaffold".
        graph_id: the column that assigns each node or edge to one of many graphs.
    """

    label: tuple[str, ...] = ()
    task: TaskChoice = "auto"
    id: str | None = None
    split: str | None = None
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    source: str | None = None
    target: str | None = None
    weight: str | None = None
    directed: bool = False
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] | None = None
    bipartite: bool | None = None
    metric: MetricChoice | None = "auto"
    plain: bool | None = None
    smiles: str | None = None
    graph_id: str | None = None

    def __post_init__(self) -> None:
        for name in "label", "categorical", "ignore", "missing":
            if (value := getattr(self, name)) is not None:
                items = (value,) if isinstance(value, str | int | float) else value
                object.__setattr__(self, name, tuple(map(str, items)))
        for name in "id", "split", "source", "target", "weight":
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value))
        choices = {
            "task": get_args(TaskChoice),
            "metric": (*get_args(MetricChoice), None),
            "decimal": (".", ",", None),
        }
        for name, valid_values in choices.items():
            if (value := getattr(self, name)) not in valid_values:
                raise ValueError(f"{name} is {value!r}; it must be one of {valid_values}.")
        if (self.source is None) != (self.target is None):
            raise ValueError(
                f"source is {self.source!r} and target is {self.target!r}. Pass both or neither."
            )
        if self.task == "link" and self.directed:
            raise ValueError(
                "directed=True is not supported with task='link', which scores unordered pairs."
            )
