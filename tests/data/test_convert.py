"""Folders of files: which are read, which task each belongs to, and what is never overwritten."""

import shutil
import subprocess
import sys
from pathlib import PurePath
from unittest import mock

import pytest
import zarr

from data_prep.convert import convert
from data_prep.formats import base
from data_prep.inputs import task_of
from data_prep.stages import source as source_stage
from dpdt import DpdtError, write_store
from dpdt.config.schema import ReadOptions
from dpdt.data.reading import Store
from dpdt.files import write_json
from dpdt.stages.layout import SOURCE_PATHS
from dpdt.training.checkpoint import save_checkpoint
from tests import arm
from tests.data.checks import assert_same_episodes, contents
from tests.data.samples import flat_arrays, make_episodes, save_csv, save_lerobot, save_replay_buffer, save_store
from tests.toy import ROOT

EPISODES = make_episodes()


def log(path, episodes=EPISODES):
    return save_csv(path, flat_arrays(episodes))


@pytest.mark.parametrize(
    ("path", "task"),
    [
        ("pick.csv", "pick"),
        ("gravity_9.81.CSV", "gravity_9.81"),
        ("task_2024.csv", "task_2024"),
        ("pick/run 3.csv", "pick"),
        ("7/run.csv", "7"),
        ("pick/2026-01-05/morning/a.csv", "pick"),
        ("2026-01-05/pick/a.csv", "pick"),
        ("2026-01-05/pick.csv", "pick"),
        ("2026/01/05/pick.csv", "pick"),
        ("2026/2026-01/pick.csv", "pick"),
        ("20260105/pick.csv", "pick"),
        ("05.01.2026/pick.csv", "pick"),
        ("date=2026-01-05/pick.csv", "pick"),
        ("2026-01-05T09-30-00/pick.csv", "pick"),
        ("2026-01-05/09-30-00/pick.csv", "pick"),
        ("2026-01-05/1000/a.csv", "1000"),
        ("pick_2026-01-05/a.csv", "pick"),
        ("pick_20260105_093000.csv", "pick"),
        ("2026-01-05 pick.csv", "pick"),
        ("2026-01-05/003.csv", "logs"),
        ("2026-01-05.csv", "logs"),
    ],
)
def test_a_date_never_becomes_a_task(path, task):
    assert task_of(PurePath(path), "logs") == task


def test_many_files_a_task_in_natural_order(tmp_path, converter):
    first, second, third = EPISODES
    log(tmp_path / "2026-01-05/task_10/run_10.csv", [second])
    log(tmp_path / "2026-01-05/task_10/run_9.csv", [first])
    log(tmp_path / "2026-01-06/task_10.csv", [third])
    log(tmp_path / "2026-01-06/task_2.csv")
    for name in ("README.md", ".DS_Store", "2026-01-05/clip.MP4"):
        (tmp_path / name).write_text("a, b")
    (tmp_path / "loop").symlink_to(tmp_path)
    store = converter.store(tmp_path)
    assert store.tasks == ["task_2", "task_10"]
    assert_same_episodes(list(store.load("task_10")), EPISODES)
    assert "not read: 2026-01-05/clip.MP4, README.md" in converter.said


def test_a_folder_of_notes_holds_no_data(tmp_path, converter):
    (tmp_path / "README").write_text("Put logs here")
    log(tmp_path / ".trash/a.csv")
    assert "holds no data" in converter.refusal(tmp_path)
    assert "does not exist" in converter.refusal(tmp_path / "nowhere")
    assert converter.store(log(tmp_path / "day/a.csv").parents[1]).tasks == ["day"]


def test_files_must_agree_in_dimensions_and_their_names(tmp_path, converter):
    log(tmp_path / "a.csv")
    log(tmp_path / "b.csv", make_episodes(states=4))
    assert "b.csv: of the dimensions that differ, it has 'observations_3' where a.csv has none" in converter.refusal(
        tmp_path
    )
    (tmp_path / "b.csv").write_text((tmp_path / "a.csv").read_text().replace("actions_1", "actions_grip"))
    assert "'actions_grip' where a.csv has 'actions_1'" in converter.refusal(tmp_path)


def test_bad_files_are_skipped_whole_and_listed(tmp_path, converter):
    log(tmp_path / "pick/0 odd.csv", make_episodes(states=4))
    log(tmp_path / "pick/1.csv")
    late = log(tmp_path / "pick/2 late.csv", make_episodes([9000, 9000, 9000]))
    late.write_text(late.read_text() + "0,0,0,0,0,nan,0,1\n")
    log(tmp_path / "pick/3.csv")
    (tmp_path / "pick/4.bin").write_bytes(b"\0\1")
    assert_same_episodes(converter.episodes(tmp_path, skip_bad=True), EPISODES * 2)
    skipped = [line for line in converter.said.splitlines() if line.startswith("Skipped")]
    causes = ["0 odd.csv: of the dimensions that differ", "2 late.csv: rewards holds NaN", "4.bin: its format is not"]
    assert all(cause in line for cause, line in zip(causes, skipped, strict=True))
    assert "no file could be read" in converter.refusal(tmp_path / "pick/4.bin", skip_bad=True)


def test_a_store_is_copied_byte_for_byte(tmp_path, converter):
    write_store(tmp_path / "a", {"z": EPISODES, "Z": EPISODES, "a": EPISODES}, provenance={"seed": 3})
    assert contents(converter.store(tmp_path / "a").path) == contents(tmp_path / "a")


def test_nothing_is_overwritten_unasked(tmp_path):
    source, options = log(tmp_path / "logs/pick.csv"), ReadOptions()
    before = contents(destination := save_store(tmp_path / "logs/store", EPISODES))
    with pytest.raises(DpdtError, match="already exists"):
        convert(source, destination, options)
    with pytest.raises(DpdtError, match="no field 'x'"):
        convert(source, destination, ReadOptions(reward_key="x"), overwrite=True)
    with pytest.raises(DpdtError, match="not a store"):
        convert(source, source, options, overwrite=True)
    with pytest.raises(DpdtError, match="holds the source"):
        convert(destination / "arm", destination, options, overwrite=True)
    assert contents(destination) == before
    convert(source.parent, destination, options, overwrite=True)
    assert Store(destination).tasks == ["pick"]


def test_an_unknown_format_gets_the_nearest(tmp_path):
    with pytest.raises(DpdtError, match="did you mean 'parquet'"):
        convert(log(tmp_path / "a.csv"), tmp_path / "out", ReadOptions(format="parket"))


def test_several_sources_make_one_store_if_they_agree(tmp_path, converter):
    first, second = log(tmp_path / "monday/lift.csv", EPISODES[:1]), log(tmp_path / "tuesday/lift.csv", EPISODES[1:])
    store = converter.store([first, second.parent, save_store(tmp_path / "store", EPISODES)])
    assert store.tasks == ["arm", "lift"]
    assert_same_episodes(list(store.load("lift")), EPISODES)
    with pytest.raises(DpdtError, match=r"wide.csv: .* 'observations_3' where lift.csv has none"):
        converter.store([first, log(tmp_path / "wide.csv", make_episodes(states=4))])
    with pytest.raises(DpdtError, match="among the sources 2 times"):
        converter.store([first, first.parent])


def test_another_programs_zarr_folder_is_read_and_never_replaced(tmp_path, converter):
    theirs = save_replay_buffer(tmp_path / "theirs", EPISODES, zarr_format=3)
    zarr.open_group(theirs).attrs["made from"] = {"format": "dpdt-store"}
    before = contents(theirs)
    with pytest.raises(DpdtError, match="not a store"):
        convert(log(tmp_path / "a.csv"), theirs, ReadOptions(), overwrite=True)
    assert contents(theirs) == before
    assert_same_episodes(converter.episodes(theirs), EPISODES)


@pytest.mark.slow
def test_reading_needs_no_pipeline_simulator_or_model():
    program = "import sys, data_prep.appending; print(*{'dvc', 'prefect', 'mujoco', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""


def test_a_checkpoint_inside_the_source_is_passed_over(tmp_path, converter):
    log(tmp_path / "pick.csv")
    save_checkpoint(arm.seeing(), tmp_path / "policy")
    (tmp_path / "policy/scores.csv").write_text("trial,score\n1,2\n")
    assert_same_episodes(converter.episodes(tmp_path), EPISODES)
    assert "Not data, so not read: policy" in converter.said


def test_a_recording_among_a_datasets_files_is_refused(tmp_path, converter):
    shutil.copytree(ROOT / "tests/fixtures/recording_v1", save_lerobot(tmp_path / "log", EPISODES), dirs_exist_ok=True)
    assert "a recording among a dataset's files" in converter.refusal(tmp_path / "log")


def test_a_source_that_cannot_be_read_gets_no_digest(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["source", "lab"])
    log(tmp_path / "lab/pick.csv")
    write_json(SOURCE_PATHS, {"lab": "lab"})
    # File modes would not stop a test that runs as root.
    with mock.patch.object(base, "file_digest", side_effect=PermissionError), pytest.raises(SystemExit):
        source_stage.main()
    assert "lab: permission to read it was denied" in capsys.readouterr().err
    assert not SOURCE_PATHS.with_name("lab.digest").exists()
