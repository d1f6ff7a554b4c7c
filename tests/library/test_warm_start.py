from dataclasses import replace

import numpy as np
import pytest

from dpdt import Agent, DpdtError
from dpdt.data.episodes import Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.methods import METHODS
from dpdt.methods.fitting import describe_tasks, fit
from tests import toy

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
