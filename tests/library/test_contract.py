"""What training knew of the robot is checked wherever the policy is used."""

import subprocess
import sys
from dataclasses import replace
from functools import cache
from runpy import run_path

import gymnasium
import numpy as np
import onnx
import pytest

import dpdt
from dpdt.api.validation import contract_of
from dpdt.controller import Pace
from dpdt.deploy.onnx_export import export_onnx
from dpdt.policy.transforms import TOO_FAR
from tests import arm, toy
from tests.manual import blocks, controller_of

STATES = arm.sweeps(1, seed=1)[0].observations


@cache
def named():
    policy = arm.untrained(arm.sweeps(4), heads=0, chunk=4, execute=4)[0]
    policy.origin = replace(policy.origin, observation_names=("lift", "elbow"))
    return policy


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    export_onnx(named(), path := tmp_path_factory.mktemp("exported") / "arm.onnx")
    return path


@pytest.fixture(params=["python", pytest.param("onnx", marks=[pytest.mark.slow, pytest.mark.xdist_group("onnx")])])
def actor(request):
    return dpdt.Agent(named()) if request.param == "python" else controller_of(request.getfixturevalue("exported"))


def test_joints_in_another_order_are_refused_and_names_put_them_in_order(actor, caplog):
    lift, elbow = STATES[0]
    with pytest.raises(Exception, match="in another order; give them by name, or in the order lift, elbow"):
        actor.act([elbow, lift])
    with pytest.raises(Exception, match="the state lacks 'lift'"):
        actor.act({"elbow": elbow, "lyft": lift})
    np.testing.assert_allclose(actor.act({"elbow": elbow, "lift": lift}), dpdt.Agent(named()).act(STATES[0]), atol=1e-5)
    assert not caplog.text
    actor.reset()
    # Names are believed, wherever the robot is.
    assert np.isfinite(actor.act(dict(zip(("elbow", "lift"), STATES[15], strict=True)))).all() and actor.distance > 1
    actor.reset()
    assert not actor.distance


def test_the_order_is_also_checked_where_no_action_is_a_position():
    policy = arm.untrained([replace(each, actions=each.actions[:, 2]) for each in arm.sweeps(4)])[0]
    with pytest.raises(dpdt.DpdtError, match="in another order"):
        dpdt.Agent(policy).act(STATES[0][::-1])
    # A new task may well have its goal where training had none.
    assert np.isfinite(dpdt.Agent(policy).adapt(how="none").act(STATES[0][::-1])).all()


def test_a_loop_at_another_rate_is_told_once(actor, caplog):
    for state in np.repeat(STATES, 2, axis=0):
        actor.act(state)
    assert caplog.text.count(f"the policy was trained at {arm.RATE} Hz") == 1


@pytest.mark.parametrize(
    ("hertz", "expected"), [(11, ["steps come at 11 Hz"]), (29, []), (60, ["steps come at 60 Hz"])]
)
def test_a_stall_or_some_jitter_is_no_other_rate(hertz, expected):
    pace, gaps = Pace(), np.random.default_rng(0).normal(1, 0.02, 60) / hertz + 3 * (np.arange(60) % 20 == 5)
    assert [notice.split(",")[0] for now in gaps.cumsum() for notice in pace.notices(30, now)] == expected


def test_an_image_of_another_aspect_ratio_is_refused():
    image = arm.image(STATES[0])
    with pytest.raises(dpdt.DpdtError, match="the camera top is 18 x 32, but was 24 x 32"):
        dpdt.Agent(arm.seeing()).act({"state": STATES[0], "top": image[3:-3]})
    doubled = dpdt.Agent(arm.seeing()).act({"state": STATES[0], "top": image.repeat(2, 0).repeat(2, 1)})
    np.testing.assert_allclose(doubled, dpdt.Agent(arm.seeing()).act({"state": STATES[0], "top": image}), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"observation_names": ["observation_1", "observation_0"]}, "state's dimensions are [observation_1, "),
        ({"action_names": ["action_1", "action_0", "action_2"]}, "actions are [action_1, "),
        ({"cameras": {"wrist": [24, 32]}}, "sensors are [wrist], and not [top]"),
        ({"cameras": {"top": [32, 24]}}, "another aspect ratio"),
        ({"rate": 30}, "30 Hz, and not 8 Hz"),
    ],
)
def test_a_policy_for_another_robot_is_told_from_one_for_the_same(change, words):
    contract = contract_of(arm.seeing())
    assert words in contract.difference(replace(contract, **change))
    assert contract.difference(replace(contract, rate=8.1, cameras={"top": [48, 64]})) is None


def test_a_row_that_is_reset_forgets_its_distance_and_its_camera():
    agent, image = dpdt.Agent(arm.seeing()), arm.image(STATES[0])
    for _ in range(arm.RATE):
        agent.act({"state": [STATES[0]] * 2, "top": [image] * 2})
    agent.reset([0])
    assert agent.distance[0] == 0 < agent.distance[1]
    with pytest.raises(dpdt.DpdtError, match="in row 1, the camera top is frozen"):
        agent.act({"state": [STATES[20]] * 2, "top": [image] * 2})


class Sweep(gymnasium.Env):
    """It replays a sweep, and keeps the first command of each episode."""

    observation_space, action_space = (gymnasium.spaces.Box(-9, 9, (size,)) for size in (2, 3))

    def __init__(self, firsts):
        self.firsts = firsts

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return STATES[0], {}

    def step(self, action):
        self.firsts += [action] * (self.steps == 0)
        self.steps += 1
        return STATES[self.steps], 0, False, self.steps == 25, {}


def resets_at_once(agent, envs):
    states = envs.reset()[0]
    for _ in range(60):
        states, _, terminated, truncated, _ = envs.step(agent.act(states))
        agent.reset(terminated | truncated)


def follows_the_manual(agent, envs):
    (loop,) = (text for _, _, text in blocks("docs/policy.md") if "envs.step" in text)
    exec(loop, {"agent": agent, "envs": envs})


@pytest.mark.parametrize("loop", [follows_the_manual, resets_at_once])
def test_under_gymnasiums_autoreset_every_episode_begins_as_the_first_did(loop):
    firsts = []
    loop(dpdt.Agent(named()), gymnasium.vector.SyncVectorEnv([lambda: Sweep(firsts)]))
    assert len(firsts) > 2 and (np.array(firsts) == firsts[0]).all()


@pytest.mark.slow
@pytest.mark.xdist_group("onnx")
@pytest.mark.parametrize("read", [0.0, 1.0])
def test_a_refused_step_has_no_finite_action_on_a_provider_that_checks_no_index(exported, tmp_path, read):
    model = onnx.load(exported)
    checks = [node for node in model.graph.node if " " in node.name]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([read], np.float32), "read"))
    for node in checks:
        # As CUDA's Gather does, this reads a plain number at an index that is out of range.
        index, position = node.input[1], list(model.graph.node).index(node)
        node.CopyFrom(onnx.helper.make_node("Where", [f"out {position}", "read", node.input[0]], list(node.output)))
        model.graph.node.insert(position, onnx.helper.make_node("Cast", [index], [f"out {position}"], to=9))
    onnx.save(model, tmp_path / "lenient.onnx")
    controller = type(controller_of(exported))(tmp_path / "lenient.onnx")
    pasted = run_path(toy.ROOT / "tests/fixtures/release_0.3/control.py_")["Controller"](tmp_path / "lenient.onnx")
    np.testing.assert_allclose(controller.act(STATES[0]), pasted.act(STATES[0]))
    with pytest.raises(Exception, match="the guard refused this step"):
        controller.act(np.degrees(STATES[1]))
    assert (
        len(checks) == 3 and np.isnan(pasted.call([pasted.steps[0] | {"observations": 90 * STATES[1]}])["chunk"]).all()
    )


@pytest.mark.slow
@pytest.mark.xdist_group("onnx")
def test_the_controller_runs_without_dpdt_and_replaces_no_file_of_the_users(exported, tmp_path):
    program = (
        "import sys; sys.modules.update(dpdt=None, torch=None); from arm_controller import Controller, DpdtError\n"
        "try: Controller('arm.onnx').act([900, 900])\nexcept DpdtError as error: print(error)"
    )
    shown = subprocess.run([sys.executable, "-c", program], cwd=exported.parent, capture_output=True, text=True)
    assert (shown.stdout, shown.stderr) == (f"{TOO_FAR}\n", "")
    (tmp_path / "my_arm_controller.py").write_text("mine")
    with pytest.raises(dpdt.DpdtError, match=r"my_arm_controller\.py already exists"):
        export_onnx(named(), tmp_path / "my-arm.onnx")
