"""The one optimisation loop."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dpdt.errors import DpdtError
from dpdt.model.policy import Policy
from dpdt.resume import Saves
from dpdt.seeding import generator_for
from dpdt.training.phase import Phase

WARM_UP_SHARE = 0.05
GRADIENT_NORM_LIMIT = 1.0
# Reading a loss waits for the device, so losses are checked only this often.
STEPS_BETWEEN_CHECKS = 10


class Trainer:
    """A step is a function of the seed and its own number, so a resumed phase repeats an unbroken one."""

    def __init__(self, policy: Policy, phase: Phase, seed: int) -> None:
        self.policy, self.phase, self.seed = policy, phase, seed
        self.parameters = phase.parameters()
        policy.requires_grad_(False)
        for parameter in self.parameters:
            # Forks share the memory of what they do not train.
            parameter.data = parameter.data.clone()
            parameter.requires_grad_(True)
        groups = [{"params": parameters, "lr": rate} for parameters, rate in phase.groups]
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=1e-4, fused=True)
        self.losses = torch.zeros(phase.steps, len(phase.losses), device=policy.device)
        self.done = 0

    def step(self) -> None:
        phase = self.phase
        warm_up = (self.done + 1) / max(1.0, WARM_UP_SHARE * phase.steps)
        for group, (_, peak) in zip(self.optimiser.param_groups, phase.groups, strict=True):
            group["lr"] = peak * min(warm_up, 1 - self.done / phase.steps)
        batch = phase.batches(generator_for(phase.name, self.seed, self.done)).to(self.policy.device)
        for index in range(batch.parts):
            part = batch.part(index)
            terms = torch.stack([loss(self.policy, part) for loss in phase.losses.values()]) / batch.parts
            terms.sum().backward()
            self.losses[self.done] += terms.detach()
        torch.nn.utils.clip_grad_norm_(self.parameters, GRADIENT_NORM_LIMIT)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.done += 1

    def check(self) -> None:
        broken = (~self.losses[: self.done].isfinite()).nonzero()
        if len(broken):
            step, term = broken[0].tolist()
            cause = "a learning rate is too high" if step else "the data holds huge values"
            raise DpdtError(
                f"the {list(self.phase.losses)[term]} loss of {self.phase.name} is not finite at step "
                f"{step + 1}; most likely {cause}"
            )

    def state(self) -> dict[str, Any]:
        parameters = [parameter.detach() for parameter in self.parameters]
        optimiser = self.optimiser.state_dict()
        return {"done": self.done, "losses": self.losses, "parameters": parameters, "optimiser": optimiser}

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        self.done = state["done"]
        self.losses.copy_(state["losses"])
        self.optimiser.load_state_dict(state["optimiser"])
        for parameter, saved in zip(self.parameters, state["parameters"], strict=True):
            parameter.copy_(saved)


def train(
    policy: Policy,
    phase: Phase,
    seed: int,
    saves: Saves | None = None,
    on_step: Callable[[int], None] | None = None,
) -> Tensor:
    """Run `phase` with a fresh optimiser, or from where `saves` left it. Returns the losses: (steps, terms)."""
    trainer = Trainer(policy, phase, seed)
    saves = saves or Saves(None)
    if saved := saves.load():
        trainer.restore(saved)
    with torch.enable_grad():
        while trainer.done < phase.steps:
            trainer.step()
            if trainer.done % STEPS_BETWEEN_CHECKS == 0:
                trainer.check()
            if on_step:
                on_step(trainer.done)
            saves.save_when_due(trainer.state)
    trainer.check()
    saves.save(trainer.state())
    policy.requires_grad_(False)
    return trainer.losses.cpu()
