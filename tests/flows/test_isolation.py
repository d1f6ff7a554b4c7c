"""Copies and experiments, on real git and DVC, with shell commands for stages so that each case is cheap."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from dpdt.errors import DpdtError
from flows.runs.copies import copy_of_project
from flows.runs.snapshot import Snapshot
from flows.runs.stages import run_stages
from tests.flows.helpers import background, processes_in, users_files, wait_for
from tests.projects import smoke_project

pytestmark = pytest.mark.slow
PIPELINE = """
stages:
  data:
    cmd: mkdir -p artifacts && cat "${data.source}"/*.log > artifacts/data && %s
    deps: ["${data.source}", plugins]
    outs: [artifacts/data]
  train:
    cmd: cp artifacts/data artifacts/model
    deps: [artifacts/data]
    outs: [artifacts/model]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = smoke_project(tmp_path / "project")
    (project / "dvc.yaml").write_text(PIPELINE % "true")
    (project / "data/source/a.log").write_text("a")
    monkeypatch.chdir(project.root)
    return project


def run(overrides=None, target="dvc.yaml"):
    """The data, the stages that had to run, and the experiment."""
    ran, snapshot = [], Snapshot.take()
    with copy_of_project(snapshot, overrides or {}) as copy:
        run_stages(copy, lambda stage, reproduce: reproduce(print) and ran.append(stage), target)
        return (copy.folder / "artifacts/data").read_text(), ran, snapshot.save_experiment("run", copy.result_tree())


@pytest.mark.parametrize("kind", ["tracked", "untracked", "outside", "absolute", "dvc add", "behind a link"])
def test_a_run_sees_the_source_as_it_is_now(project, tmp_path, kind):
    source = {"outside": "../my logs", "absolute": str(tmp_path / "logs"), "behind a link": "disk/logs"}.get(
        kind, "logs"
    )
    if kind == "behind a link":
        (tmp_path / "disk").mkdir()
        (project / "disk").symlink_to(tmp_path / "disk")
    (project / source).mkdir()
    (project / source / "a.log").write_text("a")
    if kind == "dvc add":
        project.run("dvc", "add", source)
    if kind != "untracked":
        project.run("git", "add", ".")
    (project / source / "b.log").write_text("b")
    before = users_files(project)
    data, _, experiment = run({"data.source": source})
    assert data == "ab"
    assert users_files(project) == before
    assert "b.log" not in project.run("git", "rev-list", "--objects", "--all")
    project.run("dvc", "exp", "apply", experiment)
    assert (project / "artifacts/model").read_text() == "ab"
    assert sorted(path.name for path in (project / source).iterdir()) == ["a.log", "b.log"]


def test_copies_and_the_workspace_share_one_cache(project):
    (project / "plugins/untracked.py").write_text("# new")
    assert project.repro("data") == ["data"]
    _, ran, experiment = run()
    assert ran == ["train"]
    assert run()[1:] == ([], experiment)
    assert project.repro() == []


def test_an_experiment_that_stops_at_the_data_claims_no_later_stage(project):
    assert "artifacts/model" in project.run("dvc", "exp", "apply", run(target="data")[2], fails=True)
    assert (project / "artifacts/data").read_text() == "a"
    assert project.repro() == ["train"]


def test_runs_side_by_side_build_a_shared_stage_once(project):
    (project / "dvc.yaml").write_text(PIPELINE % "sleep 1")
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(run, [{"prompt_len": 1}, {"prompt_len": 2}])
    assert sorted(first[1] + second[1]) == ["data", "train"]
    assert first[2] != second[2]


def test_a_failed_stage_gives_its_last_words(project):
    (project / "dvc.yaml").write_text(PIPELINE % "expr 6 '*' 7 && false")
    with pytest.raises(DpdtError, match=r"(?s)stage data failed.*\n42"):
        run()
    assert not list((project / ".dpdt/copies").iterdir())


def test_a_source_that_holds_the_project_is_refused(project):
    with pytest.raises(DpdtError, match="holds the project itself"):
        run({"data.source": ".."})


def test_a_shallow_clone_records_experiments(project, tmp_path):
    project.run("git", "add", ".")
    project.run("git", "-c", "user.name=a", "-c", "user.email=a@localhost", "commit", "-m", "second")
    project.run("git", "clone", "--depth=1", project.root.as_uri(), tmp_path / "shallow")
    shutil.rmtree(project / ".git")
    shutil.move(tmp_path / "shallow/.git", project / ".git")
    assert run()[2] in project.run("dvc", "exp", "list")


def test_stages_die_with_a_killed_sweep_and_the_next_run_clears_up(project, tmp_path):
    copies = project / ".dpdt/copies"
    (project / "dvc.yaml").write_text(PIPELINE % "sleep 600")
    (project / "one.yaml").write_text("set: {}")
    with background(project, tmp_path / "log", "dpdt", "sweep", "one.yaml") as sweep:
        wait_for(lambda: "> mkdir" in (tmp_path / "log").read_text())
        sweep.kill()
        wait_for(lambda: not processes_in(copies), 60)
    (project / "dvc.yaml").write_text(PIPELINE % "true")
    assert run()[0] == "a"
    assert not list(copies.iterdir())


def test_a_stop_is_clean_where_the_system_refuses_to_signal_an_ended_group(project, monkeypatch):
    def as_on_macos(group, number, kill=os.killpg):
        kill(group, number)
        raise PermissionError

    monkeypatch.setattr(os, "killpg", as_on_macos)
    assert run()[0] == "a"


def test_new_plugins_that_only_an_override_names_are_in_the_tree_that_workers_get(project):
    (project / "trials").mkdir()
    (project / "trials/head.py").write_text("# new")
    with copy_of_project(Snapshot.take(), {"plugins": "trials"}) as copy:
        assert project.run("git", "show", f"{copy.result_tree()}:trials/head.py").strip() == "# new"
