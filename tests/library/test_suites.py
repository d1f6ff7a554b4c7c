from dataclasses import replace
from importlib.resources import files

import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from data_prep.collect import Collector
from data_prep.convert import convert
from data_prep.experts import ppo
from data_prep.experts.batched_env import REWARD_SCALE, BatchedLocomotion
from data_prep.experts.controllers import ScriptedExpert
from data_prep.experts.ppo import STEPS_A_ROUND, train_expert
from dpdt import Episode, write_store
from dpdt.config.schema import ReadOptions
from dpdt.data.reading import Store
from dpdt.envs.locomotion import CheetahVel, load_model, task_index
from dpdt.envs.meta_world import with_goal_shown
from dpdt.envs.registry import SUITES, SuiteChoice, build_suite
from dpdt.envs.simulators import Simulators
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError
from dpdt.experiment.split import Split
from dpdt.resume import Saves
from dpdt.rollout import roll_out
from dpdt.seeding import seed_for
from tests import toy

# tasks, unseen tasks, state and action dimensions
SHAPES = {
    "cheetah_dir": (2, 0, 20, 6),
    "cheetah_vel": (40, 5, 20, 6),
    "cheetah_mass": (26, 6, 20, 6),
    "arm_payload": (26, 6, 9, 3),
    "ant_dir": (50, 5, 27, 8),
    "ml10": (15, 5, 39, 4),
    "ml45": (50, 5, 39, 4),
    "mt10": (10, 0, 39, 4),
    "mt50": (50, 0, 39, 4),
    "detour": (15, 3, 2, 2),
}


def suite_of(name, **choice):
    return build_suite(SuiteChoice(name=name, **choice))


@pytest.mark.parametrize("name", SUITES)
@pytest.mark.slow
def test_every_task_of_every_suite_steps_and_a_reused_environment_repeats(name):
    suite, (tasks, unseen, states, actions) = suite_of(name), SHAPES[name]
    assert (len(suite.tasks), len(suite.unseen)) == (tasks, unseen) and name in toy.PARAMS.suites
    # The other suites of Meta-World hold the same environments.
    is_repeat = name in ("ml10", "mt10", "ml45")
    assert not is_repeat or set(suite.tasks) <= set(suite_of("mt50").tasks)
    for task in suite.tasks[:: len(suite.tasks) - 1] if is_repeat else suite.tasks:
        with suite.make_env(task) as env:
            runs = []
            for seed in (1, 2, 1):
                first = env.reset(seed=seed)[0].copy()
                steps = [env.step(np.full(actions, 0.5, np.float32))[:2] for _ in range(3)]
                runs.append(np.hstack([first, *steps[-1]]))
        assert runs[0].shape == (2 * states + 1,) and np.isfinite(runs[0]).all()
        assert np.array_equal(runs[0], runs[2]), task
        if states == 39:
            assert runs[0][36:39].any() == runs[0][75:78].any() == name.startswith("mt")
        assert suite.hidden_dims or not np.array_equal(runs[0], runs[1]), task


@pytest.mark.filterwarnings("ignore:.*Box observation space")
@pytest.mark.parametrize("name", ["CheetahVel", "CheetahDir", "AntDir"])
def test_registered_environments(name):
    env = gymnasium.make(f"dpdt/{name}-v0", task=1)
    check_env(env.unwrapped, skip_render_check=True)
    assert env.spec.max_episode_steps == 200
    with pytest.raises(DpdtError, match="from 0 to"):
        gymnasium.make(f"dpdt/{name}-v0", task=50)


def test_the_published_splits():
    assert [task_index(task) for task in suite_of("cheetah_vel").unseen] == [2, 7, 15, 23, 26]
    assert [task_index(task) for task in suite_of("ant_dir").unseen] == [6, 17, 23, 30, 41]


@pytest.mark.parametrize("name", ["cheetah_vel", "cheetah_dir"])
@pytest.mark.slow
def test_stepping_from_recorded_states_reproduces_their_rewards(name, reference_data, tmp_path):
    convert(reference_data / "prompt_dt" / name, tmp_path / "store", ReadOptions())
    store, errors = Store(tmp_path / "store"), []
    for task in store.tasks:
        env, data = suite_of(name).make_env(task), store.load(task)
        for state, action, reward in list(zip(data.observations, data.actions, data.rewards, strict=True))[:200]:
            env.set_state(np.append(state[17], state[:8]), state[8:17])
            errors.append(abs(env.step(action)[1] - reward))
    print(f"{name}: mean error {np.mean(errors):.5f} over {len(errors)} steps")
    assert np.mean(errors) < 0.01


def test_tuning_tasks_replace_the_unseen_ones_entirely():
    suite = suite_of("cheetah_vel", tuning_tasks=[4, "10"])
    assert suite.unseen == ("cheetah_vel-4", "cheetah_vel-10") and len(suite.tasks) == 35
    with pytest.raises(DpdtError, match="cheetah_vel-7 is unseen"):
        suite_of("cheetah_vel", tuning_tasks=[7])


def test_tasks_are_found_as_files_and_users_name_them():
    tasks = ["cheetah_vel-7", "cheetah_vel-17", "reach-v3", "reach-wall-v3"]
    assert {find_task(name, tasks) for name in ("7", "task_7", "Cheetah-Vel-7")} == {"cheetah_vel-7"}
    assert find_task("reach-v2", tasks) == "reach-v3"
    with pytest.raises(DpdtError, match="no task 'cheetah_dir-7'"):
        find_task("cheetah_dir-7", tasks)


@pytest.mark.slow
def test_a_simulator_that_fails_in_a_worker_says_why():
    with Simulators(suite_of("ant_dir"), cores=2) as envs:
        envs.reset([("ant_dir-0", row) for row in range(8)])
        with pytest.raises(DpdtError, match="the simulator failed in its step: ValueError"):
            envs.step([np.zeros(8), np.zeros(3)] * 4)


@pytest.mark.slow
def test_episodes_that_end_early_stop_alone():
    suite, random = suite_of("ant_dir"), np.random.default_rng(0)
    pushes = random.uniform(-1, 1, (200, 8, 8)).astype(np.float32)

    def played(rows, cores):
        steps = iter(pushes)
        with Simulators(suite, cores) as envs:
            return roll_out(envs, [("ant_dir-0", row) for row in rows], lambda *_: next(steps)[rows])

    together = played(list(range(8)), cores=2)
    assert len({len(rollout.episode) for rollout in together}) > 2
    for row, rollout in enumerate(together):
        assert rollout.episode.terminated == (len(rollout.episode) < 200)
        assert rollout.total_reward == pytest.approx(rollout.episode.rewards.sum(), abs=1e-3)
        assert rollout.total_reward == played([row], cores=1)[0].total_reward


@pytest.mark.slow
def test_scripted_collection_succeeds_hides_the_goal_and_ignores_the_number_of_cores():
    suite = replace(suite_of("ml10", max_steps=120), tasks=("pick-place-v3", "door-open-v3"))

    def collected(cores):
        with Simulators(with_goal_shown(suite), cores) as envs:
            collector = Collector(suite, envs, ScriptedExpert(), 0, 0.05, store_clean_actions=False)
            return collector.play(list(collector.jobs("mixed", 4, medium_skill=0.1)))

    alone, shared = collected(1), collected(2)
    assert [rollout.success for rollout in alone] == [True, False, False, True] * 2
    for first, second in zip(alone, shared, strict=True):
        assert np.array_equal(first.episode.observations, second.episode.observations)
        assert not first.episode.observations[:, 36:].any() and np.abs(first.episode.actions).max() <= 1


@pytest.mark.slow
def test_the_stored_action_is_the_one_that_was_executed_and_a_weak_script_wavers():
    suite = replace(suite_of("mt10", max_steps=60), tasks=("reach-v3",))
    with Simulators(suite, 1) as envs:
        collector = Collector(suite, envs, ScriptedExpert(), 0, 0.15, store_clean_actions=True)
        (episode,) = (rollout.episode for rollout in collector.play(list(collector.jobs("medium", 1, 0.5))))
        actions = iter(episode.actions)
        (again,) = roll_out(
            envs, [("reach-v3", seed_for("collection", 0, "reach-v3", 0))], lambda *_: next(actions)[None]
        )
    assert np.array_equal(again.episode.rewards, episode.rewards)
    assert np.array_equal(again.episode.final_observation, episode.final_observation)
    assert 0.05 < (episode.actions - episode.extras["clean_actions"]).std() < 0.16
    grip = episode.extras["clean_actions"][:, 3]  # which the script leaves at 0
    assert np.corrcoef(grip[1:], grip[:-1])[0, 1] > 0.7


def test_evidence_of_mixed_quality_is_a_seeded_draw(tmp_path):
    episodes = [Episode([[number]], [0.5]) for number in range(20)]
    write_store(
        tmp_path / "store", {"new": episodes, "old": episodes}, provenance={"source": "collected", "quality": "mixed"}
    )
    split = Split(Store(tmp_path / "store"), SuiteChoice(name="custom"), 0.01)
    first, again, other, in_order = (
        [e.observations[0, 0] for e in split.evidence("new", 5, seed)] for seed in (0, 0, 1, None)
    )
    assert first == again != other and len(set(first)) == 5
    assert in_order == split.usable("new").observations[:5, 0].tolist() != first


def test_the_experts_simulator_agrees_with_the_environment():
    batch, env = BatchedLocomotion(CheetahVel, 1), CheetahVel()
    batch.reset()
    batch.ages[:], env.goal = 0, batch.goals[0].copy()
    env.set_state(batch.states[0, 1:10], batch.states[0, 10:])
    for action in np.random.default_rng(0).uniform(-1, 1, (5, 1, 6)).astype(np.float32):
        (seen, reward, *_), (state, expected, *_) = batch.step(action), env.step(action[0])
        np.testing.assert_allclose(seen[0, :17], state[:17], atol=1e-4)
        assert reward[0] == pytest.approx(REWARD_SCALE * expected, abs=1e-5)


@pytest.mark.parametrize("pitch", [3.3, -1.5])
def test_only_the_expert_pays_for_a_tipped_cheetah(pitch):
    batch, env, still = BatchedLocomotion(CheetahVel, 1), CheetahVel(), np.zeros((1, 6), np.float32)
    batch.reset()
    batch.ages[:], env.goal, batch.states[0, 2:4] = 0, batch.goals[0].copy(), (1, pitch)  # in the air
    env.set_state(batch.states[0, 1:10], batch.states[0, 10:])
    extra = env.step(still[0])[1] - batch.step(still)[1][0] / REWARD_SCALE
    assert extra == pytest.approx(abs(pitch) - 0.5, abs=0.05)


@pytest.mark.slow
def test_a_resumed_expert_is_bit_identical(tmp_path):
    steps, reported = 3 * STEPS_A_ROUND, []
    unbroken = train_expert("cheetah_vel", steps, 0, Saves(None), lambda _: None)

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_expert("cheetah_vel", steps, 0, Saves(tmp_path / "state", interval=0), interrupt)
    resumed = train_expert("cheetah_vel", steps, 0, Saves(tmp_path / "state"), reported.append)
    assert reported == [2 * STEPS_A_ROUND, steps]
    assert toy.same_tensors(resumed, unbroken) and not torch.equal(*resumed["weight2"][[0, -1]])


@pytest.mark.parametrize("xml", ["half_cheetah.xml", "ant.xml"])
def test_listing_the_contact_pairs_changes_no_bit(xml):
    stock = mujoco.MjModel.from_xml_path(str(files("gymnasium") / "envs/mujoco/assets" / xml))
    ends = []
    for model in (stock, load_model(xml)):
        data, random = mujoco.MjData(model), np.random.default_rng(0)
        for _ in range(300):
            data.ctrl[:] = random.uniform(-1, 1, model.nu)
            mujoco.mj_step(model, data, 5)
        ends.append(data.qpos)
    assert np.array_equal(*ends)


@pytest.mark.slow
def test_the_expert_learns_on_two_cores_what_ppo_learns_on_one(monkeypatch):
    ours = train_expert("cheetah_vel", 2 * STEPS_A_ROUND, 0, Saves(None), lambda _: None)
    monkeypatch.setattr(ppo, "TwoCorePPO", ppo.PPO)
    assert toy.same_tensors(ours, train_expert("cheetah_vel", 2 * STEPS_A_ROUND, 0, Saves(None), lambda _: None))
