import json
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import dpdt
from dpdt.adaptation import ADAPTATIONS
from dpdt.api.agent import Agent
from dpdt.api.comparison import adapt_and_compare
from dpdt.errors import DpdtError
from tests import arm, toy


@pytest.fixture
def agent():
    return Agent(toy.trained("dpdt"))


def test_every_public_name_loads():
    assert all(getattr(dpdt, name).__name__ == name for name in dpdt.__all__)


@pytest.mark.slow
def test_acting_imports_no_pipeline_store_or_simulator_and_the_package_not_even_torch():
    program = (
        "import sys, dpdt; assert 'torch' not in sys.modules;"
        f"dpdt.load({str(toy.ROOT / 'tests/fixtures/checkpoint_v1')!r}).for_instruction('goal 1').act([0, 1]);"
        "assert not {'dvc', 'prefect', 'mujoco', 'zarr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_batch_acts_as_its_environments_would_alone_also_after_a_partial_reset():
    agent = Agent(toy.trained("dpdt", steps=10, context=3, past_actions=True)).for_task("goal-1")
    states = np.random.default_rng(0).normal(size=(7, 2, 2))
    together = []
    for step, batch in enumerate(states):
        if step == 4:
            agent.reset([1])
        together.append(agent.act(batch, [-0.1, -0.2]))
    for row, steps, reward in ((0, slice(7), -0.1), (1, slice(4), -0.2), (1, slice(4, 7), -0.2)):
        agent.reset()
        alone = [agent.act(state, reward) for state in states[steps, row]]
        np.testing.assert_allclose(np.array(together)[steps, row], alone, atol=1e-4)


@pytest.mark.slow
def test_acting_needs_no_reward(agent):
    own, env = agent.for_task("goal-4"), toy.Point(2.0)
    state = env.reset(seed=0)[0]
    for _ in range(toy.STEPS):
        state = env.step(own.act(state))[0]
    assert abs(state[0] - 2) < 0.4


@pytest.mark.parametrize("kind", ["episodes", "states", "env"])
@pytest.mark.slow
def test_each_kind_of_evidence_helps(agent, kind):
    episodes = toy.demonstrations(1.8, 5, seed=1)
    evidence = {
        "episodes": episodes,
        "states": [episode.observations for episode in episodes],
        "env": gymnasium.make("ToyPoint-v0", goal=1.8),
    }
    assert toy.mean_return(agent.adapt(**{kind: evidence[kind]}), 1.8) > toy.mean_return(toy.unadapted(agent), 1.8) + 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.act([1, 2, 3]), "rows of 2 state values"),
        (lambda agent: agent.act([np.nan, 1]), "NaN"),
        (lambda agent: (agent.act([0, 1]), agent.act([[0, 1], [0, 1]])), "call reset"),
        (lambda agent: agent.act([[0, 1], [0, 1]], 0.5), "1 rewards for 2 states"),
        (lambda agent: agent.act({"place": 0, "one": [1, 1]}), "must be a number, or one for each"),
        (lambda agent: agent.reset([0], seed=0), "a seed goes with a reset of every"),
        (lambda agent: agent.adapt(), "exactly one"),
        (lambda agent: agent.adapt(episodes=[]), "needs episodes with actions"),
        (lambda agent: agent.adapt(states=[np.zeros((4, 2))], how="finetune"), "needs episodes with actions"),
        (lambda agent: agent.adapt(states=[np.zeros((4, 2))], how="explore"), "needs an environment"),
        (lambda agent: agent.adapt(states=[np.zeros((4, 2))], how="mach"), "did you mean 'match'"),
        (lambda agent: agent.adapt(states=[np.zeros((4, 2))], settings={"neighbors": 2}), "'neighbours'"),
        (lambda agent: agent.act(toy.Point().reset(seed=0)), "pass the state alone"),
        (lambda agent: agent.act({"obs": [0, 1]}), "under the key 'state'"),
        (lambda agent: agent.act([[0, 1], [0]]), "must be numbers"),
        (lambda agent: (agent.act([[0, 1]] * 2), agent.reset([2])), "2 episodes are running"),
        (lambda agent: (agent.act([[0, 1]] * 2), agent.reset([True])), "one true or false for each"),
        (lambda agent: agent.adapt(episodes=[{"observations": []}]), "holds a dict"),
        (lambda agent: agent.adapt(env="NoSuchThing-v0"), "cannot make 'NoSuchThing-v0'"),
        (lambda agent: agent.adapt(env=toy.Point), "env is a type"),
        (lambda agent: agent.adapt(episodes=toy.demonstrations(1, 1), settings={"lr": 1e25, "steps": 1}), "not finite"),
        (lambda agent: agent.adapt(states=[np.eye(2)], how="align", settings={"lr": 1e25, "steps": 1}), "not finite"),
        (lambda agent: agent.for_task("goal-9"), "no task 'goal-9'"),
    ],
)
def test_misuse_is_named(agent, call, message):
    with pytest.raises(DpdtError, match=message):
        call(agent.for_task("goal-1"))


def test_a_mask_resets_the_rows_that_it_marks():
    states = np.random.default_rng(0).normal(size=(3, 4, 2))

    def after(rows):
        agent = Agent(toy.trained("dpdt", steps=10, context=3)).for_task("goal-1")
        agent.act(states[0]), agent.act(states[1]), agent.reset(rows)
        return agent.act(states[2])

    assert np.array_equal(after([False, False, True, False]), after([2]))
    assert not np.array_equal(after([2]), after([0, 1]))


def test_a_huge_state_is_refused_and_leaves_the_history_as_it_was():
    harmed, spared = (Agent(toy.trained("dpdt", steps=10, context=3)).for_task("goal-1") for _ in range(2))
    harmed.act([1, 1]), spared.act([1, 1])
    with pytest.raises(DpdtError, match=r"largest value is 1e\+25"):
        harmed.act([1e25, 1], -1)
    assert np.array_equal(harmed.act([2, 1], -0.5), spared.act([2, 1], -0.5))


@pytest.mark.slow
def test_evidence_may_be_one_episode_a_generator_or_an_id(agent):
    (episode,), few = toy.demonstrations(1.5, 1), {"steps": 2}
    listed, alone, generated = (
        agent.adapt(episodes=given, settings=few).act([0, 1]) for given in ([episode], episode, iter([episode]))
    )
    assert listed == alone == generated
    by_id, made = (agent.adapt(env=env).act([1, 1]) for env in ("ToyPoint-v0", gymnasium.make("ToyPoint-v0")))
    assert by_id == made


def test_an_adaptation_of_any_kind_that_breaks_the_policy_is_refused(agent, monkeypatch):
    def broken(policy, _, occasion):
        return policy.fork(policy.conditioning().map(lambda value: value * np.nan))

    monkeypatch.setitem(ADAPTATIONS, "broken", dpdt.Adaptation(broken, dpdt.States))
    with pytest.raises(DpdtError, match="broken gave a policy whose actions are not finite"):
        agent.adapt(states=[np.eye(2)], how="broken")


@pytest.mark.parametrize(("how", "saw"), [("explore", "returns of 10 own rollouts"), (None, "2 labelled episodes")])
@pytest.mark.slow
def test_given_data_and_an_environment_each_adaptation_takes_what_it_needs(agent, how, saw):
    env = gymnasium.make("ToyPoint-v0", goal=1.5)
    _, lines = adapt_and_compare(agent, toy.demonstrations(1.5, 2), env, how, 0, {})
    assert lines[0].endswith(f"saw {saw}") and lines[-1].startswith("Return over")


def test_adapting_starts_from_the_settings_that_the_run_was_scored_with(agent):
    policy, episodes = agent.policy.fork(), toy.demonstrations(1.5, 3)
    scored = {"finetune": {"steps": 3, "lr": 0.02, "episodes": 1}, "describe": {"temperature": 0.5}}
    policy.origin = replace(policy.origin, adapt_settings=scored | {"match": {"states": "rollouts"}})
    record = Agent(policy).adapt(episodes=episodes, settings={"steps": 2}).policy.origin.adaptation
    assert record.settings.items() >= {"steps": 2, "lr": 0.02}.items() and record.saw == "3 labelled episodes"
    assert Agent(policy).for_instruction("goal 1").policy.origin.adaptation.settings["temperature"] == 0.5
    assert "stored" in Agent(policy).adapt(states=[episodes[0].observations]).policy.origin.adaptation.saw


@pytest.mark.slow
def test_commands_ask_for_the_task_and_score_the_prompt_that_would_ship(agent, command, tmp_path, monkeypatch):
    suite = {"name": "toy", "env_id": "ToyPoint-v0", "env_args": {task: {"goal": g} for task, g in toy.GOALS.items()}}
    monkeypatch.setattr(agent.policy, "origin", replace(agent.policy.origin, suite=suite))
    agent.save(saved := tmp_path / "saved")
    assert "choose one with --prompt" in command("export", saved, tmp_path / "policy.onnx", status=1)
    unasked, own, shared = (
        json.loads(command("evaluate", saved, "--env", "goal-4", "--episodes", 2, "--json", *flags))["goal-4"]["return"]
        for flags in ([], ["--prompt", "goal-4"], ["--shared-prompt"])
    )
    assert unasked == own > shared + 5


def test_commands_load_the_plugins_of_the_project_that_they_run_in(agent, command, tmp_path, monkeypatch):
    agent.save(tmp_path / "saved")
    (tmp_path / "own").mkdir()
    (tmp_path / "own/own_point.py").write_text(
        "import gymnasium\ngymnasium.register('OwnPoint-v0', 'tests.toy:Point', max_episode_steps=2)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert "--plugins" in command("evaluate", "saved", "--env", "OwnPoint-v0", status=1)
    (tmp_path / "dvc.yaml").touch(), (tmp_path / "params.yaml").write_text("plugins: own")
    assert "episodes 10, return" in command("evaluate", "saved", "--env", "OwnPoint-v0")


def test_a_policy_of_many_tasks_acts_only_once_one_is_chosen():
    many = Agent(toy.trained("dpdt", steps=10))
    with pytest.raises(DpdtError, match=r"5 tasks, and none is chosen; use for_task\('goal-0'\)"):
        many.act([0, 1])
    assert many.adapt(how="none").act([0, 1]) != many.for_task("goal-1").act([0, 1])


@pytest.mark.slow
def test_dpdt_adapt_writes_nothing_that_is_clearly_worse_or_has_nothing_to_choose(agent, command, tmp_path):
    agent.for_task("goal-4").save(tmp_path / "good")
    flags = ("--env", "ToyPoint-v0", "--env-arg", "goal=2", "--how")
    assert "clearly worse" in command("adapt", tmp_path / "good", tmp_path / "new", *flags, "none", status=1)
    alone = toy.ROOT / "tests/fixtures/alarm_v3"
    assert "has only one" in command("adapt", alone, tmp_path / "new", *flags, "explore", status=1)
    assert not (tmp_path / "new").exists()


def test_a_forgotten_reset_is_named_once(caplog):
    episodes = arm.sweeps(4)
    agent, (first, *_, last) = Agent(arm.untrained(episodes)[0]), episodes[0].observations
    agent.act(last)
    agent.reset()
    for state in episodes[0].observations:
        agent.act(state)
    assert "call reset()" not in caplog.text
    agent.act(first), agent.act(last)
    assert caplog.text.count("call reset()") == 1
