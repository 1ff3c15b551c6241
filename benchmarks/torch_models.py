"""The models in PyTorch. They take channels-last arrays, as those of `keras_models` do."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from benchmarks.workloads import CLASSES, VOCABULARY, Workload


def build(workload: Workload) -> nn.Module:
    """Return the workload's model, in training mode."""
    model = nn.Sequential(*_LAYERS[workload.name]())
    return model.to(memory_format=torch.channels_last)


class Apply(nn.Module):
    """A function as a layer."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = function


class Residual(nn.Module):
    """Two 3x3 convolutions beside a shortcut, which is a 1x1 convolution if the block strides."""

    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv_norm(channels, filters, 3, stride), relu(), conv_norm(filters, filters, 3)
        )
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(channels, filters, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def conv_norm(channels: int, filters: int, kernel: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(channels, filters, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters))


def as_nchw() -> nn.Module:
    """View a batch with PyTorch's order of axes; in memory the channels stay last."""
    return Apply(lambda x: x.permute(0, 3, 1, 2))


def _perceptron(width: int, units: int) -> list[nn.Module]:
    hidden = [nn.Linear(width, units), relu(), nn.Linear(units, units), relu()]
    return [*hidden, nn.Linear(units, CLASSES)]


def tabular() -> list[nn.Module]:
    return _perceptron(32, 64)


def mlp() -> list[nn.Module]:
    return _perceptron(784, 256)


def cnn() -> list[nn.Module]:
    return [
        as_nchw(),
        nn.Conv2d(1, 16, 3),
        nn.BatchNorm2d(16),
        relu(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3),
        nn.BatchNorm2d(32),
        relu(),
        # Flattening in memory order is a view, where nn.Flatten would copy.
        Apply(lambda x: x.permute(0, 2, 3, 1).flatten(1)),
        nn.Linear(11 * 11 * 32, 256),
        nn.BatchNorm1d(256),
        relu(),
        nn.Dropout(0.5),
        nn.Linear(256, CLASSES),
    ]


def lstm() -> list[nn.Module]:
    return [
        nn.LSTM(28, 200, num_layers=2, batch_first=True),
        Apply(lambda outputs: outputs[0][:, -1]),
        nn.Linear(200, CLASSES),
    ]


def resnet() -> list[nn.Module]:
    return [
        as_nchw(),
        conv_norm(3, 16, 3),
        relu(),
        Residual(16, 16, stride=1),
        Residual(16, 32, stride=2),
        Residual(32, 64, stride=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, CLASSES),
    ]


def transformer() -> list[nn.Module]:
    blocks = [
        nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, activation="gelu", batch_first=True)
        for _ in range(2)
    ]
    pool = Apply(lambda x: x.mean(dim=1))
    return [nn.Embedding(VOCABULARY, 128), *blocks, pool, nn.Linear(128, CLASSES)]


_LAYERS = {layers.__name__: layers for layers in (tabular, mlp, cnn, lstm, resnet, transformer)}
