"""These GPT-2 blocks compute a task's prefix once, and share it among all of the task's windows.

Tokens have shape (tasks, windows, tokens, width); keys and values (tasks, heads, windows, tokens, head).
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from dpdt.policy.conditioning import Conditioning
from dpdt.policy.packed_linear import PackedLinear

KeysValues = tuple[Tensor, Tensor]
EVERY_TOKEN = slice(None)
# The most tokens of windows that share one sequence in `Backbone.in_one_pass`. Attention costs their square.
MOST_TOKENS = 512
# Every attention kernel but cuDNN's, which can give NaN gradients with a mask in bf16.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Memory:
    """Holds what new tokens attend to besides themselves, block by block: the prefix and the KV cache."""

    prefix: list[KeysValues] | None = None
    adapters: Tensor | None = None
    # The KV cache of each window's earlier tokens.
    past: list[KeysValues] | None = None
    # In place of a prefix, where there is no attention: (blocks, tasks, width).
    biases: Tensor | None = None

    @property
    def length(self) -> int:
        return sum(part[0][0].shape[3] for part in (self.prefix, self.past) if part)

    def adapted(self, update: Tensor, block: int) -> Tensor:
        if self.adapters is None:
            return update
        down, up = self.adapters[:, block].unbind(1)
        return update + (functional.gelu(update.flatten(1, 2) @ down.mT) @ up).view_as(update)


def _mask(is_hidden: Tensor) -> Tensor:
    """Returns the mask as a term of the attention scores, in their precision, so that no block has to convert it."""
    is_bf16 = torch.is_autocast_enabled("cpu" if is_hidden.is_cpu else "cuda")
    return torch.where(is_hidden, -math.inf, 0.0).to(torch.bfloat16 if is_bf16 else torch.float32)


def _causal_mask(tokens: Tensor, earlier: int = 0) -> Tensor:
    places = torch.arange(earlier + tokens.shape[2], device=tokens.device)
    return _mask(places > places[earlier:, None])


def attend(queries: Tensor, own: KeysValues, prefix: KeysValues | None, mask: Tensor) -> Tensor:
    """Attends to the prefix, and to the window's keys that `mask` leaves."""
    keys, values = own
    if prefix is None:
        # In this order, the fused kernel reads and writes the layers' memory with no copy.
        tasks = len(queries)
        queries, keys, values = (each.transpose(1, 2).flatten(0, 1) for each in (queries, keys, values))
        with nullcontext() if queries.is_cpu else sdpa_kernel(KERNELS):
            mixed = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=mask)
        return mixed.unflatten(0, (tasks, -1)).transpose(1, 2)
    # A fused kernel would need the prefix copied for every window, which costs more than it saves.
    prefix_keys, prefix_values = (part.squeeze(2) for part in prefix)
    queries = queries * queries.shape[-1] ** -0.5
    shape = queries.shape[2:4]
    to_prefix = (queries.flatten(2, 3) @ prefix_keys.mT).unflatten(2, shape)
    to_own = queries @ keys.mT + mask
    shares = torch.cat([to_prefix, to_own], dim=-1).softmax(dim=-1)
    on_prefix, on_own = shares.split([to_prefix.shape[-1], to_own.shape[-1]], dim=-1)
    return (on_prefix.flatten(2, 3) @ prefix_values).unflatten(2, shape) + on_own @ values


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query = PackedLinear(width, width)
        self.key_value = PackedLinear(width, 2 * width)
        self.attention_out = PackedLinear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp_in = PackedLinear(width, 4 * width)
        self.mlp_out = PackedLinear(4 * width, width)

    def _by_head(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).permute(0, 3, 1, 2, 4)

    def keys_values(self, normed: Tensor) -> KeysValues:
        keys, values = self.key_value(normed).chunk(2, dim=-1)
        return self._by_head(keys), self._by_head(values)

    def forward(
        self, tokens: Tensor, memory: Memory, index: int, mask: Tensor, read: slice = EVERY_TOKEN
    ) -> tuple[Tensor, KeysValues]:
        """Returns the outputs at `read`, and the keys and values of the window so far."""
        normed = self.attention_norm(tokens)
        own = self.keys_values(normed)
        if memory.past:
            keys, values = (torch.cat(pair, dim=3) for pair in zip(memory.past[index], own, strict=True))
            own = keys, values
        queries = self._by_head(self.query(normed[:, :, read]))
        mixed = attend(queries, own, memory.prefix[index] if memory.prefix else None, mask[read])
        tokens = tokens[:, :, read] + self.attention_out(mixed.permute(0, 2, 3, 1, 4).flatten(3))
        update = self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(tokens)), approximate="tanh"))
        return tokens + memory.adapted(update, index), own


class Backbone(nn.Module):
    def __init__(self, blocks: int, heads: int, width: int, positions: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.empty(positions, width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(blocks))
        self.final_norm = nn.LayerNorm(width)

    @torch.no_grad()
    def randomise(self) -> None:
        """Initialises as GPT-2 does, with one gain at any width, so that narrow frozen blocks pass a prompt on."""
        spread = 0.02 * math.sqrt(768 / self.positions.shape[1])
        self.positions.normal_(std=0.02)
        for name, layer in self.named_modules():
            if isinstance(layer, PackedLinear):
                layer.weight.normal_(std=spread / math.sqrt(2 * len(self.blocks) if name.endswith("_out") else 1))
                layer.bias.zero_()

    def remember(self, conditioning: Conditioning) -> Memory:
        memory = Memory(adapters=conditioning.adapters)
        if conditioning.prefix is None:
            return memory
        tokens = (conditioning.prefix + self.positions[: conditioning.prefix.shape[1]])[:, None]
        *earlier, last = self.blocks
        prefix, mask = [], _causal_mask(tokens)
        for index, block in enumerate(earlier):
            tokens, keys_values = block(tokens, memory, index, mask)
            prefix.append(keys_values)
        # Nobody reads the last block's outputs at the prefix.
        assert isinstance(last, Block)
        prefix.append(last.keys_values(last.attention_norm(tokens)))
        return replace(memory, prefix=[(keys.contiguous(), values.contiguous()) for keys, values in prefix])

    def forward(self, tokens: Tensor, memory: Memory, read: slice = EVERY_TOKEN) -> tuple[list[Tensor], Memory]:
        """Returns each block's outputs at `read`, and the memory with these tokens added."""
        tokens = tokens + self.positions[memory.length : memory.length + tokens.shape[2]]
        outputs, past, mask = [], [], _causal_mask(tokens, memory.past[0][0].shape[3] if memory.past else 0)
        for index, block in enumerate(self.blocks):
            is_last = index == len(self.blocks) - 1
            tokens, keys_values = block(tokens, memory, index, mask, read if is_last else EVERY_TOKEN)
            outputs.append(tokens if is_last else tokens[:, :, read])
            past.append(keys_values)
        return outputs, replace(memory, past=past)

    def in_one_pass(self, tokens: Tensor, prefix: Tensor, adapters: Tensor | None = None) -> Tensor:
        """Returns the last block's outputs, with a task's prefix and several of its windows in one masked sequence.

        This takes more arithmetic than `remember` and `forward`, but far fewer kernels, which is what a GPU waits for.
        """
        (_, windows, size, _), length = tokens.shape, prefix.shape[1]
        joined = next(n for n in range(max(1, min(windows, MOST_TOKENS // size)), 0, -1) if windows % n == 0)
        tokens = (tokens + self.positions[length : length + size]).unflatten(1, (-1, joined)).flatten(2, 3)
        tokens = torch.cat([(prefix + self.positions[:length])[:, None].expand(-1, tokens.shape[1], -1, -1), tokens], 2)
        places = torch.arange(-length, joined * size, device=tokens.device)
        mask = _mask((places > places[:, None]) | ((places >= 0) & (places // size != places[:, None] // size)))
        for index, block in enumerate(self.blocks):
            tokens, _ = block(tokens, Memory(adapters=adapters), index, mask)
        return tokens[:, :, length:].unflatten(2, (joined, size)).flatten(1, 2)
