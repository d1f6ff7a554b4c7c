"""A checkout at the smoke preset, through real DVC."""

import json
import os
import re
import shutil
import signal
import time
from importlib.metadata import version

import gymnasium
import imageio.v3 as imageio
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import dpdt
from dpdt.config.schema import Params
from dpdt.envs.locomotion import CheetahVel, task_index
from dpdt.evaluation.rows import read_rows
from dpdt.evaluation.statistics import estimate, grouped
from dpdt.files import file_digest, read_json
from dpdt.report.policies import policy_name
from dpdt.seeding import seed_for
from tests import needs
from tests.manual import blocks, controller_of, follow
from tests.projects import Project, stages_run
from tests.toy import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pipeline")]
TRAINING_ON = [
    *(f"{name}@dpdt-0" for name in ("teachers", "train", "improve", "package", "adapt", "evaluate")),
    "report",
]


def checkout(folder):
    project = Project(folder)
    for name in ("dpdt", "data_prep", "plugins", "watched"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (
        "dvc.yaml",
        "params.yaml",
        ".gitignore",
        ".dvcignore",
        ".dvc/config",
        ".dvc/.gitignore",
        "data/source/README.md",
        "data/review.txt",
        "data/rollouts/.gitignore",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    identity = "git config user.name test; git config user.email test@example.com"
    # The report names the commit, which two checkouts must therefore share.
    project.env = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "1767225600 +0000")
    project.env["SOURCE_DATE_EPOCH"] = "1767225600"
    project.run("bash", "-ec", f"dpdt preset smoke; git init -q; {identity}; git add .; git commit -qm smoke")
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = checkout(tmp_path_factory.mktemp("checkout"))
    project.closing = Project(project.root, project.env, warm=False).run("dvc", "repro")
    assert stages_run(project.closing) == ["plan", "expert", "data", "features", "reference", *TRAINING_ON]
    return project


def test_a_second_repro_runs_no_stage(project):
    assert project.repro() == []
    assert not list((project / ".dpdt/resume").iterdir())


def test_the_results(project):
    rows, metrics = read_rows(project / "results/episodes.csv"), read_json(project / "results/metrics.json")
    groups = grouped(rows, "split", "adaptation")
    unseen = {("unseen", name): 5 for name in Params().adaptations}
    assert {key: len(group) for key, group in groups.items()} == {("seen", "own_prompt"): 35, **unseen}
    assert all(row["success"] is None and row["action_error"] is None for row in rows)
    for (split, adaptation), group in groups.items():
        assert metrics["dpdt"][split][adaptation]["return"] == pytest.approx(estimate(group).mean, abs=1e-3)
        assert re.search(rf"{policy_name(adaptation)} .* {estimate(group).text()} ", project.closing)
    report = (project / "results/report.html").read_text()
    assert all(text in report for text in ("Preset <b>smoke</b>.", "higher is better", "2 labelled episodes"))
    assert "-139.88" not in report and "1.42M" not in report
    commit = project.run("git", "rev-parse", "HEAD")[:12]
    assert all(text in report for text in (commit, f"mujoco {version('mujoco')}", "data: sha256", "trained on: "))
    verdict = read_json(project / "results/about.json")["verdict"]
    assert (
        verdict[0].startswith("Verdict: ") and verdict[0] in report and all(line in project.closing for line in verdict)
    )
    assert {address[:22] for address in re.findall(r'(?:src|href)="(.*?)"', report)} == {"data:image/png;base64,"}
    assert "dpdt-0-student-distillation" in project.run("dvc", "plots", "show", "--json")


def test_the_report_shows_its_numbers_on_a_phone(project):
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.chromium(), args=flags)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((project / "results/report.html").as_uri())
        boxes = [cell.bounding_box() for cell in page.locator("td[data-name=return]").all()]
        assert len(boxes) == 20 and all(box["x"] + box["width"] <= 390 for box in boxes)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_an_experiment_reruns_training_but_never_collection(project):
    output = project.run("dvc", "exp", "run", "--temp", "-n", "short", "-S", "prompt_len=10")
    assert stages_run(output) == ["plan", *TRAINING_ON]
    workspace, commit = json.loads(project.run("dvc", "exp", "show", "--json"))
    runs = [workspace["data"], commit["experiments"][0]["revs"][0]["data"]]
    assert [run["params"]["params.yaml"]["data"]["prompt_len"] for run in runs] == [4, 10]
    first, second = (run["metrics"]["results/metrics.json"]["data"]["dpdt"]["unseen"]["none"] for run in runs)
    assert first["return"] != second["return"]


def test_a_run_killed_in_each_stage_gives_the_same_bytes(project, tmp_path):
    again = checkout(tmp_path)
    for progress, command in {
        "expert-*/lock": None,
        "data-*/*/*.npz": "data_prep.stages.data",
        "teachers-*/*/*.pt": "dpdt.stages.train teachers dpdt 0",
        "train-*/*/phase-*.pt": "dpdt.stages.train train dpdt 0",
        "adapt-*/*.json": "dpdt.stages.adapt dpdt 0",
        "evaluate-*/*.json": "dpdt.stages.evaluate dpdt 0",
    }.items():
        with again.start("dvc", "repro", env=again.environment() | {"KEEP_PROGRESS": progress}) as process:
            deadline = time.monotonic() + 600
            while not list((again / ".dpdt/resume").glob(progress)) and time.monotonic() < deadline:
                assert process.poll() is None, process.communicate()[0]
                time.sleep(0.005)
            os.killpg(process.pid, signal.SIGKILL)
        # A stage that began again from nothing would not mind what its progress holds.
        saved = next((again / ".dpdt/resume").glob(progress))
        if progress.startswith("teachers"):
            # As a kill leaves it while DVCLive writes.
            (again / "results/live/metrics.json").write_text("")
        if command:
            content = saved.read_bytes()
            saved.write_bytes(b"spoilt")
            with again.start(again.environment().get("SHELL", "sh"), "-c", f"python -m {command}") as process:
                assert "Resuming" in process.communicate()[0] and process.returncode
            saved.write_bytes(content)
    assert again.repro()[-1] == "report"
    for file in ("results/episodes.csv", "results/report.html", "artifacts/train/dpdt-0/checkpoint/model.safetensors"):
        assert (again / file).read_bytes() == (project / file).read_bytes()


def test_the_policy_page_and_the_readme_example(project):
    needs.renderer()
    original = file_digest(project / "artifacts/train/dpdt-0/checkpoint/model.safetensors")
    (output,) = follow("docs/policy.md", project)
    assert "explore saw returns of 2 own rollouts, and took " in output
    assert re.search(r"\nReturn over 5 fresh episodes: \S+ before, \S+ after", output)
    assert "99th percentile" in output
    assert file_digest(project / "artifacts/train/dpdt-0/checkpoint/model.safetensors") == original
    frames = imageio.imread(project / "task-15.mp4")
    assert len(frames) == 12 and (frames[0] != frames[-1]).any()
    _, example = (text for language, _, text in blocks("README.md") if language == "python")
    project.run("python", "-c", example)

    controller = controller_of(project / "policy.onnx")
    agent, env = dpdt.load(project / "task-15", precision="fp32"), gymnasium.make("dpdt/CheetahVel-v0", task=15)
    state, reward = env.reset(seed=0)[0], None
    for step in range(200):
        action = agent.act(state, reward)
        np.testing.assert_allclose(controller.act(state, reward), action, atol=1e-4)
        state, reward, *_ = env.step(action)
        reward = reward if step % 2 else None


def test_a_stage_refuses_code_that_changed_since_the_plan(project):
    file = project / "dpdt/report/plots.py"
    text = file.read_text()
    file.write_text(text + "\n")
    try:
        assert "plots.py changed after the run was planned" in project.run(
            "python", "-m", "dpdt.stages.report", fails=True
        )
        assert project.repro() == ["plan", "report"]
    finally:
        file.write_text(text)


def test_a_bad_key_stops_the_run_before_any_work(project):
    output = project.run("dvc", "exp", "run", "--temp", "-S", "data.quality=export", fails=True)
    assert stages_run(output) == ["plan"] and "did you mean 'expert'" in output


def test_the_report_scores_the_policy_that_users_load(project):
    row = next(row for row in read_rows(project / "results/episodes.csv") if row["adaptation"] == "none")
    agent, env = dpdt.load(project / "artifacts/train/dpdt-0/checkpoint"), CheetahVel(task_index(row["task"]))
    agent = agent.adapt(how="none")
    state, rewards = env.reset(seed=seed_for("evaluation", 0, row["task"], 0))[0], [None]
    for _ in range(12):
        state, reward, *_ = env.step(agent.act(state))
        rewards.append(reward)
    assert sum(rewards[1:]) == pytest.approx(row["return"], abs=1e-3)


def test_workers_give_the_rows_of_one_process(project):
    before = (project / "artifacts/evaluate/dpdt-0.json").read_bytes()
    (project / "artifacts/evaluate/dpdt-0.json").unlink()
    Project(project.root, {"OMP_NUM_THREADS": "2"}).run("python", "-m", "dpdt.stages.evaluate", "dpdt", 0)
    assert (project / "artifacts/evaluate/dpdt-0.json").read_bytes() == before
