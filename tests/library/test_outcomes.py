"""Logs with failures in them: what is cloned, and whether the report says what the robot gets."""

import re
from dataclasses import replace

import numpy as np
import pytest

import dpdt
from dpdt.data.episodes import Trajectories
from dpdt.offline_rl.ranking import in_words, rank, worth_cloning
from tests import dock, post, toy

# Only the time differs from the defaults. tools/outcomes.py measures those.
BRIEF = {"train.minutes": 0.1}


def kept(episodes):
    return rank(Trajectories.of(episodes), 0.2).kept


def outcomes(rewards):
    return np.array([episode.success for episode in post.log(rewards)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("robot", "rewards"), [("Post", "sparse"), ("Dock", "cost"), ("Post", "closeness"), ("Dock", "labels")]
)
def test_the_deployed_policy_succeeds_as_often_as_its_report_says(robot, rewards, capsys):
    log = post.log(rewards, robot=robot, driver={"Post": post.driven, "Dock": dock.driven}[robot])
    agent = dpdt.train(log, settings=BRIEF | {"suites.custom.env_id": f"{robot}-{rewards}-v0"})
    deployed = post.deployed_success(agent, rewards, 50, robot=robot)
    reported = re.search(r"Success is (\d+)%", capsys.readouterr().err)
    assert deployed >= 0.9 and abs(int(reported[1]) / 100 - deployed) <= 0.05
    if rewards == "sparse":
        assert post.deployed_success(agent, rewards, 50, passes_rewards=True) == deployed


@pytest.mark.parametrize("rewards", post.REWARDS)
def test_the_successes_are_cloned_whatever_the_rewards(rewards):
    assert 0.55 < outcomes(rewards).mean() <= 0.6
    np.testing.assert_array_equal(kept(post.log(rewards)), outcomes(rewards))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rewards", post.REWARDS)
@pytest.mark.slow
def test_with_no_outcomes_no_success_is_dropped(rewards, seed):
    succeeded = [episode.success for episode in post.log(rewards, seed=seed)]
    assert kept(post.log(rewards, seed=seed, labelled=False))[succeeded].all()


@pytest.mark.parametrize("rewards", ["cost", "distance", "closeness"])
def test_where_the_outcome_is_unknown_and_matters_it_says_so_and_drops_nothing(rewards):
    data = Trajectories.of(post.log(rewards, labelled=False))
    ranking = rank(data, 0.2)
    assert ranking.kept.all() and ranking.outcomes_unknown
    assert "nothing says whether in success or in failure" in in_words([data], [ranking])[0]


@pytest.mark.parametrize(("usual", "arrival", "crash"), [(0, 1, 0), (-1, 0, -1), (-1, 100, -100), (1, 50, 0)])
def test_a_reward_that_marks_the_arrival_stands_for_the_outcome(usual, arrival, crash):
    def marked(episode):
        last = arrival if episode.success else crash if episode.terminated else usual
        return replace(episode, rewards=[usual] * (len(episode) - 1) + [last], success=None)

    np.testing.assert_array_equal(kept(map(marked, post.log("cost"))), outcomes("cost"))


def test_a_robot_that_falls_early_and_runs_badly_is_not_cloned():
    noise = np.random.default_rng(0)

    def run(steps, speed):
        return dpdt.Episode(np.zeros(steps), np.zeros(steps), noise.normal(speed, 0.5, steps), terminated=steps < 100)

    assert (
        kept([run(100, 4)] * 5 + [run(100, 2)] * 5 + [run(n, 0.5) for n in range(10, 15)]).tolist()
        == [1] * 5 + [0] * 10
    )


def test_an_episode_that_was_cut_short_is_not_judged_by_its_length():
    good, poor = (np.linspace(level, level + 0.1, 50) for level in (-0.2, -1))
    episodes = [dpdt.Episode(0 * r, r, r) for r in (good, good, good[::5], poor, poor[::10])]
    assert kept(episodes).tolist() == [1, 1, 1, 0, 0]


def test_returns_choose_among_many_successes_and_never_among_few():
    shown = [
        replace(e, success=True) for e in (*toy.demonstrations(1, 8), *toy.demonstrations(1, 4, 2, lambda *_: [0]))
    ]
    assert kept(shown)[:8].sum() >= 5 and kept(shown)[8:].sum() < 3
    assert kept(shown[-5:]).all()


def test_unlabelled_episodes_are_cloned_only_while_successes_are_too_few():
    episodes = post.log("labels", 20)
    partly = episodes[:10] + [replace(episode, success=None) for episode in episodes[10:]]
    assert not kept(partly)[10:].any() and kept(partly[6:])[4:].all()


def test_a_persons_correction_is_cloned_though_the_episode_failed():
    good, failed = post.log("labels", 2)
    drove = np.isin(np.arange(len(failed)), [2, 3])
    data = Trajectories.of(
        [replace(e, extras={"intervention": d}) for e, d in ((good, np.ones(len(good))), (failed, drove))]
    )
    whole, correction = worth_cloning(data, rank(data, 0.2))
    assert len(whole) == len(good) and np.array_equal(correction.actions, failed.actions[2:4])


@pytest.mark.slow
def test_finetune_clones_only_the_successes():
    agent, good = dpdt.Agent(toy.trained("dpdt")), toy.demonstrations(1.5, 3, seed=1)
    bad = [replace(e, rewards=e.rewards + 9, success=False) for e in toy.demonstrations(-2, 3)]
    good = [replace(episode, success=True) for episode in good]
    mixed, clean = (agent.adapt(episodes=each, settings={"steps": 2}).policy for each in (bad + good, good))
    assert mixed.conditioning().prefix.equal(clean.conditioning().prefix)


def test_a_goal_that_is_held_for_most_of_the_steps_keeps_the_slow_successes_too():
    arrivals = [2, 3, 3, 4, 5, 9, 12, 15, 30]
    data = Trajectories.of(dpdt.Episode(np.arange(30), np.zeros(30), -1.0 * (np.arange(30) < at)) for at in arrivals)
    assert rank(data, 0.2).kept.tolist() == [True] * 8 + [False]
