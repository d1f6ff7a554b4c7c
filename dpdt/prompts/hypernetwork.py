"""HDT's adapters: a hypernetwork makes each block's from an action-free demonstration."""

import torch
from torch import Tensor, nn

from dpdt.model.conditioning import Conditioning
from dpdt.prompts.demonstrated import Demonstrated

HIDDEN = 64


class Hypernetwork(Demonstrated):
    def __init__(self, *, width: int, blocks: int, bottleneck: int, **sizes: int) -> None:
        super().__init__(width=width, blocks=blocks, bottleneck=bottleneck, **sizes)
        self.adapter_shape = (2, bottleneck, width)
        self.read_step = nn.Sequential(
            nn.Linear(1 + sizes["state_dim"], 4 * HIDDEN), nn.GELU(), nn.Linear(4 * HIDDEN, HIDDEN)
        )
        self.block_codes = nn.Parameter(torch.randn(blocks, HIDDEN))
        self.mix = nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.GELU(), nn.LayerNorm(HIDDEN))
        self.write = nn.Linear(HIDDEN, 2 * bottleneck * width)
        with torch.no_grad():
            # The up-projections start at zero, so the adapters begin by changing nothing.
            self.write.weight.zero_()
            self.write.bias.normal_(std=width**-0.5)
            self.write.bias.view(self.adapter_shape)[1] = 0

    def encode(self, rows: Tensor) -> Conditioning:
        task = self.read_step(rows[..., : -self.field_sizes[-1]]).mean(dim=1)
        codes = self.mix(task[:, None] + self.block_codes) / HIDDEN**0.5
        return Conditioning(adapters=self.write(codes).unflatten(-1, self.adapter_shape))
