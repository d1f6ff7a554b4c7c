"""People's demonstrations, from the real files to a policy."""

import numpy as np
import pytest

import dpdt
from data_prep.collect import Collector
from data_prep.convert import convert
from data_prep.experts.demonstrator import Demonstrator
from dpdt.config.presets import preset_values
from dpdt.config.schema import ReadOptions
from dpdt.data.reading import Store
from dpdt.envs.registry import SuiteChoice, build_suite
from dpdt.envs.simulators import Simulators
from dpdt.evaluation.rows import read_rows
from dpdt.experiment.reference import _data_samples
from dpdt.experiment.split import Split
from dpdt.files import read_json
from dpdt.rollout import roll_out
from tests.manual import blocks, controller_of
from tests.projects import smoke_project

BRIEF = {"train.minutes": 0.02}


@pytest.mark.slow
def test_two_commands_take_a_lerobot_folder_to_a_guarded_policy(tmp_path, reference_data):
    project = smoke_project(tmp_path, preset_values("auto") | BRIEF)
    (project / "recordings").symlink_to(reference_data / "lerobot/so101_pick_cube")
    ((_, _, commands),) = blocks("docs/robots.md")
    output = project.run("bash", "-ec", commands)
    assert "the actions' kinds are position: shoulder_pan.pos" in output
    assert "Verdict: cannot tell." in output
    errors = {
        name: each["action_error"] for name, each in read_json(project / "results/metrics.json")["dpdt"]["seen"].items()
    }
    assert errors["own_prompt"] < errors["hold_pose"]
    assert "Is it any good?" in (project / "results/report.html").read_text()

    controller = controller_of(project / "policy.onnx", seed=0)
    store, agent = (
        Store(project / "artifacts/data/train.zarr"),
        dpdt.load(project / "artifacts/train/dpdt-0/checkpoint"),
    )
    held_out = list(store.load(store.tasks[0]))[1]
    actions, distances = zip(
        *((controller.act(state), controller.distance) for state in held_out.observations), strict=True
    )
    assert np.abs(actions - held_out.actions).mean() < 6 and np.max(distances) < 1
    assert controller.about["rate"] == 30 and controller.about["action_names"][0] == "shoulder_pan.pos"
    agent.act(np.radians(held_out.observations))
    assert agent.distance.min() > 1


@pytest.mark.slow
def test_pusht_is_trained_scored_and_filmed(tmp_path, reference_data):
    source = {"suite": "pusht", "data.source": str(reference_data / "pusht"), "max_steps": 20, "evaluate.episodes": 6}
    project = smoke_project(
        tmp_path, preset_values("auto") | BRIEF | source | {"model.chunk": 8, "batch.state_noise": 0}
    )
    project.repro()
    scores = [row["return"] for row in read_rows(project / "results/episodes.csv")]
    assert len(scores) == 6 and 0 <= min(scores) < max(scores) <= 1
    assert "20 steps" in project.run("dpdt", "record", "artifacts/train/dpdt-0/checkpoint", "t.gif", "--env", "pusht")


def split_of(name, source, folder):
    convert(source, folder / "store", ReadOptions(), cameras=())
    return Split(Store(folder / "store"), SuiteChoice(name=name), 0.25)


@pytest.mark.slow
def test_a_recorded_pusht_episode_replays_and_scores_its_best_step(tmp_path, reference_data):
    split = split_of("pusht", reference_data / "pusht", tmp_path)
    episode = next(iter(split.usable(*split.training_tasks)))
    with split.suite.make_env("") as env:
        env.reset(seed=0)
        pusher, block = env.unwrapped.agent, env.unwrapped.block
        block.angle = float(episode.observations[0, 4])
        pusher.position, block.position = episode.observations[0, :2].tolist(), episode.observations[0, 2:4].tolist()
        steps = [env.step(action) for action in episode.actions]
    best = max(step[4]["coverage"] for step in steps) / 0.95
    assert best > 0.8 and sum(step[1] for step in steps) == pytest.approx(min(best, 1))


@pytest.mark.slow
def test_the_door_has_its_datas_shape_references_and_horizon(tmp_path, reference_data):
    split = split_of("door", reference_data / "minari", tmp_path)
    split.check_dimensions()
    assert split.store.provenance["reference_returns"] == pytest.approx(
        {"random": -45.807, "expert": 2940.578}, abs=1e-3
    )
    # Whole episodes earn 803 on average, most of it after step 200.
    assert 150 < _data_samples(split, *split.training_tasks)["return"]["mean"] < 220
    with Simulators(split.suite, 1) as envs:
        (idle,) = roll_out(envs, [("door", 0)], lambda *_: np.zeros((1, 28), np.float32))
    assert len(idle.episode) == 200 and -60 < idle.total_reward < -30 and not idle.success


@pytest.mark.slow
def test_detours_demonstrations_take_both_sides_and_pause_where_going_straight_fails():
    suite = build_suite(SuiteChoice(name="detour"))
    with Simulators(suite) as envs:
        collector = Collector(suite, envs, Demonstrator(), 0, 0.01, store_clean_actions=True)
        played = collector.play(list(collector.jobs("expert", 4)))
        (straight,) = roll_out(envs, [("detour-7", 0)], lambda *_: np.array([[0, 0.7]]))
    episodes = [rollout.episode for rollout in played]
    assert np.mean([rollout.success for rollout in played]) > 0.9
    assert 0.3 < np.mean([episode.observations[:20, 0].sum() > 0 for episode in episodes]) < 0.7
    assert any(np.allclose(e.extras["clean_actions"][5], e.observations[5]) for e in episodes)
    assert straight.episode.terminated and not straight.success
