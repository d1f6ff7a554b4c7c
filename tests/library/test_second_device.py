"""Every method, adaptation and actor, on a GPU or a pretend one."""

import numpy as np
import pytest
import torch

from dpdt.adaptation import ADAPTATIONS
from dpdt.adaptation.changes import changes, nearest_tasks, with_changes
from dpdt.api.agent import Agent
from dpdt.envs.simulators import OneEnv
from dpdt.evaluation.measures import Case, play, predicted_chunks
from dpdt.methods import METHODS, adaptation_of
from dpdt.policy.hardware import Hardware
from dpdt.training.checkpoint import load_checkpoint
from tests import toy
from tests.second_device import GPU, SecondDevice, on_a_gpu

ON_GPU = Hardware(str(GPU))
EVIDENCE = {"episodes": toy.demonstrations(1.5, 2)}
FEW = {"chain": {"episodes": 4, "steps": 1}} | {
    "align": {"steps": 1},
    "finetune": {"steps": 1},
    "follow": {"steps": 1},
    "imitate": {"steps": 1},
    "explore": {"episodes": 1},
}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tensor: tensor + torch.ones(2),
        lambda tensor: (tensor * 2)[:1].pin_memory(),
        lambda tensor: np.asarray(tensor.exp()),
        lambda tensor: torch.ones(2)[tensor.long()],
        lambda tensor: torch.nn.Linear(2, 2)(tensor),
        lambda tensor: torch.randn(2, device=tensor.device, generator=torch.Generator()),
    ],
)
def test_it_refuses_what_cuda_refuses(mistake):
    with SecondDevice():
        tensor = torch.ones(2).to(GPU)
        assert torch.nn.Linear(2, 2).to(GPU)(tensor).device == GPU
        with pytest.raises(RuntimeError, match=r"GPU|two devices"):
            mistake(tensor)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_it_trains_adapts_acts_and_saves(method, tmp_path):
    with on_a_gpu():
        policy = toy.train_method(method, steps=1, hardware=ON_GPU, blocks=1, context=2, past_actions=True)
        assert policy.device == GPU
        for name in filter(lambda name: name not in ("scratch", "online") and adaptation_of(method, name), ADAPTATIONS):
            evidence = {"env": toy.make_env()} if name in ("explore", "chain") else EVIDENCE
            if name == "describe":
                agent = Agent(policy).for_instruction("goal 1.5")
            else:
                agent = Agent(policy).adapt(**evidence, how=name, settings=FEW.get(name))
            changed = {key: value.cpu() for key, value in changes(policy, agent.policy).items()}
            case = Case("new", *with_changes(policy, changed, agent.policy.aim))
            nearest_tasks(agent.policy)
        for cached in (False, True):
            assert np.isfinite(play([case], OneEnv(toy.Point(), 3), 1, 0, cached=cached)[0][0].total_reward)
        assert np.isfinite(predicted_chunks(case, EVIDENCE["episodes"][0])).all()
        agent.act([[0, 1], [1, 1]]), agent.reset([0]), agent.act([[0, 1], [1, 1]], [0, 1])
        agent.for_task("goal-1").save(tmp_path / "saved")
        on_gpu = Agent(load_checkpoint(tmp_path / "saved").run_on(ON_GPU)).act([1, 1])
    np.testing.assert_allclose(Agent(load_checkpoint(tmp_path / "saved")).act([1, 1]), on_gpu, atol=1e-3)
