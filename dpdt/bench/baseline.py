"""Defines the usual implementation: Hugging Face's GPT-2, with the prompt repeated in front of every window."""

import copy

import torch
from torch import Tensor, nn
from transformers import GPT2Model
from transformers.utils import logging

from dpdt.data.windows import Windows
from dpdt.policy.policy import Policy
from dpdt.training.batches import Batch


class UsualPolicy(nn.Module):
    """The baseline starts with the weights of `policy`, so that both compute the same function."""

    def __init__(self, policy: Policy, backbone: str) -> None:
        super().__init__()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.gpt2 = GPT2Model.from_pretrained(backbone, n_layer=policy.spec.blocks).eval().requires_grad_(False)
        self.layout = policy.spec.layout
        self.scaling = policy.scaling
        self.embed = copy.deepcopy(policy.embed).requires_grad_(True)
        self.head = copy.deepcopy(policy.head).requires_grad_(True)
        self.conditioner = copy.deepcopy(policy.conditioner).requires_grad_(True)
        self.to(policy.device)

    def forward(self, windows: Windows, tasks: Tensor) -> Tensor:
        inputs = self.scaling.inputs(windows)
        tokens = torch.stack([layer(inputs[name]) for name, layer in self.embed.named_children()], dim=3).flatten(2, 3)
        prompts = self.conditioner(tasks).prefix[:, None].expand(-1, tokens.shape[1], -1, -1)
        sequences = torch.cat([prompts, tokens], dim=2)
        hidden = self.gpt2(inputs_embeds=sequences.flatten(0, 1), use_cache=False).last_hidden_state
        states = hidden[:, prompts.shape[2] + self.layout.index("state") :: len(self.layout)]
        return self.head.predict(states, None).unflatten(0, tokens.shape[:2])

    def loss(self, batch: Batch) -> Tensor:
        windows = batch.windows
        assert windows.actions is not None and windows.weights is not None
        errors = self(windows, batch.tasks).float() - self.scaling.actions(windows.actions)
        return (errors.square().mean(-1) * windows.weights).mean()
