"""Action chunks, the heads that sample, and the guard."""

import json
import logging
from dataclasses import replace
from functools import cache

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dpdt
from dpdt.adaptation import ADAPTATIONS
from dpdt.api.agent import Agent
from dpdt.config.schema import BatchSettings
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows, draw_windows
from dpdt.deploy.onnx_export import export_onnx
from dpdt.evaluation.checks import energy_score
from dpdt.evaluation.learned_simulator import learn_simulator
from dpdt.evaluation.measures import Case, action_error, held_chunks, predicted_chunks
from dpdt.methods import METHODS
from dpdt.methods.fitting import fit
from dpdt.policy.hardware import Hardware
from dpdt.training.guarding import add_guard
from tests import toy
from tests.second_device import GPU, on_a_gpu

ARM = {"head": "flow", "chunk": 6, "execute": 3, "relative_actions": True, "state_change": True, "context": 2}


def setup_for(episodes, steps, **model):
    setup = toy.make_setup(steps=steps, blocks=1, **model)
    data, batch = [TaskWindows(Trajectories.of(episodes))], BatchSettings(tasks=1, windows=64)
    return replace(setup, tasks=["task"], data=data, declared=Declared(), batch=batch)


def sweeps(count, seed=0, steps=40):
    """Two joints, in degrees, that lag their commands."""
    random, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        commands = np.linspace([-90, 80], [10, 20], steps) + random.normal(0, 2, 2)
        poses = [commands[0]]
        for command in commands[:-1]:
            poses.append(poses[-1] + 0.3 * (command - poses[-1]))
        episodes.append(Episode(np.array(poses), commands))
    return episodes


@cache
def arm():
    setup = setup_for(sweeps(8), 200, **ARM)
    policy = fit(METHODS["dpdt"], setup, 0, toy.CPU).policy
    add_guard(policy, setup.data, None)
    policy.origin = replace(policy.origin, method="dpdt", action_names=("lift", "elbow"), rate=30)
    return policy


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 3), st.integers(1, 12))
def test_a_chunk_follows_its_step_and_holds_its_episodes_last_action(lengths, context, chunk):
    episodes = [Episode(np.full(n, n), 100 * i + np.arange(n)) for i, n in enumerate(lengths)]
    windows = draw_windows([TaskWindows(Trajectories.of(episodes))], np.random.default_rng(0), 20, context, chunk)
    firsts, lasts = windows.actions, windows.actions // 100 * 100 + windows.observations - 1
    assert windows.chunks[..., 0].equal(torch.minimum(firsts + torch.arange(chunk), lasts))


@pytest.mark.slow
@pytest.mark.parametrize("head", ["flow", "denoising", "mean_squared"])
def test_of_two_equally_good_actions_a_head_that_samples_takes_both_and_mean_squared_neither(head):
    episodes = [Episode(np.zeros(2), np.full(2, side)) for side in (-1, 1) * 10]
    agent = Agent(fit(METHODS["dpdt"], setup_for(episodes, 300, head=head), 0, toy.CPU).policy)
    sampled = toy.seeded(agent).act(np.zeros((200, 1)))[:, 0]
    if head == "mean_squared":
        assert np.abs(sampled).max() < 0.3
    else:
        assert np.mean(np.abs(sampled) > 0.7) > 0.8 and 0.25 < np.mean(sampled > 0) < 0.75


def test_only_actions_that_command_positions_follow_the_state():
    episodes = [replace(e, observations=e.observations[:, [1, 0]]) for e in sweeps(2)]
    assert toy.poses_of(episodes).tolist() == [[0, 1], [1, 0]]
    assert not toy.poses_of(toy.demonstrations(1, 5)).any()


@pytest.mark.slow
def test_chunks_come_back_from_the_heads_units():
    policy = arm()
    windows = draw_windows([TaskWindows(Trajectories.of(sweeps(8)))], np.random.default_rng(1), 500, 2, 6)
    targets = policy.targets(windows)
    torch.testing.assert_close(policy.chunks(targets, windows.observations), windows.chunks, atol=1e-3, rtol=0)
    assert targets.mean().abs() < 0.2 and 0.7 < targets.std() < 1.3


@pytest.mark.parametrize(
    ("blend", "fade", "expected"),
    [(False, 0, [0, 1, 10, 11, 20, 21]), (True, 0, [0, 1, 6, 7, 16, 17]), (False, 1, [0, 1, 6, 11, 16, 21])],
)
def test_the_actor_executes_a_part_of_each_chunk_blends_them_or_fades_them(blend, fade, expected, monkeypatch):
    setup = setup_for([Episode(np.arange(2), [0, 99])], 1, chunk=4, execute=2, blend=blend)
    policy = METHODS["dpdt"].build(setup)
    policy.spec = replace(policy.spec, fade=fade)
    # The chunk made in state s is 5s, 5s + 1, ...
    monkeypatch.setattr(policy, "chunks", lambda _, seen, _previous: (5 * seen + torch.arange(4))[..., None])
    agent = Agent(policy)
    assert [agent.act([step])[0] for step in range(6)] == expected
    agent.reset()
    agent.act([[0], [0]]), agent.reset([1])
    assert agent.act([[1], [7]])[:, 0].tolist() == [1, 35]


@pytest.mark.slow
def test_sampling_differs_unless_it_is_seeded_and_survives_saving(tmp_path):
    def actions(agent):
        return np.array([agent.act(state) for state in sweeps(1, seed=1)[0].observations])

    agent = Agent(arm())
    agent.save(tmp_path / "arm")
    assert not np.array_equal(actions(Agent(arm())), actions(Agent(arm())))
    first = actions(toy.seeded(agent))
    assert np.array_equal(actions(toy.seeded(dpdt.load(tmp_path / "arm", device="cpu", precision="fp32"))), first)
    agent.reset()
    assert not np.array_equal(actions(agent), first)


@pytest.mark.parametrize("head", ["flow", "mean_squared"])
@pytest.mark.slow
def test_chunks_are_distilled_and_adapted_on_a_second_device(head):
    with on_a_gpu():
        policy = toy.train_method("dpdt", 1, Hardware(str(GPU)), blocks=1, **ARM | {"head": head})
        assert np.isfinite(Agent(policy).for_instruction("goal 1.5").act([0, 1])).all()
        for name in (name for name in ADAPTATIONS if name not in ("describe", "scratch", "online")):
            evidence = (
                {"env": toy.make_env()} if name in ("explore", "chain") else {"episodes": toy.demonstrations(1.5, 1)}
            )
            few = {"steps": 1} if name in ("align", "finetune", "follow", "imitate", "chain") else {"episodes": 1}
            assert np.isfinite(Agent(policy).adapt(**evidence, how=name, settings=few).act([0, 1])).all()


@pytest.mark.slow
def test_a_flow_policy_learns_its_tasks_and_a_new_one():
    agent = Agent(toy.train_method("dpdt", 250, blocks=1, head="flow", chunk=2))
    adapted = agent.adapt(episodes=toy.demonstrations(1.8, 5, seed=1))
    assert (
        min(toy.mean_return(each, 1.8) for each in (adapted, agent.for_task("goal-4")))
        > toy.mean_return(toy.unadapted(agent), 1.8) + 5
    )


@pytest.mark.slow
def test_the_checks_tell_a_policy_that_moves_from_one_that_stands_still():
    used, held = sweeps(8), sweeps(2, seed=1)
    poses, still = toy.poses_of(used), arm().fork()
    still.chunking.mean.zero_(), still.chunking.spread.zero_()
    moving, standing = (Case("task", each, each.conditioning(), each.target_return) for each in (arm(), still))
    holding = action_error(held_chunks(6, poses, held[0]), held[0])
    assert action_error(predicted_chunks(standing, held[0]), held[0]) == pytest.approx(holding, rel=0.02)
    assert action_error(predicted_chunks(moving, held[0]), held[0]) < holding / 2
    simulator = learn_simulator(arm(), {"task": used}, 400, 0)
    moved, stood = ([each.reached for _, each in simulator.play([case])[case.task]] for case in (moving, standing))
    assert min(moved) > 0.8 and max(stood) < 0.2


def test_the_energy_score_prefers_both_modes_to_their_mean_or_to_one():
    truth = torch.tensor([[-1.0], [1.0]])
    both = torch.tensor([-1.0, 1.0] * 8)[:, None, None].expand(-1, 2, 1)
    scores = [float(energy_score(samples, truth).mean()) for samples in (both, 0 * both, both.abs())]
    assert scores[0] < 0.6 and scores[1:] == [1, 1]


@pytest.mark.slow
def test_the_guard_limits_each_step_and_signals_radians_for_degrees(caplog):
    agent, states = toy.seeded(Agent(arm())), sweeps(1, seed=2)[0].observations
    with caplog.at_level(logging.WARNING):
        actions = [agent.act(state) for state in states[:5]]
        assert agent.distance < 1 and not caplog.text
        actions += [agent.act(np.radians(state)) for state in states[5:12]]
    assert agent.distance > 1 and caplog.text.count("far from the training data") == 1
    changes = np.abs(np.diff([states[0], *actions], axis=0)) / arm().guard.max_change.numpy()
    assert changes.max() == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_the_guard_holds_in_onnx(tmp_path):
    export_onnx(arm(), tmp_path / "arm.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "arm.onnx")
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert (about["rate"], about["action_names"], about["chunk"]) == (30, ["lift", "elbow"], 6)
    assert about["observation_low"][0] < -85 and about["action_high"][1] > 75
    (episode,) = sweeps(1, seed=2)

    def run(state, length=2):
        feed = {"observations": [episode.observations[4], state], "actions": [episode.actions[4], [0, 0]]}
        feed |= {"returns_to_go": [0, 0], "noise": np.zeros(about["noise_dim"])}
        return session.run(None, {k: np.array(v, np.float32) for k, v in feed.items()} | {"length": np.array([length])})

    action, chunk, distance = run(episode.observations[5])
    assert np.abs(chunk - episode.actions[5:11]).max() < 4 and np.array_equal(action, chunk[0]) and distance < 1
    _, chunk, distance = run(np.radians(episode.observations[5]))
    assert distance > 1
    assert (np.abs(np.diff([episode.actions[4], *chunk], axis=0)) <= np.array(about["max_change"]) + 1e-4).all()
    for broken in (np.nan, np.inf, 1e38):
        with pytest.raises(Exception, match=r"the state (holds NaN|is absurdly far)"):
            run([broken, 0])


def test_noise_moves_the_states_of_a_batch_and_neither_its_actions_nor_the_data():
    setup = setup_for(sweeps(3), 1, **ARM)
    clean, noisy, again = (
        replace(setup.batches(), state_noise=size)(np.random.default_rng(0)).windows for size in (0, 0.1, 0)
    )
    moved = (noisy.observations - clean.observations).numpy() / setup.data[0].deviation
    assert 0.05 < np.abs(moved).mean() < 0.15
    assert noisy.chunks.equal(clean.chunks) and again.observations.equal(clean.observations)
