"""The saved model: one npz file with a JSON header, the parameters, the stages and the split."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from migraph import nn
from migraph.datasets import Split
from migraph.datasets.dataset import Level
from migraph.ensemble.stage import Stage
from migraph.graphs import from_edges
from migraph.nn.parameter_labels import get_parameter_labels, resolve_parameter_labels
from migraph.preprocessing.base import Preprocessor
from migraph.utils import serialization, storage
from migraph.utils.migrations import migrate_saved_model
from migraph.utils.pytree import PyTree

FILE_NAME = "model.npz"
ARCHIVE_KIND = "saved model"


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelState:
    """The fields of a predictor that are saved.

    Attributes:
        model, variables: the Flax network and its parameters.
        input_width, edge_input_width: the number of node and edge features that the network takes.
        scores: on the validation and test subsets.
        preprocessor: None for the models of earlier releases that did not store one.
        stages: the fitted steps that follow the network, in order.
        split: the indices of the encoded training nodes or graphs. None for links.
        item_keys: hashes that identify the items of `split` in any order, if it needs any.
    """

    model: nn.GraphModel
    variables: dict[str, PyTree]
    input_width: int
    edge_input_width: int
    scores: dict[str, float]
    preprocessor: Preprocessor | None
    stages: tuple[Stage, ...] = ()
    split: Split | None = None
    item_keys: np.ndarray | None = None


def write_model(state: ModelState, level: Level, path: str | Path, overwrite: bool) -> None:
    """Write `state` to the npz file `path`, or to `FILE_NAME` in the directory `path`."""
    path = _resolve_path(path)
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Pass another `path`, or overwrite=True.")
    header = {
        "level": level,
        "model": _serialize_network(state.model),
        "preprocessing": serialization.serialize_config(state.preprocessor),
        "inputs": state.input_width,
        "edge_inputs": state.edge_input_width,
        "scores": state.scores,
    }
    stage_configs = []
    stage_arrays = {}
    for stage in state.stages:
        values = serialization.serialize_config(stage)
        array_keys = [key for key, value in values.items() if isinstance(value, np.ndarray)]
        stage_arrays[stage.name] = {key: values.pop(key) for key in array_keys}
        stage_configs.append(values)
    arrays = {
        "params": state.variables["params"],
        "stages": stage_arrays,
        "split": state.split,
        "graph_keys": state.item_keys,
    }
    storage.write_archive(path, ARCHIVE_KIND, header | {"stages": stage_configs}, arrays)


def read_model(path: str | Path) -> tuple[ModelState, Level]:
    """Return the arguments of `write_model` from a file of any supported format."""
    path = _resolve_path(path)
    header, arrays = storage.read_archive(path, ARCHIVE_KIND)
    with storage.translate_read_errors(path, ARCHIVE_KIND):
        header, arrays = migrate_saved_model(header, arrays)
        if header["level"] not in ("node", "pair", "graph"):
            raise ValueError(f"level is {header['level']!r}; expected 'node', 'pair' or 'graph'")
        model = serialization.deserialize_config(header["model"])
        template = _infer_variable_shapes(model, header["inputs"], header["edge_inputs"], arrays)
        variables = storage.restore_pytree(path, template, arrays)
        parameter_keys = {key for key in arrays if key.startswith("params/")}
        if unexpected_keys := parameter_keys - flatten_dict(variables, sep="/").keys():
            raise ValueError(f"its model has no parameter {min(unexpected_keys)}")
        split_arrays = _select_arrays(arrays, "split/")
        state = ModelState(
            model=model,
            variables=variables,
            input_width=header["inputs"],
            edge_input_width=header["edge_inputs"],
            scores=header["scores"],
            preprocessor=serialization.deserialize_config(header["preprocessing"]),
            stages=tuple(_deserialize_stage(config, arrays) for config in header["stages"]),
            split=Split(**split_arrays) if split_arrays else None,
            item_keys=arrays.get("graph_keys"),
        )
        return state, header["level"]


def _serialize_network(model: nn.GraphModel) -> dict[str, Any]:
    config = serialization.serialize_config(model)
    try:
        if serialization.deserialize_config(config) != model:
            raise ValueError("its config changes in a serialization round trip")
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"Cannot save this model: {error}. Store its variables with flax.serialization."
        ) from None
    return config


def _deserialize_stage(config: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Stage:
    stage_class = serialization.get_class(config["type"])
    if not issubclass(stage_class, Stage):
        raise ValueError(f"{config['type']} is not a stage class")
    return serialization.deserialize_config(
        config | _select_arrays(arrays, f"stages/{stage_class.name}/")
    )


def _select_arrays(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _infer_variable_shapes(
    model: nn.GraphModel, input_width: int, edge_input_width: int, arrays: Mapping[str, np.ndarray]
) -> PyTree:
    """Return placeholders for the variables. Component counts are taken from stored `arrays`."""
    graph = from_edges([], [], nodes=np.zeros((2, input_width)))
    if edge_input_width:
        graph = from_edges([0, 1], [1, 0], nodes=graph.nodes)
        graph = graph._replace(edges={"features": np.zeros((2, edge_input_width))})
    initialize = partial(model.init, mutable=("params", "intermediates"))
    structure = model.prepare(graph)
    shapes = jax.eval_shape(lambda: initialize(jax.random.key(0), graph, structure))
    parameter_labels = resolve_parameter_labels(
        shapes["params"], get_parameter_labels(shapes.get("intermediates", {}))
    )
    params = flatten_dict(shapes["params"], sep="/")
    for name, labels in flatten_dict(parameter_labels, sep="/").items():
        if "per_component" in labels and (stored := arrays.get(f"params/{name}")) is not None:
            *layer_shape, _, width = params[name].shape
            params[name] = np.empty((*layer_shape, stored.shape[-2], width))
    return {"params": unflatten_dict(params, sep="/")}


def _resolve_path(path: str | Path) -> Path:
    path = Path(path).expanduser()
    return path if path.suffix == ".npz" else path / FILE_NAME
