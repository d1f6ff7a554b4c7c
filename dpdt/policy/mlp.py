"""`model.heads: 0` selects this MLP backbone, which has no attention. It trains with the input and output layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dpdt.policy.backbone import EVERY_TOKEN, Memory
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.layers import residual_blocks


class Mlp(nn.Module):
    """Reads the sum of one step's tokens. The prompt's tokens are dealt out to the blocks, and added before them."""

    def __init__(self, blocks: int, width: int, tokens_a_step: int) -> None:
        super().__init__()
        self.blocks, self.tokens_a_step = residual_blocks(blocks, width), tokens_a_step
        # With no norm, the map from state to action has a linear part, which extrapolates beyond the data.
        self.final_norm = nn.Identity()

    def randomise(self) -> None:
        """Does nothing, since the layers are initialised at random when they are built."""

    def remember(self, conditioning: Conditioning) -> Memory:
        prefix, count = conditioning.prefix, len(self.blocks)
        biases = None if prefix is None else torch.stack([prefix[:, index::count].sum(1) for index in range(count)])
        return Memory(adapters=conditioning.adapters, biases=biases)

    def forward(self, tokens: Tensor, memory: Memory, read: slice = EVERY_TOKEN) -> tuple[list[Tensor], Memory]:
        """Returns each block's outputs at `read`."""
        hidden, outputs = tokens[:, :, read], []
        for back in range(1, self.tokens_a_step):
            hidden = hidden + functional.pad(tokens, (0, 0, back, 0))[:, :, :-back][:, :, read]
        for index, block in enumerate(self.blocks):
            hidden = hidden if memory.biases is None else hidden + memory.biases[index, :, None, None]
            hidden = hidden + memory.adapted(block(hidden), index)
            outputs.append(hidden)
        return outputs, memory
