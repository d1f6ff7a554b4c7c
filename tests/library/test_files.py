"""Outputs appear whole, and never at the cost of something else."""

import os
import subprocess
import sys

import pytest

import dpdt
from data_prep.lerobot_export import export_lerobot
from dpdt.data.reading import Store
from dpdt.data.store import create_store, write_store
from dpdt.errors import DpdtError
from dpdt.files import atomic, write_text
from tests import arm
from tests.data.checks import contents
from tests.data.samples import make_episodes

EPISODE = make_episodes()[0]


def test_a_full_disk_leaves_the_old_output_and_no_part_of_the_new(tmp_path):
    (tmp_path / "output").write_text("old")
    with pytest.raises(OSError, match="No space left"), atomic(tmp_path / "output") as draft:
        draft.write_text("half of the new")
        (tmp_path / "/dev/full").write_text("the rest")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("output", "old")]


def test_of_two_writers_to_one_destination_the_slower_fails(tmp_path):
    with pytest.raises(DpdtError, match="already exists"), create_store(tmp_path / "store") as slower:
        slower.add("slower", EPISODE)
        write_store(tmp_path / "store", {"faster": [EPISODE]})
    assert Store(tmp_path / "store").tasks == ["faster"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_made_at_the_destination_meanwhile_stays(tmp_path, overwrite):
    with pytest.raises(DpdtError, match="not a store"), create_store(tmp_path / "out", overwrite=overwrite) as writer:
        writer.add("task", EPISODE)
        write_text(tmp_path / "out/thesis.txt", "mine")
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "thesis.txt"]


@pytest.mark.parametrize("moment", ["while writing", "between the renames"])
def test_the_next_run_clears_up_after_a_kill_and_loses_nothing(tmp_path, moment):
    write_text(tmp_path / "out/file", "old")
    program = f"""
import os, pathlib, signal
from dpdt import files
from dpdt.files import atomic
files._exchanged = lambda *_: False  # as on a file system that cannot exchange two folders
kill = pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
with atomic(pathlib.Path("out")) as draft:
    draft.mkdir()
    {"kill()" if moment == "while writing" else "pass"}
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -9
    assert list(tmp_path.glob(".partial-*"))
    write_text(tmp_path / "other", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "out"]
    assert (tmp_path / "out/file").read_text() == "old"


def test_a_link_and_a_mode_stay_and_a_cache_behind_a_link_is_not_written(tmp_path):
    for name, mode in (("secret", 0o600), ("cached", 0o444)):
        write_text(tmp_path / f"real/{name}", "old")
        (tmp_path / f"real/{name}").chmod(mode)
        (tmp_path / name).symlink_to(f"real/{name}")
        write_text(tmp_path / name, "new")
        assert (tmp_path / name).read_text() == "new" and (tmp_path / name).stat().st_mode & 0o777 == mode
    assert (tmp_path / "secret").is_symlink() and (tmp_path / "real/cached").read_text() == "old"


def test_everything_is_synced_once_before_the_swap_and_the_folder_after(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, (tmp_path / "out").exists())))
    with atomic(tmp_path / "out") as draft:
        write_text(draft / "inner/file", "text")
    expected = [(path.stat().st_ino, False) for path in tmp_path.rglob("*")]
    assert sorted(synced) == sorted([*expected, (tmp_path.stat().st_ino, True)])


@pytest.mark.parametrize("kind", ["checkpoint", "lerobot"])
def test_overwriting_a_folder_keeps_the_users_own_files_in_it(kind, tmp_path):
    write_store(tmp_path / "store", {"reach": [EPISODE]})
    folder = tmp_path / "output"
    write = {
        "checkpoint": lambda: dpdt.Agent(arm.seeing()).save(folder, overwrite=True),
        "lerobot": lambda: export_lerobot(Store(tmp_path / "store"), folder, 30, overwrite=True),
    }[kind]
    write()
    (folder / "trials/empty").mkdir(parents=True)
    (folder / "trials/model.safetensors").write_text("mine")
    (folder / "README.md").write_text("how it was trained")
    (folder / "logs").symlink_to(tmp_path / "store")
    before = contents(folder)
    write()
    assert contents(folder) == before and (folder / "trials/empty").is_dir() and (folder / "logs").is_symlink()
