"""A resumable hyperparameter search. Importing this module requires the extra "tune"."""

import sqlite3
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import NoReturn

import jax
import optuna
from numpy.lib.stride_tricks import sliding_window_view
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import DatabaseError
from sqlalchemy.pool import NullPool

from migraph import nn
from migraph.runner import report, store
from migraph.runner.configs.registry import ConfigName
from migraph.runner.experiment import BenchmarkConfig, Experiment, TableConfig, TrainingData
from migraph.runner.search import spaces
from migraph.runner.search.spaces import SearchSpace, SettingValue
from migraph.training import TrainingError, fit
from migraph.training.metrics import LOWER_IS_BETTER
from migraph.utils import storage

STARTUP_TRIAL_COUNT = 4
SCORE_WINDOW_EPOCHS = 15
FINISHED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)


def run_search(
    name: ConfigName,
    experiment: Experiment,
    search_space: SearchSpace,
    trial_count: int,
    on_progress: Callable[[str], None],
) -> Path:
    """Start or resume a search, and return the path of the best config that it found.

    Args:
        name: the config name to store.
        experiment: the first trial, and the source of all values outside `search_space`.
        search_space: the candidate values.
        trial_count: the total number of trials, including those of earlier calls.
        on_progress: receives one line of text for each trial, and one for the best trial.
    """
    loaded = _load_data(experiment.data, experiment.seed)
    objective = _Objective(
        experiment,
        search_space,
        loaded.data.metric,
        experiment.count_runs(loaded.data),
        on_progress,
    )
    # Scores are comparable only within one search, so any change starts a new one.
    search_hash = store.compute_config_hash(
        experiment, f"{search_space}{loaded.compute_fingerprint()}"
    )
    output_directory = experiment.out or store.RUNS_DIRECTORY / "tune"
    output_directory.mkdir(parents=True, exist_ok=True)
    database_path = output_directory / f"{name}-{search_hash}.db"
    try:
        study = _open_study(database_path)
        finished_count = _run_trials(study, objective, trial_count)
        if not study.get_trials(states=(TrialState.COMPLETE,)):
            raise ValueError(f"All {finished_count} trials failed.")
        best_score = objective.sign * study.best_value
        best_settings = study.best_params
    except (DatabaseError, optuna.exceptions.StorageInternalError) as error:
        cause = error.__cause__ or error
        raise OSError(f"Cannot use the search database {database_path}: {cause}") from None

    on_progress(f"Best: {_format_trial(objective.metric, best_score, best_settings)}")
    best_experiment = replace(spaces.replace_settings(experiment, best_settings), splits=None)
    config_path = database_path.with_suffix(".json")
    content = {
        "format": storage.FORMAT_VERSION,
        "name": str(name),
        "search": {"trials": finished_count, "runs": objective.run_count, "score": best_score},
        "config": store.serialize_experiment(best_experiment),
    }
    store.write_json(config_path, content)
    return config_path


def compute_validation_score(experiment: Experiment, run_index: int) -> float:
    """Train without the test subset, and return the best moving average of the validation score.

    The best single epoch would favour the settings that give the noisiest curve.
    """
    assert isinstance(experiment.model, nn.GraphModel)
    data, split = experiment.select_run_data(
        _load_data(experiment.data, experiment.seed).data, run_index
    )
    split_without_test = split._replace(test=split.test[:0])
    seed = experiment.seed + run_index
    fit_result = fit(experiment.model, data, split_without_test, experiment.training, seed=seed)
    curve = [epoch.val_score for epoch in fit_result.epochs]
    means = sliding_window_view(curve, min(SCORE_WINDOW_EPOCHS, len(curve))).mean(1)
    return float(means.min() if data.metric in LOWER_IS_BETTER else means.max())


@dataclass(frozen=True)
class _Objective:
    """The mean validation score of a trial over `run_count` runs, signed to be maximized."""

    experiment: Experiment
    search_space: SearchSpace
    metric: str
    run_count: int
    on_progress: Callable[[str], None]

    @property
    def sign(self) -> int:
        return -1 if self.metric in LOWER_IS_BETTER else 1

    def __call__(self, trial: optuna.Trial) -> float:
        finished_trials = trial.study.get_trials(states=FINISHED_STATES)
        prefix = f"trial {len(finished_trials) + 1}:"

        def prune_trial(reason: str) -> NoReturn:
            self.on_progress(f"{prefix} pruned, {reason}")
            raise optuna.TrialPruned

        settings = {
            key: trial.suggest_categorical(key, values) for key, values in self.search_space.items()
        }
        if any(other.params == settings for other in finished_trials):
            prune_trial("duplicate of an earlier trial")
        experiment = spaces.replace_settings(self.experiment, settings)
        jax.clear_caches()  # Each trial compiles new programs, which would accumulate in memory.
        scores = []
        for run_index in range(self.run_count):
            try:
                scores.append(self.sign * compute_validation_score(experiment, run_index))
            except TrainingError as error:
                prune_trial(f"training failed. {error}")
            trial.report(fmean(scores), run_index)
            can_prune = self.run_count // 3 <= run_index < self.run_count - 1
            if can_prune and _is_below_median(fmean(scores), run_index, finished_trials):
                prune_trial(f"below the median after run {run_index + 1}")
        mean_score = self.sign * fmean(scores)
        self.on_progress(f"{prefix} {_format_trial(self.metric, mean_score, settings)}")
        return fmean(scores)


def _run_trials(study: optuna.Study, objective: _Objective, trial_count: int) -> int:
    """Run trials until `study` has `trial_count` finished ones, and return how many it has."""
    while (finished_count := len(study.get_trials(states=FINISHED_STATES))) < trial_count:
        if finished_count == 0:
            initial_settings = {
                key: spaces.get_setting(objective.experiment, key) for key in objective.search_space
            }
            study.enqueue_trial(initial_settings)
        # The sampler is seeded by the trial index, and ignores trials that a killed process left
        # running, so a resumed search samples the same values as an uninterrupted one.
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=STARTUP_TRIAL_COUNT, seed=finished_count, constant_liar=False
        )
        study.optimize(objective, n_trials=1)
    return finished_count


def _is_below_median(mean_score: float, run_index: int, trials: list[FrozenTrial]) -> bool:
    """Return whether `mean_score` is below the median of the complete `trials` at `run_index`.

    optuna's `MedianPruner` compares a trial's best step, so one easy split would prevent pruning.
    """
    mean_scores = [
        trial.intermediate_values[run_index]
        for trial in trials
        if trial.state == TrialState.COMPLETE
    ]
    return len(mean_scores) >= 2 and mean_score < median(mean_scores)


def _format_trial(metric: str, score: float, settings: Mapping[str, SettingValue]) -> str:
    flags = " ".join(f"--{key} {value}" for key, value in settings.items())
    return f"validation {report.format_score(metric, score)} with {flags}"


def _open_study(database_path: Path) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # SQLAlchemy versions parse a path in a URL differently, so the URL contains none.
    engine_options = {"creator": partial(sqlite3.connect, database_path), "poolclass": NullPool}
    return optuna.create_study(
        storage=optuna.storages.RDBStorage("sqlite:///", engine_options),
        study_name="search",
        direction="maximize",
        load_if_exists=True,
    )


@lru_cache(4)
def _load_data(data: BenchmarkConfig | TableConfig, seed: int) -> TrainingData:
    return data.load_data(seed)
