"""Train with a hand-written PyTorch loop."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from benchmarks import machine


class Recipe:
    """How a model is trained. This one is for a classifier under Adam."""

    # The largest norm of all gradients together.
    clip_norm: float | None = None

    def optimizer(self, model: torch.nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(model.parameters(), eps=1e-7, fused=True)

    def loss(self, model: torch.nn.Module, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return cross_entropy(model(x), y)


class TorchTrainer:
    """A PyTorch model and its optimizer."""

    def __init__(
        self, model: torch.nn.Module, batch_size: int, recipe: Recipe | None = None
    ) -> None:
        # The other frameworks flush denormals, which Adam's moments decay into.
        torch.set_flush_denormal(True)
        self.batch_size = batch_size
        self.device = "cuda" if machine.on_gpu() else "cpu"
        # dnn computes in full float32, where PyTorch's convolutions would round to TF32.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        self.model = model.to(self.device)
        self.recipe = recipe or Recipe()
        self.optimizer = self.recipe.optimizer(self.model)

    def count_parameters(self) -> int:
        """Count as Keras does, whose LSTM has one bias where PyTorch's adds two."""
        lstms = [part for part in self.model.modules() if isinstance(part, torch.nn.LSTM)]
        doubled = sum(4 * part.hidden_size * part.num_layers for part in lstms)
        return sum(weight.numel() for weight in self.model.parameters()) - doubled

    def train(self, x: Any, y: np.ndarray | None, is_done: Callable[[], bool]) -> float:
        """Train until `is_done()` after an epoch, and return that epoch's mean loss."""
        data = None if y is None else _tensors(x, y)
        while True:
            batches = self._shuffled(*data) if data else (_tensors(*batch) for batch in x())
            losses = [self._step(*map(self._send, batch)) for batch in batches]
            mean = torch.stack(losses).mean().item()  # The epoch's one wait for a GPU.
            if is_done():
                return mean

    def _shuffled(self, x: torch.Tensor, y: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
        for rows in torch.randperm(len(x)).split(self.batch_size):
            yield x.index_select(0, rows), y.index_select(0, rows)

    def _send(self, batch: torch.Tensor) -> torch.Tensor:
        return batch if self.device == "cpu" else batch.pin_memory().cuda(non_blocking=True)

    def _step(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad()
        loss = self.recipe.loss(self.model, x, y)
        loss.backward()
        if self.recipe.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip_norm)
        self.optimizer.step()
        return loss.detach()


def _tensors(x: np.ndarray, y: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    targets = torch.from_numpy(y)
    return torch.from_numpy(x), targets if targets.is_floating_point() else targets.long()
