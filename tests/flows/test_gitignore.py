"""Data stays out of git, on real git and DVC. The stages are cut down to what touches the data."""

import pytest

from dpdt.config.yaml_file import edit_yaml, read_yaml
from dpdt.stages.gitignore import ignore_source
from flows.runs.git import git, identity
from tests.projects import smoke_project

PLAN = """
import sys, pathlib
from dpdt.errors import exit_on_error
from dpdt.stages.gitignore import keep_out_of_git
with exit_on_error():
    keep_out_of_git(pathlib.Path(sys.argv[1]))
pathlib.Path("plan.out").touch()
"""


@pytest.fixture
def project(tmp_path):
    project = smoke_project(tmp_path / "project")
    project.env = identity(project.root)
    (project / "plan.py").write_text(PLAN)
    watched = [path for path in read_yaml(project / "dvc.yaml")["stages"]["plan"]["deps"] if "remote://" not in path]
    plan = {"cmd": 'python -m plan "${data.source}"', "deps": watched, "outs": ["plan.out"]}
    data = {"cmd": 'ls -R "${data.source}" > data.out', "deps": ["plan.out", "${data.source}"], "outs": ["data.out"]}
    edit_yaml(project / "dvc.yaml", {"stages": {"plan": plan, "data": data}, "metrics": [], "plots": []})
    project.run("git", "add", ".")
    project.run("git", "commit", "--message", "Cut down")
    return project


def record(project, *names):
    for name in names:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(f"private {name}")


def assert_git_has_no_data(project):
    assert "private" not in git(project.root, "cat-file", "--batch-all-objects", "--batch")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["recordings", "data/source", "ROOT/my [1] logs"])
def test_experiments_leave_the_data_out(project, source):
    source = source.replace("ROOT", str(project.root))
    record(project, f"{source}/videos/a.mp4")
    project.set({"data.source": source})
    project.run("dvc", "exp", "run")
    assert "a.mp4" in (project / "data.out").read_text()
    # With .gitignore as it was, the plan in the cache must not stand in.
    project.run("git", "checkout", ".gitignore")
    record(project, f"{source}/b.mp4")
    project.run("dvc", "exp", "run")
    project.run("git", "add", ".")
    assert_git_has_no_data(project)


@pytest.mark.slow
def test_a_copy_that_lacks_some_of_the_data_is_refused_and_one_that_dvc_tracks_is_whole(project):
    record(project, "logs/old/a.csv", "logs/b.csv")
    project.run("dvc", "add", "logs/old")
    project.run("git", "add", "logs/old.dvc")
    project.set({"data.source": "logs"})
    assert "logs/b.csv is missing from this experiment's copy" in project.run("dvc", "exp", "run", "--temp", fails=True)
    project.run("dvc", "repro")
    project.run("dvc", "add", "logs/b.csv")
    project.run("git", "add", ".")
    project.run("dvc", "exp", "run", "--temp")
    assert_git_has_no_data(project)


@pytest.mark.slow
def test_a_first_experiment_opens_with_no_warning_and_plan_ignores_the_source(tmp_path):
    project = smoke_project(tmp_path / "project", {"suite": "custom"})
    project.env = identity(project.root)
    record(project, "recordings/a.mp4")
    assert "WARNING" not in project.run("dvc", "exp", "run", "plan", "-S", "data.source=recordings")
    assert project.run("git", "check-ignore", "recordings/a.mp4")


@pytest.mark.parametrize("name", ["logs", "one.csv", "a/#b*", "!x ", "数据"])
def test_the_line_is_added_once_and_matches_that_path_alone(tmp_path, name):
    git(tmp_path, "init")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    for path in (tmp_path / name, tmp_path / f"{name}2"):
        path.touch()
    (tmp_path / ".gitignore").write_bytes(b"\xff\r\n.gitignore")
    ignore_source(tmp_path, tmp_path, tmp_path / name)
    once = (tmp_path / ".gitignore").read_bytes()
    for source in (tmp_path / name, tmp_path.parent / "elsewhere"):
        ignore_source(tmp_path, tmp_path, source)
    assert git(tmp_path, "ls-files", "-z", "--others", "--exclude-standard") == f"{name}2\0"
    assert (tmp_path / ".gitignore").read_bytes() == once
