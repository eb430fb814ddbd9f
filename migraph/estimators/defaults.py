"""Resolve the model, options and settings from the arguments and the task's defaults.

The default networks and training settings are defined on the `Task` classes, and the stages here.
"""

from dataclasses import replace

from migraph.datasets.dataset import Level
from migraph.ensemble.decision_threshold import DecisionThreshold
from migraph.ensemble.label_propagation import LabelPropagation
from migraph.ensemble.link_heuristics import LinkHeuristics
from migraph.ensemble.stacking import ConvexStacking, Stacking
from migraph.ensemble.stage import Stage
from migraph.ensemble.subtrees import SubtreeModel
from migraph.io.options import Options
from migraph.nn import GraphModel
from migraph.preprocessing.base import Preprocessor
from migraph.training import LinkTask, Settings, Task
from migraph.utils.explicit_fields import get_explicit_values

ENSEMBLE_STAGES: dict[Level, tuple[type[Stage], ...]] = {
    "node": (LabelPropagation, Stacking),
    "pair": (LinkHeuristics, Stacking),
    "graph": (SubtreeModel, ConvexStacking),
}


def resolve_model(task: type[Task], model: GraphModel | None) -> GraphModel:
    """Return the network to train. For the task's default class, omitted fields are the task's."""
    if model is None:
        return task.model
    if type(model) is type(task.model):
        return task.model.clone(**get_explicit_values(model))
    return model


def resolve_options(task: type[Task], model: GraphModel, options: Options) -> Options:
    """Return `options` with `plain` set. It defaults to True for a non-default model."""
    if options.plain is not None:
        return options
    is_default_class = type(model) is type(task.model)
    uses_ensemble = is_default_class or model.uses_engineered_features or task is LinkTask
    return replace(options, plain=not uses_ensemble)


def resolve_settings(task: type[Task], settings: Settings | None, options: Options) -> Settings:
    """Return the task's training settings, overridden by the fields passed to `settings`."""
    defaults = task.plain_settings if options.plain and task.is_single_graph else task.settings
    return defaults if settings is None else settings.with_defaults(defaults)


def select_stages(level: Level, preprocessor: Preprocessor) -> tuple[type[Stage], ...]:
    """Return the classes of the stages to fit after the network, in pipeline order."""
    stages = () if preprocessor.is_plain else ENSEMBLE_STAGES[level]
    targets = preprocessor.targets
    # The most probable class maximises accuracy. Regression and benchmark targets have no prior.
    if targets is not None and targets.prior and targets.metric != "accuracy":
        return *stages, DecisionThreshold
    return stages
