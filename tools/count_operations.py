"""Counts the operations that a training step dispatches to a GPU. It needs none, since the tests' mock stands in.

python -m tools.count_operations

Views are not counted, since they launch no kernel. The mock has no bf16, so neither are autocast's conversions.
"""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dpdt
from dpdt.bench.baseline import UsualPolicy
from dpdt.bench.timing import Shape, make_setup
from dpdt.data.windows import TaskWindows
from dpdt.methods.decomposed import build_teachers, teacher_phases
from dpdt.policy.hardware import Hardware
from dpdt.training.batches import TaskBatches
from dpdt.training.loop import Trainer
from tests.second_device import GPU, SecondDevice

GPT2 = "openai-community/gpt2"
LAUNCH_NOTHING = ("empty", "_unsafe_view", "detach", "set_", "lift_fresh")


class Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = function(*args, **kwargs or {})
        has_tensors = any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves((args, result)))
        self.count += has_tensors and not (function.is_view or any(name in str(function) for name in LAUNCH_NOTHING))
        return result


def operations(step: Callable[[], None]) -> int:
    step()
    with Counter() as counter:
        step()
    return counter.count


def of_phase(policy: dpdt.Policy, phase: dpdt.Phase) -> str:
    # The host makes the batch, so only its transfer counts.
    batch = phase.batches(np.random.default_rng(0))
    phase = replace(phase, batches=lambda _: batch)
    with mock.patch.dict(os.environ, DPDT_CUDA_GRAPHS="0"):
        separate = operations(Trainer(policy, phase, 0).step)
    # The graph's own launch is one more.
    return f"{operations(Trainer(policy, phase, 0).step) + 1} with a CUDA graph, and {separate} without"


def of_gpt2() -> None:
    setup = make_setup(GPT2, Shape(windows=2))
    policy = build_teachers(setup, pretrained=True)
    usual, batch = UsualPolicy(policy, GPT2), setup.batches()(np.random.default_rng(0))
    optimiser = torch.optim.AdamW([each for each in usual.parameters() if each.requires_grad], foreach=True)

    def usual_step() -> None:
        usual.loss(batch).backward()
        optimiser.step()
        optimiser.zero_grad()

    print(f"GPT-2, as Hugging Face has it: {operations(usual_step)}")
    with SecondDevice():
        policy.run_on(Hardware(str(GPU)))
        print(f"GPT-2, as dpdt has it: {of_phase(policy, teacher_phases(policy, setup)[0])}")


def of_the_general_recipe(learner: str) -> None:
    data = make_setup(GPT2, Shape(tasks=1)).data[0].data
    brief = {"train.learner": learner, "train.minutes": 0.001, "train.use_rewards": False}
    with tempfile.TemporaryDirectory() as scratch:
        dpdt.write_store(store := Path(scratch) / "data", {"task": data})
        policy = dpdt.train(store, settings=brief).policy
    batches = TaskBatches.like(policy, [TaskWindows(data)], tasks=1, windows=128)
    with SecondDevice():
        policy.run_on(Hardware(str(GPU)))
        phase = dpdt.Phase("student", 10, [(policy.io_parameters(), 0.001)], batches)
        print(f"The learner {learner}: {of_phase(policy, phase)}")


if __name__ == "__main__":
    of_gpt2()
    of_the_general_recipe("chunks")
    of_the_general_recipe("feedback")
