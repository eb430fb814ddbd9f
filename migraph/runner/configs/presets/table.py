"""The types of a preset and of a table of presets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict, get_args

from migraph import nn
from migraph.runner.configs.catalogue import MODELS, DatasetName, Model, ModelEntry, ModelFamily
from migraph.training import Settings


class DataOverrides(TypedDict, total=False):
    """The fields of a data config that a preset may set."""

    split: Literal["public", "geom-gcn", "given"]
    directed: bool
    scaling: Literal["none", "rows", "columns"]
    attributes: bool
    label_inputs: bool
    edge_features: bool
    structure: bool
    relations: Literal["MDS", "struc2vec"]
    plain: bool


@dataclass(frozen=True)
class Preset:
    """A model, its training settings, and the changes to its dataset's catalogue entry."""

    model: Model
    training: Settings
    data: DataOverrides = field(default_factory=DataOverrides)

    def __post_init__(self) -> None:
        if unknown_fields := self.data.keys() - DataOverrides.__optional_keys__:
            raise ValueError(f"DataOverrides has no field {min(unknown_fields)!r}.")


@dataclass(frozen=True)
class PresetByDepth:
    """`shallow` for a model with fewer than `threshold` layers, and otherwise `deep`."""

    threshold: int
    shallow: Preset
    deep: Preset


# "other" stands for each dataset that has no entry of its own.
type DatasetKey = DatasetName | Literal["other"]
type PresetByDataset = dict[DatasetKey, Preset | PresetByDepth]


@dataclass(frozen=True)
class PresetTable:
    """The presets for one type of task.

    Attributes:
        best_model: the name of the model that the alias "mignn" resolves to.
        build_default: returns the preset of a model on a dataset, if `entries` has none.
        entries: the presets by model family and dataset.
        best_model_by_dataset: the exceptions to `best_model`.

    Raises:
        ValueError: for an unknown family, dataset or model name, or for a preset whose model is not
            of its family's class.
    """

    best_model: str
    build_default: Callable[[nn.GraphModel, DatasetName], Preset]
    entries: Mapping[ModelFamily, PresetByDataset]
    best_model_by_dataset: Mapping[DatasetName, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for model_name in self.best_model, *self.best_model_by_dataset.values():
            if model_name not in MODELS:
                raise ValueError(f"Unknown model name {model_name!r}.")
        for dataset in self.best_model_by_dataset:
            _check_dataset_key(dataset)
        for family, preset_by_dataset in self.entries.items():
            _check_family(family, preset_by_dataset)

    def get_best_model_name(self, dataset: DatasetName) -> str:
        return self.best_model_by_dataset.get(dataset, self.best_model)

    def get_preset(
        self, entry: ModelEntry, dataset: DatasetName, layer_count: int | None
    ) -> Preset:
        """Return the preset of `entry`. If `layer_count` is None, its model's depth is used."""
        preset_by_dataset = self.entries.get(entry.family, {}) if entry.family else {}
        preset = preset_by_dataset.get(dataset) or preset_by_dataset.get("other")
        if isinstance(preset, Preset):
            return _apply_variant(preset, entry.model)
        assert isinstance(entry.model, nn.GraphModel)
        if preset is None:
            return self.build_default(entry.model, dataset)
        is_deep = (layer_count or entry.model.layers) >= preset.threshold
        return _apply_variant(preset.deep if is_deep else preset.shallow, entry.model)


def _apply_variant(preset: Preset, variant: Model) -> Preset:
    """Copy the fields that distinguish `variant` within its family to the preset's model."""
    model = preset.model
    if isinstance(model, nn.MIGNN_NKDP) and isinstance(variant, nn.MIGNN_NKDP):
        model = replace(
            model, solver=variant.solver, order=variant.order, truncated=variant.truncated
        )
    elif isinstance(model, nn.DeepModel) and isinstance(variant, nn.DeepModel):
        model = replace(model, control=variant.control)
    return replace(preset, model=model)


def _check_dataset_key(dataset: str) -> None:
    if dataset != "other" and dataset not in get_args(DatasetName.__value__):
        raise ValueError(f"Unknown dataset name {dataset!r}.")


def _check_family(family: ModelFamily, preset_by_dataset: PresetByDataset) -> None:
    model_classes = {type(entry.model) for entry in MODELS.values() if entry.family == family}
    if not model_classes:
        raise ValueError(f"Unknown model family {family!r}.")
    for dataset, value in preset_by_dataset.items():
        _check_dataset_key(dataset)
        for preset in [value] if isinstance(value, Preset) else [value.shallow, value.deep]:
            if type(preset.model) not in model_classes:
                raise ValueError(
                    f"The preset of {family!r} on {dataset!r} has a model of another family: "
                    f"{type(preset.model).__name__}."
                )
