import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import GPT2Model

import dpdt
from dpdt.api.agent import Agent
from dpdt.errors import DpdtError
from dpdt.methods import METHODS
from dpdt.policy.origin import Adapted, Origin
from dpdt.policy.pretrained import Pretrained
from dpdt.policy.spec import ModelSpec
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint
from dpdt.training.manifest import Blueprint, Manifest
from tests import arm, toy

FIXTURE = toy.ROOT / "tests/fixtures/checkpoint_v1"


def actions(agent):
    agent.reset()
    return np.array([agent.act([place, 1], -0.5) for place in (-2, -1, 0.5, 2)])


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.slow
def test_a_reloaded_policy_acts_identically(name, tmp_path):
    agent = Agent(toy.trained(name, steps=10, context=3))
    if name != "mt_bc":
        agent = agent.adapt(episodes=toy.demonstrations(1.5, 2), settings={"steps": 2})
    agent.save(tmp_path / "saved")
    loaded = dpdt.load(tmp_path / "saved", precision="fp32", device="cpu")
    assert toy.same_tensors(loaded.policy.state_dict(), agent.policy.state_dict())
    assert np.array_equal(actions(loaded), actions(agent))


@pytest.mark.slow
def test_a_format_1_checkpoint_opens_whole():
    agent = dpdt.load(FIXTURE, precision="fp32")
    held = {name.replace("head.layers.", "head."): value for name, value in agent.policy.cpu().state_dict().items()}
    assert toy.same_tensors(load_file(FIXTURE / "model.safetensors"), held)
    assert agent.tasks == tuple(toy.GOALS)
    for task, goal in toy.GOALS.items():
        assert toy.mean_return(agent.for_task(task), goal) > -6
    assert toy.mean_return(agent, 1.5) > -7
    assert toy.mean_return(agent.adapt(episodes=toy.demonstrations(-1.5, 5)), -1.5) > -7


def test_a_checkpoint_with_an_alarm_opens_without_it():
    agent = dpdt.load(FIXTURE.with_name("alarm_v3"), precision="fp32")
    np.testing.assert_allclose(agent.act([-1.5, 1.4]), [-1.39655, 1.34828, 3.23335], atol=1e-4)
    assert not [name for name in agent.policy.state_dict() if "alarm" in name]


def test_a_multi_task_checkpoint_of_format_3_acts_as_it_did_and_adapts_from_states():
    agent = dpdt.load(FIXTURE.with_name("inverse_dynamics_v3"), precision="fp32")
    # The release gave this action in bf16.
    np.testing.assert_allclose(agent.for_task("right").act([0.25]), [0.5647], atol=1e-3)
    assert agent.adapt(states=[np.linspace(-1, 1, 12)[:, None]]).policy.origin.adaptation.way == "finetune"


def cut(path):
    path.write_bytes(path.read_bytes()[:-20])


def flip(path):
    content = bytearray(path.read_bytes())
    content[-30] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("file", ["model.safetensors", "checkpoint.json"])
@pytest.mark.parametrize("damage", [cut, flip, lambda path: path.write_bytes(b""), lambda path: path.unlink()])
def test_damage_is_refused_in_one_line(file, damage, tmp_path):
    damage(shutil.copytree(FIXTURE, tmp_path / "copy") / file)
    with pytest.raises(DpdtError, match=file) as refusal:
        dpdt.load(tmp_path / "copy")
    assert "\n" not in str(refusal.value)


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "checkpoint.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(DpdtError, match="checkpoint format 99"):
        dpdt.load(tmp_path)


@pytest.mark.slow
def test_frozen_gpt2_is_named_not_stored_and_another_backbone_is_refused(tmp_path):
    policy = toy.train_method("soft_prompt", steps=1, pretrained=True, blocks=1, heads=12, width=768)
    save_checkpoint(policy, tmp_path / "saved")
    assert not any(name.startswith("backbone") for name in load_file(tmp_path / "saved/model.safetensors"))
    GPT2Model.from_pretrained("openai-community/gpt2", n_layer=1).save_pretrained(tmp_path / "moved")
    loaded = load_checkpoint(tmp_path / "saved", str(tmp_path / "moved"))
    assert toy.same_tensors(loaded.state_dict(), policy.state_dict())
    weights = load_file(tmp_path / "moved/model.safetensors")
    weights["h.0.mlp.c_fc.bias"] += 1
    save_file(weights, tmp_path / "other.safetensors")
    (tmp_path / "other.safetensors").replace(tmp_path / "moved/model.safetensors")
    with pytest.raises(DpdtError, match=r"trained on the backbone openai-community/gpt2, but .*moved has other"):
        load_checkpoint(tmp_path / "saved", str(tmp_path / "moved"))


def test_saving_overwrites_only_a_checkpoint_and_only_when_asked(tmp_path):
    agent = dpdt.load(FIXTURE)
    agent.save(tmp_path / "saved")
    with pytest.raises(DpdtError, match="already exists"):
        agent.save(tmp_path / "saved")
    agent.save(tmp_path / "saved", overwrite=True)
    with pytest.raises(DpdtError, match="is not a checkpoint"):
        agent.save(tmp_path, overwrite=True)


def test_a_format_2_checkpoint_opens_whole():
    folder = FIXTURE.with_name("checkpoint_v2")
    agent = dpdt.load(folder, precision="fp32")
    assert toy.same_tensors(load_file(folder / "model.safetensors"), agent.policy.cpu().state_dict())
    assert agent.policy.origin.adaptation.saw == "5 labelled episodes" and toy.mean_return(agent, -1.5) > -7


@pytest.mark.parametrize("name", ["guard_v2", "checkpoint_v3", "checkpoint_v4"])
def test_a_guarded_checkpoint_acts_as_it_did_also_once_saved_again(name, tmp_path):
    folder = FIXTURE.with_name(name)
    acted = json.loads((folder / "acted.json").read_text())
    dpdt.load(folder / "checkpoint").save(tmp_path / "again")
    for path in (folder / "checkpoint", tmp_path / "again"):
        agent = toy.seeded(dpdt.load(path, precision="fp32"))
        seen = [{"state": s, "top": arm.image(s)} if agent.policy.spec.cameras else s for s in acted["states"]]
        np.testing.assert_allclose([agent.act(each) for each in seen], acted["actions"], atol=1e-3)
        assert agent.distance == pytest.approx(acted["distance"], abs=1e-3)
        with pytest.raises(DpdtError, match="absurdly far"):
            agent.act({"state": np.degrees(acted["states"][0]), "top": arm.image([0, 0])})


@pytest.mark.parametrize("record", [Manifest, Blueprint, ModelSpec, Origin, Adapted, Pretrained])
def test_every_field_of_a_checkpoint_has_a_default(record):
    assert isinstance(record(), record)


def test_a_module_that_is_no_helper_keeps_its_tensors(tmp_path):
    policy = toy.trained("dpdt", steps=10).fork()
    policy.critic = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    Agent(policy).save(tmp_path / "saved")
    loaded = dpdt.load(tmp_path / "saved", device="cpu", precision="fp32")
    assert toy.same_tensors(loaded.policy.state_dict(), policy.state_dict())
    assert np.array_equal(actions(loaded), actions(Agent(policy)))


@pytest.mark.slow
def test_a_class_cannot_take_the_name_of_a_built_in_one():
    program = "import dpdt\nclass DecomposedPrompt(dpdt.Conditioner): pass\ndpdt.load"
    refusal = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "already has a class named DecomposedPrompt; choose another name" in refusal
