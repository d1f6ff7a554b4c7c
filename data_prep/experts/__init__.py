"""This package holds the expert policies that collected data comes from."""

from pathlib import Path

from data_prep.experts.controllers import ComputedTorque, Expert, ScriptedExpert, TrainedExpert
from data_prep.experts.demonstrator import Demonstrator
from dpdt.envs.locomotion import FAMILIES


def expert_of(suite: str, weights: Path) -> Expert:
    """Returns the suite's expert. Only a locomotion suite's expert reads the `weights`."""
    if suite in FAMILIES:
        return TrainedExpert(suite, weights)
    scripts: dict[str, Expert] = {"arm_payload": ComputedTorque(), "detour": Demonstrator()}
    return scripts.get(suite, ScriptedExpert())
