"""Runs a recipe from start to finish."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from dpdt.methods.recipe import Method, Setup
from dpdt.model.hardware import Hardware
from dpdt.model.lanes import in_lanes
from dpdt.model.policy import Policy
from dpdt.progress import progress
from dpdt.prompts.demonstrated import Demonstrated
from dpdt.resume import Saves
from dpdt.seeding import seed_for
from dpdt.training.choosing import telling_piece
from dpdt.training.features import episode_deviations, shared_statistics
from dpdt.training.loop import train


@dataclass(frozen=True)
class Fitted:
    policy: Policy
    # By phase and term, the loss at each step.
    losses: dict[str, dict[str, list[float]]]
    trained_parameters: int


def fit(
    method: Method,
    setup: Setup,
    seed: int,
    hardware: Hardware,
    resume: Path | None = None,
    on_step: Callable[[Policy, int], None] = lambda *_: None,
) -> Fitted:
    """`on_step` is told how many of the recipe's steps are done."""
    torch.manual_seed(seed_for("weights", seed))
    policy = method.build(setup).run_on(hardware)
    phases = method.phases(policy, setup)
    losses, earlier = {}, 0
    for index, phase in enumerate(phases):
        with progress(phase.name, phase.steps) as report:

            def stepped(done: int, earlier: int = earlier) -> None:
                report(done)
                on_step(policy, earlier + done)

            history = train(policy, phase, seed, Saves(resume and resume / f"phase-{index}.pt"), stepped)
        losses[phase.name] = dict(zip(phase.terms(), history.T.tolist(), strict=True))
        earlier += phase.steps
    trained = {id(parameter): parameter.numel() for phase in phases for parameter in phase.parameters()}
    return Fitted(policy, losses, sum(trained.values()))


@torch.no_grad()
def choose_examples(policy: Policy, setup: Setup, seed: int) -> None:
    """A conditioner that reads a demonstration cannot act until it holds one of each training task."""
    if isinstance(conditioner := policy.conditioner, Demonstrated):
        conditioner.examples.copy_(torch.cat([telling_piece(policy, conditioner, data, seed) for data in setup.data]))


@torch.no_grad()
def ready_copy(policy: Policy, setup: Setup, seed: int) -> Policy:
    """Of a policy that is still training: one that acts as it would if training ended here."""
    copy = policy.fork().requires_grad_(False)
    copy.adapted = policy.adapted
    choose_examples(copy, setup, seed)
    return copy


@torch.no_grad()
def describe_tasks(policy: Policy, setup: Setup, seed: int, resume: Path | None = None) -> None:
    """Store in the trained policy what adaptations need to know of each training task."""
    saves = Saves(resume and resume / "tasks.pt")
    saved = saves.load() or {"features": [], "deviations": []}

    @torch.no_grad()
    def described(index: int) -> tuple[torch.Tensor, list[torch.Tensor]]:
        data = setup.data[len(saved["features"]) + index]
        states = policy.spec.side_by_side(data.sensed)
        deviations = [episode_deviations(policy, states, data.ends)] if policy.conditioner.per_task else []
        return shared_statistics(policy, states, data.ends).cpu(), deviations

    with progress("task statistics", len(setup.data)) as report:
        choose_examples(policy, setup, seed)
        while left := len(setup.data) - len(saved["features"]):
            for features, deviations in in_lanes(described, min(left, policy.hardware.lanes), policy.hardware.lanes):
                saved["features"].append(features)
                saved["deviations"] += deviations
            saves.save_when_due(lambda: saved)
            report(len(saved["features"]))
    policy.task_features.copy_(torch.stack(saved["features"]))
    if saved["deviations"]:
        _, spreads, directions = torch.linalg.svd(torch.cat(saved["deviations"]), full_matrices=False)
        strongest = (spreads[:, None] * directions)[: len(policy.episode_noise)]
        policy.episode_noise[: len(strongest)].copy_(strongest)
