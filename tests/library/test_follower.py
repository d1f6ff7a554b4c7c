"""A demonstration as the prompt, on paths that share no family: each visits its own two corners."""

import numpy as np
import pytest
import torch

import dpdt
from dpdt.adaptation.changes import nearest_tasks
from dpdt.controller import Controller
from dpdt.data.episodes import Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.deploy.onnx_export import export_onnx
from dpdt.experiment.adaptability import Adaptability
from dpdt.methods.fitting import PhaseRunner
from dpdt.policy.hardware import Hardware
from dpdt.training import following as training
from dpdt.training.loop import train
from dpdt.training.step_table import StepTable
from tests import toy
from tests.second_device import GPU, on_a_gpu

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("follower")]
STEPS, SPEED = 40, 0.08


def visit(task, seed, act=None):
    """The state is a hand, an object, and whether the first corner is reached. Corners lie round the object."""
    random, corners = np.random.default_rng([task, seed]), np.random.default_rng(task).uniform(-0.6, 0.6, (2, 2))
    hand, thing, stage, steps = np.zeros(2), random.uniform(-0.4, 0.4, 2), 0, []
    for _ in range(STEPS):
        state, meant = np.float32([*hand, *thing, stage]), np.clip(5 * (thing + corners[stage] - hand), -1, 1)
        action = act(state) if act else np.clip(meant + random.normal(0, 0.2, 2), -1, 1)
        steps.append((state, action, meant))
        hand = hand + SPEED * action
        stage = max(stage, int(np.linalg.norm(thing + corners[0] - hand) < 0.1))
    states, actions, labels = map(np.float32, zip(*steps, strict=True))
    done = bool(stage and np.linalg.norm(thing + corners[1] - hand) < 0.1)
    return dpdt.Episode(states, actions, success=done, extras={"clean_actions": labels})


def windows(task, count):
    return TaskWindows(Trajectories.of([visit(task, seed) for seed in range(count)]))


@pytest.fixture(scope="module")
def agent():
    tasks = {f"path {task}": list(windows(task, 8).data) for task in range(16)}
    settings = {"train.learner": "feedback", "train.minutes": 0.005, "train.adaptable": False, "guard.enabled": False}
    policy = dpdt.train(tasks, settings=settings).policy
    torch.manual_seed(0)
    policy.follower = network = training.new_follower(5, 2, len(tasks)).requires_grad_(False)
    acting = policy.with_backbone(network)
    table = StepTable(acting, [windows(task, 8) for task in range(16)])
    training.fit_gain(network, table, range(16))
    train(network, training.follower_phase(network, table, range(16), 500), 0)
    return dpdt.Agent(policy)


def success(agent, task):
    return np.mean([visit(task, seed, toy.seeded(agent).act).success for seed in range(100, 108)])


def test_one_demonstration_is_followed_to_wherever_the_object_now_is(agent):
    rates = {}
    for how in ("follow", "finetune"):
        rates[how] = np.mean([success(agent.adapt(episodes=visit(t, 0), how=how), t) for t in range(20, 24)])
    assert rates["follow"] >= 0.8 and rates["follow"] > rates["finetune"] + 0.3


def test_it_acts_alike_once_saved_and_in_onnx(agent, tmp_path):
    adapted = agent.adapt(episodes=[visit(20, 0), visit(20, 1)], how="follow")
    adapted.save(tmp_path / "saved")
    export_onnx(adapted.policy, tmp_path / "policy.onnx")
    expected = visit(20, 5, adapted.act).actions
    for act in (dpdt.load(tmp_path / "saved").act, Controller(tmp_path / "policy.onnx").act):
        np.testing.assert_allclose(visit(20, 5, act).actions, expected, atol=1e-3)


def test_an_agent_that_follows_several_demonstrations_can_be_tuned_further(agent):
    episodes = [visit(20, 0), visit(20, 1)]
    followed = agent.adapt(episodes=episodes, how="follow")
    assert nearest_tasks(followed.policy) == []
    assert success(followed.adapt(episodes=episodes, how="finetune", settings={"steps": 5, "lr": 1e-4}), 20) >= 0.8


def test_both_ways_train_and_adapt_on_a_second_device(agent):
    class NoSimulator:
        simulated = False

    with on_a_gpu():
        policy, data = agent.policy.fork().run_on(Hardware(str(GPU))), [windows(task, 2) for task in range(2)]
        policy.adapted, network = None, policy.follower
        forecasts = Adaptability(policy, data, NoSimulator(), 2, PhaseRunner(0)).add()
        assert forecasts and policy.task_code.prompts.device == GPU
        followed = training.following(policy, network, data[0], 0)
        for adapted in (dpdt.Agent(followed), dpdt.Agent(policy).adapt(how="online")):
            assert np.isfinite(visit(0, 0, adapted.act).actions).all()
