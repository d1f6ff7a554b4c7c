import os
import shutil
import subprocess
import sys

import pytest

from dpdt.errors import DpdtError
from flows.runs.git import git
from flows.runs.scaffold import init_project
from tests.flows.helpers import ROOT, examples
from tests.projects import Project, smoke_project, stages_run


def test_a_users_file_is_never_overwritten(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(DpdtError, match=r"already has params\.yaml"):
        init_project(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("params.yaml", "mine")]


def test_other_files_stay_out_of_the_commit_and_git_needs_no_name(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git(tmp_path, "init")
    git(tmp_path, "config", "user.useConfigOnly", "true")
    (tmp_path / "notes.txt").write_text("mine")
    git(tmp_path, "add", "notes.txt")
    assert init_project(tmp_path)
    assert git(tmp_path, "status", "--porcelain") == "A  notes.txt"
    assert str(ROOT) not in git(tmp_path, "show", "HEAD")


@pytest.mark.slow
def test_init_links_a_clone_and_changes_none_of_its_files(tmp_path):
    original = smoke_project(tmp_path / "original")
    original.run("git", "clone", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.set({"prompt_len": 7})
    edited = (clone / "params.yaml").read_bytes()
    assert "already a project" in clone.run("dpdt", "init", ".")
    assert (clone / "params.yaml").read_bytes() == edited
    assert "remote://installed/dpdt" in clone.run("dvc", "status", "plan")


@pytest.mark.slow
def test_an_upgrade_invalidates_the_stages_whose_code_changed(tmp_path):
    site = tmp_path / "site-packages"
    for package in ("dpdt", "data_prep"):
        shutil.copytree(ROOT / package, site / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("flows", "dvc.yaml", "params.yaml", "data", "plugins", "watched", ".dvc"):
        (site / name).symlink_to(ROOT / name)
    outside = Project(tmp_path, {"PYTHONPATH": str(site)}, warm=False)
    (commands,) = examples("install.md", "sh")
    assert stages_run(outside.run("sh", "-ec", commands.replace("dvc repro", "dvc repro plan"))) == ["plan"]
    project = Project(tmp_path / "my-project", outside.env, warm=False)
    assert project.repro("plan") == []

    def plans():
        return {path.stem: path.read_bytes() for path in (project / "artifacts/plan").iterdir()}

    before = plans()
    with (site / "dpdt/stages/report.py").open("a") as file:
        file.write("# a newer version\n")
    assert project.repro("plan") == ["plan"]
    assert [name for name, plan in plans().items() if plan != before[name]] == ["report"]


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    script = "import sys, flows.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "prefect", "dvc", "zarr", "matplotlib", "distributed"} & set(loaded)
