"""The tutorials, third-party files and Meta-World, each through real DVC."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

import dpdt
from dpdt.data.reading import Store
from dpdt.evaluation.rows import read_rows
from dpdt.evaluation.statistics import grouped
from dpdt.files import read_json
from tests.manual import follow
from tests.projects import smoke_project

pytestmark = pytest.mark.slow
CHECKPOINT = "artifacts/train/dpdt-0/checkpoint"


def results(project):
    rows = read_rows(project / "results/episodes.csv")
    return rows, set(grouped(rows, "split", "adaptation"))


def test_the_tutorials(tmp_path):
    project = smoke_project(tmp_path)
    steps = follow("docs/your-own-data.md", project)
    assert "5 tasks, 60 episodes, 12,000 steps" in next(steps)

    assert "Verdict: " in next(steps) and (project / "first.html").is_file()

    assert "explore is left out" in next(steps)
    rows, kinds = results(project)
    assert {("unseen", name) for name in ("none", "match", "finetune", "repeat_last", "nearest_task")} < kinds
    assert all(row["return"] is None and row["action_error"] > 0 for row in rows)
    assert {row["task"] for row in rows} == {f"g{g}" for g in range(6, 15, 2)}
    assert "On a new task they are measured on held-out episodes" in (project / "results/report.html").read_text()

    next(steps)
    rows, kinds = results(project)
    assert ("unseen", "explore") in kinds and all(row["return"] < 0 and row["action_error"] is None for row in rows)
    # Two episodes begin upright and hardly move, so screening leaves them out, as it does in training.
    assert (said := next(steps)).count("is left out") == 2 and "follow saw 10 labelled episodes" in said
    assert (project / "g10.onnx").is_file()

    trained = {file.name: file.read_bytes() for file in (project / CHECKPOINT).iterdir()}
    table = np.loadtxt(project / "logs/g10/run.csv", delimiter=",", skiprows=1)[:1000] * [1, 50, 50, 50, 9, -70]
    np.savetxt(
        project / "logs/g10/run.csv", table, "%g", ",", header="episode,obs_0,obs_1,obs_2,action,reward", comments=""
    )
    assert project.repro("package") == ["data", "features", "reference"]
    assert len(project.repro("--force", "--single-item", "teachers", "train", "package")) == 3
    assert {file.name: file.read_bytes() for file in (project / CHECKPOINT).iterdir()} == trained

    (output,) = follow("docs/plugins.md", project)
    assert re.search(r"\| lottery \| mixture \| 1 \| -[\d.]+ \| [+-][\d.]+ \|", output)
    plugin = project / "plugins/mixture.py"
    plugin.write_text(plugin.read_text().replace("0.001", "0.002"))
    rerun = project.repro()
    assert {"train@mixture-0", "evaluate@mixture-0"} < set(rerun)
    assert all(stage in ("plan", "report") or stage.endswith("@mixture-0") for stage in rerun)


def test_a_robot_recording_trains_on_gpt2_and_acts_in_its_own_units(tmp_path, reference_data):
    name = "=<b>pick</b> & 'place' $x^{$"
    gpt2 = {"model.pretrained": True, "model.blocks": 1, "model.heads": 12, "model.width": 768}
    source = {"suite": "custom", "data.source": str(reference_data / "lerobot/so101_pick_cube"), "data.read.task": name}
    project = smoke_project(tmp_path, gpt2 | source | {"model.past_actions": True, "adaptations": ["none", "finetune"]})
    project.repro()
    rows, kinds = results(project)
    assert {("seen", "own_prompt"), ("seen", "repeat_last")} < kinds and {row["task"] for row in rows} == {name}
    assert "=&lt;b&gt;pick" in (report := (project / "results/report.html").read_text()) and "<b>pick" not in report

    agent, data = dpdt.load(project / CHECKPOINT), Store(project / "artifacts/data/train.zarr").load(name)
    assert agent.policy.spec.layout == ("state", "action")
    actions = agent.act(data.observations[::50])
    assert (data.actions.min(0) <= actions).all() and (actions <= data.actions.max(0)).all()
    assert np.abs(actions).max() > 20


def test_data_that_does_not_fit_the_suite_is_named(tmp_path, reference_data):
    project = smoke_project(tmp_path, {"data.source": "files"})
    (project / "files").mkdir()
    assert "files" in project.run("dvc", "repro", fails=True).partition("error: ")[2]
    shutil.copytree(reference_data / "prompt_dt/cheetah_dir", project / "files/dir", copy_function=shutil.copyfile)
    assert "the data does not fit the suite cheetah_vel" in project.run("dvc", "repro", fails=True)


def test_meta_world_from_end_to_end(tmp_path):
    chosen = {"methods": ["mt_orl"], "adaptations": ["none", "finetune"], "train.snapshots": 2, "data.episodes": 1}
    project = smoke_project(tmp_path, chosen | {"data.finetune_quality": "random"})
    project.run("dvc", "exp", "run", "-S", "suite=ml10")
    rows, kinds = results(project)
    assert kinds == {("unseen", "none"), ("unseen", "finetune")} and {row["success"] for row in rows} <= {0, 1}
    assert "success" in read_json(project / "results/metrics.json")["mt_orl"]["unseen"]["finetune"]
    assert {row["step"] for row in read_rows(project / "results/curve.csv")} == {"10", "20"}
    for file, quality in (("train.zarr", "expert"), ("finetune.zarr", "random")):
        store = Store(project / "artifacts/data" / file)
        assert store.provenance["quality"] == quality and len(store.tasks) == 15
        assert not any(store.load(task).observations[:, 36:].any() for task in store.tasks)


def test_a_head_and_a_column_of_ones_own(tmp_path):
    chosen = {"suite": "custom", "data.source": "logs", "suites.custom.unseen": ["c"], "precision": "fp32"}
    project = smoke_project(tmp_path, chosen | {"data.held_out": 0.25})
    (project / "logs").mkdir()
    for seed, (task, episodes) in enumerate({"a": 4, "b": 4, "c": 4, "single": 1}.items()):
        table = np.random.default_rng(seed).normal(size=(6 * episodes, 6)) * [0, 1, 1, 50, 50, 1]
        table[:, 0] = 10 + np.arange(len(table)) // 6
        header = "episode,obs_0,obs_1,wrench_0,wrench_1,action"
        np.savetxt(project / f"logs/{task}.csv", table, "%g", ",", header=header, comments="")
    (output,) = follow("docs/heads-and-columns.md", project)
    assert "Column force: wrench_0, wrench_1" in output
    assert "too few episodes to hold one out are in no mean (1 of 4)" in (project / "results/report.html").read_text()
    rows, kinds = results(project)
    assert {("unseen", name) for name in ("align", "match", "finetune")} < kinds
    assert {row["episode"] for row in rows} <= {10, 11, 12, 13}
    assert Store(project / "artifacts/data/train.zarr").load("a").columns["force"].shape == (24, 2)
    assert "head.log_spread" in load_file(project / CHECKPOINT / "model.safetensors")
    with pytest.raises(dpdt.DpdtError, match="no head 'gaussian'; load the plugin"):
        dpdt.load(project / CHECKPOINT)

    session = onnxruntime.InferenceSession(project / "policy.onnx")
    feed = {each.name: np.ones(each.shape, np.float32) for each in session.get_inputs()} | {"length": np.array([2])}
    assert session.run(None, feed)[0] != session.run(None, feed | {"force": 40 * feed["force"]})[0]
