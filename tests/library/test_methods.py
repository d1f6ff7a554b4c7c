from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch

from dpdt.api.agent import Agent
from dpdt.api.training import checked
from dpdt.config.presets import preset_values
from dpdt.config.schema import BatchSettings
from dpdt.experiment.acting import occasion_of
from dpdt.experiment.evaluation import zero_shot
from dpdt.methods import METHODS, adaptation_of
from dpdt.methods.fitting import describe_tasks, fit, ready_copy
from dpdt.policy.hardware import Hardware
from dpdt.training.loop import Trainer
from tests import toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("toy")]


@pytest.mark.parametrize("name", METHODS)
def test_every_method_learns_the_toy_task(name):
    agent = Agent(toy.trained(name))
    if agent.policy.conditioner.per_task:
        # Standing still earns about -20.
        assert fmean(toy.mean_return(agent.for_task(task), goal) for task, goal in toy.GOALS.items()) > -6
    else:
        # Told nothing of the task, all that it can learn is to head back among the goals.
        assert agent.act([[3, 1], [-3, 1]])[:, 0] @ [-1, 1] > 24
    if adaptation_of(name, "finetune"):
        adapted = agent.adapt(episodes=toy.demonstrations(1.5, 5), settings={"lr": 0.03, "lr_weights": 0.003})
        assert toy.mean_return(adapted, 1.5) > toy.mean_return(toy.unadapted(agent), 1.5) + 3


@pytest.mark.parametrize("name", METHODS)
def test_every_method_repeats_and_spends_its_budget(name):
    first, second = (toy.train_method(name, steps=3) for _ in range(2))
    assert toy.same_tensors(first.state_dict(), second.state_dict())
    setup = toy.make_setup(name=name, steps=7)
    assert sum(phase.steps for phase in METHODS[name].phases(METHODS[name].build(setup), setup)) == 7


# The others differ from one of these only in their weights or adaptations.
@pytest.mark.parametrize("name", ["mt_orl", "soft_prompt", "hdt", "prompt_dt", "dpdt"])
def test_every_kind_of_method_takes_a_step_at_the_papers_size(name):
    params = checked(preset_values("paper"), 0)
    sizes = params.model.model_dump()
    setup = replace(
        toy.make_setup(name=name, **sizes),
        prompt_len=params.prompt_len,
        batch=BatchSettings(tasks=1, windows=1, accumulation=1),
    )
    policy = METHODS[name].build(setup)
    trainer = Trainer(policy, METHODS[name].phases(policy, setup)[-1], 0)
    before = [parameter.sum().item() for parameter in trainer.parameters]
    trainer.step()
    assert len(policy.backbone.blocks) == 12 and torch.isfinite(trainer.losses[0]).all()
    assert before != [parameter.sum().item() for parameter in trainer.parameters]


@pytest.mark.parametrize("name", METHODS)
def test_a_snapshot_at_the_last_step_acts_as_the_checkpoint(name):
    setup, snapshots = toy.make_setup(name=name, steps=4), []
    policy = fit(
        METHODS[name], setup, 0, Hardware(), on_step=lambda p, _: snapshots.append(ready_copy(p, setup, 0))
    ).policy
    describe_tasks(policy, setup, 0)
    early, last, final = (
        toy.unadapted(Agent(each)).act([[1, 1], [-2, 1]]) for each in (snapshots[0], snapshots[-1], policy)
    )
    assert np.array_equal(last, final) and not np.array_equal(early, final)


@pytest.mark.parametrize("name", METHODS)
def test_a_snapshot_is_scored_as_the_method_acts_with_no_adaptation(name):
    policy, unadapted = toy.trained(name), adaptation_of(name, "none")
    for task in ("new", *policy.tasks):
        expected = unadapted.run(policy, None, occasion_of(policy, task, 3, unadapted.settings())).conditioning()
        assert toy.same_tensors(zero_shot(policy, task, 3).conditioning.tensors(), expected.tensors())
