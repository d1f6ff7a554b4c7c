"""Trains one recipe on the run's training tasks, and writes its checkpoint and record."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from dpdt.data.scaling import Declared
from dpdt.data.split import Split
from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.files import read_json, write_json
from dpdt.methods import METHODS
from dpdt.methods.fitting import describe_tasks, fit
from dpdt.methods.recipe import BatchSettings, ModelSettings, Setup
from dpdt.model.hardware import choose_hardware
from dpdt.model.policy import Policy
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import RECORD, SNAPSHOTS, cell_output
from dpdt.stages.runtime import Stage, say
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint


def declared_values(settings: dict[str, Any], split: Split) -> dict[str, Any]:
    declared, store, key = dict(settings["declared"]), split.store, f"suites.{split.suite.name}"
    if declared["action_low"] is None and split.simulated and split.suite.spaces[1].is_bounded():
        space = split.suite.spaces[1]
        declared |= {"action_low": space.low.tolist(), "action_high": space.high.tolist()}
    if declared["action_low"] and len(declared["action_low"]) != len(store.action_names):
        raise DpdtError(f"{key}.action_low needs one bound for each of the {len(store.action_names)} action dimensions")
    if any(index >= len(store.observation_names) for index in declared["ignored_dims"]):
        raise DpdtError(f"{key}.ignored_dims must be below {len(store.observation_names)}, the size of a state")
    return declared | {"ignored_dims": [*declared["ignored_dims"], *split.suite.hidden_dims]}


def report_clipping(setup: Setup) -> None:
    if setup.declared.action_low:
        low, high = np.array([setup.declared.action_low, setup.declared.action_high], dtype=np.float32)
        if clipped := sum(np.count_nonzero((task.actions < low) | (task.actions > high)) for task in setup.data):
            say(f"{clipped:,} action values lie outside the suite's bounds, and are clipped for training")


def run_recipe(run: Stage, part: str, name: str, seed: int, output: Path) -> None:
    settings = run.settings
    split = open_split(settings)
    split.check_dimensions()
    recipe = METHODS[name] if part == "train" else METHODS[name].teachers
    assert recipe is not None
    taught = cell_output("teachers", name, seed)
    earlier: dict[str, Any] = read_json(taught / RECORD) if part == "train" else {"steps": 0, "losses": {}}
    setup = Setup(
        split.training_tasks,
        [TaskWindows(split.usable(task), settings["focus_steps"]) for task in split.training_tasks],
        Declared(**declared_values(settings, split)),
        ModelSettings(**settings["model"]),
        BatchSettings(**settings["batch"]),
        settings["prompt_len"],
        settings["steps"],
        recipe.settings(**settings["own"]),
        load_checkpoint(taught / "checkpoint") if earlier["steps"] else None,
    )
    report_clipping(setup)

    hardware = choose_hardware(settings["device"], settings["precision"])
    resume = run.resume / f"{hardware.device.partition(':')[0]}-{hardware.precision}"

    def snapshot(policy: Policy, done: int) -> None:
        step, every = earlier["steps"] + done, settings["snapshot_every"]
        if every and step % every == 0:
            save_checkpoint(policy, resume / SNAPSHOTS / str(step))

    fitted = fit(recipe, setup, seed, hardware, resume, snapshot)
    if part == "train":
        describe_tasks(fitted.policy, setup, seed, resume)
    fitted.policy.about = {
        "method": name,
        "seed": seed,
        "params": settings,
        "teacher_params": earlier.get("params"),
        "observation_names": split.store.observation_names,
        "action_names": split.store.action_names,
    }
    save_checkpoint(fitted.policy, output / "checkpoint")
    inherited = (taught / SNAPSHOTS).glob("*") if part == "train" else ()
    for kept in (*inherited, *(resume / SNAPSHOTS).glob("[0-9]*")):
        shutil.copytree(kept, output / SNAPSHOTS / kept.name)
    record = {
        "steps": earlier["steps"] + setup.steps,
        "losses": earlier["losses"] | fitted.losses,
        "trained_parameters": fitted.trained_parameters,
        "all_parameters": sum(parameter.numel() for parameter in fitted.policy.parameters()),
        "precision": hardware.precision,
        "params": settings,
    }
    write_json(output / RECORD, record)
