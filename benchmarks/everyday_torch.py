"""The everyday workloads in PyTorch. They take the arrays that those of `everyday_keras` do."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import everyday_sizes as sizes
from benchmarks.torch_models import Apply, as_nchw, conv_norm, relu
from benchmarks.torch_trainer import Recipe, TorchTrainer
from benchmarks.workloads import CLASSES, Workload


def trainer(workload: Workload) -> TorchTrainer:
    """Return the workload's model, ready to train."""
    model, recipe = _MODELS[workload.name]()
    return TorchTrainer(model.to(memory_format=torch.channels_last), workload.batch_size, recipe)


class LanguageRecipe(Recipe):
    clip_norm = 1.0

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(model.parameters(), 3e-4, eps=1e-7, weight_decay=0.01, fused=True)

    def loss(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(model(x).flatten(0, 1), y.flatten())


class TokensAndPositions(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(sizes.GPT_VOCABULARY, sizes.WIDTH)
        self.positions = nn.Embedding(sizes.CONTEXT, sizes.WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device)
        return self.tokens(tokens) + self.positions(places)


class GPTBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(sizes.WIDTH, sizes.NORM_EPSILON)
        self.project = nn.Linear(sizes.WIDTH, 3 * sizes.WIDTH)
        self.mix = nn.Linear(sizes.WIDTH, sizes.WIDTH)
        self.mlp_norm = nn.LayerNorm(sizes.WIDTH, sizes.NORM_EPSILON)
        self.up = nn.Linear(sizes.WIDTH, sizes.GELU_UNITS)
        self.down = nn.Linear(sizes.GELU_UNITS, sizes.WIDTH)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = map(_heads, self.project(self.attention_norm(x)).chunk(3, dim=-1))
        y = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.dropout(self.mix(y.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.down(functional.gelu(self.up(self.mlp_norm(x)))))


def _heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (sizes.HEADS, sizes.HEAD_WIDTH)).transpose(1, 2)


def gpt() -> tuple[nn.Module, Recipe]:
    blocks = [GPTBlock() for _ in range(sizes.BLOCKS)]
    norm = nn.LayerNorm(sizes.WIDTH, sizes.NORM_EPSILON)
    head = nn.Linear(sizes.WIDTH, sizes.GPT_VOCABULARY)
    return nn.Sequential(TokensAndPositions(), *blocks, norm, head), LanguageRecipe()


class RMSNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(sizes.WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + sizes.NORM_EPSILON) * self.scale


class RotaryAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (
            nn.Linear(sizes.WIDTH, sizes.WIDTH, bias=False) for _ in range(4)
        )
        self.cos, self.sin = (nn.Buffer(torch.from_numpy(x)) for x in sizes.rotary_tables())
        self.causal = nn.Buffer(torch.ones(sizes.CONTEXT, sizes.CONTEXT, dtype=torch.bool).tril())

    def rotate(self, x: Tensor) -> Tensor:
        (first, second), cos, sin = x.chunk(2, dim=-1), self.cos, self.sin
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)

    def forward(self, x: Tensor) -> Tensor:
        query, key = self.rotate(_heads(self.query(x))), self.rotate(_heads(self.key(x)))
        scores = query @ key.transpose(-1, -2) / math.sqrt(sizes.HEAD_WIDTH)
        weights = torch.where(self.causal, scores, -1e9).softmax(-1)
        return self.mix((weights @ _heads(self.value(x))).transpose(1, 2).flatten(2))


class LlamaBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = RMSNorm()
        self.attention = RotaryAttention()
        self.mlp_norm = RMSNorm()
        self.gate = nn.Linear(sizes.WIDTH, sizes.SWIGLU_UNITS, bias=False)
        self.up = nn.Linear(sizes.WIDTH, sizes.SWIGLU_UNITS, bias=False)
        self.down = nn.Linear(sizes.SWIGLU_UNITS, sizes.WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        y = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y))


def llama() -> tuple[nn.Module, Recipe]:
    embedding = nn.Embedding(sizes.LLAMA_VOCABULARY, sizes.WIDTH)
    blocks = [LlamaBlock() for _ in range(sizes.BLOCKS)]
    head = nn.Linear(sizes.WIDTH, sizes.LLAMA_VOCABULARY, bias=False)
    return nn.Sequential(embedding, *blocks, RMSNorm(), head), LanguageRecipe()


class VAE(nn.Module):
    """Returns the logits of the pixels, and the code's divergence from a unit normal."""

    def __init__(self) -> None:
        super().__init__()
        down = [nn.Conv2d(1, 32, 3, 2, 1), relu(), nn.Conv2d(32, 64, 3, 2, 1), relu()]
        self.encoder = nn.Sequential(as_nchw(), *down, _flatten())
        self.mean = nn.Linear(7 * 7 * 64, sizes.LATENTS)
        self.log_variance = nn.Linear(7 * 7 * 64, sizes.LATENTS)
        self.decoder = nn.Sequential(
            nn.Linear(sizes.LATENTS, 7 * 7 * 64),
            relu(),
            nn.Unflatten(1, (7, 7, 64)),
            as_nchw(),
            nn.ConvTranspose2d(64, 64, 3, 2, padding=1, output_padding=1),
            relu(),
            nn.ConvTranspose2d(64, 32, 3, 2, padding=1, output_padding=1),
            relu(),
            nn.ConvTranspose2d(32, 1, 3, padding=1),
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        x = self.encoder(images)
        mean, log_variance = self.mean(x), self.log_variance(x)
        divergence = 0.5 * (mean.square() + log_variance.exp() - log_variance - 1)
        code = mean + (0.5 * log_variance).exp() * torch.randn_like(mean)
        return self.decoder(code).permute(0, 2, 3, 1), divergence.sum(1).mean()


class VAERecipe(Recipe):
    def loss(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        logits, divergence = model(x)
        return functional.binary_cross_entropy_with_logits(logits, y) + divergence / 784


def _flatten() -> nn.Module:
    """Flatten in memory order, which is a view, where nn.Flatten would copy."""
    return Apply(lambda x: x.permute(0, 2, 3, 1).flatten(1))


def vae() -> tuple[nn.Module, Recipe]:
    return VAE(), VAERecipe()


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.top, self.middle, self.bottom = _level(3, 16), _level(16, 32), _level(32, 64)
        self.rising = nn.ModuleList([_level(64 + 32, 32), _level(32 + 16, 16)])
        self.head = nn.Conv2d(16, sizes.PIXEL_CLASSES, 1)

    def forward(self, images: Tensor) -> Tensor:
        top = self.top(images.permute(0, 3, 1, 2))
        middle = self.middle(functional.max_pool2d(top, 2))
        x = self.bottom(functional.max_pool2d(middle, 2))
        for level, skip in zip(self.rising, (middle, top), strict=True):
            x = level(torch.cat([functional.interpolate(x, scale_factor=2), skip], dim=1))
        return self.head(x)


def _level(channels: int, filters: int) -> nn.Module:
    first, second = (nn.Conv2d(width, filters, 3, padding=1) for width in (channels, filters))
    return nn.Sequential(first, relu(), second, relu())


def unet() -> tuple[nn.Module, Recipe]:
    return UNet(), Recipe()


class InvertedResidual(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        wide = sizes.EXPANSION * channels
        self.expand = nn.Sequential(
            conv_norm(channels, wide, 1),
            nn.ReLU6(inplace=True),
            nn.Conv2d(wide, wide, 3, stride, padding=1, groups=wide, bias=False),
            nn.BatchNorm2d(wide),
            nn.ReLU6(inplace=True),
        )
        squeeze, excite = nn.Conv2d(wide, channels, 1), nn.Conv2d(channels, wide, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), squeeze, relu(), excite, nn.Sigmoid())
        self.project = conv_norm(wide, filters, 1)
        self.has_shortcut = stride == 1 and channels == filters

    def forward(self, x: Tensor) -> Tensor:
        y = self.expand(x)
        y = self.project(y * self.gate(y))
        return x + y if self.has_shortcut else y


def mobilenet() -> tuple[nn.Module, Recipe]:
    parts, channels = [as_nchw(), conv_norm(3, 16, 3, stride=2), nn.ReLU6(inplace=True)], 16
    for filters, stride in sizes.INVERTED_RESIDUALS:
        parts.append(InvertedResidual(channels, filters, stride))
        channels = filters
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)]
    return nn.Sequential(*parts, *head), Recipe()


class Affinity(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users = nn.Embedding(sizes.CATALOGUE, 32)
        self.items = nn.Embedding(sizes.CATALOGUE, 32)

    def forward(self, pairs: Tensor) -> Tensor:
        return (self.users(pairs[:, 0]) * self.items(pairs[:, 1])).sum(1, keepdim=True)


class RegressionRecipe(Recipe):
    def loss(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(model(x), y)


def recommender() -> tuple[nn.Module, Recipe]:
    return Affinity(), RegressionRecipe()


class TextbookRecipe(Recipe):
    """Counts right answers. Weight decay gives the gradient of the penalty, for less work."""

    correct: Any = 0

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        kernel, *others = model.parameters()
        groups = [{"params": [kernel], "weight_decay": 2 * sizes.L2}, {"params": others}]
        # PyTorch has no fused RMSprop.
        return torch.optim.RMSprop(groups, 1e-3, alpha=0.9, eps=1e-7)

    def loss(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        logits = model(x)
        self.correct += (logits.argmax(1) == y).sum()
        return functional.cross_entropy(logits, y)


def textbook() -> tuple[nn.Module, Recipe]:
    model = nn.Sequential(nn.Linear(784, 512), relu(), nn.Dropout(0.5), nn.Linear(512, CLASSES))
    return model, TextbookRecipe()


class GatedRNN(nn.Module):
    def __init__(self, width: int, units: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width + units, units)
        self.candidate = nn.Linear(width + units, units)

    def forward(self, sequences: Tensor) -> Tensor:
        state = sequences.new_zeros(len(sequences), self.gate.out_features)
        for inputs in sequences.unbind(1):
            both = torch.cat([inputs, state], dim=-1)
            gate = self.gate(both).sigmoid()
            state = gate * state + (1 - gate) * self.candidate(both).tanh()
        return state


def own_cell() -> tuple[nn.Module, Recipe]:
    return nn.Sequential(GatedRNN(16, 64), nn.Linear(64, CLASSES)), Recipe()


class BurgersRecipe(Recipe):
    def loss(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        points, edge = x.requires_grad_(), y
        u = model(points)
        (slopes,) = torch.autograd.grad(u, points, torch.ones_like(u), create_graph=True)
        u_x, u_t = slopes[:, :1], slopes[:, 1:]
        (curvatures,) = torch.autograd.grad(u_x, points, torch.ones_like(u_x), create_graph=True)
        residual = u_t + u * u_x - sizes.VISCOSITY * curvatures[:, :1]
        return (residual**2).mean() + ((model(edge[:, :2]) - edge[:, 2:]) ** 2).mean()


def pinn() -> tuple[nn.Module, Recipe]:
    hidden = [part for width in (2, 40, 40, 40) for part in (nn.Linear(width, 40), nn.Tanh())]
    return nn.Sequential(*hidden, nn.Linear(40, 1)), BurgersRecipe()


def _augment(images: Tensor) -> Tensor:
    """Flip, rotate and zoom each image by a draw of its own, resampling twice as Keras does."""
    flip, turn, zoom = torch.rand(3, len(images), device=images.device) * 2 - 1
    images = torch.where(flip.view(-1, 1, 1, 1) > 0, images.flip(3), images)
    angle, scale = turn * sizes.ROTATION * 2 * math.pi, 1 + zoom * sizes.ZOOM
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    for entries in ((cos, -sin, zero, sin, cos, zero), (scale, zero, zero, zero, scale, zero)):
        matrices = torch.stack(entries, dim=1).view(-1, 2, 3)
        grid = functional.affine_grid(matrices, images.shape, align_corners=False)
        images = functional.grid_sample(images, grid, "bilinear", "reflection", align_corners=False)
    return images.contiguous(memory_format=torch.channels_last)


def augmented() -> tuple[nn.Module, Recipe]:
    first = [nn.Conv2d(3, 32, 3), relu(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(32, 64, 3), relu(), nn.MaxPool2d(2)]
    head = [_flatten(), nn.Linear(6 * 6 * 64, CLASSES)]
    return nn.Sequential(as_nchw(), Apply(_augment), *first, *second, *head), Recipe()


_ALL = (gpt, llama, vae, unet, mobilenet, recommender, textbook, own_cell, pinn, augmented)
_MODELS = {model.__name__: model for model in _ALL}
