"""What release 0.1 wrote keeps working: a project from its `dpdt init`, with its store and checkpoint."""

import shutil

import numpy as np
import pytest

import dpdt
from data_prep.convert import convert
from dpdt.config.schema import ReadOptions
from dpdt.config.yaml_file import flatten, read_yaml
from dpdt.data.reading import Store
from dpdt.errors import DpdtError
from dpdt.evaluation.rows import read_rows
from dpdt.files import read_json
from flows.runs.git import git, identity
from flows.runs.scaffold import init_project
from flows.runs.template import missing_keys, template_text
from flows.runs.upgrade import upgrade_project
from tests.data.checks import assert_same_episodes, contents
from tests.projects import Project
from tests.toy import ROOT

RELEASED = ROOT / "tests/fixtures/release_0.1"


@pytest.fixture
def project(tmp_path):
    """The fixture's names are disguised, so that git and DVC do not take it for part of this repository."""
    root = shutil.copytree(RELEASED / "project", tmp_path / "project")
    for path in sorted(root.rglob("*_"), reverse=True):
        path.rename(path.with_name(path.name.removeprefix("dot").removesuffix("_")))
    for command in (["init"], ["add", "."], ["commit", "--message", "Start"]):
        git(root, *command, env=identity(root))
    assert not init_project(root)
    return Project(root)


def test_the_store_opens_whole(tmp_path):
    store = Store(RELEASED / "store.zarr")
    convert(RELEASED / "project/logs", tmp_path / "again", ReadOptions())
    assert (store.tasks, store.observation_names) == (["g6", "g10", "g14"], ["obs_0", "obs_1", "obs_2"])
    for task in store.tasks:
        assert_same_episodes(list(store.load(task)), list(Store(tmp_path / "again").load(task)))


def test_the_checkpoint_gives_the_same_actions_also_once_saved_again(tmp_path):
    recorded, agent = read_json(RELEASED / "actions.json"), dpdt.load(RELEASED / "checkpoint", precision="fp32")
    dpdt.load(RELEASED / "checkpoint_g14").save(tmp_path / "again")
    own = (dpdt.load(path, precision="fp32") for path in (RELEASED / "checkpoint_g14", tmp_path / "again"))
    for name, each in [("shared", agent), ("g14", agent.for_task("g14")), *(("g14", loaded) for loaded in own)]:
        np.testing.assert_allclose([each.act(state, -0.5) for state in recorded["states"]], recorded[name], atol=1e-5)
    assert agent.policy.origin.suite["env_args"]["g10"] == {"g": 10} and agent.policy.about["method"] == "dpdt"


@pytest.mark.slow
def test_the_project_gives_its_results_before_and_after_an_upgrade(project):
    assert "train@dpdt-0" in project.repro()
    rows, released = read_rows(project / "results/episodes.csv"), read_rows(RELEASED / "episodes.csv")
    assert [row | {"return": 0} for row in rows] == [row | {"return": 0} for row in released]
    # A fine-tuned policy now aims at the return of its own episodes.
    for row, old in zip(rows, released, strict=True):
        assert row["return"] == pytest.approx(old["return"], rel=0.05 if row["adaptation"] == "finetune" else 1e-3)

    before = (project / "results/episodes.csv").read_bytes()
    assert "+  head: mean_squared" in project.run("dpdt", "upgrade")
    assert not {"data", "adapt@dpdt-0", "evaluate@dpdt-0"} & set(project.repro())
    assert (project / "results/episodes.csv").read_bytes() == before


def test_an_upgrade_only_adds_to_params_and_keeps_the_users_own_stages(project):
    pipeline = (project / "dvc.yaml").read_text()
    own = "stages:\n  # ours\n  upload:\n    cmd: 'echo done'\n"
    (project / "dvc.yaml").write_text(pipeline.replace("stages:\n", own))
    files, text, values = (
        contents(project.root),
        (project / "params.yaml").read_text(),
        read_yaml(project / "params.yaml"),
    )

    shown = upgrade_project(project.root, dry_run=True)
    assert contents(project.root) == files and upgrade_project(project.root) == shown
    lines = map(str.strip, (project / "params.yaml").read_text().splitlines())
    assert all(line.strip() in lines for line in text.splitlines())
    upgraded = read_yaml(project / "params.yaml")
    assert flatten(upgraded).items() >= flatten(values).items() and not missing_keys(upgraded)
    assert own in (project / "dvc.yaml").read_text()
    (project / "new.yaml").write_text(template_text("dvc.yaml").replace("stages:\n", own))
    assert read_yaml(project / "dvc.yaml") == read_yaml(project / "new.yaml")
    assert upgrade_project(project.root) == []


def test_an_upgrade_fills_a_short_file_and_leaves_a_suite_as_it_is(project):
    (project / "params.yaml").write_text(
        "# mine\r\nstudent:\r\nmodel: {blocks: 1}\r\nsuites:\r\n  ml10: {step_scale: 3}\r\n"
    )
    upgrade_project(project.root)
    params = read_yaml(project / "params.yaml")
    assert not missing_keys(params) and params["model"]["blocks"] == 1 and params["suites"]["ml10"] == {"step_scale": 3}
    assert (project / "params.yaml").read_text().startswith("# mine")


def test_a_pipeline_that_is_not_ours_is_refused_and_nothing_is_written(project):
    (project / "dvc.yaml").write_text("stages: {other: {cmd: 'true'}}")
    files = contents(project.root)
    with pytest.raises(DpdtError, match="not a dpdt project"):
        upgrade_project(project.root)
    assert contents(project.root) == files
