"""Opens what adaptation and evaluation share: the trained policy, and simulators for it."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch

from dpdt.adaptation.base import AdaptationSettings, Occasion
from dpdt.envs.simulators import Simulators
from dpdt.experiment.plans import ActingPlan
from dpdt.experiment.split import Split
from dpdt.experiment.workers import Job
from dpdt.policy.hardware import MOST_THREADS, Hardware
from dpdt.policy.policy import Policy
from dpdt.seeding import seed_for
from dpdt.sensors import senses_of
from dpdt.training.checkpoint import load_checkpoint


def open_policy(plan: ActingPlan, job: Job, path: Path) -> Policy:
    return load_checkpoint(path, plan.backbone).run_on(Hardware(job.hardware.device, job.hardware.precision))


def open_simulators(split: Split, policy: Policy, job: Job, cores: int) -> AbstractContextManager[Simulators | None]:
    """Opens simulators on this worker's `cores`. A GPU worker runs alone, so its simulators take every core."""
    if cores > MOST_THREADS:
        torch.set_num_threads(cores)
    if not split.simulated:
        return nullcontext()
    return Simulators(split.suite, cores if job.hardware.device == "cpu" else None, senses_of(policy))


def occasion_of(
    policy: Policy, task: str, seed: int, settings: AdaptationSettings, *, keeps_own: bool = False
) -> Occasion:
    candidates = [index for index, trained in enumerate(policy.tasks) if keeps_own or trained != task]
    return Occasion(settings, seed_for("adaptation", seed, task), candidates, policy.origin.focus_steps)
