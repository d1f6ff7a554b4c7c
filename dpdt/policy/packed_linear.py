"""While frozen, this linear layer keeps its weights in the form that the hardware multiplies fastest."""

from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

# From this many rows on, torch's usual kernel is a sixth faster than oneDNN's, unless the processor has AVX-512.
MANY_ROWS = 64


def _packing_pays(rows: int, dtype: torch.dtype) -> bool:
    is_plain = dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return torch.backends.mkldnn.is_available() and not (is_plain and rows >= MANY_ROWS)


class _Frozen:
    """Holds one frozen layer in one precision. Every copy of a policy shares it."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> None:
        self._weight, self.bias = weight.detach(), bias.detach().to(dtype)

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    @cached_property
    def weight(self) -> Tensor:
        return self._weight.to(self.bias.dtype)

    @cached_property
    def packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._weight.to(self.bias.dtype))

    @cached_property
    def packed_transposed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._weight.to(self.bias.dtype).t().contiguous())


def _packed_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")


class _PackedLinear(torch.autograd.Function):
    """Calls oneDNN's kernel, which torch otherwise reaches only through `torch.compile`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, frozen: _Frozen) -> Tensor:
        ctx.frozen = frozen
        return _packed_linear(inputs, frozen.packed, frozen.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _packed_linear(gradient, ctx.frozen.packed_transposed, None), None


class PackedLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        # A key for the weights' version and precision, and the frozen form that was made from them.
        self._frozen: tuple[tuple, _Frozen] | None = None

    def reset_parameters(self) -> None:
        """Does nothing. The backbone initialises the weights, and usually loads pretrained ones."""

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if torch.compiler.is_exporting():
            return functional.linear(input, weight, bias)
        if weight.requires_grad or bias.requires_grad:
            self._frozen = None
            return functional.linear(input, weight, bias)
        dtype = torch.bfloat16 if torch.is_autocast_enabled(input.device.type) else weight.dtype
        key = (weight.data_ptr(), weight._version, bias._version, dtype)
        if self._frozen is None or self._frozen[0] != key:
            self._frozen = key, _Frozen(weight, bias, dtype)
        frozen = self._frozen[1]
        if input.is_cpu and _packing_pays(input.numel() // self.in_features, dtype):
            return _PackedLinear.apply(input.to(dtype), frozen)
        return functional.linear(input, frozen.weight, frozen.bias)
