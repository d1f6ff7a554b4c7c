"""What is particular to each format."""

import json
from collections import OrderedDict, defaultdict
from dataclasses import replace

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

from tests.data import samples
from tests.data.checks import assert_same_episodes
from tests.data.samples import flat_arrays, make_episodes, record_of

EPISODES = make_episodes()


@pytest.mark.parametrize("protocol", [0, 2, 3, 5])
def test_pickles_of_any_protocol_byte_order_and_container(protocol, tmp_path, converter):
    first, second, third = map(record_of, EPISODES)
    first["observations"] = np.asfortranarray(first["observations"].astype(">f8"))
    first["dones"] = first.pop("terminals")[:, None]
    second = defaultdict(list, {key: list(values) for key, values in second.items()})
    third = OrderedDict({key: values.tolist() for key, values in third.items()}, infos=[{"x": np.str_("a")}])
    source = samples.save_pickle(tmp_path / "a.pkl", [first, second, third], protocol)
    assert_same_episodes(converter.episodes(source, format="auto" if protocol else "prompt_dt"), EPISODES)


def test_prompt_dt_names_its_task_and_flags_the_time_limit(tmp_path, converter):
    records = [record_of(replace(episode, terminated=True)) for episode in make_episodes([4, 2, 4])]
    for name in ("ML1-pick-place-v2-10-expert", "ML1-pick-place-v2-7-prompt-medium-expert"):
        samples.save_pickle(tmp_path / f"{name}.pkl", records)
    store = converter.store(tmp_path)
    assert store.tasks == ["ML1-pick-place-v2-7", "ML1-pick-place-v2-10"]
    assert store.load(store.tasks[0]).terminated.tolist() == [False, True, False]


def test_mtdiff_files_are_episodes_in_numeric_order(tmp_path, converter):
    (tmp_path / "reach-v2").mkdir()
    for number, episode in zip((2, 10, 100), EPISODES, strict=True):
        record = record_of(episode)
        del record["timeouts"]
        samples.save_npz(tmp_path / f"reach-v2/{number}.npz", record)
    for source in (tmp_path, tmp_path / "reach-v2"):
        found = list(converter.store(source).load("reach-v2"))
        assert_same_episodes(found, [replace(episode, terminated=False) for episode in EPISODES])


def test_a_compressed_npz_with_fortran_order_and_one_task_name(tmp_path, converter):
    arrays = flat_arrays(EPISODES)
    arrays["actions"] = np.asfortranarray(arrays["actions"])
    np.savez_compressed(tmp_path / "a.npz", **arrays, task="lift")
    assert_same_episodes(list(converter.store(tmp_path / "a.npz").load("lift")), EPISODES)


def test_a_task_name_whose_bytes_are_not_text_stays_distinct(tmp_path, converter):
    tasks = np.repeat([b"\xfe", b"\xff"], [6, 7])
    store = converter.store(samples.save_hdf5(tmp_path / "a.h5", flat_arrays(EPISODES) | {"task": tasks}))
    assert store.tasks == [r"\xfe", r"\xff"]


def test_a_goal_vector_called_task_is_not_a_name(tmp_path, converter):
    records = [record_of(episode) | {"task": np.array([0.5, 0.25])} for episode in EPISODES]
    assert converter.store(samples.save_pickle(tmp_path / "reach.pkl", records)).tasks == ["reach"]


def test_nested_observations_are_joined_and_cameras_named(tmp_path, converter):
    arrays = flat_arrays(EPISODES)
    state = arrays.pop("observations")
    arrays |= {"obs/a": state[:, :2], "obs/b": state[:, 2], "obs/wrist": np.zeros((13, 8, 8, 3), np.uint8)}
    source = samples.save_hdf5(tmp_path / "a.h5", arrays)
    assert_same_episodes(converter.episodes(source), EPISODES)
    assert "Camera wrist: obs/wrist" in converter.said
    assert converter.store(source, state_keys=["obs/b", "obs/a"]).observation_names == [
        "obs/b",
        "obs/a_0",
        "obs/a_1",
    ]


def test_parquet_structs_and_images(tmp_path, converter):
    arrays = flat_arrays(EPISODES)
    arrays["observation"] = [
        {"state": row, "top": {"bytes": b"\x89PNG", "path": "a.png"}} for row in arrays.pop("observations").tolist()
    ]
    assert_same_episodes(converter.episodes(samples.save_parquet(tmp_path / "a", arrays, row_group_size=4)), EPISODES)
    assert "Skipped camera fields: observation.top.bytes" in converter.said


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot_tasks_are_its_sentences(version, tmp_path, converter):
    store = converter.store(samples.save_lerobot(tmp_path / "arm", EPISODES, version, ("Push it.", "Lift it/up")))
    assert (store.tasks, store.action_names) == (["Lift it/up", "Push it."], ["joint_0", "joint_1"])
    assert_same_episodes(list(store.load("Push it.")), EPISODES[::2])
    assert "Skipped camera fields: observation.images.top" in converter.said


def test_a_partly_fetched_lerobot_dataset_says_so(tmp_path, converter):
    source = samples.save_lerobot(tmp_path / "arm", EPISODES, version=2)
    (source / "data/chunk-000/episode_000002.parquet").unlink()
    assert_same_episodes(converter.episodes(source), EPISODES[:2])
    assert "gives 13 frames, but the files under data/ hold 6" in converter.said


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_dict_observations(data_format, tmp_path, converter):
    store = converter.store(samples.save_minari(tmp_path / "arm", EPISODES, data_format, as_dict=True))
    assert_same_episodes(list(store.load("lab/arm-v0")), EPISODES)


@pytest.mark.parametrize("save", [samples.save_hdf5, samples.save_parquet])
def test_the_final_observation_and_the_sources_number_are_kept(save, tmp_path, converter):
    arrays = flat_arrays(EPISODES) | {"episode": np.repeat([17, 4, 30], [5, 1, 7])}
    found = converter.episodes(save(tmp_path / "a", arrays | {"next_observations": arrays["observations"] + 1}))
    assert [episode.number for episode in found] == [17, 4, 30]
    for episode in found:
        np.testing.assert_array_equal(episode.final_observation, episode.observations[-1] + 1)


def test_minari_gives_its_final_observation(tmp_path, converter):
    found = converter.episodes(samples.save_minari(tmp_path / "arm", EPISODES, as_dict=True))
    assert [episode.final_observation.tolist() for episode in found] == [[1, 1, 1]] * 3


def test_a_replay_buffer_that_lacks_a_chunk_or_ends_elsewhere_is_refused(tmp_path, converter):
    source = samples.save_replay_buffer(tmp_path / "buffer", make_episodes())
    zarr.open_array(source / "meta/episode_ends")[-1] = 12
    assert "must rise to the number of rows" in converter.refusal(source)
    zarr.open_array(source / "meta/episode_ends")[-1] = 13
    (source / "data/actions/0.0").unlink()
    assert "data/actions has 0 of its 1 chunks" in converter.refusal(source)


def test_robomimics_demonstrations_with_sentences_of_their_own_are_tasks_apart(tmp_path, converter):
    with h5py.File(samples.save_robomimic(tmp_path / "kitchen.hdf5", EPISODES), "a") as file:
        for number, sentence in enumerate(["open the tap", "close the tap", "open the tap"]):
            file[f"data/demo_{number}"].attrs["ep_meta"] = json.dumps({"lang": sentence})
    assert_same_episodes(converter.episodes(tmp_path / "kitchen.hdf5"), [EPISODES[n] for n in (1, 0, 2)])
    assert converter.last.tasks == ["close the tap", "open the tap"]


@pytest.mark.parametrize(
    ("field", "marks"),
    [("next.success", [0, 0, 0, 1, 0, 0, 0, 0]), ("is_episode_successful", [1, 1, 1, 1, 0, 0, 0, 0])],
)
def test_each_sub_task_of_a_lerobot_episode_has_the_whole_episodes_outcome(field, marks, tmp_path, converter):
    source = samples.save_lerobot(tmp_path / "log", make_episodes([4, 4]), sentences=("grasp", "place"))
    columns = pq.read_table(table := source / "data/chunk-000/file-000.parquet").to_pydict()
    samples.save_parquet(table, columns | {"task_index": [0, 0, 1, 1] * 2, field: list(map(bool, marks))})
    assert [(len(each), each.success) for each in converter.episodes(source)] == [(2, True), (2, False)] * 2


def test_a_sharded_replay_buffer_is_read_unless_a_shard_is_missing(tmp_path, converter):
    source = samples.save_replay_buffer(tmp_path / "replay.zarr", EPISODES, zarr_format=3)
    actions = flat_arrays(EPISODES)["actions"]
    zarr.create_array(source, name="data/actions", data=actions, chunks=(2, 2), shards=(8, 2), overwrite=True)
    assert_same_episodes(converter.episodes(source), EPISODES)
    (source / "data/actions/c/1/0").unlink()
    assert "has 1 of its 2 chunks" in converter.refusal(source)


def test_the_imitation_librarys_rollouts_have_one_more_state_than_actions(tmp_path, converter):
    flat = flat_arrays(EPISODES)
    arrays = {"acts": flat["actions"], "rews": flat["rewards"], "indices": [5, 6], "terminal": [True, False, True]}
    arrays["obs"] = np.vstack([rows for n, each in enumerate(EPISODES) for rows in (each.observations, [n] * 3)])
    arrays["infos"] = np.array([{"is_success": row == 4} for row in range(13)])
    found = converter.episodes(samples.save_npz(tmp_path / "final.npz", arrays))
    assert_same_episodes(found, EPISODES)
    assert [(each.final_observation[0], each.success) for each in found] == [(0, True), (1, False), (2, False)]
    short = samples.save_npz(tmp_path / "short.npz", arrays | {"obs": flat["observations"]})
    assert "do not describe the same episodes" in converter.refusal(short)
