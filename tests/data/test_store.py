import errno
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from dpdt import DpdtError, Episode, write_store
from dpdt.data import store as writing
from dpdt.data.reading import Store
from dpdt.data.summary import summarise
from dpdt.files import json_digest
from tests.data.checks import assert_same_episodes
from tests.data.samples import make_episodes, save_store

EPISODES = make_episodes()
FORMAT_1 = Path(__file__).parents[1] / "fixtures/store_v1.zarr"


@pytest.fixture
def path(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "store")


def edit(file, change):
    metadata = json.loads(file.read_text())
    change(metadata)
    file.write_text(json.dumps(metadata))


def test_a_store_of_format_1_opens_whole():
    store = Store(FORMAT_1)
    assert (store.tasks, store.provenance) == (["lift", "Push / pull"], {"source": "fixture"})
    assert (store.observation_names, store.action_names) == (["x", "y"], ["force"])
    lift = [Episode([[0, 1], [2, 3]], [0.5, -0.5], [1, 2], terminated=True), Episode([[4, 5]], [20], [0])]
    assert_same_episodes(list(store.load("lift")), lift)
    assert_same_episodes(list(store.load("Push / pull")), [Episode([[0, 0]], [0], [0])])


@pytest.mark.slow
@settings(max_examples=10)
@given(
    st.dictionaries(
        st.sampled_from(["a", "A", "../a", "zarr.json", "\udce9"]) | st.text(min_size=1, max_size=300),
        st.lists(st.integers(1, 5), min_size=1, max_size=3),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([1500, 10**6]),
)
def test_what_is_written_is_read_back_under_any_name(lengths, buffer_bytes):
    tasks = {name: make_episodes(steps, seed) for seed, (name, steps) in enumerate(lengths.items())}
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(writing, "BUFFER_BYTES", buffer_bytes):
        write_store(f"{folder}/store", tasks)
        store = Store(Path(folder) / "store")
        assert store.tasks == list(tasks) and list(Path(folder).iterdir()) == [store.path]
        for name, episodes in tasks.items():
            assert_same_episodes(list(store.load(name)), episodes)


def test_a_generator_may_reuse_its_arrays(tmp_path):
    def episodes():
        rows = np.zeros((2, 1), np.float32)
        for value in (1, 2):
            rows[:] = value
            yield Episode(rows, rows)

    assert Store(save_store(tmp_path / "a", episodes())).load("arm").actions.ravel().tolist() == [1, 1, 2, 2]


def test_provenance_with_number_keys_still_verifies(tmp_path):
    write_store(tmp_path / "a", {"arm": EPISODES}, provenance={"seeds": {2: "a", 10: "b"}})
    assert Store(tmp_path / "a").provenance == {"seeds": {"2": "a", "10": "b"}}


@pytest.mark.parametrize(
    ("tasks", "options", "cause"),
    [
        ({}, {}, "no episodes"),
        ({"a": EPISODES, "b": []}, {}, "'b' has no episodes"),
        ({"a": [{"actions": []}]}, {}, "holds a dict"),
        ({3: EPISODES}, {}, "must be non-empty text"),
        ({"a": EPISODES, "b": make_episodes(actions=1)}, {}, "one store holds one layout"),
        ({"a": EPISODES}, {"action_names": ["x"]}, "1 action names for 2"),
        ({"a": EPISODES}, {"provenance": {"at": Path()}}, "plain JSON"),
    ],
)
def test_a_refused_write_leaves_nothing(tasks, options, cause, tmp_path):
    with pytest.raises(DpdtError, match=cause):
        write_store(tmp_path / "a", tasks, **options)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_keeps_the_old_store(path):
    with (
        mock.patch.object(zarr, "create_array", side_effect=OSError(errno.ENOSPC, "No space left")),
        pytest.raises(OSError, match="No space left"),
    ):
        write_store(path, {"new": EPISODES}, overwrite=True)
    assert summarise(Store(path))["steps"] == 4 and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("chunk", ["observations/c/0/0", "truncations/c/0", "episode_ends/c/0"])
@pytest.mark.parametrize("harm", ["missing", "emptied", "flipped"])
def test_a_damaged_chunk_is_refused(chunk, harm, path):
    data = bytearray((path / "lift" / chunk).read_bytes())
    data[len(data) // 2] ^= 1
    (path / "lift" / chunk).write_bytes(data if harm == "flipped" else b"")
    if harm == "missing":
        (path / "lift" / chunk).unlink()
    with pytest.raises(DpdtError, match=rf"^[^\n]*damaged in lift/{chunk.split('/')[0]} [^\n]*$"):
        Store(path).load("lift")


def test_a_sound_chunk_from_elsewhere_is_refused(path):
    shutil.copy(path / writing.group_key("Push / pull") / "rewards/c/0", path / "lift/rewards/c/0")
    with pytest.raises(DpdtError, match="does not match its digest"):
        Store(path).load("lift")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"data_type": "int32", "fill_value": 0}, "its type"), ({"shape": [10**12]}, "its shape")],
)
def test_altered_array_metadata_is_refused(change, cause, path):
    edit(path / "lift/rewards/zarr.json", lambda metadata: metadata.update(change))
    with pytest.raises(DpdtError, match=cause):
        Store(path).load("lift")


@pytest.mark.parametrize(("steps", "cause"), [(10**12, "over the limit"), (10**9, "a chunk is missing")])
def test_a_store_that_declares_a_huge_array_is_refused(steps, cause, path):
    def declare(metadata):
        manifest = metadata["attributes"]
        del manifest["sha256"]
        manifest["tasks"][0]["steps"] = steps
        manifest["sha256"] = json_digest(manifest)

    edit(path / "zarr.json", declare)
    edit(path / "lift/observations/zarr.json", lambda metadata: metadata.update(shape=[steps, 2]))
    with pytest.raises(DpdtError, match=cause):
        Store(path).load("lift")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format_version": 4}, "store format 4.*upgrade"), ({"action_names": ["x"]}, "damaged in zarr.json")],
)
def test_a_newer_or_altered_manifest_is_refused(change, cause, path):
    edit(path / "zarr.json", lambda metadata: metadata["attributes"].update(change))
    with pytest.raises(DpdtError, match=cause):
        Store(path)


def test_a_mistyped_path_or_task_is_named_and_not_created(tmp_path):
    with pytest.raises(DpdtError, match="not a store"):
        Store(tmp_path / "typo")
    assert not list(tmp_path.iterdir())
    with pytest.raises(DpdtError, match="did you mean 'lift'"):
        Store(FORMAT_1).load("lfit")


def test_a_store_of_format_2_opens_whole():
    store = Store(FORMAT_1.with_name("store_v2.zarr"))
    first, second = store.load("lift")
    assert (first.final_observation.tolist(), first.number, first.extras["force"].tolist()) == ([4, 5], 7, [9, 8])
    assert (second.final_observation, second.number, second.observations.tolist()) == (None, None, [[6, 7]])


def test_too_many_tasks_are_refused_before_any_is_written(tmp_path):
    with mock.patch.object(zarr, "create_group", side_effect=AssertionError):
        with pytest.raises(DpdtError, match="10,001, over the limit"):
            write_store(tmp_path / "a", {str(number): EPISODES[:1] for number in range(10_001)})
        with pytest.raises(DpdtError, match="10,001, over the limit"), writing.create_store(tmp_path / "a") as writer:
            for number in range(10_001):
                writer.add(str(number), EPISODES[1])
