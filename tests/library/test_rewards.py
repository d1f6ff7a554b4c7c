"""Learning from data of any quality, on the toy tasks."""

from dataclasses import replace
from functools import cache
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import dpdt
from dpdt.api.agent import Agent
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.evaluation.measures import Case
from dpdt.evaluation.off_policy_evaluation import estimate_returns
from dpdt.methods.fitting import PhaseRunner
from dpdt.offline_rl.data_selection import GOOD_ENOUGH
from dpdt.offline_rl.ranking import advantages, rank, worth_cloning
from dpdt.offline_rl.relabel import Views
from dpdt.offline_rl.transitions import Steps
from dpdt.policy.hardware import Hardware
from dpdt.policy.world_models import LearnedReward
from tests import toy
from tests.second_device import GPU, on_a_gpu

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("rewards")]
TINY = {"reward_steps": 2, "dynamics_steps": 2, "coach_steps": 1}


def best_episodes(data, tolerance):
    return worth_cloning(data, rank(data, tolerance))


def expert(goal, count=20, seed=0):
    return toy.demonstrations(goal, count, seed)


def medium(goal, count=20, seed=2):
    """It heads the right way, far too slowly."""
    return toy.demonstrations(goal, count, seed, lambda place, _: goal - place)


def random(goal, count=20, seed=3):
    return toy.demonstrations(goal, count, seed, lambda _, noise: noise.uniform(-toy.LIMIT, toy.LIMIT, 1))


def contrary(goal, count=20, seed=4):
    """Good episodes of the opposite task, with this one's rewards."""
    return toy.demonstrations(goal, count, seed, lambda place, _: 10 * (-goal - place))


def mixed(goal):
    return [*expert(goal, 7), *contrary(goal, 7), *random(goal, 6)]


@cache
def learned(quality, **settings):
    return toy.train_with_rewards(quality, **settings)


def own_return(policy):
    return fmean(toy.mean_return(Agent(policy).for_task(task), goal) for task, goal in toy.GOALS.items())


def test_mixed_data_teaches_as_much_as_its_best_part():
    policy, found = learned(mixed)
    assert own_return(policy) > -6 and not policy.planner
    assert "well below their task's best return, and are not cloned" in found.notices[-1]


def test_equally_good_episodes_are_all_kept():
    steady = [dpdt.Episode(np.zeros((50, 1)), np.zeros(50), np.linspace(-1, 0, 50) + n / 1000) for n in range(20)]
    assert len(best_episodes(Trajectories.of(steady), 0.2)) == 20
    poor = replace(steady[0], rewards=steady[0].rewards - 1)
    assert len(best_episodes(Trajectories.of([poor, *steady]), 0.2)) == 20


def test_a_hard_start_is_not_taken_for_a_poor_episode():
    starts = [episode.observations[0, 0] for episode in best_episodes(Trajectories.of(expert(2.0)), 0.2)]
    assert min(starts) < -2 and len(starts) > 14
    slow = Trajectories.of(medium(2.0))
    assert np.ptp(advantages(slow)) < np.ptp(slow.returns) / 2


def test_a_planner_that_falls_short_of_the_data_is_not_followed():
    found = toy.study(lambda goal: expert(goal, 9), coach_steps=1)
    assert "fell short of the data" in found.notices[-1] and found.cloned is found.recorded


def test_a_task_with_no_good_episode_takes_another_tasks():
    found = toy.study(lambda goal: [*contrary(goal, 14), *random(goal, 4)], imagine=False)
    assert "tasks learn from better episodes of other tasks" in found.notices[-1]
    for lesson, goal in ((found.cloned[0], -2), (found.cloned[-1], 2)):
        true_rewards = -abs(lesson.steps(np.arange(len(lesson.actions)))["next_observations"][:, 0] - goal)
        assert true_rewards.mean() > max(episode.rewards.mean() for episode in contrary(goal)) + 1
        assert abs(lesson.data.rewards - true_rewards).mean() < 0.25


def test_a_reward_model_that_pays_for_speed_either_way_is_not_believed():
    def running(way):
        played = toy.demonstrations(0, 20, control=lambda *_: [20.0 * way])
        return TaskWindows(Trajectories.of([replace(e, rewards=way * e.actions[:, 0]) for e in played]))

    tasks = [running(1), running(-1)]
    model, steps = LearnedReward(2, 1, 2), Steps(tasks)
    model.units.fit(tasks, Declared([-toy.LIMIT], [toy.LIMIT]), steps.all["changes"])
    model.moments.copy_(torch.tensor([0, 1, 99]))
    model.features = lambda states, actions, changes: actions
    model.forward = lambda states, actions, changes, codes: 60 * actions[..., 0].abs()
    views = Views(model, steps)
    assert not views.better_than_own(0, tasks[0].data, 0.2)
    assert views.rewards[0, views.owners == 1].mean() < tasks[0].data.rewards.mean()


def test_tasks_that_start_apart_neither_share_nor_imagine():
    def in_own_world(goal):
        episodes, objects = [*contrary(goal, 14), *random(goal, 4)], np.eye(5)[[int(goal)] * toy.STEPS]
        return [replace(e, observations=np.hstack([e.observations, objects]), final_observation=None) for e in episodes]

    found = toy.study(in_own_world)
    assert not any("other tasks" in notice for notice in found.notices)
    few = toy.study(lambda goal: in_own_world(goal)[:9])
    assert "the tasks start in unlike states" in few.notices[-1] and few.cloned is few.recorded


def test_tasks_with_the_same_rewards_keep_their_own_episodes():
    def with_gain(goal):
        """The goal is always 0, and a task's controller is better or worse."""
        return toy.demonstrations(0, 12, control=lambda place, _: -(4 + 1.5 * goal) * place)

    found = toy.study(with_gain)
    assert not found.learned_from_models and not found.helpers
    assert all(len(task.data) for task in found.cloned) and found.cloned is found.recorded


def test_medium_data_is_beaten():
    policy, found = learned(medium)
    assert "no episode is good, so it clones a policy that was improved" in found.notices[-1]
    of_the_data = fmean(episode.rewards.sum() for goal in toy.GOALS.values() for episode in medium(goal))
    assert own_return(policy) > of_the_data / 2

    adapted = Agent(policy).adapt(episodes=medium(1.5, 5))
    assert toy.mean_return(adapted, 1.5, seeds=[2000, 2001, 2002]) > -6 and found.learned_from_models
    assert "its actions are not cloned" in adapted.policy.origin.adaptation.notice


def test_with_no_simulator_nothing_is_imagined_unasked():
    found = toy.study(lambda goal: expert(goal, 3), has_simulator=False, reward_steps=2)
    assert found.cloned is found.recorded and found.helpers.keys() == {"reward_model"}


def estimates(policy, count, steps=200):
    cases = [Case(task, policy, policy.conditioning([n]), policy.target_return) for n, task in enumerate(toy.GOALS)]
    tasks = [Trajectories.of(mixed(goal)[:count]) for goal in toy.GOALS.values()]
    return estimate_returns(cases, tasks, steps, PhaseRunner(0))


def test_an_estimate_holds_the_true_return_or_is_not_given():
    policy = learned(mixed)[0]
    found = estimates(policy, 20)
    true = fmean(toy.mean_return(Agent(policy).for_task(task), goal, range(30)) for task, goal in toy.GOALS.items())
    error = fmean(each["model_error"] for each in found)
    assert np.mean([each["members"] for each in found]) == pytest.approx(true, abs=error) and error < 3
    assert "fewer than 10 episodes" in estimates(policy, 5)
    assert "drift" in estimates(policy, 20, steps=1)


@pytest.mark.parametrize("evidence", [medium, random, contrary])
def test_poor_episodes_are_enough_to_find_a_new_task(evidence, tmp_path):
    Agent(learned(mixed)[0]).save(tmp_path / "saved")
    agent = dpdt.load(tmp_path / "saved", precision="fp32")
    adapted = agent.adapt(episodes=evidence(1.5, 5))
    cloned = agent.adapt(episodes=evidence(1.5, 5), settings={"use_rewards": False})
    assert adapted.policy.origin.adaptation.blend.keys() == {"goal-3", "goal-4"}
    assert toy.mean_return(adapted, 1.5) > max(-7.5, toy.mean_return(cloned, 1.5) + 1)


def test_finetune_never_ends_below_where_it_began():
    first = Agent(learned(mixed)[0]).adapt(episodes=expert(1.5, 5, seed=1))
    after_poor = first.adapt(episodes=random(1.5, 5))
    assert after_poor.policy.conditioning().prefix.equal(first.policy.conditioning().prefix)
    too_fast = first.adapt(episodes=expert(1.5, 5, seed=1), settings={"lr": 30, "steps": 3})
    assert "worse than its start" in too_fast.policy.origin.adaptation.notice
    assert toy.mean_return(too_fast, 1.5) > -7.5


def test_rewards_like_no_training_tasks_leave_cloning_the_best_episodes():
    strange = [replace(e, rewards=e.rewards + 5 * np.sin(9 * e.actions[:, 0])) for e in expert(1.5, 5, seed=1)]
    adapted = Agent(learned(mixed)[0]).adapt(episodes=strange)
    assert "like no training task's" in adapted.policy.origin.adaptation.notice and toy.mean_return(adapted, 1.5) > -8


@pytest.mark.parametrize(
    ("rewards", "cause"),
    [(None, "there are no rewards"), (np.ones(12), "are constant")],
)
def test_rewards_that_say_nothing_give_plain_cloning_and_a_notice(rewards, cause, caplog):
    def spoilt(goal, count=4):
        return [replace(episode, rewards=rewards) for episode in expert(goal, count)]

    found = toy.study(spoilt)
    assert [len(lesson.data) for lesson in found.cloned] == [4] * 5 and not found.helpers and cause in found.notices[0]
    agent, few = Agent(learned(mixed)[0]), {"steps": 2}
    noticed, plain = (agent.adapt(episodes=spoilt(1.5), settings=few | {"use_rewards": use}) for use in (True, False))
    assert cause in caplog.text and noticed.policy.conditioning().prefix.equal(plain.policy.conditioning().prefix)


def test_a_reward_that_is_not_a_number_is_refused():
    with pytest.raises(DpdtError, match="rewards holds NaN or infinity at step 3"):
        replace(expert(0, 1)[0], rewards=np.where(np.arange(12) == 3, np.nan, 1))


def test_dynamics_that_cannot_be_learned_are_not_trusted():
    def erratic(goal):
        noise, episodes = np.random.default_rng(0), medium(goal, 9)
        states = [np.column_stack([e.observations, noise.normal(size=(len(e), 3))]) for e in episodes]
        return [replace(e, observations=own, final_observation=None) for e, own in zip(episodes, states, strict=True)]

    found = toy.study(erratic)
    assert "few episodes a task, but the learned dynamics drift" in found.notices[-1] and "planner" not in found.helpers


def test_it_runs_on_a_second_device():
    with on_a_gpu():
        policy, _ = toy.train_with_rewards(contrary, steps=1, hardware=Hardware(str(GPU)), imagine=True, **TINY)
        policy.reward_model.spread.fill_(100)  # so that it counts as exact
        adapted = Agent(policy).adapt(episodes=random(1.5, 2)).policy
        assert adapted.origin.adaptation.blend
        assert "drift" in estimates(policy, 20, steps=1)
        policy.reward_model.spread.fill_(1)
        assert (
            toy.study(contrary, Hardware(str(GPU)), policy, imagine=False).helpers["reward_model"]
            is policy.reward_model
        )


def test_the_peaks_of_a_stride_do_not_make_an_expert_look_poor():
    speeds = 6 + 2.5 * np.random.default_rng(0).normal(size=(20, 20))
    views = SimpleNamespace(rewards=np.vstack([speeds, -speeds])[None])
    lessons = [Trajectories.of(Episode(each, each, scale * each) for each in speeds) for scale in (1, 0.4)]
    assert Views.goodness(views, lessons[:1]) > GOOD_ENOUGH > Views.goodness(views, lessons[1:])
