"""A store that grows."""

import multiprocessing
import os
import signal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_prep.appending import append
from dpdt import DpdtError, files
from dpdt.config.schema import ReadOptions, SuiteChoice
from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.data.summary import summarise
from tests.data import samples
from tests.data.checks import assert_same_episodes, contents

EPISODES = samples.make_episodes([3] * 12)


def log(folder, name, episodes):
    return samples.save_csv(folder / f"logs/lift/{name}.csv", samples.flat_arrays(episodes))


def grow(folder, **options):
    return "\n".join(append(folder / "logs", folder / "store", ReadOptions(), **options))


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


def test_pictures_are_carried_over(tmp_path):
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


@settings(max_examples=8)
@given(st.lists(st.sets(st.integers(1, 11), max_size=8), min_size=2, max_size=3))
def test_an_episode_that_stays_never_changes_sides(tmp_path_factory, nights):
    folder, sides = tmp_path_factory.mktemp("nights"), {}
    for present in nights:
        for file in folder.glob("logs/lift/*"):
            file.unlink()
        for number in {0, *present}:
            log(folder, number, [EPISODES[number]])
        grow(folder, prune=True)
        split = Split(Store(folder / "store"), SuiteChoice(name="custom"), 0.25)
        now = {e.digest(): False for e in split.usable("lift")} | {e.digest(): True for e in split.held_out("lift")}
        assert len(now) == len(present) + 1 and all(sides.get(key, side) == side for key, side in now.items())
        sides = now


@pytest.mark.parametrize(("moment", "episodes"), [("writing", 2), ("before the swap", 2), ("after the swap", 4)])
def test_a_kill_leaves_the_old_or_the_new_whole(moment, episodes, tmp_path):
    log(tmp_path, "a", EPISODES[:2])
    grow(tmp_path)
    log(tmp_path, "b", EPISODES[2:4])
    process = multiprocessing.get_context("spawn").Process(target=killed_at, args=(moment, tmp_path))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and summarise(Store(tmp_path / "store"))["episodes"] == episodes
    grow(tmp_path)
    assert_same_episodes(list(Store(tmp_path / "store").load("lift")), EPISODES[:4])


def killed_at(moment, folder: Path):
    from dpdt.data.store import StoreWriter

    exchange = files._exchanged

    def die(*paths):
        if moment == "after the swap":
            exchange(*paths)
        os.kill(os.getpid(), signal.SIGKILL)

    files._exchanged = die
    if moment == "writing":
        StoreWriter.finish = die
    grow(folder)
