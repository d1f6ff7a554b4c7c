"""Every phase of training runs through this one optimisation loop."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from dpdt.errors import DpdtError
from dpdt.resume import Saves
from dpdt.seeding import generator_for, seed_for
from dpdt.training import processes
from dpdt.training.batches import Batch, TaskBatches
from dpdt.training.graphs import Graph, can_replay
from dpdt.training.phase import Objective, Phase

WARM_UP_SHARE = 0.05
GRADIENT_NORM_LIMIT = 1.0
# Reading a loss waits for the device, so losses are checked only this often.
STEPS_BETWEEN_CHECKS = 10
# The number of points on a loss curve that is drawn during training.
POINTS = 50
BATCHES_AHEAD = 8


class Trainer:
    """Runs a phase step by step. A step depends only on the seed and its number, so resuming changes no result."""

    def __init__(self, module: nn.Module, phase: Phase, seed: int) -> None:
        self.module, self.phase, self.seed = module, phase, seed
        self.objectives, self.parameters = phase.objectives(), phase.parameters()
        self.device = self.parameters[0].device
        module.requires_grad_(False)
        for parameter in self.parameters:
            # Forks share the memory of what they do not train.
            parameter.data = parameter.data.clone()
            parameter.requires_grad_(True)
        self.optimisers = [
            objective.optimiser([{"params": parameters, "lr": rate} for parameters, rate in objective.groups])
            for objective in self.objectives
        ]
        self.losses = torch.zeros(phase.steps, len(phase.terms()), device=self.device)
        self.done = 0
        self._ahead: dict[int, Future[Batch]] = {}
        # The other phases are small, and every process does all of them.
        self.processes = processes.count() if isinstance(phase.batches, TaskBatches) else 1
        self._replays = can_replay(module, phase)
        self._graph: Graph | None = None

    def _pace(self) -> float:
        steps, done = self.phase.steps, self.done
        return min((done + 1) / max(1.0, WARM_UP_SHARE * steps), 1 - done / steps)

    def _made(self, step: int) -> Batch:
        return self.phase.batches(generator_for(self.phase.name, self.seed, step))

    def prefetch(self, pool: ThreadPoolExecutor) -> None:
        for step in range(self.done, min(self.done + BATCHES_AHEAD, self.phase.steps)):
            if step not in self._ahead:
                self._ahead[step] = pool.submit(self._made, step)

    def _batch(self) -> Batch:
        """Returns this step's batch. It also seeds torch, for dropout and for losses that name no generator."""
        seed, device = seed_for(self.phase.name, self.seed, self.done), self.device
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed_all(seed)
        batch = self._ahead.pop(self.done).result() if self.done in self._ahead else self._made(self.done)
        batch = replace(batch, generator=torch.Generator().manual_seed(seed + 1))
        # A graph copies the batch to the device itself.
        return batch if self._replays else batch.to(device)

    def _terms(self, objective: Objective, batch: Batch) -> Tensor:
        return torch.stack([loss(self.module, batch) for loss in objective.losses.values()])

    def _parts(self, batch: Batch) -> list[Batch]:
        if self.processes > 1 and batch.size < batch.parts * self.processes:
            raise DpdtError(f"{self.processes} processes cannot share {batch.size} windows a task; raise batch.windows")
        first = processes.rank() if self.processes > 1 else 0
        return [batch.part(first + index * self.processes, self.processes) for index in range(batch.parts)]

    def _backward(self, objective: Objective, batch: Batch) -> Tensor:
        parts = []
        for part in self._parts(batch):
            terms = self._terms(objective, part) / (batch.size / part.size)
            terms.sum().backward(inputs=objective.parameters())
            parts.append(terms.detach())
        return torch.stack(parts).sum(0)

    def _gradients(self, objective: Objective, batch: Batch) -> Tensor:
        """Fills the gradients of the objective's parameters, and returns its losses."""
        if not self._replays:
            return self._backward(objective, batch)
        if self._graph is None:
            self._graph = Graph(partial(self._backward, objective), objective.parameters(), batch)
        if self._graph.fits(batch):
            return self._graph.replay(batch)
        return self._backward(objective, batch.to(self.device))

    def step(self) -> None:
        pace, batch, logged = self._pace(), self._batch(), []
        for objective, optimiser in zip(self.objectives, self.optimisers, strict=True):
            parameters = objective.parameters()
            for group, (_, peak) in zip(optimiser.param_groups, objective.groups, strict=True):
                group["lr"] = peak * pace
            logged.append(self._gradients(objective, batch))
            if self.processes > 1:
                processes.add_up([logged[-1], *(each.grad for each in parameters if each.grad is not None)])
            torch.nn.utils.clip_grad_norm_(parameters, GRADIENT_NORM_LIMIT)
            optimiser.step()
            for parameter in parameters:
                parameter.grad = None
        if self.phase.after_step:
            with torch.no_grad():
                self.phase.after_step(self.module)
        self.losses[self.done] = torch.cat(logged)
        self.done += 1

    def close(self) -> None:
        """Frees the graph's memory. A later capture would fail if the garbage collector did that during it."""
        self._graph = None

    def _refuse(self, term: str, step: int) -> None:
        cause = "a learning rate is too high" if step else "the data holds huge values"
        raise DpdtError(f"the {term} loss of {self.phase.name} is not finite at step {step + 1}; most likely {cause}")

    def check(self) -> None:
        broken = (~self.losses[: self.done].isfinite()).nonzero()
        if len(broken):
            step, term = broken[0].tolist()
            self._refuse(self.phase.terms()[term], step)

    def check_last_update(self) -> None:
        """Checks that the losses are finite after the last update, which no logged loss has seen."""
        self.close()
        batch = self._batch().to(self.device).part(0)
        terms = torch.cat([self._terms(objective, batch).detach() for objective in self.objectives])
        for term, is_finite in zip(self.phase.terms(), terms.isfinite().tolist(), strict=True):
            if not is_finite:
                self._refuse(term, self.done)

    def _changing(self) -> list[Tensor]:
        """Returns the tensors to save, with buffers and target networks. The large backbone has neither of those."""
        others = [value for name, value in self.module.state_dict().items() if not name.startswith("backbone.")]
        return [*(parameter.detach() for parameter in self.parameters), *others]

    def state(self) -> dict[str, Any]:
        optimisers = [optimiser.state_dict() for optimiser in self.optimisers]
        return {"done": self.done, "losses": self.losses, "tensors": self._changing(), "optimisers": optimisers}

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        self.done = state["done"]
        self.losses.copy_(state["losses"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        for tensor, saved in zip(self._changing(), state["tensors"], strict=True):
            tensor.copy_(saved)


def train(
    module: nn.Module,
    phase: Phase,
    seed: int,
    saves: Saves | None = None,
    on_step: Callable[[int], None] | None = None,
    on_losses: Callable[[int, Tensor], None] | None = None,
) -> Tensor:
    """Runs `phase` with fresh optimisers, or resumes it from `saves`. Returns the losses, (steps, terms).

    `on_losses` is given the step, and the terms' means since it was last called.
    """
    trainer = Trainer(module, phase, seed)
    saves = saves or Saves(None)
    if saved := saves.load():
        trainer.restore(saved)
    if trainer.processes > 1:
        # Only rank 0 has saved its progress, and another kind of processor may have rounded differently so far.
        on_cpu = tree_map_only(Tensor, Tensor.cpu, trainer.state())
        trainer.restore(processes.from_first(on_cpu))
    shown, spacing = trainer.done, -(-phase.steps // POINTS)
    pool = ThreadPoolExecutor(BATCHES_AHEAD // 2)
    with torch.enable_grad(), torch.random.fork_rng(devices=[]), pool, closing(trainer):
        while trainer.done < phase.steps:
            if phase.reads_files:
                trainer.prefetch(pool)
            trainer.step()
            if trainer.done % STEPS_BETWEEN_CHECKS == 0:
                trainer.check()
            if on_losses and (trainer.done % spacing == 0 or trainer.done == phase.steps):
                trainer.check()
                on_losses(trainer.done, trainer.losses[shown : trainer.done].mean(0))
                shown = trainer.done
            if on_step:
                on_step(trainer.done)
            saves.save_when_due(trainer.state)
        trainer.check()
        saves.save(trainer.state())
        trainer.check_last_update()
    module.requires_grad_(False)
    return trainer.losses.cpu()
