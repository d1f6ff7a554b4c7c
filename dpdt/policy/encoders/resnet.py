"""Loads the first stages of a ResNet in timm's layout. Later stages know what a thing is, but lose where it is."""

from collections.abc import Sequence

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from dpdt.errors import DpdtError
from dpdt.policy.pretrained import locate

# A convolution's input channels, output channels, kernel size and stride.
Shape = Sequence[int]
IMAGENET_MEAN, IMAGENET_SPREAD, NORM_EPSILON = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 1e-5


def _convolution(shape: Shape) -> nn.Conv2d:
    return nn.Conv2d(shape[0], shape[1], shape[2], shape[3], shape[2] // 2)


class _Block(nn.Module):
    def __init__(self, path: Sequence[Shape], shortcut: Sequence[Shape]) -> None:
        super().__init__()
        self.path, self.shortcut = nn.ModuleList(map(_convolution, path)), nn.Sequential(*map(_convolution, shortcut))

    def forward(self, maps: Tensor) -> Tensor:
        first, *others = self.path
        change = first(maps)
        for layer in others:
            change = layer(change.relu())
        return (change + self.shortcut(maps)).relu()


class ResNet(nn.Module):
    """This ResNet has each batch norm folded into its convolution."""

    def __init__(self, stem: Shape, blocks: Sequence[Sequence[Sequence[Shape]]]) -> None:
        super().__init__()
        self.stem, self.blocks = _convolution(stem), nn.ModuleList(_Block(*block) for block in blocks)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Returns the last feature maps of each resolution, for images of (images, 3, height, width) in [0, 1]."""
        mean, spread = (images.new_tensor(each)[:, None, None] for each in (IMAGENET_MEAN, IMAGENET_SPREAD))
        first = self.stem((images - mean) / spread).relu()
        levels, maps = {}, nn.functional.max_pool2d(first, 3, 2, 1)
        for block in self.blocks:
            maps = block(maps)
            levels[maps.shape[1]] = maps
        return [first, *levels.values()]


def read_resnet(name: str, stages: int) -> tuple[dict, dict[str, Tensor]]:
    """Returns the arguments of `ResNet` and its weights, from the first stages of the named model."""
    try:
        given = load_file(locate(name, None, "model.safetensors", "image encoder"))
    except SafetensorError as error:
        raise DpdtError(f"the image encoder {name} is damaged ({error}); fetch it again") from error
    if not {"conv1.weight", "bn1.weight", "layer1.0.conv1.weight"} <= given.keys():
        raise DpdtError(f"the image encoder {name} is not a ResNet in timm's layout, such as timm/resnet18.a1_in1k")
    if any(".se." in key for key in given):
        raise DpdtError(f"the image encoder {name} has squeeze-and-excitation layers; choose a plain ResNet")
    tensors: dict[str, Tensor] = {}

    def folded(ours: str, convolution: str, norm: str, stride: int) -> list[int]:
        gain = given[f"{norm}.weight"] * torch.rsqrt(given[f"{norm}.running_var"] + NORM_EPSILON)
        weight = tensors[f"{ours}.weight"] = given[f"{convolution}.weight"] * gain[:, None, None, None]
        tensors[f"{ours}.bias"] = given[f"{norm}.bias"] - gain * given[f"{norm}.running_mean"]
        return [weight.shape[1], weight.shape[0], weight.shape[2], stride]

    names = {tuple(key.split(".")[:2]) for key in given if key.startswith("layer")}
    blocks: list[list] = []
    for stage, number in sorted((int(layer[5:]), int(number)) for layer, number in names if int(layer[5:]) <= stages):
        theirs, ours, stride = f"layer{stage}.{number}", f"blocks.{len(blocks)}", 2 if stage > 1 and not number else 1
        depth = 3 if f"{theirs}.conv3.weight" in given else 2
        path = [
            folded(f"{ours}.path.{n}", f"{theirs}.conv{n + 1}", f"{theirs}.bn{n + 1}", stride if n == depth - 2 else 1)
            for n in range(depth)
        ]
        down = f"{theirs}.downsample"
        has_shortcut = f"{down}.0.weight" in given
        blocks.append([path, [folded(f"{ours}.shortcut.0", f"{down}.0", f"{down}.1", stride)] if has_shortcut else []])
    return {"stem": folded("stem", "conv1", "bn1", 2), "blocks": blocks}, tensors
