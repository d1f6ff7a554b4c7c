"""`agent.improve`, and the sequential test of a candidate."""

from dataclasses import replace

import numpy as np
import pytest

import dpdt
from dpdt.api.training import checked, open_split, train_policy
from dpdt.data.episodes import Trajectories
from dpdt.data.reading import Store
from dpdt.data.windows import TaskWindows
from dpdt.deploy.trial import BETTER, WORSE, Outcome, standing
from dpdt.methods.fitting import PhaseRunner
from dpdt.offline_rl.improvement import ImproveSettings, improve
from dpdt.offline_rl.outcomes import Attempts
from tests import puck, toy

pytestmark = pytest.mark.xdist_group("improve")
BRIEF = {"steps": 200}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder, sizes = tmp_path_factory.mktemp("puck"), {"model.width": 32, "model.chunk": 1, "model.head": "denoising"}
    steps = {
        "train.teacher_steps": 100,
        "train.student_steps": 100,
        "batch.state_noise": 0,
        "model.state_change": False,
        "train.learner": "chunks",
    }
    dpdt.write_store(folder / "data", {"puck": puck.demonstrations()})
    params = checked(sizes | steps, 0)
    return dpdt.Agent(train_policy(params, open_split(params, Store(folder / "data"), folder), folder).policy)


@pytest.fixture(scope="module")
def own(agent):
    return puck.rollouts(agent, range(400))


@pytest.fixture(scope="module")
def improved(agent, own):
    before = toy.snapshot(agent.policy)
    better = agent.improve(own, settings=BRIEF)
    assert toy.same_tensors(before, toy.snapshot(agent.policy))
    return better


@pytest.mark.slow
def test_outcomes_alone_remove_a_third_of_the_failures(own, improved):
    failures = 1 - np.mean([episode.success for episode in own])
    assert failures > 0.3 and 1 - puck.success(improved) < 2 / 3 * failures


@pytest.mark.slow
def test_so_do_the_steps_with_the_highest_advantage(agent, own, improved):
    better = agent.improve(own, settings=BRIEF | {"from_failures": True})
    assert not toy.same_tensors(toy.snapshot(better.policy), toy.snapshot(improved.policy))
    assert 1 - puck.success(better) < 2 / 3 * (1 - np.mean([episode.success for episode in own]))


@pytest.mark.slow
def test_rollouts_are_not_blurred_by_the_noise_that_the_policy_was_trained_with(agent, own, improved):
    noisy = agent.policy.fork()
    noisy.origin = replace(noisy.origin, params={"batch": {"state_noise": 0.5, "input_noise": 0.5}})
    better = dpdt.Agent(noisy).improve(own, settings=BRIEF)
    assert toy.same_tensors(toy.snapshot(better.policy), toy.snapshot(improved.policy))


@pytest.mark.slow
def test_a_few_corrections_are_enough_and_those_of_unknown_actions_are_not_cloned(agent):
    corrected = puck.rollouts(agent, range(8), takes_over=lambda state: abs(state[1]) > 0.15 and state[0] > -0.7)
    assert puck.success(agent.improve(corrected, settings=BRIEF)) > 0.8
    helped = [each for each in corrected if each.extras["intervention"].any()]
    untold = [
        replace(e, success=False, extras={**e.extras, "action_unknown": e.extras["intervention"]}) for e in helped
    ]
    with pytest.raises(dpdt.DpdtError, match="no episode succeeded or was corrected"):
        agent.improve(untold)


@pytest.mark.slow
def test_tasks_with_no_rollouts_stay_as_they_are():
    policy, data = toy.trained("dpdt"), toy.make_setup().data
    shown = [replace(each, success=True) for each in toy.demonstrations(-0.5, 6)]

    def returns(others):
        tuned = dpdt.Agent(
            improve(policy, {0: shown}, ImproveSettings(steps=100, lr=0.002), 0, PhaseRunner(0), others).policy
        )
        return toy.mean_return(tuned.for_task("goal-0"), -0.5), toy.mean_return(tuned.for_task("goal-4"), 2)

    (learned, kept), (_, forgotten) = returns(dict(enumerate(data))), returns(None)
    assert learned > toy.mean_return(dpdt.Agent(policy).for_task("goal-0"), -0.5) + 5
    assert kept > toy.mean_return(dpdt.Agent(policy).for_task("goal-4"), 2) - 1.5 > forgotten
    with pytest.raises(dpdt.DpdtError, match="such as for_task"):
        dpdt.Agent(policy).improve(shown)


def test_a_takeover_is_a_failure_of_the_policy_whatever_comes_of_the_episode():
    def episode(drove, success):
        return dpdt.Episode(np.ones(len(drove)), np.ones(len(drove)), extras={"intervention": drove}, success=success)

    data = Trajectories.of([episode([0, 0, 1, 0], True), episode([1, 0], False), episode([0, 0], None)])
    attempts = Attempts.of([TaskWindows(data).data])
    assert attempts.last.tolist() == [1, 1, 3, 3, 5, 5, 7, 7] and attempts.tally() == (1, 2)
    assert np.flatnonzero(attempts.counts).tolist() == [0, 1, 3, 5]


def verdicts(live, candidate, trials, drift=0.0, episodes=600, refused=0.0):
    """`refused` is the share of the candidate's failures that end with no outcome."""
    random, found = np.random.default_rng(0), []
    for _ in range(trials):
        drawn = random.random(episodes) < 0.3
        won = random.random(episodes) < np.where(drawn, candidate, live) + drift * np.linspace(-1, 1, episodes)
        told = np.where(drawn & ~won & (random.random(episodes) < refused), None, won) if refused else won
        found.append(standing(Outcome(*pair, 0.3) for pair in zip(drawn.tolist(), told.tolist(), strict=True)).verdict)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "drift", "refused"), [(0.5, 0.4, 0), (0.9, 0, 0), (0.5, 0, 0.5)])
def test_an_equal_candidate_is_seldom_called_better_even_as_the_robot_changes(rate, drift, refused):
    assert verdicts(rate, rate, 100, drift, 300, refused).count(BETTER) <= 5


def test_a_clear_gap_is_found_either_way():
    assert verdicts(0.5, 0.8, 5) == [BETTER] * 5 and verdicts(0.8, 0.5, 5) == [WORSE] * 5
