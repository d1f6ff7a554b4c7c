"""These small backbones are built to adapt. A trained policy holds them as helpers; an adapted policy acts with one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dpdt.policy.backbone import EVERY_TOKEN, Memory
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.parts import Helper


class StepNetwork(Helper):
    """Predicts actions from one token a step, which holds the normalised state and then the executed action.

    A step's own action is not known when the policy acts, so no prediction may read it.
    """

    # The prompt of each training task: (tasks, length, values).
    prompts: Tensor

    def __init__(self, state_dim: int, action_dim: int, prompts: Sequence[int]) -> None:
        super().__init__(state_dim=state_dim, action_dim=action_dim, prompts=list(prompts))
        self.sizes, self.final_norm = [state_dim, action_dim], nn.Identity()
        self.register_buffer("prompts", torch.zeros(*prompts))

    def randomise(self) -> None:
        """Does nothing, since the layers are initialised at random when they are built."""

    def remember(self, conditioning: Conditioning) -> Memory:
        return Memory(biases=conditioning.prefix)

    def actions(self, tokens: Tensor, prompt: Tensor, read: slice) -> Tensor:
        """Returns the encoded actions at the steps `read`, from (tasks, windows, steps, token) and a prompt a task."""
        raise NotImplementedError

    def forward(self, tokens: Tensor, memory: Memory, read: slice = EVERY_TOKEN) -> tuple[list[Tensor], Memory]:
        assert memory.biases is not None
        return [self.actions(tokens, memory.biases, read)], memory
