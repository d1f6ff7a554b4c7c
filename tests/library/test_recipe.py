"""What the general recipe finds in the data, and what it then chooses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import escape

import dpdt
from dpdt.api.training import checked, open_split, train_policy
from dpdt.config.schema import SuiteChoice
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.reading import Store
from dpdt.data.robot import describe
from dpdt.data.rotations import Rotations, find_rotations
from dpdt.data.scaling import Scaling
from dpdt.data.windows import TaskWindows
from dpdt.deploy.onnx_export import export_onnx
from dpdt.experiment.split import Split
from dpdt.methods import METHODS, adaptation_of
from dpdt.methods.fitting import _ending_on_successes
from dpdt.offline_rl.ranking import near_misses
from dpdt.training.batches import TaskBatches
from tests import arm, toy
from tests.manual import controller_of


def task(*states, actions=None):
    return Trajectories.of([Episode(each, np.zeros(len(each)) if actions is None else actions) for each in states])


def wandering(count, seed=0):
    """A hand that leads an arm wherever it has in mind."""
    random, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        goals = random.uniform(-1, 1, (8, 2))
        commands = np.column_stack([np.interp(np.arange(140), 20 * np.arange(8), each) for each in goals.T])
        poses = [commands[0]]
        for command in commands[:-1]:
            poses.append(poses[-1] + 0.5 * (command - poses[-1]))
        episodes.append(Episode(np.array(poses), commands))
    return episodes


@given(st.sampled_from([2 * np.pi, 360, 4096]), st.floats(0, 1), st.sampled_from([-0.013, 0.021]))
def test_an_angle_that_goes_round_is_found_in_any_units(turn, zero, speed):
    angles = ((np.arange(400) * speed + zero) % 1 - 0.5) * turn
    ((dim, found),) = find_rotations([task(np.column_stack([np.sin(np.arange(400) / 9), angles]))]).circles
    assert dim == 1 and found == pytest.approx(turn, rel=0.03)


def test_a_switch_a_counter_of_steps_and_noise_are_no_angles():
    steps = np.arange(100)
    states = np.column_stack([steps // 20 % 2, steps, np.random.default_rng(0).uniform(-np.pi, np.pi, 100)])
    assert find_rotations([task(states, states)]) == Rotations([], [], [])


def test_an_angle_that_straddles_the_wrap_and_a_quaternion_that_flips_become_smooth():
    angles = np.pi + 0.4 * np.sin(np.arange(200) / 10)
    turns = np.column_stack([np.cos(angles / 4), np.sin(angles / 4) * 0.6, np.sin(angles / 4) * 0.8, 0 * angles])
    signs = np.where(np.arange(200) % 50 < 20, -1, 1)[:, None]
    data = task(np.column_stack([(angles + np.pi) % (2 * np.pi) - np.pi, signs * turns]))
    smooth = find_rotations([data]).unwrapped(torch.from_numpy(data.observations)).numpy()
    assert np.abs(np.diff(data.observations, axis=0)).max() > 1 > 0.05 > np.abs(np.diff(smooth, axis=0)).max()


@pytest.mark.parametrize(("limit", "are_positions", "pace"), [(70, True, 2), (200, True, 1), (70, False, 1)])
def test_only_positions_that_outlast_the_time_limit_are_played_faster(limit, are_positions, pace, tmp_path):
    episodes = [each.part(0, 100 + 5 * number) for number, each in enumerate(wandering(6))]
    torques = [replace(each, actions=np.gradient(each.actions, axis=0)) for each in episodes]
    dpdt.write_store(tmp_path / "data", {"arm": episodes if are_positions else torques})
    choice = SuiteChoice(name="custom", env_id="Pendulum-v1", max_steps=limit, pace=None)
    assert Split(Store(tmp_path / "data"), choice, None, review=[("keep", "*")]).pace == pace


def test_a_position_is_found_though_the_state_has_other_units_and_another_order():
    episodes = [replace(e, observations=(e.observations[:, ::-1] + 3) * [100, 0.01]) for e in wandering(4)]
    poses = [
        a.gain * episodes[0].observations[:, a.dim] + a.offset for a in describe([Trajectories.of(episodes)]).actions
    ]
    assert np.abs(np.transpose(poses) - episodes[0].actions).mean() < 0.1


@pytest.mark.slow
def test_pulses_are_cloned_with_their_duty_cycle():
    random, episodes = np.random.default_rng(0), []
    for duty in random.uniform(-0.6, 0.6, 20):
        pulses = np.diff(np.floor(random.random() + np.arange(101) * (duty + 1) / 2))
        episodes.append(Episode(duty + random.normal(0, 0.01, 100), 2 * pulses - 1))
    agent = dpdt.train(episodes, settings={"train.minutes": 0.03})
    for duty in (-0.3, 0.3):
        agent.reset(seed=0)
        assert np.mean([agent.act([duty]) for _ in range(100)]) == pytest.approx(duty, abs=0.15)


def test_input_noise_moves_what_the_network_reads_and_no_target():
    data = [TaskWindows(Trajectories.of(wandering(2)))]
    plain, noisy = (TaskBatches(data, 2, 1, 64, chunk=4, input_noise=size)(np.random.default_rng(0)) for size in (0, 1))
    scaling = Scaling({"observations": [2]}, 2, 1)
    shifts = scaling.states(noisy.windows) - scaling.states(plain.windows)
    assert shifts.std() > 0.2 and shifts.diff(dim=2).abs().max() < 1e-5
    assert noisy.windows.observations.equal(plain.windows.observations)


def test_near_misses_are_cloned_while_successes_are_few_but_not_at_the_end():
    def attempt(episode, way, **outcome):
        return replace(episode, rewards=way * np.linspace(0, 1, len(episode)), **outcome)

    outcomes = [(1, {"success": True})] * 2 + [(0.6, {"success": False}), (0.1, {"success": False})]
    outcomes.append((0.6, {"success": False, "terminated": True}))
    episodes = [attempt(each, way, **outcome) for each, (way, outcome) in zip(wandering(5), outcomes, strict=True)]
    data = Trajectories.of(episodes)
    assert near_misses(data).tolist() == [False, False, True, False, False]
    first, last = _ending_on_successes(dpdt.Phase("all", 10, [], TaskBatches([TaskWindows(data)], 1, 1, 8)))
    assert (first.steps, last.steps, last.batches.data[0].data.success.tolist()) == (7, 3, [1, 1])


@pytest.mark.parametrize(("suite", "recipe"), [("cheetah_vel", "paper"), ("custom", "general"), ("mt10", "general")])
def test_only_the_papers_locomotion_keeps_gpt2_by_default(suite, recipe):
    params = checked({"suite": suite}, 0)
    assert (params.recipe, params.model.pretrained) == (recipe, recipe == "paper")


@pytest.mark.slow
def test_the_reasons_reach_the_log_the_report_and_the_checkpoint(tmp_path, capsys):
    agent = dpdt.train(arm.sweeps(6), settings={"train.minutes": 0.005})
    agent.save(tmp_path / "saved")
    (reason,) = (each for each in dpdt.load(tmp_path / "saved").policy.origin.choices if "kinds" in each)
    assert (
        "position: action_0, action_1;" in reason
        and str(escape(reason)) in agent.report
        and reason in capsys.readouterr().err
    )


HASTY = {"train.minutes": 0.001, "train.learner": "feedback"}
HASTY |= {"train.teacher_steps": 2, "train.student_steps": 2}
TASKS = {name: toy.demonstrations(goal, 3) for name, goal in toy.GOALS.items()}


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_and_adapts_with_the_mlp(method, tmp_path):
    dpdt.write_store(tmp_path / "data", TASKS)
    params = checked(HASTY | {"methods": [method]}, 0)
    agent = dpdt.Agent(train_policy(params, open_split(params, Store(tmp_path / "data"), tmp_path), tmp_path).policy)
    evidence = {"episodes": toy.demonstrations(1.5, 1), "settings": {"steps": 2}}
    given = {
        "finetune": evidence,
        "align": evidence,
        "match": evidence | {"settings": {}},
        "explore": {"env": toy.make_env()},
    }
    agents = [
        toy.unadapted(agent),
        *(agent.adapt(how=how, **given[how]) for how in given if adaptation_of(method, how)),
    ]
    assert agent.policy.spec.heads == 0 and all(np.isfinite(each.act([0, 1])).all() for each in agents)


@pytest.mark.slow
def test_a_warm_start_keeps_the_shape_that_the_data_chose(tmp_path):
    dpdt.write_store(tmp_path / "data", {"arm": wandering(4)})

    def trained(settings):
        params = checked({"train.minutes": 0.001} | settings, 0)
        return train_policy(
            params, open_split(params, Store(tmp_path / "data"), tmp_path), tmp_path / str(len(settings))
        )

    first = trained({"model.chunk": 6, "model.width": 24, "batch.state_noise": 0})
    dpdt.Agent(first.policy).save(tmp_path / "first")
    second = trained({"train.start": str(tmp_path / "first")})
    assert second.policy.spec == first.policy.spec and not any("train.start" in each for each in second.record.notices)


@pytest.mark.slow
def test_the_onnx_controller_fades_as_the_agent_does(tmp_path):
    policy = arm.untrained(arm.sweeps(4), max_change=100.0, heads=0, chunk=8, execute=4)[0]
    policy.spec = replace(policy.spec, fade=2)
    export_onnx(policy, tmp_path / "arm.onnx")
    states = arm.sweeps(1, seed=1)[0].observations
    actors = controller_of(tmp_path / "arm.onnx"), dpdt.Agent(policy)
    np.testing.assert_allclose(*([each.act(state) for state in states] for each in actors), atol=1e-4)
