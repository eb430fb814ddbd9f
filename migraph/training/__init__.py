"""Train a model on a dataset, with early stopping on the validation subset."""

from migraph.training.batches import Prepared
from migraph.training.fit import Epoch, Fit, TrainingError, fit
from migraph.training.metrics import score
from migraph.training.settings import Settings
from migraph.training.tasks import GraphTask, LinkTask, NodeTask, Task
from migraph.training.wl_kernel import WeisfeilerLehman

__all__ = [
    "Epoch",
    "Fit",
    "GraphTask",
    "LinkTask",
    "NodeTask",
    "Prepared",
    "Settings",
    "Task",
    "TrainingError",
    "WeisfeilerLehman",
    "fit",
    "score",
]
