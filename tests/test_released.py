"""What each release wrote and documented keeps working: a store, a checkpoint, a project and the manual's programs."""

import runpy
import shutil

import numpy as np
import pytest
from dvc.utils.hydra import apply_overrides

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
from flows.runs.upgrade import RETIRED_KEYS, upgrade_project
from tests.data.checks import assert_same_episodes, contents
from tests.projects import Project
from tests.toy import ROOT

FIRST, SECOND = (ROOT / f"tests/fixtures/release_{number}" for number in ("0.1", "0.2"))
CHECKPOINT = "artifacts/train/dpdt-0/checkpoint"
every_release = pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda folder: folder.name)


def project_of(release, folder):
    """The fixture's names are disguised, so that git and DVC do not take it for part of this repository."""
    root = shutil.copytree(release / "project", folder / "project")
    for path in sorted(root.rglob("*_"), reverse=True):
        path.rename(path.with_name(path.name.removeprefix("dot").removesuffix("_")))
    for command in (["init"], ["add", "."], ["commit", "--message", "Start"]):
        git(root, *command, env=identity(root))
    assert not init_project(root)
    return Project(root)


@every_release
def test_the_store_opens_whole(release, tmp_path):
    store = Store(release / "store.zarr")
    convert(FIRST / "project/logs", tmp_path / "again", ReadOptions())
    assert (store.tasks, store.observation_names) == (["g6", "g10", "g14"], ["obs_0", "obs_1", "obs_2"])
    for task in store.tasks:
        assert_same_episodes(list(store.load(task)), list(Store(tmp_path / "again").load(task)))


@every_release
def test_the_checkpoint_gives_the_same_actions_also_once_saved_again(release, tmp_path):
    recorded = read_json(release / "actions.json")
    states = recorded.pop("states")
    dpdt.load(release / "checkpoint").save(tmp_path / "again")
    for path in (release / "checkpoint", tmp_path / "again"):
        for prompt, actions in recorded.items():
            agent = dpdt.load(path, precision="fp32")
            agent = agent.adapt(how="none") if prompt == "shared" else agent.for_task(prompt)
            np.testing.assert_allclose([agent.act(state, -0.5) for state in states], actions, atol=1e-5)


def test_a_checkpoint_for_one_task_keeps_its_prompt_and_its_suite():
    recorded, agent = read_json(FIRST / "actions.json"), dpdt.load(FIRST / "checkpoint_g14", precision="fp32")
    np.testing.assert_allclose([agent.act(state, -0.5) for state in recorded["states"]], recorded["g14"], atol=1e-5)
    assert agent.policy.origin.suite["env_args"]["g10"] == {"g": 10}


@pytest.mark.slow
def test_a_project_of_the_first_release_runs_once_upgraded(tmp_path):
    project = project_of(FIRST, tmp_path)
    assert "run `dpdt upgrade`" in project.run("dvc", "repro", fails=True)
    assert "evaluate.actor is cached, an earlier release's default" in project.run("dpdt", "upgrade")
    # The keys that it gained have the sizes of a real run.
    project.run("dpdt", "preset", "smoke")
    assert "report" in project.repro()
    assert {row["task"] for row in read_rows(project / "results/episodes.csv")} == {"g6", "g10", "g14"}
    project.run("dpdt", "adapt", CHECKPOINT, "g10", "--data", "logs/g10.csv", "--env", "g10")
    assert dpdt.load(project / "g10").policy.origin.adaptation


@pytest.mark.slow
def test_a_project_of_the_second_release_runs_once_upgraded_as_do_the_manuals_programs(tmp_path, command, monkeypatch):
    project = project_of(SECOND, tmp_path)
    monkeypatch.chdir(project.root)
    shutil.copytree(SECOND / "checkpoint", CHECKPOINT)
    assert runpy.run_path(FIRST / "act.py_")["done"]
    shutil.rmtree("task-7")
    assert "train.simplify_one_task is false" in command("upgrade")
    assert "report" in project.repro()
    assert runpy.run_path(SECOND / "act.py_")["done"]
    command("export", "task-7", "policy.onnx")
    for release in (FIRST, SECOND, ROOT / "tests/fixtures/release_0.3"):
        controller = runpy.run_path(release / "control.py_")["Controller"]("policy.onnx")
        agent = dpdt.load("task-7", precision="fp32")
        for state in read_json(SECOND / "actions.json")["states"]:
            np.testing.assert_allclose(controller.act(state), agent.act(state), atol=1e-4)


@pytest.mark.slow
@every_release
def test_an_upgrade_keeps_the_users_values_comments_and_stages(release, tmp_path):
    project = project_of(release, tmp_path)

    def edited(pipeline):
        own = "stages:\n  # ours\n  upload:\n    cmd: 'echo done'\n"
        return pipeline.replace("stages:\n", own).replace(
            "      - artifacts/evaluate\n", "      - artifacts/evaluate\n      - notes\n"
        )

    (project / "dvc.yaml").write_text(edited((project / "dvc.yaml").read_text()))
    files, text = contents(project.root), (project / "params.yaml").read_text()
    values = flatten(read_yaml(project / "params.yaml"))

    shown = upgrade_project(project.root, dry_run=True)
    assert contents(project.root) == files and upgrade_project(project.root) == shown
    upgraded = read_yaml(project / "params.yaml")
    retired = tuple(key for keys in RETIRED_KEYS.values() for key in keys)
    assert {key: flatten(upgraded).get(key) for key in values if not key.endswith(retired)}.items() <= values.items()
    assert not any(key.endswith(retired) for key in flatten(upgraded)) and not missing_keys(upgraded)
    assert all(
        line.partition("#")[2] in (project / "params.yaml").read_text()
        for line in text.splitlines()
        if not line.strip().startswith(retired)
    )
    assert "# ours\n  upload:\n    cmd: 'echo done'\n" in (project / "dvc.yaml").read_text()
    (tmp_path / "new.yaml").write_text(edited(template_text("dvc.yaml")))
    ours, new = (flatten(read_yaml(path)) for path in (project / "dvc.yaml", tmp_path / "new.yaml"))
    assert ours.keys() == new.keys() and all(ours[key] == new[key] for key in new if not key.endswith(".desc"))
    assert upgrade_project(project.root) == []


@pytest.mark.slow
@pytest.mark.parametrize("is_new", [True, False])
def test_dvc_can_fill_and_then_empty_every_list_of_params(is_new, tmp_path):
    root = tmp_path / "project"
    init_project(root) if is_new else upgrade_project(project_of(SECOND, tmp_path).root)
    values = flatten(read_yaml(root / "params.yaml"))
    lists = [key for key, value in values.items() if isinstance(value, list)]
    for value in ("[cam_high]", "[]"):
        apply_overrides(root / "params.yaml", [f"{key}={value}" for key in lists])
    assert flatten(read_yaml(root / "params.yaml")) == values | {key: [] for key in lists}


@pytest.mark.slow
def test_an_upgrade_keeps_links_and_modes(tmp_path):
    project = project_of(FIRST, tmp_path)
    (project / "params.yaml").rename(tmp_path / "common.yaml")
    (project / "params.yaml").symlink_to("../common.yaml")
    (config := project / ".dvc/config").chmod(0o600)
    upgrade_project(project.root)
    assert (project / "params.yaml").is_symlink() and not missing_keys(read_yaml(tmp_path / "common.yaml"))
    assert "installed" in config.read_text() and config.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_an_upgrade_fills_a_short_file_with_the_defaults(tmp_path):
    project = project_of(SECOND, tmp_path)
    text = "# mine\r\nstudent:\r\nmodel: {blocks: 1}\r\nsuites:\r\n  ml10: {step_scale: 3}\r\n"
    (project / "params.yaml").write_text(text)
    upgrade_project(project.root)
    own = {"model.blocks": 1, "suites.ml10.step_scale": 3}
    assert flatten(read_yaml(project / "params.yaml")) == flatten(read_yaml(ROOT / "params.yaml")) | own
    assert (project / "params.yaml").read_text().startswith("# mine")


def test_a_pipeline_that_is_not_ours_is_refused_and_nothing_is_written(tmp_path):
    project = project_of(FIRST, tmp_path)
    (project / "dvc.yaml").write_text("stages: {other: {cmd: 'true'}}")
    files = contents(project.root)
    with pytest.raises(DpdtError, match="not a dpdt project"):
        upgrade_project(project.root)
    assert contents(project.root) == files
