"""Peer (a): PyTorch Geometric and TorchDEQ as their documentation uses them, on a CSR adjacency."""

from typing import Any

import torch
from torch.nn import functional
from torch_geometric.nn import GCN2Conv, GCNConv
from torch_geometric.utils import spmm
from torchdeq import get_deq


class Equilibrium:
    """Z = ReLU(G Z W + B), with implicit gradients.

    TorchDEQ cannot express migraph's convergence criterion. So it runs its default solver for the
    `steps`, in each direction, after which Picard iteration first meets that criterion.
    """

    def __init__(self, G: torch.Tensor, steps: dict[str, int]) -> None:
        training = "adjoint" in steps
        self.G = G
        self.deq = get_deq(
            ift=True,
            f_max_iter=max(steps["forward"] - training, 1),  # in training it adds a step of its own
            b_max_iter=steps.get("adjoint", 1),
            f_tol=0.0,
            b_tol=0.0,
        ).train(training)

    def __call__(self, W: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
        # TorchDEQ reads the first axis as a batch, and would otherwise mix the nodes' iterates.
        states, _ = self.deq(
            lambda z: torch.relu(spmm(self.G, z[0]) @ W + B)[None], torch.zeros_like(B)[None]
        )
        return states[-1][0]


class GCN(torch.nn.Module):
    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.first = GCNConv(features, hidden, normalize=False, bias=False)
        self.second = GCNConv(hidden, classes, normalize=False, bias=False)

    def forward(self, x: torch.Tensor, G: Any) -> torch.Tensor:
        h = self.first(functional.dropout(x, 0.5), G).relu()
        return self.second(functional.dropout(h, 0.5), G)


class GCNII(torch.nn.Module):
    def __init__(self, features: int, hidden: int, classes: int, layers: int) -> None:
        super().__init__()
        self.input, self.head = torch.nn.Linear(features, hidden), torch.nn.Linear(hidden, classes)
        self.layers = torch.nn.ModuleList(
            GCN2Conv(hidden, 0.1, 0.5, index + 1, normalize=False) for index in range(layers)
        )

    def forward(self, x: torch.Tensor, G: Any) -> torch.Tensor:
        h = first = self.input(functional.dropout(x, 0.6)).relu()
        for layer in self.layers:
            h = layer(functional.dropout(h, 0.6), first, G).relu()
        return self.head(functional.dropout(h, 0.6))
