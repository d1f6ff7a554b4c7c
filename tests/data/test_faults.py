"""Faults that people report in their own data: each is read rightly, or named with its remedy."""

import json

import numpy as np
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
        ("goal_clusters.hdf5", 48, ["flag stays set", "--sticky-terminals"]),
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
