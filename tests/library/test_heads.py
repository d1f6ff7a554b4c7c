"""What every head must do."""

import numpy as np
import pytest
import torch

import dpdt
from dpdt.deploy.onnx_export import export_onnx
from dpdt.policy.heads import HEADS
from dpdt.policy.heads.regression import MeanSquared
from tests import toy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", HEADS)
def test_every_head_learns_reloads_and_exports(name, tmp_path):
    policy = dpdt.Agent(toy.train_method("dpdt", steps=60, head=name, chunk=2)).for_task("goal-2").policy
    agent, episode = dpdt.Agent(policy), toy.demonstrations(0, 1)[0]
    agent.save(tmp_path / "saved")
    actions = toy.seeded(agent).act([[-3, 1]] * 20 + [[3, 1]] * 20)
    assert actions[:20].mean() > 5 > -5 > actions[20:].mean()
    again = dpdt.Agent(policy), dpdt.load(tmp_path / "saved", device="cpu", precision="fp32")
    np.testing.assert_array_equal(*(toy.seeded(each).act(episode.observations) for each in again))
    # It checks the file against torch.
    assert len(export_onnx(policy, tmp_path / "policy.onnx"))


def test_a_loss_that_is_not_one_number_a_step_is_refused(monkeypatch):
    class Reduced(MeanSquared):
        def loss(self, features, targets):
            return torch.nn.functional.huber_loss(self(features), targets.actions)

    monkeypatch.setitem(HEADS, "reduced", Reduced)
    with pytest.raises(dpdt.DpdtError, match="one number a step"):
        toy.train_method("mt_bc", steps=1, head="reduced")
