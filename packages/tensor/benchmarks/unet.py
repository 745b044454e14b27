"""A diffusion U-Net in ordinary PyTorch: group norms, a time embedding and a layer of attention."""

import torch
from torch import nn
from torch.nn import functional as F

GROUPS = 32
HEAD_SIZE = 64


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, embedding: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(
                nn.GroupNorm(GROUPS, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, 1, 1)
            )
            for width in (inputs, outputs)
        )
        self.time = nn.Linear(embedding, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.second(self.first(x) + self.time(time)[..., None, None])
        return y.add(self.skip(x))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(GROUPS, width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        packed = self.qkv(self.norm(x).flatten(2).mT).unflatten(2, (3, -1, HEAD_SIZE))
        y = F.scaled_dot_product_attention(*packed.permute(2, 0, 3, 1, 4))
        return x.add(self.out(y.transpose(1, 2).flatten(2)).mT.reshape(x.shape))


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (128, 256, 512), embedding: int = 512) -> None:
        super().__init__()
        steps = list(zip((widths[0], *widths), widths, strict=False))
        self.time = nn.Sequential(nn.Linear(1, embedding), nn.SiLU())
        self.stem, self.head = nn.Conv2d(3, widths[0], 3, 1, 1), nn.Conv2d(widths[0], 3, 3, 1, 1)
        self.down = nn.ModuleList(Block(low, high, embedding) for low, high in steps)
        self.middle = Attention(widths[-1])
        self.up = nn.ModuleList(Block(2 * high, low, embedding) for low, high in reversed(steps))

    def forward(self, x: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
        time, x, skips = self.time(times[:, None]), self.stem(x), []
        for block in self.down:
            skips.append(block(x, time))
            x = F.avg_pool2d(skips[-1], 2)
        x = self.middle(x)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2.0), skips.pop()], 1), time)
        noise: torch.Tensor = self.head(x)
        return noise
