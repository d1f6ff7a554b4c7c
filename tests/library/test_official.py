"""Meta-World's own protocols, played by a policy whose prompts are scripts."""

import pytest
from metaworld.policies import ENV_POLICY_MAP

from dpdt.adaptation import chain
from dpdt.evaluation import measures
from dpdt.evaluation.rows import read_rows
from dpdt.experiment import official
from dpdt.files import read_json
from dpdt.policy.actor import Actor
from tests import toy
from tests.projects import smoke_project

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def scripted(monkeypatch):
    """The policy, and each episode's (prompt, first state). Only the prompt of task 3 follows the script."""
    policy, episodes = toy.trained("dpdt", steps=10), []
    prompts = policy.conditioning(range(len(policy.tasks))).prefix

    def use(task):
        class Scripted:
            def __init__(self, policy, conditioning, *_, **__):
                self.prompt = int((prompts - conditioning.prefix).abs().sum((1, 2)).argmin())
                self.policy, self.is_new = policy, True

            of = classmethod(Actor.of.__func__)

            def switch(self, _):
                """It keeps to its script."""

            def restart(self, rows):
                self.is_new |= len(rows) > 0

            def act(self, states, rewards=None):
                if self.is_new:
                    episodes.append((self.prompt, states[0].copy()))
                self.is_new = False
                return ENV_POLICY_MAP[task]().get_action(states[0].copy()).clip(-1, 1)[None] * (self.prompt == 3)

        for module in (official, chain, measures):
            monkeypatch.setattr(module, "Actor", Scripted)
        monkeypatch.setattr(chain, "learn_route", lambda _, start, *__: start)
        monkeypatch.setattr(chain.Search, "next_round", lambda *_: [0, 3, 4])
        return replace_tasks(policy, task), episodes

    return use


def replace_tasks(policy, task):
    policy = policy.fork()
    policy.tasks, policy.adapted = ("a", "b", "c", task, "e"), None
    return policy


def test_mt_plays_each_of_the_benchmarks_goals_once_with_the_tasks_own_prompt(scripted):
    policy, episodes = scripted("reach-v3")
    assert official.multi_task_success(policy, "reach-v3", 50, 100, 0) == 1
    assert len(episodes) == len({tuple(state[36:]) for _, state in episodes}) == 50
    assert official.multi_task_success(policy, "reach-v3", 2, 5, 0) == 0


def test_ml_holds_a_hidden_goal_through_its_tries_and_three_scored_episodes(scripted):
    policy, episodes = scripted("window-open-v3")
    assert official.meta_learning_success(policy, "window-open-v3", 1, 110, 0) == 1
    assert not any(state[36:].any() for _, state in episodes)
    assert len({tuple(state[4:7].round(4)) for _, state in episodes}) == 1
    assert len({prompt for prompt, _ in episodes[:3]}) == 3 and [prompt for prompt, _ in episodes[-3:]] == [3] * 3


def test_a_run_can_report_the_official_protocol_alone(tmp_path):
    values = {"suite": "ml10", "tuning_tasks": ["reach-v3"], "data.episodes": 1, "train.use_rewards": False}
    alone = {"evaluate.official_goals": 1, "adaptations": [], "evaluate.own_prompt": False}
    project = smoke_project(tmp_path, values | alone)
    project.repro()
    (row,) = read_rows(project / "results/episodes.csv")
    assert (row["adaptation"], row["task"], row["return"], row["success"]) == ("official-ml", "reach-v3", None, 0)
    assert read_json(project / "results/metrics.json") == {"dpdt": {"unseen": {"official-ml": {"success": 0}}}}
    report = (project / "results/report.html").read_text()
    assert "rewards of 10 own rollouts at the same goal" in report and "it never succeeds" in report
    assert "A return is" not in report and "no simulator" not in report
