"""Prints the return under each way of acting: exact or cached, fp32 or bf16, with or without rewards.

python tools/acting_costs.py CHECKPOINT

It plays training tasks with their own prompts, so it may guide a choice of settings.
"""

import sys
from pathlib import Path
from statistics import fmean

import torch

from dpdt.envs.registry import SuiteChoice, build_suite
from dpdt.envs.simulators import Simulators
from dpdt.policy.actor import Actor
from dpdt.policy.hardware import Hardware, has_bf16
from dpdt.policy.policy import Policy
from dpdt.rollout import roll_out
from dpdt.seeding import seed_for
from dpdt.training.checkpoint import load_checkpoint

EPISODES = 4


def mean_return(policy: Policy, envs: Simulators, *, cached: bool = False, rewards: bool = True) -> float:
    conditioning = policy.conditioning(range(len(policy.tasks)))
    actor = Actor(policy, conditioning, policy.scaling.task_targets, EPISODES, cached=cached)
    starts = [(task, seed_for("evaluation", 0, task, n)) for task in policy.tasks for n in range(EPISODES)]
    played = roll_out(envs, starts, lambda states, earned: actor.act(states, earned if rewards else None))
    return fmean(rollout.total_reward for rollout in played)


@torch.no_grad()
def main() -> None:
    policy = load_checkpoint(Path(sys.argv[1])).run_on(Hardware())
    with Simulators(build_suite(SuiteChoice(**policy.origin.suite))) as envs:
        print(f"exact, fp32: {mean_return(policy, envs):.1f}", flush=True)
        print(f"cached, fp32: {mean_return(policy, envs, cached=True):.1f}", flush=True)
        print(f"exact, fp32, no rewards: {mean_return(policy, envs, rewards=False):.1f}", flush=True)
        if has_bf16("cpu"):
            halved = policy.run_on(Hardware(precision="bf16"))
            print(f"exact, bf16: {mean_return(halved, envs):.1f}")
            print(f"cached, bf16: {mean_return(halved, envs, cached=True):.1f}")


if __name__ == "__main__":
    main()
