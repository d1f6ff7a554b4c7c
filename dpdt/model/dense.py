"""A linear layer that, while frozen, keeps its weights in the form the hardware multiplies fastest."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Prepared:
    """Derived from one frozen weight, and shared by every copy of a policy."""

    def __init__(self, key: tuple | None = None) -> None:
        self.key = key
        self.tensors: dict[str, Tensor] = {}

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def packed(self, weight: Tensor, *, transposed: bool) -> Tensor:
        name = "transposed" if transposed else "packed"
        if name not in self.tensors:
            source = weight.t().contiguous() if transposed else weight
            self.tensors[name] = torch.ops.mkldnn._reorder_linear_weight(source)
        return self.tensors[name]


def _packed_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")


class _PackedLinear(torch.autograd.Function):
    """oneDNN's kernel, which torch otherwise reaches only through `torch.compile`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, prepared: _Prepared) -> Tensor:
        ctx.weight, ctx.prepared = weight, prepared
        return _packed_linear(inputs, prepared.packed(weight, transposed=False), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return (
            _packed_linear(gradient, ctx.prepared.packed(ctx.weight, transposed=True), None),
            None,
            None,
            None,
        )


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self._prepared = _Prepared()

    def reset_parameters(self) -> None:
        """Left to the backbone: most weights are about to be loaded."""

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if torch.compiler.is_exporting():
            return functional.linear(input, weight, bias)
        if weight.requires_grad or bias.requires_grad:
            self._prepared = _Prepared()
            return functional.linear(input, weight, bias)
        key = (weight.data_ptr(), weight._version, bias._version)
        if self._prepared.key != key:
            self._prepared = _Prepared(key)
        if torch.is_autocast_enabled(input.device.type):
            halves = self._prepared.tensors
            if "bf16" not in halves:
                halves.update(bf16=weight.bfloat16(), bf16_bias=bias.bfloat16())
            return functional.linear(input, halves["bf16"], halves["bf16_bias"])
        if input.is_cpu and torch.backends.mkldnn.is_available():
            return _PackedLinear.apply(input, weight, bias, self._prepared)
        return functional.linear(input, weight, bias)
