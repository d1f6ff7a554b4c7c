"""Cameras in the pipeline: the manual's page, a warm start from its checkpoint with curves, and Meta-World."""

import json
import os
import shutil

import numpy as np
import pytest

import dpdt
from dpdt.files import read_json
from dpdt.stages.layout import TRAIN_STORE
from tests import needs
from tests.manual import blocks, follow
from tests.projects import smoke_project


@pytest.mark.slow
def test_a_suite_runs_from_pixels_and_again_from_its_checkpoint(tmp_path):
    project = smoke_project(
        tmp_path, {"vision.size": 16, "train.minutes": 0.005, "max_steps": 6, "train.curves": ["dvclive"]}
    )
    (output,) = follow("docs/cameras.md", project)
    assert "detour-2: episodes 2, success " in output
    (example,) = (text for language, _, text in blocks("docs/cameras.md") if language == "python")
    assert project.run("python", "-c", f"{example}print(action.shape)").endswith("(2,)\n")
    shown = project.run("dvc", "exp", "show", "--csv")
    assert "dpdt-0.student.action" in shown

    shutil.copytree(project / "artifacts/train/dpdt-0/checkpoint", project / "start")
    encoder, kept = (
        (project / "artifacts/features/encoder.safetensors").read_bytes(),
        list(project.root.glob(".dpdt/features/*/*")),
    )
    project.set(
        {"train.start": "start", "train.start_share": 1, "train.curves": ["tensorboard", "mlflow"], "data.episodes": 4}
    )
    project.repro("package")
    assert read_json(project / "artifacts/teachers/dpdt-0/training.json")["steps"] == 0
    assert (project / "artifacts/features/encoder.safetensors").read_bytes() == encoder
    assert len(list(project.root.glob(".dpdt/features/*/*"))) == len(kept) * 4 // 3
    losses = read_json(project / "artifacts/train/dpdt-0/training.json")["losses"]["student"]["action"]
    drawn = json.loads(project.run("python", "-c", READ_CURVES).splitlines()[-1])
    assert drawn == [pytest.approx(losses)] * 2

    shutil.copytree(project / "artifacts/train/dpdt-0/checkpoint", project / "start", dirs_exist_ok=True)
    assert "train@dpdt-0" in project.repro("package")
    project.set({"tuning_tasks": ["detour-0"]})
    assert "calls unseen, so this run trains from nothing" in project.run("dvc", "repro", "train")
    shutil.rmtree(project / "artifacts/train", ignore_errors=True)
    stale = project.run("dpdt", "evaluate", "artifacts/adapt/dpdt-0/finetune/detour-2", "--env", "detour-2", fails=True)
    assert "only what an adaptation changed" in stale


READ_CURVES = """
import glob, json, mlflow
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
board = EventAccumulator(*glob.glob(".dpdt/tensorboard/*")).Reload().Scalars("student/action")
client = mlflow.MlflowClient("sqlite:///.dpdt/mlflow.db")
flow = client.get_metric_history(client.search_runs(["0"])[0].info.run_id, "student/action")
print(json.dumps([[point.value for point in curve] for curve in (board, flow)]))
"""


@pytest.mark.slow
def test_meta_world_is_filmed_alike_on_one_core_and_on_all(tmp_path):
    needs.renderer()
    # Two batches of episodes.
    values = {"suite": "mt10", "vision.cameras": ["corner"], "data.episodes": 6, "max_steps": 2}
    project, found = smoke_project(tmp_path, values), []
    project.repro("expert")
    for prefix in (["taskset", "--cpu-list", min(os.sched_getaffinity(0))], []):
        shutil.rmtree(project / "artifacts/data", ignore_errors=True)
        project.run(*prefix, "python", "-m", "data_prep.stages.data")
        episodes = [each for task in dpdt.read_store(project / TRAIN_STORE).values() for each in task]
        found.append([(each.actions.tobytes(), np.asarray(each.images["corner"]).tobytes()) for each in episodes])
    assert found[0] == found[1] and len(set(found[0])) == 60
