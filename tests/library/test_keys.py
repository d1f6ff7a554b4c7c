"""A stage's cache key holds all that it depends on, and no more."""

import shutil
import sys
from importlib.metadata import version

import pytest
import torch

from dpdt.config.yaml_file import edit_yaml
from dpdt.errors import DpdtError
from dpdt.experiment.params import load_params
from dpdt.experiment.plans import TrainingPlan
from dpdt.files import read_json, write_json
from dpdt.stages import plan, replan
from dpdt.stages.code import imports_of
from dpdt.stages.keys import Keys, plans
from dpdt.stages.layout import PARAMS, PLANS
from dpdt.stages.runtime import stage
from tests.projects import smoke_project
from tests.toy import ROOT


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return smoke_project(tmp_path)


def keys():
    params = load_params(PARAMS)
    return {each.name: Keys(params).of(each) for each in plans(params)}


@pytest.mark.slow
def test_each_stage_depends_on_the_code_that_it_runs(project):
    project.set({"methods": ["dpdt", "hdt"], "adaptations": ["none", "finetune"]})
    code = {name: key.code for name, key in keys().items()}

    def users_of(file):
        assert (ROOT / file).is_file()
        return {name for name in code if file in code[name]}

    def stages_of(method, *parts):
        return {f"{part}-{method}" for part in parts}

    for file in (
        "__init__.py",
        "api/agent.py",
        "adaptation/__init__.py",
        "adaptation/align.py",
        "methods/soft_prompt.py",
    ):
        assert not users_of(f"dpdt/{file}")
    assert not users_of("data_prep/convert.py")
    assert users_of("data_prep/collect.py") == {"data"} and users_of("data_prep/experts/ppo.py") == {"expert"}
    assert users_of("dpdt/adaptation/finetune.py") == {"adapt-dpdt", "adapt-hdt"}
    assert not users_of("dpdt/adaptation/explore.py")
    assert users_of("dpdt/adaptation/demonstrate.py") == {"adapt-hdt"}
    assert users_of("dpdt/methods/hdt.py") == stages_of("hdt", "train", "improve", "package", "adapt", "evaluate")
    assert users_of("dpdt/policy/heads/regression.py") == set(code) - {
        "expert",
        "data",
        "features",
        "reference",
        "teachers-hdt",
        "report",
    }
    assert users_of("dpdt/report/page.html.j2") == users_of("dpdt/report/plots.py") == {"report"}
    assert not [file for file in code["train-dpdt"] if file.startswith("dpdt/adaptation/")]


def test_an_official_evaluation_depends_on_the_search_that_it_adapts_by(project):
    project.set({"suite": "ml10", "evaluate.official_goals": 1})
    assert {"dpdt/experiment/official.py", "dpdt/adaptation/explore.py"} <= keys()["evaluate-dpdt"].code.keys()


def test_the_key_holds_what_auto_came_to_the_libraries_and_the_revision(project):
    project.set({"model.pretrained": True, "model.width": 768, "model.heads": 12})
    automatic = keys()
    key = automatic["evaluate-dpdt"]
    assert key.backbone == "commit 607a30d783dfa663caf39e06633721c8d4cfcd7e"
    assert key.versions.items() >= {"torch": version("torch"), "mujoco": version("mujoco")}.items()
    project.set(key.hardware.model_dump())
    assert keys() | {"report": None} == automatic | {"report": None}


def test_a_plan_for_another_machine_is_refused_until_it_is_made_again(project, monkeypatch, capsys):
    for has_bf16 in (True, False):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda found=has_bf16: {"avx512_bf16": found})
        if has_bf16:
            project.set({"device": "cpu"})
            plan.main()
    key = read_json(PLANS / "teachers-dpdt.json")
    for changed, cause in ({}, "precision bf16, but this is fp32"), ({"versions": {"torch": "1.0"}}, "torch 1.0, but"):
        write_json(PLANS / "teachers-dpdt.json", key | changed)
        with pytest.raises(SystemExit), stage("teachers-dpdt", TrainingPlan):
            raise DpdtError("it ran")
        assert cause in capsys.readouterr().err
    replan.main()
    with stage("teachers-dpdt", TrainingPlan) as run:
        assert run.hardware.precision == "fp32"


def test_a_plugins_imports_are_followed_to_the_end(tmp_path, monkeypatch):
    files = {
        "first_plugin.py": "import json, dpdt\nimport lab.models\ndpdt.Phase",
        "lab/__init__.py": "",
        "lab/models.py": "def late():\n    from .deep import layers",
        "lab/deep/layers.py": "import scipy.signal",
        "lab/unused.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    found = imports_of(["first_plugin"])
    assert found.files == {tmp_path / name for name in files if "unused" not in name} and "lab" not in sys.modules
    assert found.distributions == {"scipy"} and "dpdt.Phase" in found.ours


@pytest.mark.slow
def test_dvc_notices_new_weights_in_a_folder_and_an_edit_to_what_a_plugin_imports(project, tmp_path):
    write_json(
        project / "gpt/config.json", {"model_type": "gpt2", "n_layer": 2, "n_head": 2, "n_embd": 32, "n_positions": 64}
    )
    (project / "gpt/model.safetensors").write_bytes(b"first")
    (project / "rates.py").write_text("LR = 0.1")
    (project / "plugins/mine.py").write_text(
        "import dpdt, rates\ndpdt.register_method('mine', dpdt.Method(lambda setup: setup.policy(), lambda *_: []))"
    )
    edit_yaml(PARAMS, {"model.pretrained": True, "model.backbone": "gpt", "methods": ["mine", "soft_prompt"]})

    def changed_plans():
        before = {path: path.read_bytes() for path in PLANS.glob("train-*")}
        project.repro("plan")
        return {path.stem for path in PLANS.glob("train-*") if before.get(path) != path.read_bytes()}

    changed_plans()
    (project / "rates.py").write_text("LR = 0.25")
    assert changed_plans() == {"train-mine"}
    shutil.move(shutil.copy(project / "rates.py", tmp_path / "other"), project / "gpt/model.safetensors")
    assert changed_plans() == {"train-mine", "train-soft_prompt"}
