"""One long run of a heated tank under three PI tunings."""

import numpy as np
import pytest

from data_prep.convert import opened
from data_prep.viewed import fates
from dpdt.config.schema import Params, ReadOptions, SuiteChoice
from dpdt.controller import Controller
from dpdt.data.poses import Steps, integrating
from dpdt.deploy.onnx_export import export_onnx
from dpdt.evaluation.measures import own_prompt
from dpdt.evaluation.replay import beside_controllers
from dpdt.experiment.split import Split
from dpdt.report.grading import Grade, by_replay
from tests.manual import blocks
from tools.tank import READ, Pi, Tank, controller_of, errors, write_log

pytestmark = pytest.mark.xdist_group("process")
SHIFT = 1500


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    write_log(path := tmp_path_factory.mktemp("tank") / "tank.csv", shifts=3, shift_steps=SHIFT)
    return path


@pytest.fixture(scope="module")
def store(log):
    with opened(log, ReadOptions(**READ)) as (store, _):
        yield store


@pytest.fixture(scope="module")
def agent(log):
    exec(blocks("docs/process-logs.md")[1][2], names := {"path": log, "minutes": 0.05})
    return names["agent"]


def test_a_run_is_read_with_its_cost_and_its_controllers(store):
    split = Split(store, SuiteChoice(name="custom"), None)
    assert split.controllers == ["balanced", "twitchy", "sluggish"] and split.training_tasks == ["balanced"]
    assert split.robot.actions[0].kind == "integral"
    rows = fates(store, Params(suite="custom"), ())[1]
    assert [row.fate for row in rows] == ["cloned", "not cloned", "not cloned"]


@pytest.mark.parametrize(
    ("integral_time", "noise", "expected"), [(40, 0, True), (np.inf, 0, False), (np.inf, 3, False)]
)
def test_only_a_controller_with_an_integral_is_taken_for_one(integral_time, noise, expected):
    tank, pi, random, states, actions = Tank(0), Pi("balanced"), np.random.default_rng(0), [], []
    pi.time = integral_time
    for _ in range(2000):
        states.append(tank.read())
        actions.append([pi(states[-1]) + random.normal(0, noise)])
        tank.step(actions[-1][0])
    assert integrating(Steps(np.array(states), np.array(actions), np.array([2000]))).tolist() == [expected]


@pytest.mark.slow
def test_the_policy_keeps_up_with_the_best_tuning_and_leaves_no_offset_at_another_gain(agent):
    ours, best = (np.abs(errors(each, Tank(7), 1500)).mean() for each in (controller_of(agent), Pi("balanced")))
    assert ours < 1.1 * best
    assert abs(errors(controller_of(agent), Tank(8, 0.55, is_steady=True), 1200)[-300:].mean()) < 0.05
    assert "Beside the logged controllers" in agent.report and "Verdict: worth a careful trial" in agent.report


@pytest.mark.slow
def test_the_replay_estimates_what_the_policy_costs_on_the_real_plant(agent, store):
    case = own_prompt(agent.policy, "balanced")
    found = beside_controllers(case, Split(store, SuiteChoice(name="custom"), None).logged(), 2000)
    # The log began with the sluggish tuning on this tank, whose setpoints and disturbances ignore the heater.
    real = np.abs(errors(controller_of(agent), Tank(0), found[-1]["steps"])).mean()
    assert found[-1]["estimate"] == pytest.approx(real, rel=0.2) and real < found[-1]["logged"] / 2


@pytest.mark.slow
def test_onnx_integrates_as_python_does(agent, tmp_path):
    export_onnx(agent.policy, tmp_path / "policy.onnx")
    exported = Controller(tmp_path / "policy.onnx")
    acts = controller_of(agent), lambda state: float(exported.act(state)[0])
    np.testing.assert_allclose(*(errors(act, Tank(9), 200) for act in acts), atol=0.01)


@pytest.mark.parametrize(
    ("estimate", "grade"),
    [
        ({"estimate": 1.05}, Grade.TRIAL),
        ({"estimate": 1.2}, Grade.BELOW_DATA),
        ({"estimate": None}, Grade.UNPROVEN),
        ({}, Grade.UNKNOWN),
    ],
)
def test_the_verdict_follows_the_replay(estimate, grade):
    assert by_replay([{"controller": "a", "logged": 1.0} | estimate]).grade == grade
