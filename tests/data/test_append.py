"""A store that grows."""

import multiprocessing
import os
import shutil
import signal
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_prep.appending import append
from data_prep.convert import convert
from data_prep.formats import FORMATS
from dpdt import DpdtError, files, write_store
from dpdt.config.schema import ReadOptions
from dpdt.data import frame_archive
from dpdt.data.reading import Store, read_store
from dpdt.data.store import CHUNK_ROWS, StoreWriter
from dpdt.data.summary import summarise
from tests.data import samples
from tests.data.checks import assert_same_episodes, contents
from tests.toy import ROOT

EPISODES = samples.make_episodes([3] * 12)


def log(folder, name, episodes):
    return samples.save_csv(folder / f"logs/lift/{name}.csv", samples.flat_arrays(episodes))


def grow(folder, options=None, prune=False):
    return "\n".join(append(folder / "logs", folder / "store", ReadOptions(**options or {}), prune=prune))


def sizes(folder):
    return {task: len(episodes) for task, episodes in read_store(folder / "store").items()}


def test_new_files_and_episodes_follow_the_old_whatever_their_names(tmp_path):
    log(tmp_path, "b", EPISODES[:2])
    grow(tmp_path)
    log(tmp_path, "a", EPISODES[2:4])
    log(tmp_path, "b", [*EPISODES[:2], EPISODES[4]])
    said = grow(tmp_path)
    assert "Appended 3 episodes" in said and "warning" not in said
    assert_same_episodes(list(Store(tmp_path / "store").load("lift")), EPISODES[:5])
    before = contents(tmp_path / "store")
    assert "Nothing is new" in grow(tmp_path) and contents(tmp_path / "store") == before


def test_changed_and_removed_files_are_noticed_and_dropped_only_when_asked(tmp_path):
    log(tmp_path, "a", EPISODES[:2])
    gone = log(tmp_path, "b", EPISODES[2:4])
    grow(tmp_path)
    log(tmp_path, "a", [EPISODES[0], EPISODES[5]])
    gone.unlink()
    said = grow(tmp_path)
    assert "changed: lift/a.csv" in said and "not in the source: lift/b.csv" in said and "holds 5" in said
    assert "dropped 3" in grow(tmp_path, prune=True)
    assert_same_episodes(list(Store(tmp_path / "store").load("lift")), [EPISODES[0], EPISODES[5]])


def test_an_append_writes_only_the_chunks_that_change(tmp_path):
    long = samples.make_episodes([CHUNK_ROWS + 1])
    write_store(tmp_path / "store", {"lift": long, "push": EPISODES[:1]})
    # Links keep the old files, and show any change to them.
    old = shutil.copytree(tmp_path / "store", tmp_path / "old", copy_function=os.link)
    before = contents(old)
    log(tmp_path, "a", EPISODES[1:2])
    grow(tmp_path)
    chunks = [name for name in before if "actions/c" in name.as_posix()]
    assert [name.as_posix() for name in chunks if not (tmp_path / "store" / name).samefile(old / name)] == [
        "lift/actions/c/1/0"
    ]
    assert contents(old) == before
    assert_same_episodes(read_store(tmp_path / "store")["lift"], [*long, EPISODES[1]])


def test_images_are_carried_over(tmp_path):
    episodes = samples.filmed(EPISODES[:2])
    for number, episode in enumerate(episodes):
        samples.save_aloha(tmp_path / f"logs/lift/episode_{number}.hdf5", episode)
        grow(tmp_path)
    assert [frames[0].tolist() for frames in Store(tmp_path / "store").load("lift").images["top"]] == [
        episode.images["top"][0].tolist() for episode in episodes
    ]


def test_data_of_another_shape_is_refused_and_the_store_kept(tmp_path):
    first = log(tmp_path, "a", EPISODES[:2])
    grow(tmp_path)
    before = contents(tmp_path / "store")
    first.unlink()
    log(tmp_path, "b", samples.make_episodes(states=4))
    with pytest.raises(DpdtError, match="dimensions"):
        grow(tmp_path)
    assert contents(tmp_path / "store") == before


@pytest.mark.slow
@settings(max_examples=8)
@given(
    st.lists(
        st.tuples(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=3), min_size=1, max_size=3), st.booleans()),
        min_size=2,
        max_size=4,
    )
)
def test_the_store_holds_the_source_and_without_prune_all_that_it_held(tmp_path_factory, nights):
    folder, expected = tmp_path_factory.mktemp("nights"), Counter()
    for contents_of_files, prune in nights:
        shutil.rmtree(folder / "logs", ignore_errors=True)
        for name, numbers in enumerate(contents_of_files):
            log(folder, name, [EPISODES[number] for number in numbers])
        grow(folder, prune=prune)
        offered = Counter(EPISODES[number].digest() for numbers in contents_of_files for number in numbers)
        expected = offered if prune else expected | offered
        assert Counter(episode.digest() for episode in read_store(folder / "store")["lift"]) == expected


def test_only_new_and_changed_files_are_parsed_and_only_once(tmp_path, monkeypatch):
    log(tmp_path, "a", EPISODES[:2])
    log(tmp_path, "b", EPISODES[2:4])
    grow(tmp_path)
    log(tmp_path, "b", EPISODES[2:5])
    log(tmp_path, "c", EPISODES[5:6])
    read = mock.Mock(wraps=FORMATS["csv"].read)
    monkeypatch.setitem(FORMATS, "csv", replace(FORMATS["csv"], read=read))
    assert "Appended 2 episodes" in grow(tmp_path) and "Nothing is new" in grow(tmp_path, prune=True)
    assert [call.args[0].name for call in read.call_args_list] == ["b.csv", "c.csv"]


@pytest.mark.slow
def test_the_stores_options_hold_and_others_are_refused(tmp_path):
    log(tmp_path, "a", EPISODES[:3])
    grow(tmp_path, {"task": "mine"})
    log(tmp_path, "a", EPISODES[:5])
    for options in ({"task": "other"}, {"horizon": 2}):
        with pytest.raises(DpdtError, match="--prune"):
            grow(tmp_path, options)
    grow(tmp_path)
    assert sizes(tmp_path) == {"mine": 5}
    grow(tmp_path, {"task": None}, prune=True)
    assert sizes(tmp_path) == {"lift": 5}
    with pytest.raises(DpdtError, match="under the task 'lift'"):
        append(tmp_path / "logs/lift/a.csv", tmp_path / "store", ReadOptions())


@pytest.mark.slow
def test_each_source_keeps_its_own_task(tmp_path):
    log(tmp_path, "a", EPISODES[:2])
    grow(tmp_path)
    log(tmp_path / "other", "b", EPISODES[2:3])
    append(tmp_path / "other/logs", tmp_path / "store", ReadOptions(task="push"))
    log(tmp_path / "other", "c", EPISODES[3:4])
    append(tmp_path / "other/logs", tmp_path / "store", ReadOptions())
    log(tmp_path, "d", EPISODES[4:5])
    grow(tmp_path)
    assert sizes(tmp_path) == {"lift": 3, "push": 2}


@pytest.mark.slow
def test_labels_that_come_later_or_change_update_the_episodes(tmp_path):
    write_store(tmp_path / "store", {"lift": EPISODES[:2]})
    for marks, outcomes in (
        ([0, 0, 1, 0, 0, 0], [True, False]),
        ([0, 0, 1, 0, 0, 1], [True, True]),
        (None, [True, True]),
    ):
        labels = {} if marks is None else dict.fromkeys(("success", "intervention"), np.array(marks))
        samples.save_csv(tmp_path / "logs/lift.csv", samples.flat_arrays(EPISODES[:2]) | labels)
        assert ("Nothing is new" if marks is None else "Appended 0 episodes and updated") in grow(tmp_path)
        assert [episode.success for episode in read_store(tmp_path / "store")["lift"]] == outcomes


@pytest.mark.slow
def test_a_mended_video_counts_and_no_other_is_encoded_again(tmp_path):
    source = shutil.copytree(ROOT / "tests/fixtures/makers/lerobot_0.3.3", tmp_path / "logs")
    top, wrist = (
        source / f"videos/chunk-000/observation.images.{name}/episode_000000.mp4" for name in ("top", "wrist")
    )
    sound = top.read_bytes()
    shutil.copy(wrist, top)
    grow(tmp_path, {"image_size": 8})
    top.write_bytes(sound)
    with mock.patch.object(frame_archive, "_write", wraps=frame_archive._write) as encode:
        assert "updated 1;" in grow(tmp_path) and encode.call_count == 1
    convert(source, tmp_path / "whole", ReadOptions(image_size=8))
    grown, whole = Store(tmp_path / "store"), Store(tmp_path / "whole")
    assert list(map(grown.digest, grown.tasks)) == list(map(whole.digest, whole.tasks))


def test_a_linked_store_and_a_users_files_in_it_stay(tmp_path):
    write_store(tmp_path / "disk/real", {"lift": EPISODES[:1]})
    (tmp_path / "store").symlink_to("disk/real")
    mine = [tmp_path / "store" / name for name in ("notes.txt", "lift/actions/why.md", "lift/mine/zarr.json")]
    for file in mine:
        files.write_text(file, "mine")
    log(tmp_path, "a", EPISODES[:2])
    grow(tmp_path)
    assert sizes(tmp_path) == {"lift": 2}
    write_store(tmp_path / "store", {"push": EPISODES[:1]}, overwrite=True)
    assert (tmp_path / "store").is_symlink() and [file.read_text() for file in mine] == ["mine"] * 3
    assert not (tmp_path / "store/lift/actions/c").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "episodes"), [("writing", 2), ("before the swap", 2), ("after the swap", 4)])
def test_a_kill_leaves_the_old_or_the_new_whole(moment, episodes, tmp_path):
    log(tmp_path, "a", EPISODES[:2])
    grow(tmp_path)
    log(tmp_path, "b", EPISODES[2:4])
    # Zarr starts its threads anew in a forked child.
    process = multiprocessing.get_context("fork").Process(target=killed_at, args=(moment, tmp_path), daemon=True)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and summarise(Store(tmp_path / "store"))["episodes"] == episodes
    grow(tmp_path)
    assert_same_episodes(list(Store(tmp_path / "store").load("lift")), EPISODES[:4])
    assert not list(tmp_path.glob(".partial-*"))


def killed_at(moment, folder: Path):
    exchange = files._exchanged

    def die(*paths):
        if moment == "after the swap":
            exchange(*paths)
        os.kill(os.getpid(), signal.SIGKILL)

    files._exchanged = die
    if moment == "writing":
        StoreWriter.finish = die
    grow(folder)
