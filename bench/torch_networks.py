"""The PyTorch networks that onnx_exports.py exports, with seeded weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torchvision import models

Module: Any = nn.Module


def unit(inputs: int, outputs: int, size: int = 3, stride: int = 1, act: Any = nn.SiLU) -> Any:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), act())


def double_unit(inputs: int, outputs: int, act: Any = nn.SiLU) -> Any:
    return nn.Sequential(unit(inputs, outputs, act=act), unit(outputs, outputs, act=act))


class UNet(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256]
        self.down = nn.ModuleList(
            double_unit(before, width, nn.ReLU)
            for before, width in zip([3, *widths], widths, strict=False)
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.merge = nn.ModuleList(double_unit(2 * w, w, nn.ReLU) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class SplitStage(Module):  # type: ignore[misc]
    """Half of the channels pass through residual blocks, and every block's result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = unit(inputs, outputs, 1)
        self.blocks = nn.ModuleList(double_unit(half, half) for _ in range(depth))
        self.leave = unit((2 + depth) * half, outputs, 1)

    def forward(self, x: Any) -> Any:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(Module):  # type: ignore[misc]
    """In the style of YOLOv8n. The output is [image][x, y, w, h, classes][place]."""

    BINS, CLASSES = 16, 80

    def __init__(self) -> None:
        super().__init__()
        self.stem = unit(3, 16, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(width // 2, width, stride=2), SplitStage(width, width, depth))
            for width, depth in [(32, 1), (64, 2), (128, 2), (256, 1)]
        )
        self.squeeze, self.gather = unit(256, 128, 1), unit(512, 256, 1)
        self.up = nn.ModuleList([SplitStage(384, 128), SplitStage(192, 64)])
        self.shrink = nn.ModuleList(unit(width, width, stride=2) for width in (64, 128))
        self.down = nn.ModuleList([SplitStage(192, 128), SplitStage(384, 256)])
        self.box_heads, self.class_heads = (
            nn.ModuleList(
                nn.Sequential(double_unit(width, outputs), nn.Conv2d(outputs, outputs, 1))
                for width in (64, 128, 256)
            )
            for outputs in (4 * self.BINS, self.CLASSES)
        )

    def pyramid(self, x: Any) -> list[Any]:
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pools = [self.squeeze(levels.pop())]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        rising = [self.gather(torch.cat(pools, 1))]
        for stage in self.up:
            enlarged = nn.functional.interpolate(rising[-1], scale_factor=2.0)
            rising.append(stage(torch.cat([enlarged, levels.pop()], 1)))
        falling = [rising.pop()]
        for shrink, stage in zip(self.shrink, self.down, strict=True):
            falling.append(stage(torch.cat([shrink(falling[-1]), rising.pop()], 1)))
        return falling

    def forward(self, x: Any) -> Any:
        raw, centres, strides = [], [], []
        for i, level in enumerate(self.pyramid(x)):
            heads = [self.box_heads[i](level), self.class_heads[i](level)]
            raw.append(torch.cat(heads, 1).flatten(2))
            ranges = [torch.arange(size, device=x.device) for size in level.shape[2:]]
            rows, columns = torch.meshgrid(*ranges, indexing="ij")
            centres.append(torch.stack([columns, rows]).flatten(1) + 0.5)
            strides.append(torch.full_like(centres[-1][:1], 8 << i))
        bins, classes = torch.cat(raw, 2).split([4 * self.BINS, self.CLASSES], 1)
        bins = bins.view(x.shape[0], 4, self.BINS, -1).transpose(1, 2).softmax(1)
        values = torch.arange(self.BINS, dtype=x.dtype, device=x.device).view(1, -1, 1, 1)
        before, after = nn.functional.conv2d(bins, values).flatten(1, 2).chunk(2, 1)
        centre = torch.cat(centres, 1).to(x) + (after - before) / 2
        boxes = torch.cat([centre, before + after], 1) * torch.cat(strides, 1).to(x)
        return torch.cat([boxes, classes.sigmoid()], 1)


class DeepLab(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.network = models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)

    def forward(self, x: Any) -> Any:
        return self.network(x)["out"]


# Each is a function of the picture's side.
NETWORKS: dict[str, Callable[[int], Any]] = {
    "resnet": lambda _: models.resnet50(),
    "resnext": lambda _: models.resnext50_32x4d(),
    "mobilenetv3": lambda _: models.mobilenet_v3_large(),
    "efficientnet": lambda _: models.efficientnet_b0(),
    "regnet": lambda _: models.regnet_y_800mf(),
    "shufflenetv2": lambda _: models.shufflenet_v2_x1_0(),
    "densenet": lambda _: models.densenet121(),
    "convnext": lambda _: models.convnext_tiny(layer_scale=0.5),
    "vit": partial(
        models.VisionTransformer,
        patch_size=16,
        num_layers=12,
        num_heads=6,
        hidden_dim=384,
        mlp_dim=1536,
    ),
    "deeplabv3": lambda _: DeepLab(),
    "unet": lambda _: UNet(),
    "yolov8": lambda _: Detector(),
}


def make_network(name: str, side: int) -> Any:
    """With fresh weights many of these networks ignore their input, which would hide faults. So
    what starts constant is disturbed, and the batch norms learn their statistics from noise."""
    torch.manual_seed(0)
    network = NETWORKS[name](side)
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.min() == parameter.max():
                parameter.add_(0.05 * torch.randn_like(parameter))
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
                module.bias.add_(1.0)  # or deep stacks amplify rounding, unlike trained ones
        network(torch.randn(4, 3, side, side))
    return network.eval()
