"""Methods learn these prompts. Each turns training tasks into their conditioning."""

from typing import Any

import torch
from torch import Tensor, nn

from dpdt.data.scaling import Scaling
from dpdt.data.windows import Windows
from dpdt.policy.conditioning import Conditioner, Conditioning


class TaskPrompts(Conditioner):
    per_task = True
    by_task = ("prompts",)

    def __init__(self, tasks: int, length: int, width: int) -> None:
        super().__init__(tasks=tasks, length=length, width=width)
        self.prompts = nn.Parameter(torch.zeros(tasks, length, width))

    def forward(self, tasks: Tensor) -> Conditioning:
        return Conditioning(self.prompts.index_select(0, tasks))

    def shared(self) -> Conditioning:
        return Conditioning(self.prompts.mean(0, keepdim=True))


class DecomposedPrompt(Conditioner):
    """Task k's prompt is `P_c * (v_k @ u_k)`, elementwise: P_c is l x s, v_k is l x r and u_k is r x s."""

    per_task = True
    by_task = ("token_factors", "width_factors")

    def __init__(self, tasks: int, length: int, width: int, rank: int) -> None:
        super().__init__(tasks=tasks, length=length, width=width, rank=rank)
        self.shared_prompt = nn.Parameter(torch.randn(length, width) * 0.1)
        self.token_factors = nn.Parameter(torch.randn(tasks, length, rank))
        self.width_factors = nn.Parameter(torch.randn(tasks, rank, width) / rank**0.5)

    @torch.no_grad()
    def start_at(self, prompt: Tensor) -> None:
        """Starts every task at `prompt`. The shared prompt then works alone, as it must for unseen tasks."""
        self.shared_prompt.copy_(prompt)
        # The further token factors stay random, to pass gradient on, and alike, so that tasks stay comparable.
        self.token_factors.copy_(self.token_factors[0].clone())
        self.token_factors[:, :, 0] = 1
        self.width_factors.zero_()
        self.width_factors[:, 0] = 1

    def task_factors(self) -> list[nn.Parameter]:
        return [self.token_factors, self.width_factors]

    def forward(self, tasks: Tensor) -> Conditioning:
        token, width = (factors.index_select(0, tasks) for factors in self.task_factors())
        return Conditioning(self.shared_prompt * (token @ width))

    def shared(self) -> Conditioning:
        return Conditioning(self.shared_prompt[None])


def demonstration_rows(scaling: Scaling, windows: Windows) -> Tensor:
    """Returns each window's normalised return, state and action side by side, (windows, steps, 1 + state + action)."""
    return torch.cat(list(scaling.inputs(windows).values()), dim=-1).flatten(0, 1)


class Demonstrated(Conditioner):
    per_task = True
    by_task = ()
    # The demonstration segment that stands for each training task once training is over.
    examples: Tensor

    def __init__(self, *, tasks: int, steps: int, state_dim: int, action_dim: int, **config: Any) -> None:
        super().__init__(tasks=tasks, steps=steps, state_dim=state_dim, action_dim=action_dim, **config)
        self.steps = steps
        self.field_sizes = [1, state_dim, action_dim]
        self.register_buffer("examples", torch.zeros(tasks, steps, sum(self.field_sizes)))

    def encode(self, rows: Tensor) -> Conditioning:
        raise NotImplementedError

    def forward(self, tasks: Tensor) -> Conditioning:
        return self.encode(self.examples[tasks])

    def shared(self) -> Conditioning:
        return self.encode(self.examples[:1])


class TrajectoryPrompt(Demonstrated):
    def __init__(self, *, width: int, **sizes: int) -> None:
        super().__init__(width=width, **sizes)
        self.embed = nn.ModuleList(nn.Linear(size, width) for size in self.field_sizes)

    def encode(self, rows: Tensor) -> Conditioning:
        fields = rows.split(self.field_sizes, dim=-1)
        tokens = [layer(field) for layer, field in zip(self.embed, fields, strict=True)]
        return Conditioning(torch.stack(tokens, dim=2).flatten(1, 2))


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
