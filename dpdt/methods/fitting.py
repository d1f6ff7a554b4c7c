"""Runs a recipe from start to finish."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from dpdt.data.episodes import Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.methods.recipe import Method, Setup
from dpdt.policy.hardware import Hardware
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import Demonstrated
from dpdt.policy.thread_parallel import in_threads
from dpdt.progress import progress
from dpdt.resume import Saves
from dpdt.seeding import seed_for
from dpdt.training.batches import TaskBatches
from dpdt.training.features import episode_deviations, shared_statistics
from dpdt.training.loop import train
from dpdt.training.phase import Phase
from dpdt.training.prompt_selection import telling_piece
from dpdt.training.warm_start import take_over

# The last phase, on successes only, takes this share of the steps and of the learning rates.
LAST_SHARE = 0.3


@dataclass(frozen=True)
class Fitted:
    policy: Policy
    # By phase and term, the loss at each step.
    losses: dict[str, dict[str, list[float]]]
    trained_parameters: int


@dataclass
class PhaseRunner:
    """Runs phases one after another, with progress, and keeps their losses."""

    seed: int
    resume: Path | None = None
    draw: Callable[[int, dict[str, float]], None] | None = None
    losses: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    count: int = 0

    def __call__(self, module: torch.nn.Module, phase: Phase, on_step: Callable[[int], None] = lambda _: None) -> None:
        with progress(phase.name, phase.steps) as report:

            def stepped(done: int) -> None:
                report(done)
                on_step(done)

            def show(done: int, means: torch.Tensor) -> None:
                if self.draw:
                    self.draw(
                        done, {f"{phase.name}/{n}": v for n, v in zip(phase.terms(), means.tolist(), strict=True)}
                    )

            saves = Saves(self.resume and self.resume / f"phase-{self.count}.pt")
            history = train(module, phase, self.seed, saves, stepped, show)
        self.losses[phase.name] = dict(zip(phase.terms(), history.T.tolist(), strict=True))
        self.count += 1


def _at_rate(phase: Phase, scale: float) -> Phase:
    return replace(phase, groups=[(parameters, rate * scale) for parameters, rate in phase.groups])


def _without_failures(task: TaskWindows) -> TaskWindows:
    """Drops failed episodes, but keeps a person's corrections whatever came of their episode."""
    kept = (e for e in task.data if e.success is not False or np.all(e.extras.get("intervention", 0)))
    return TaskWindows(Trajectories.of(kept), task.focus_steps)


def _ending_on_successes(phase: Phase) -> list[Phase]:
    if not isinstance(phase.batches, TaskBatches) or not (steps := int(LAST_SHARE * phase.steps)):
        return [phase]
    batches = replace(phase.batches, data=list(map(_without_failures, phase.batches.data)))
    last = replace(phase, name="successes", steps=steps, batches=batches)
    return [replace(phase, steps=phase.steps - steps), _at_rate(last, LAST_SHARE)]


def fit(
    method: Method,
    setup: Setup,
    seed: int,
    hardware: Hardware,
    resume: Path | None = None,
    on_step: Callable[[Policy, int], None] = lambda *_: None,
    draw: Callable[[int, dict[str, float]], None] | None = None,
) -> Fitted:
    """Builds a policy and runs the recipe's phases. `on_step` is told how many of the recipe's steps are done."""
    torch.manual_seed(seed_for("weights", seed))
    policy = method.build(setup).run_on(hardware)
    if setup.start:
        take_over(policy, setup.start.run_on(hardware), setup.data, seed)
    phases = list(method.phases(policy, setup))
    if setup.has_near_misses:
        phases[-1:] = _ending_on_successes(phases[-1])
    runner, earlier = PhaseRunner(seed, resume, draw), 0
    for phase in phases:
        runner(policy, phase, lambda done, earlier=earlier: on_step(policy, earlier + done))  # type: ignore[misc]
        earlier += phase.steps
    trained = {id(parameter): parameter.numel() for phase in phases for parameter in phase.parameters()}
    return Fitted(policy, runner.losses, sum(trained.values()))


@torch.no_grad()
def choose_examples(policy: Policy, setup: Setup, seed: int) -> None:
    """Stores a demonstration of each training task in a conditioner that reads them, which needs them to act."""
    if isinstance(conditioner := policy.conditioner, Demonstrated):
        conditioner.examples.copy_(torch.cat([telling_piece(policy, conditioner, data, seed) for data in setup.data]))


@torch.no_grad()
def ready_copy(policy: Policy, setup: Setup, seed: int) -> Policy:
    """Returns a copy of a policy that is still training, which acts as if training had ended here."""
    copy = policy.fork().requires_grad_(False)
    copy.adapted = policy.adapted
    choose_examples(copy, setup, seed)
    return copy


@torch.no_grad()
def describe_tasks(
    policy: Policy, setup: Setup, seed: int, resume: Path | None = None, recorded: Sequence[TaskWindows] = ()
) -> None:
    """Stores in the trained policy what adaptations need to know of each training task.

    A new task's states are compared with those of `recorded`, if the policy trained on other, imagined episodes.
    """
    choose_examples(policy, setup, seed)
    measure_tasks(policy, recorded or setup.data, resume)


@torch.no_grad()
def measure_tasks(policy: Policy, tasks: Sequence[TaskWindows], resume: Path | None = None) -> None:
    """Gives the policy the feature statistics of each training task, as its layers are now."""
    saves = Saves(resume and resume / "tasks.pt")
    saved = saves.load() or {"features": [], "deviations": []}

    @torch.no_grad()
    def described(index: int) -> tuple[torch.Tensor, list[torch.Tensor]]:
        data = tasks[len(saved["features"]) + index]
        states = policy.spec.side_by_side(data.sensed)
        deviations = [episode_deviations(policy, states, data.ends)] if policy.conditioner.per_task else []
        return shared_statistics(policy, states, data.ends).cpu(), deviations

    with progress("task statistics", len(tasks)) as report:
        while left := len(tasks) - len(saved["features"]):
            for features, deviations in in_threads(
                described, min(left, policy.hardware.threads), policy.hardware.threads
            ):
                saved["features"].append(features)
                saved["deviations"] += deviations
            saves.save_when_due(lambda: saved)
            report(len(saved["features"]))
    policy.task_features.copy_(torch.stack(saved["features"]))
    policy.origin = replace(policy.origin, is_retuned=False)
    if saved["deviations"]:
        _, spreads, directions = torch.linalg.svd(torch.cat(saved["deviations"]), full_matrices=False)
        strongest = (spreads[:, None] * directions)[: len(policy.episode_noise)]
        policy.episode_noise[: len(strongest)].copy_(strongest)
