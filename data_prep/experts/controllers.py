"""Provides a suite's expert at any skill, from 0 (no better than random) to 1 (its best)."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from safetensors.numpy import load_file

from dpdt.envs.locomotion import FAMILIES, task_index
from dpdt.envs.payload import PayloadArm

# From one episode's observation to its action.
Controller = Callable[[np.ndarray], np.ndarray]
# The drift's correlation between steps. Uncorrelated noise averages out, so cloning would give the expert back.
DRIFT_MEMORY = 0.95
# The PD gains of the arm's joints, per unit of inertia. They give critical damping.
STIFFNESS, DAMPING = 36, 12


class Expert(Protocol):
    def controller(self, task: str, skill: float, random: np.random.Generator) -> Controller: ...


class TrainedExpert:
    """Acts with a trained PPO policy. A lower skill uses an earlier snapshot of the training."""

    def __init__(self, suite: str, weights: Path) -> None:
        self.goals: Sequence[np.ndarray] = list(FAMILIES[suite].goals)
        self.weights = weights

    @cached_property
    def snapshots(self) -> dict[str, np.ndarray]:
        """Loads the snapshots on first use, since random data has no trained expert."""
        return load_file(self.weights)

    def controller(self, task: str, skill: float, random: np.random.Generator) -> Controller:
        index = round(skill * (len(self.snapshots["mean"]) - 1))
        net = {name: values[index] for name, values in self.snapshots.items()}
        goal = self.goals[task_index(task)]
        joints = len(net["mean"]) - len(goal)

        def act(observation: np.ndarray) -> np.ndarray:
            values = np.clip((np.append(observation[:joints], goal) - net["mean"]) / net["scale"], -10, 10)
            values = values.astype(np.float32)
            for layer in (0, 1):
                values = net[f"weight{layer}"] @ values + net[f"bias{layer}"]
                values = np.maximum(values, 0) + np.expm1(np.minimum(values, 0))
            return net["weight2"] @ values + net["bias2"]

        return act


class ComputedTorque:
    """Drives the arm by inverse dynamics, knowing its payload. A lower skill approaches the goal more slowly."""

    def controller(self, task: str, skill: float, random: np.random.Generator) -> Controller:
        import mujoco

        arm = PayloadArm(task_index(task))

        def act(observation: np.ndarray) -> np.ndarray:
            angles, speeds, goal = np.split(observation, 3)
            arm.data.qpos, arm.data.qvel = angles, speeds
            arm.data.qacc = skill * STIFFNESS * (goal - angles) - DAMPING * speeds
            mujoco.mj_inverse(arm.model, arm.data)
            return arm.data.qfrc_inverse / arm.model.actuator_gear[:, 0]

        return act


class ScriptedExpert:
    """Acts with Meta-World's scripted policies. A lower skill blends in a slow random drift, like a wavering hand."""

    def controller(self, task: str, skill: float, random: np.random.Generator) -> Controller:
        from metaworld.policies import ENV_POLICY_MAP

        policy = ENV_POLICY_MAP[task]()  # type: ignore[abstract]
        # They warn of actions past +-1, which collection clips.
        warnings.filterwarnings("ignore", module="metaworld.policies")

        drift = random.standard_normal(4) if skill < 1 else np.zeros(4)

        def act(observation: np.ndarray) -> np.ndarray:
            if skill < 1:
                drift[:] = DRIFT_MEMORY * drift + np.sqrt(1 - DRIFT_MEMORY**2) * random.standard_normal(4)
            # A copy: the door policies change their argument.
            return skill * np.clip(policy.get_action(observation.astype(np.float64)), -1, 1) + (1 - skill) * drift

        return act
