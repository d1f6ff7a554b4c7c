from dataclasses import replace

import numpy as np
import pytest

import dpdt
from dpdt import Agent, DpdtError
from dpdt.config.presets import preset_values
from dpdt.data.episodes import Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.methods import METHODS
from dpdt.methods.fitting import describe_tasks, fit
from tests import post, toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("toy")]
# In another order, with one task gone and one new.
GOALS = {"new": 1.3, "goal-4": 2.0, "goal-0": -2.0, "goal-3": 1.0}


def warm(name, steps, start=None, **model):
    data = [TaskWindows(Trajectories.of(toy.demonstrations(goal, 8, seed=1))) for goal in GOALS.values()]
    setup = toy.make_setup(name=name, steps=steps, **model)
    setup = replace(setup, tasks=list(GOALS), data=data, start=start or toy.trained(name))
    policy = fit(METHODS[name], setup, 0, toy.CPU).policy
    describe_tasks(policy, setup, 0)
    return policy


def test_tasks_keep_their_prompts_by_name_and_a_new_one_takes_the_nearest(monkeypatch):
    monkeypatch.setitem(METHODS, "dpdt", replace(METHODS["dpdt"], phases=lambda *_: []))
    start, policy = toy.trained("dpdt"), warm("dpdt", 1)
    assert policy.conditioning(range(4)).prefix.equal(start.conditioning([3, 4, 0, 3]).prefix)
    assert policy.scaling.observation_mean.equal(start.scaling.observation_mean)
    assert toy.same_tensors(policy.head.state_dict(), start.head.state_dict())


def test_a_few_steps_learn_the_new_task_and_keep_the_old():
    before, after = Agent(toy.trained("dpdt")), Agent(warm("dpdt", 30))
    assert toy.mean_return(after.for_task("new"), 1.3) > toy.mean_return(before.for_task("goal-3"), 1.3) + 1
    assert toy.mean_return(after.for_task("goal-0"), -2) > toy.mean_return(before.for_task("goal-0"), -2) - 1


@pytest.mark.parametrize("name", METHODS)
def test_every_method_begins_where_it_ended(name):
    start = toy.train_method(name, steps=1)
    policy = warm(name, 1, start)
    assert policy.scaling.observation_gain.equal(start.scaling.observation_gain)
    np.testing.assert_allclose(policy.embed["state"][0].weight, start.embed["state"][0].weight, atol=0.02)


def test_another_size_is_refused():
    with pytest.raises(DpdtError, match="has context 1, where this run has 2"):
        warm("dpdt", 1, context=2)


def small(episodes, **settings):
    return dpdt.train(episodes, settings=preset_values("smoke") | settings)


def test_the_bounds_follow_the_new_data(tmp_path):
    episodes = post.log("labels")
    small(episodes).save(tmp_path / "start")
    wider = [replace(episode, actions=3 * episode.actions) for episode in post.log("labels", 20, seed=1)]
    agent = small(episodes + wider, **{"train.start": str(tmp_path / "start")})
    assert "trains from nothing" not in agent.report and agent.policy.scaling.action_high.min() > 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model.context": 3}, "has context 2"),
        ({"data.held_out": 0.5}, "episodes that this run holds out"),
        ({"suites.custom.ignored_dims": [0]}, "other ignored_dims"),
        ({"methods": ["soft_prompt"]}, "is a checkpoint of dpdt"),
    ],
)
def test_an_unfit_start_leads_to_a_cold_run_and_a_notice(change, cause, tmp_path):
    episodes = post.log("labels", 30)
    small(episodes).save(tmp_path / "start")
    agent, cold = (small(episodes, **change, **{"train.start": start}) for start in (str(tmp_path / "start"), None))
    assert cause in agent.report and toy.same_tensors(agent.policy.state_dict(), cold.policy.state_dict())
