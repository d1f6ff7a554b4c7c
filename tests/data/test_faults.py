"""Faults that people report in their own data: each is read rightly, or named with its remedy."""

import json
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpdt.data.summary import summarise
from tests.data import samples
from tests.data.checks import assert_same_episodes
from tests.toy import ROOT

FAULTS = ROOT / "tests/fixtures/faults"
EPISODES = samples.make_episodes()


def test_a_clean_file_gets_no_notice_and_its_rate(converter):
    summary = summarise(converter.store(FAULTS / "clean.csv"))
    assert (summary["warnings"], summary["rate"], summary["episodes"]) == ([], 30, 3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("numpy_header.csv", {}),
        ("decimal_commas.csv", {}),
        ("no_header.csv", {"state_keys": "123", "action_keys": "456", "episode_key": "7"}),
    ],
)
def test_another_way_of_saving_gives_the_clean_episodes(name, options, converter):
    options = {key: list(value) if key.endswith("s") else value for key, value in options.items()}
    found, clean = converter.episodes(FAULTS / name, **options), converter.episodes(FAULTS / "clean.csv")
    for ours, theirs in zip(found, clean, strict=True):
        np.testing.assert_allclose(ours.observations, theirs.observations, atol=1e-6)
        np.testing.assert_allclose(ours.actions, theirs.actions, atol=1e-6)


def test_a_missing_header_is_called_that(converter):
    assert "header is missing" in converter.refusal(FAULTS / "no_header.csv")


@pytest.mark.parametrize(
    ("name", "episodes", "words"),
    [
        ("goal_clusters.hdf5", 4, ["flag stays set", "taken to mark a goal"]),
        ("late_timeouts.hdf5", 4, ["jumps", "row 50", "row 100", "row 150"]),
        ("recorded_twice.csv", 4, ["time starts again"]),
        ("dropped_frames.csv", 4, ["steps are missing", "episode 1"]),
        ("action_is_state.csv", 3, ["equals the state"]),
        ("idle_start.csv", 3, ["nothing moves", "--trim-idle"]),
    ],
)
def test_a_fault_is_named_when_converting_and_ever_after(name, episodes, words, converter):
    summary = summarise(converter.store(FAULTS / name))
    (notice,) = (warning for warning in summary["warnings"] if name in warning)
    assert summary["episodes"] == episodes and all(each in notice for each in words) and notice in converter.said


def test_the_remedies_work(converter):
    assert len(converter.episodes(FAULTS / "goal_clusters.hdf5", sticky_terminals=True)) == 4
    assert "warning" not in converter.said
    whole, trimmed = (converter.episodes(FAULTS / "idle_start.csv", trim_idle=each) for each in (False, True))
    assert [len(a) - len(b) for a, b in zip(whole, trimmed, strict=True)] == [
        45
    ] * 3 and "warning" not in converter.said


def test_a_row_of_totals_is_left_out_with_a_notice(tmp_path, converter):
    (tmp_path / "a.csv").write_text("task,episode,obs,action\nlift,0,0.5,0.25\nlift,0,1.5,0.5\nTotal,,2.0,0.75\n")
    assert converter.store(tmp_path / "a.csv").tasks == ["lift"] and "row of totals" in converter.said


def test_lerobots_odd_corners(tmp_path, converter):
    folder = samples.save_lerobot(tmp_path / "a", EPISODES[:1], sentences=("A", ""))
    file = folder / "data/chunk-000/file-000.parquet"
    changes = {"task_index": [0, 0, 1, 0, 0], "next.truncated": [False] * 4 + [True]}
    samples.save_parquet(file, pq.read_table(file).to_pydict() | changes)
    info = json.loads((folder / "meta/info.json").read_text())
    info["features"]["observation.state"]["names"] = [["hip", "knee", "toe"]]
    (folder / "meta/info.json").write_text(json.dumps(info))
    store = converter.store(folder)
    assert {task: list(map(len, store.load(task))) for task in store.tasks} == {"A": [2, 2], "task_1": [1]}
    assert not store.load("A").terminated.any() and store.observation_names == ["hip", "knee", "toe"]


def test_minaris_own_bug_is_named(tmp_path, converter):
    assert_same_episodes(converter.episodes(samples.save_minari(tmp_path / "a", EPISODES, "arrow")), EPISODES)
    broken = samples.save_minari(tmp_path / "b", EPISODES[:1], "arrow", infos={"height": np.arange(6.0)})
    assert "Minari's Arrow storage writes but cannot read back" in converter.refusal(broken)


def test_a_v2_dataset_with_v3s_name_for_a_chunk_and_no_task_index(converter):
    store = converter.store(FAULTS / "v2_chunk_index_template_no_task_index")
    assert (store.tasks, store.cameras) == (["lift the cube"], {"top": [32, 32]})


def with_metadata(tmp_path, episode, **changes):
    """LeRobot's own dataset, with some fields of one episode's metadata changed."""
    folder = shutil.copytree(ROOT / "tests/fixtures/makers/lerobot_0.4.4", tmp_path / "dataset")
    rows = pq.read_table(file := folder / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
    rate = json.loads((folder / "meta/info.json").read_text())["fps"]
    for key, frames in changes.items():
        rows[episode][f"videos/observation.images.top/{key}"] += frames / rate
    pq.write_table(pa.Table.from_pylist(rows), file)
    return folder


@pytest.mark.parametrize(("frames", "notice"), [(-1, False), (1, True)])
@pytest.mark.slow
def test_a_clip_that_ends_on_its_last_frame_or_runs_on_is_read(frames, notice, tmp_path, converter):
    clean = converter.store(ROOT / "tests/fixtures/makers/lerobot_0.4.4")
    store = converter.store(with_metadata(tmp_path, 0, to_timestamp=frames))
    assert list(map(store.digest, store.tasks)) == list(map(clean.digest, clean.tasks))
    assert ("more frames than its episode has steps" in converter.said) == notice


def test_two_episodes_cannot_share_frames(tmp_path, converter):
    message = converter.refusal(with_metadata(tmp_path, 2, from_timestamp=-1, to_timestamp=-1))
    assert "episode 2, camera top" in message and "shares frames with episode 1" in message


def test_a_merged_dataset_keeps_its_tasks_its_environment_state_and_passes_over_json(tmp_path, converter):
    folder = samples.save_lerobot(tmp_path / "a", EPISODES, sentences=("lift", "push"))
    columns = pq.read_table(file := folder / "data/chunk-000/file-000.parquet").to_pydict()
    columns |= {"task_index": [0] * 13, "observation.environment_state": [[7.0, 8.0]] * 13}
    columns["notes"] = pa.ListArray.from_arrays(range(14), pa.array(["{}"] * 13, pa.json_()))
    samples.save_parquet(file, columns)
    described = {"episode_index": [0, 1, 2], "tasks": [["lift"], ["push"], ["lift"]]}
    samples.save_parquet(folder / "meta/episodes/chunk-000/file-000.parquet", described)
    store = converter.store(folder)
    assert store.tasks == ["lift", "push"] and "name different tasks in dataset (episode 1)" in converter.said
    assert store.load("push").observations[0, 3:].tolist() == [7, 8]


def test_robomimics_second_arm_and_mask(tmp_path, converter):
    state = [f"obs/robot{arm}_{part}" for arm in (0, 1) for part in ("eef_pos", "eef_quat", "gripper_qpos")]
    episodes = samples.make_episodes(states=6)
    with h5py.File(samples.save_robomimic(tmp_path / "a", episodes, state), "a") as file:
        file["mask/train"], file["mask/valid"] = np.array([b"demo_2"]), np.array([b"demo_0"])
    assert_same_episodes(converter.episodes(tmp_path / "a"), episodes[::2])
    assert "not in mask/train or mask/valid: demo_1" in converter.said


def test_mobile_alohas_base_and_cameras_in_another_script(tmp_path, converter):
    [episode] = samples.filmed(EPISODES[:1])
    with h5py.File(samples.save_aloha(tmp_path / "episode_0.hdf5", episode), "a") as file:
        file["base_action"] = np.full((5, 2), 0.5)
        file.copy("observations/images/top", "observations/images/左")
        file.move("observations/images/top", "observations/images/右")
    [found] = converter.episodes(tmp_path / "episode_0.hdf5")
    assert found.actions[0, 2:].tolist() == [0.5, 0.5] and list(found.images) == ["u53f3", "u5de6"]


def test_shuffled_rows_are_put_in_order_and_a_countdown_is_not(tmp_path, converter):
    steps, order = np.arange(20.0), np.random.default_rng(0).permutation(20)
    arrays = {"episode": 0 * steps, "time": steps / 10, "obs": steps, "action": np.sin(steps)}
    shuffled = samples.save_csv(tmp_path / "a.csv", {key: values[order] for key, values in arrays.items()})
    for source in (shuffled, samples.save_csv(tmp_path / "b.csv", arrays | {"time": 2 - steps / 10})):
        [episode] = converter.episodes(source)
        assert episode.observations.ravel().tolist() == steps.tolist() and "out of time's order" in converter.said


def test_an_episode_at_another_rate_than_its_files_first_is_resampled(tmp_path, converter):
    times = np.concatenate([np.arange(2 * rate) / rate for rate in (10, 30, 10)])
    arrays = {"episode": np.repeat([0, 1, 2], [20, 60, 20]), "time": times, "obs": times, "action": np.cos(times)}
    found = converter.episodes(samples.save_csv(tmp_path / "lift.csv", arrays))
    assert [len(each) for each in found] == [20] * 3 and converter.last.provenance["rate"] == 10
    np.testing.assert_allclose(found[1].observations, found[0].observations, atol=1e-6)


def test_two_rates_are_both_named(tmp_path, converter):
    steps = np.arange(20.0)
    for rate in (30, 10):
        arrays = {"episode": 0 * steps, "time": steps / rate, "obs": steps, "action": np.sin(steps)}
        samples.save_csv(tmp_path / f"lift/{rate}.csv", arrays)
    converter.store(tmp_path)
    assert "30 a second, and not 10, in lift/30.csv" in converter.said
