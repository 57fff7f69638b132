"""The detectors among the workloads."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


def unit(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def bottleneck(width: int, inner: int = 0) -> nn.Module:
    return Residual(unit(width, inner or width, 3), unit(inner or width, width, 3))


class PartialStage(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, depth: int = 1, block: Callable[[int], nn.Module] = bottleneck, share: int = 2
    ) -> None:
        super().__init__()
        part = outputs // share
        self.first, self.last = unit(inputs, 2 * part), unit((2 + depth) * part, outputs)
        self.blocks = nn.ModuleList(block(part) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Pyramid(nn.Module):
    """What the detectors do with their parts: three scales that mix, and the decoding of boxes."""

    def forward(self, image: Tensor) -> Tensor:
        fine = self.to8(image)
        middle = self.to16(fine)
        pools = [self.to32(middle)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.mix[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.mix[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.mix[2](torch.cat([self.down[0](fine), middle], 1))
        coarse = self.mix[3](torch.cat([self.down[1](middle), coarse], 1))
        levels = zip((fine, middle, coarse), self.boxes, self.classes, strict=True)
        raw = torch.cat([torch.cat([box(x), kind(x)], 1).flatten(2) for x, box, kind in levels], 2)
        sides = functional.conv2d(raw[:, :64].unflatten(1, (4, 16)).transpose(1, 2).softmax(1), self.bins)[:, 0]
        near, far = sides.chunk(2, 1)
        return torch.cat([(far - near) / 2, (near + far) / 16, raw[:, 64:].sigmoid()], 1)


class Detector(Pyramid):
    """A one-stage detector of YOLOv8-s's shape."""

    def __init__(self) -> None:
        super().__init__()
        self.to8 = nn.Sequential(
            unit(3, 32, 3, 2), unit(32, 64, 3, 2), PartialStage(64, 64), unit(64, 128, 3, 2), PartialStage(128, 128, 2)
        )
        self.to16 = nn.Sequential(unit(128, 256, 3, 2), PartialStage(256, 256, 2))
        self.to32 = nn.Sequential(unit(256, 512, 3, 2), PartialStage(512, 512), unit(512, 256))
        self.pooled = unit(1024, 512)
        self.mix = nn.ModuleList(PartialStage(*sizes) for sizes in ((768, 256), (384, 128), (384, 256), (768, 512)))
        self.down = nn.ModuleList(unit(width, width, 3, 2) for width in (128, 256))
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(unit(c, width, 3), unit(width, width, 3), nn.Conv2d(width, outputs, 1))
                for c in (128, 256, 512)
            )
            for width, outputs in ((64, 64), (128, 80))
        )
        self.register_buffer("bins", torch.arange(16.0).view(1, 16, 1, 1))


class NestedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.deep = nn.Sequential(unit(width, half), bottleneck(half), bottleneck(half))
        self.shallow, self.last = unit(width, half), unit(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(torch.cat([self.deep(x), self.shallow(x)], 1))


class PixelAttention(nn.Module):
    """Half of the channels go through attention among all pixels, and through two more layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.first, self.last = unit(width, width), unit(width, width)
        self.heads, self.mixed = unit(half, width)[:2], unit(half, half)[:2]
        self.positions = unit(half, half, 3, groups=half)[:2]
        self.layers = Residual(unit(half, width), unit(width, half)[:2])

    def forward(self, x: Tensor) -> Tensor:
        kept, x = self.first(x).chunk(2, 1)
        q, k, v = self.heads(x).flatten(2).unflatten(1, (-1, 128)).split([32, 32, 64], 2)
        weights = (q.transpose(2, 3) @ k * 32**-0.5).softmax(-1)
        x = x + self.mixed((v @ weights.transpose(2, 3)).reshape(x.shape) + self.positions(v.reshape(x.shape)))
        return self.last(torch.cat([kept, self.layers(x)], 1))


class Yolo11(Pyramid):
    """A one-stage detector of YOLO11n's shape."""

    def __init__(self) -> None:
        super().__init__()

        def light(inputs: int, outputs: int, share: int = 2) -> nn.Module:
            return PartialStage(inputs, outputs, block=lambda width: bottleneck(width, width // 2), share=share)

        def nested(inputs: int, outputs: int) -> nn.Module:
            return PartialStage(inputs, outputs, block=NestedBlock)

        def separable(inputs: int) -> nn.Module:
            return nn.Sequential(unit(inputs, inputs, 3, groups=inputs), unit(inputs, 80))

        self.to8 = nn.Sequential(
            unit(3, 16, 3, 2), unit(16, 32, 3, 2), light(32, 64, 4), unit(64, 64, 3, 2), light(64, 128, 4)
        )
        self.to16 = nn.Sequential(unit(128, 128, 3, 2), nested(128, 128))
        self.to32 = nn.Sequential(unit(128, 256, 3, 2), nested(256, 256), unit(256, 128))
        self.pooled = nn.Sequential(unit(512, 256), PixelAttention(256))
        self.mix = nn.ModuleList([light(384, 128), light(256, 64), light(192, 128), nested(384, 256)])
        self.down = nn.ModuleList(unit(width, width, 3, 2) for width in (64, 128))
        widths = (64, 128, 256)
        self.boxes = nn.ModuleList(nn.Sequential(unit(c, 64, 3), unit(64, 64, 3), nn.Conv2d(64, 64, 1)) for c in widths)
        self.classes = nn.ModuleList(nn.Sequential(separable(c), separable(80), nn.Conv2d(80, 80, 1)) for c in widths)
        self.register_buffer("bins", torch.arange(16.0).view(1, 16, 1, 1))
