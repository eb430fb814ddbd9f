"""MIGNN and MIGNN_Gated in PyTorch, trained as migraph trains them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from flax.traverse_util import flatten_dict
from torch.nn import functional

from benchmarks.peers.torch_device import get_device, to_tensor
from migraph.nn.blocks import GATE_LOGIT_SCALE
from migraph.training import Settings

UNDECAYED = "gamma", "gates"
UNLABELLED = -100  # the label that PyTorch's cross-entropy skips

Params = dict[str, torch.Tensor]


class PeerOperations(NamedTuple):
    """The operations in which the peers' training differs, besides the solver.

    Attributes:
        inject: computes dropout(X) Ω from Ω and a dropout rate.
        fused: whether to use PyTorch's fused Adam.
    """

    inject: Callable[[torch.Tensor, float], torch.Tensor]
    dropout: Callable[[torch.Tensor, float], torch.Tensor]
    fused: bool


def flatten_params(params: Any) -> dict[str, Any]:
    """Flatten a one-layer model's parameters, under names that both models share."""
    flat_params = flatten_dict(params, sep="/")
    return {name.replace("_0", "").replace("_forward", ""): x for name, x in flat_params.items()}


class Trainer:
    """A copy of the model at the given parameters, with its optimiser and moving average."""

    def __init__(
        self,
        model: Any,
        settings: Settings,
        params: Any,
        labels: torch.Tensor,
        parts: PeerOperations,
    ) -> None:
        self.model, self.settings, self.labels, self.parts = model, settings, labels, parts
        self.params = {
            name: to_tensor(x).requires_grad_() for name, x in flatten_params(params).items()
        }
        self.evaluation_params = self.params
        self.steps = 0
        if settings.averaging > 1:
            self.evaluation_params = {name: x.detach().clone() for name, x in self.params.items()}
        self.eye = torch.eye(model.hidden, device=get_device())

        groups: dict[float, list[torch.Tensor]] = {}
        for name, x in self.params.items():
            decay = 0.0 if name.split("/")[-1].startswith(UNDECAYED) else settings.weight_decay
            groups.setdefault(decay, []).append(x)
        self.optimizer = torch.optim.Adam(
            [{"params": group, "weight_decay": decay} for decay, group in groups.items()],
            settings.learning_rate,
            fused=parts.fused or None,
        )

    def run_training_step(self, solve: Callable, targets: torch.Tensor | None = None) -> None:
        """Run one step, with a consistency loss if `targets` is given."""
        self.optimizer.zero_grad()
        outputs = self._compute_outputs(self.params, solve, train=True)
        loss = functional.cross_entropy(outputs, self.labels)
        if targets is not None:
            squared_error = functional.mse_loss(
                outputs.softmax(1), (2 * targets).softmax(1), reduction="sum"
            )
            loss = loss + self.settings.consistency / len(outputs) * squared_error
        loss.backward()
        self.optimizer.step()
        if self.evaluation_params is not self.params:
            update_rate = 1 / min(1 + self.steps / 4, self.settings.averaging)
            with torch.no_grad():
                torch._foreach_lerp_(
                    list(self.evaluation_params.values()), list(self.params.values()), update_rate
                )
        self.steps += 1

    def get_moments(self) -> Params:
        """Return Adam's moving average of each gradient."""
        return {name: self.optimizer.state[x]["exp_avg"] for name, x in self.params.items()}

    def predict(self, solve: Callable) -> torch.Tensor:
        with torch.no_grad():
            return self._compute_outputs(self.evaluation_params, solve, train=False)

    def compute_outputs_and_losses(self, solve: Callable) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the outputs, and the loss of each node."""
        outputs = self.predict(solve)
        return outputs, functional.cross_entropy(outputs, self.labels, reduction="none")

    def _compute_outputs(self, params: Params, solve: Callable, train: bool) -> torch.Tensor:
        model = self.model
        inject, dropout, _ = self.parts
        input_dropout = model.input_dropout if train else 0.0
        C = params["layer/weight/C"] / model.reach
        rotation = 2 * torch.linalg.inv_ex(self.eye + C - C.T).inverse - self.eye
        W = params["layer/weight/gamma"].sigmoid() * rotation
        kernel, head = params["injection/kernel"], params["head/kernel"]
        if "gates" in params:
            # One product with the features serves both streams, and the gates go into the head.
            injections = inject(torch.hstack([kernel, params["own/kernel"]]), input_dropout)
            B, skip = injections.chunk(2, dim=1)
            z = solve(W, B + params["control/bias"])
            h = torch.hstack([z, skip + params["own/bias"]]).relu_()
            gate_weights = 2 * (GATE_LOGIT_SCALE * params["gates"]).softmax(0)
            head = (head.unflatten(0, (2, -1)) * gate_weights[:, None, None]).flatten(0, 1)
        else:
            h = solve(W, inject(kernel, input_dropout) + params["control/bias"])
        return torch.addmm(params["head/bias"], dropout(h, model.dropout if train else 0.0), head)
