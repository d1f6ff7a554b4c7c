"""A family of drones, whose mass and wind are solved from a demonstration or from the agent's own steps."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dpdt
from dpdt.controller import Controller
from dpdt.deploy.onnx_export import export_onnx
from dpdt.policy.task_code import SIZE, WINDOW, solve
from tests import toy
from tests.flows.test_host import Remote, client_of, serving
from tests.manual import blocks
from tools import drone

pytestmark = pytest.mark.xdist_group("drones")
BETWEEN, BEYOND = drone.NEW["between"], drone.NEW["beyond"]


@pytest.fixture(scope="module")
def agent():
    settings = {
        "suites.custom": drone.SUITE | {"env_args": {name: drone.SUITE["env_args"][name] for name in drone.TRAINING}},
        "train.learner": "feedback", "train.teacher_steps": 500, "train.student_steps": 400, "evaluate.episodes": 1,
    }  # fmt: skip
    return dpdt.train(
        {name: drone.demonstrations(*task, 12) for name, task in drone.TRAINING.items()}, settings=settings
    )


@pytest.fixture(scope="module")
def online(agent):
    return agent.adapt(how="online")


def success(agent, env):
    """Every episode is the agent's first, since nothing carries over a reset."""
    outcomes = []
    for seed in range(10):
        agent.reset()
        outcomes.append(drone.fly(env, agent.act, seed)[2])
    return np.mean(outcomes)


@given(st.integers(0, 999))
def test_the_solve_is_a_ridge_regression(seed):
    slopes, residuals, prior = (torch.randn(*s, generator=torch.manual_seed(seed)) for s in ((7, SIZE), (7,), (SIZE,)))
    expected = torch.linalg.solve(slopes.T @ slopes + torch.eye(SIZE), slopes.T @ residuals + prior)
    found = solve(slopes.T @ torch.cat([slopes, residuals[:, None]], 1), prior)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("task", [BETWEEN, BEYOND])
def test_a_new_drone_flies_from_its_own_steps_or_from_one_demonstration(agent, online, task):
    shown = agent.adapt(episodes=drone.demonstrations(*task, 1))
    assert shown.policy.origin.adaptation.way == "a solved code"
    assert success(toy.unadapted(agent), drone.Drone(*task)) <= 0.2
    assert success(online, drone.Drone(*task)) >= 0.9 and success(shown, drone.Drone(*task)) >= 0.9


@pytest.mark.slow
def test_online_follows_a_payload_that_is_picked_up(agent, online):
    class Lifting(drone.Drone):
        def step(self, action):
            self.mass = 0.9 if self.count < 10 else 1.6
            return super().step(action)

    unladen = agent.adapt(episodes=drone.demonstrations(0.9, 0, 1))
    for seed in range(5):
        ends = [drone.fly(Lifting(0.9, 0), toy.seeded(each).act, seed)[0][-1] for each in (unladen, online)]
        sunk, held = (np.linalg.norm(end[:2] - end[4:]) for end in ends)
        assert sunk > 1 and held < 0.1


@pytest.mark.slow
def test_in_the_manuals_example_states_that_hide_the_task_and_a_simulator_lead_to_online(agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent.save("policy")
    env = gymnasium.make("Drone-v0", mass=BEYOND[0], wind=BEYOND[1])
    names = {"demonstration": drone.demonstrations(*BEYOND, 1)[0], "env": env}
    exec(blocks("docs/adapting.md")[0][2], names)
    for adapted in (names["watched"], names["tried"]):
        assert adapted.policy.origin.adaptation.way == "online" and success(adapted, env.unwrapped) >= 0.9


@pytest.mark.slow
def test_actions_that_no_code_explains_are_left_to_finetune(agent):
    (episode,) = drone.demonstrations(*BETWEEN, 1)
    circling = dpdt.Episode(episode.observations, 8 * np.sin(40 * episode.observations[:, :2]) + [0, 15])
    adapted = agent.adapt(episodes=[circling], how="follow", settings={"steps": 2})
    assert adapted.policy.origin.adaptation.way == "finetune"


@pytest.mark.slow
def test_adapting_leaves_the_agent_as_it_was(agent):
    before, episodes = toy.snapshot(agent.policy), drone.demonstrations(*BEYOND, 1)
    agent.adapt(episodes=episodes).adapt(episodes=episodes, how="finetune", settings={"steps": 3}).adapt(how="online")
    assert toy.same_tensors(agent.policy.state_dict(), before)


@pytest.mark.slow
def test_the_report_says_how_held_out_tasks_went(agent):
    section = agent.report.partition("How well will a new task go?")[2].partition("</table>")[0]
    assert all(f">{evidence}<" in section for evidence in ("one demonstration", "states of one episode", "own steps"))


@pytest.mark.slow
def test_online_acts_alike_in_python_in_onnx_and_in_the_server(online, tmp_path):
    export_onnx(online.policy, tmp_path / "online.onnx")
    online.save(tmp_path / "saved")
    env, controller = drone.Drone(*BEYOND), Controller(tmp_path / "online.onnx")
    expected = drone.fly(env, toy.seeded(online).act, 0)[1]
    assert len(expected) > 2 * WINDOW
    np.testing.assert_allclose(drone.fly(env, controller.act, 0)[1], expected, atol=0.02)
    with serving(tmp_path / "saved") as hosted:
        remote = Remote(client_of(hosted), None)
        remote.reset(0)
        np.testing.assert_allclose(drone.fly(env, lambda state: remote.act(state, None), 0)[1], expected, atol=0.02)


@pytest.mark.slow
def test_the_command_needs_no_evidence_for_online(agent, command, tmp_path):
    agent.save(tmp_path / "trained")
    assert "online saw nothing" in command("adapt", tmp_path / "trained", tmp_path / "online", "--how", "online")
    arguments = "--env", "Drone-v0", "--env-arg", "mass=2.1", "--env-arg", "wind=-4.5"
    assert json.loads(command("evaluate", tmp_path / "online", *arguments, "--json"))["Drone-v0"]["success"] >= 0.9
    printed = command("adapt", tmp_path / "trained", tmp_path / "measured", "--how", "online", *arguments)
    assert "0% before" in printed


@pytest.mark.slow
def test_it_is_no_start_for_training(online, tmp_path, capsys):
    online.save(tmp_path / "saved")
    settings = {"train.start": str(tmp_path / "saved"), "train.minutes": 0.001}
    dpdt.train(drone.demonstrations(*BETWEEN, 2), settings=settings)
    assert "no longer holds the trained network, so this run trains from nothing" in capsys.readouterr().err


@pytest.mark.slow
def test_a_checkpoint_with_no_task_code_says_how_to_get_one():
    with pytest.raises(dpdt.DpdtError, match="online needs a task code"):
        dpdt.Agent(toy.trained("dpdt")).adapt(how="online")
