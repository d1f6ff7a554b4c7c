"""Runs a recipe from start to finish."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from dpdt.adaptation.demonstrate import telling_piece
from dpdt.methods.recipe import Method, Setup
from dpdt.model.hardware import Hardware
from dpdt.model.policy import Policy
from dpdt.progress import progress
from dpdt.prompts.demonstrated import Demonstrated
from dpdt.resume import Saves
from dpdt.seeding import seed_for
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
        losses[phase.name] = dict(zip(phase.losses, history.T.tolist(), strict=True))
        earlier += phase.steps
    trained = {id(parameter): parameter.numel() for phase in phases for parameter in phase.parameters()}
    return Fitted(policy, losses, sum(trained.values()))


@torch.no_grad()
def describe_tasks(policy: Policy, setup: Setup, seed: int, resume: Path | None = None) -> None:
    """Store in the trained policy what adaptations need to know of each training task."""
    saves = Saves(resume and resume / "tasks.pt")
    saved = saves.load() or {"pieces": [], "features": [], "deviations": []}
    with progress("task statistics", len(setup.data)) as report:
        if isinstance(policy.conditioner, Demonstrated):
            for data in setup.data[len(saved["pieces"]) :]:
                saved["pieces"].append(telling_piece(policy, data, seed))
                saves.save_when_due(lambda: saved)
            policy.conditioner.examples.copy_(torch.cat([piece.cpu() for piece in saved["pieces"]]))
        for data in setup.data[len(saved["features"]) :]:
            saved["features"].append(shared_statistics(policy, data.observations, data.ends).cpu())
            if policy.conditioner.per_task:
                saved["deviations"].append(episode_deviations(policy, data.observations, data.ends))
            saves.save_when_due(lambda: saved)
            report(len(saved["features"]))
    policy.task_features.copy_(torch.stack(saved["features"]))
    if saved["deviations"]:
        _, spreads, directions = torch.linalg.svd(torch.cat(saved["deviations"]), full_matrices=False)
        strongest = (spreads[:, None] * directions)[: len(policy.episode_noise)]
        policy.episode_noise[: len(strongest)] = strongest
