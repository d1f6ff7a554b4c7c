"""A step that is replayed as a CUDA graph, on a GPU or a pretend one, trains as an ordinary step does."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

import dpdt
from dpdt.config.schema import BatchSettings
from dpdt.data.episodes import Trajectories
from dpdt.data.robot import Action, Robot
from dpdt.data.rotations import Rotations
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.methods import METHODS
from dpdt.methods.fitting import fit
from dpdt.policy.hardware import Hardware
from dpdt.policy.heads import HEADS
from dpdt.training.graphs import Graph
from dpdt.training.loop import Trainer, train
from dpdt.training.losses import action_loss
from tests import toy
from tests.second_device import GPU, SecondDevice, on_a_gpu

ON_GPU, STEPS, TEACHERS = Hardware(str(GPU)), 4, METHODS["dpdt"].teachers
SMALL = {"blocks": 1, "context": 2}


@pytest.fixture
def replays(monkeypatch):
    batches, replay = [], Graph.replay
    monkeypatch.setattr(Graph, "replay", lambda graph, batch: batches.append(batch) or replay(graph, batch))
    return batches


def with_and_without(monkeypatch, losses):
    with on_a_gpu():
        replayed = losses()
        monkeypatch.setenv("DPDT_CUDA_GRAPHS", "0")
        np.testing.assert_allclose(replayed, losses(), rtol=1e-4, equal_nan=False)


def losses_of(recipe, setup):
    return [loss for phase in fit(recipe, setup, 0, ON_GPU).losses.values() for t in phase.values() for loss in t]


def teachers():
    setup = toy.make_setup(TEACHERS, steps=STEPS, **SMALL)
    torch.manual_seed(0)
    policy = TEACHERS.build(setup).run_on(ON_GPU)
    return policy, TEACHERS.phases(policy, setup)[0]


@pytest.mark.parametrize("name", ["dpdt", "hdt", "mt_orl", "prompt_dt", "soft_prompt"])
def test_each_method_is_replayed_with_the_same_losses(name, monkeypatch, replays):
    setup = toy.make_setup(name=name, steps=STEPS, **SMALL)
    with_and_without(monkeypatch, lambda: losses_of(METHODS[name], setup))
    assert len(replays) == STEPS


def test_distillation_is_replayed(monkeypatch, replays):
    def losses():
        taught = fit(TEACHERS, toy.make_setup(TEACHERS, steps=STEPS, **SMALL), 0, ON_GPU).policy
        return losses_of(METHODS["dpdt"], replace(setup, teachers=taught))

    setup = toy.make_setup(steps=STEPS, **SMALL)
    setup = replace(setup, settings=setup.settings.model_copy(update={"start": "teachers"}))
    with_and_without(monkeypatch, losses)
    assert len(replays) == 2 * STEPS


@pytest.mark.parametrize(("head", "chunk"), [("denoising", 4), ("flow", 4), ("mean_squared", 1)])
def test_every_kind_of_action_and_a_heads_noise_are_replayed(head, chunk, monkeypatch, replays):
    random, turn = np.random.default_rng(0), 2 * np.pi
    actions = [Action("position", 0), Action("angle", 1, turn=turn), Action("discrete", levels=(-1, 0, 1))]
    actions += [Action("switch", levels=(-1, 1)) if chunk > 1 else Action("integral")]
    episodes = [dpdt.Episode(random.normal(size=(20, 7)), random.integers(-1, 2, (20, 4))) for _ in range(3)]
    robot = Robot(actions, Rotations([(1, turn)], [(2, turn, 3.0)], [(3, (1, 0, 0, 0))]))
    model = {"head": head, "chunk": chunk, "heads": 0, "memory": True, "state_change": True, "relative_actions": True}
    setup = replace(
        toy.make_setup(steps=STEPS, **SMALL, **model),
        tasks=["task"],
        data=[TaskWindows(Trajectories.of(episodes))],
        declared=Declared(robot=robot),
        batch=BatchSettings(tasks=1, windows=8, accumulation=2, state_noise=0.1, input_noise=0.1),
    )
    with_and_without(monkeypatch, lambda: losses_of(METHODS["dpdt"], setup))
    assert len(replays) == STEPS


def test_a_batch_of_another_shape_is_not_replayed(monkeypatch, replays):
    def losses():
        (policy, phase), sizes = teachers(), iter([8, 8, 4, 8, 8])
        varied = replace(phase, batches=lambda random: replace(phase.batches, windows=next(sizes))(random))
        return train(policy, varied, 0).numpy()

    with_and_without(monkeypatch, losses)
    assert [batch.size for batch in replays] == [8, 8, 8]


def test_a_replayed_training_resumes():
    with on_a_gpu():
        whole, first, second = (Trainer(*teachers(), 0) for _ in range(3))
        for trainer in (whole, whole, whole, whole, first, first):
            trainer.step()
        second.restore(first.state())
        second.step(), second.step()
        np.testing.assert_allclose(second.losses.cpu(), whole.losses.cpu(), rtol=1e-4, equal_nan=False)


def test_a_failed_training_frees_its_graph_at_once(monkeypatch):
    graphs, replay = [], Graph.replay
    monkeypatch.setattr(Graph, "replay", lambda graph, batch: graphs.append(weakref.ref(graph)) or replay(graph, batch))
    with on_a_gpu():
        policy, phase = teachers()
        with pytest.raises(dpdt.DpdtError, match="not finite") as error:
            train(policy, replace(phase, groups=[(policy.io_parameters(), 1e30)]), 0)
    # The traceback still holds the trainer.
    assert error.tb and graphs[0]() is None


class Annealed(HEADS["mean_squared"]):
    calls = 0

    def loss(self, features, targets):
        self.calls += 1
        return super().loss(features, targets) / self.calls


def test_a_plugins_head_or_loss_runs_at_every_step(replays):
    with on_a_gpu():
        (policy, phase), calls = teachers(), []
        train(policy, replace(phase, losses={"own": lambda *given: calls.append(1) or action_loss(*given)}), 0)
        policy.head = Annealed(policy.spec).to(GPU)
        train(policy, phase, 0)
    # One more call checks the last update.
    assert len(calls) == policy.head.calls == STEPS + 1 and not replays


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tensor: tensor.sum().item(),
        lambda tensor: tensor.tolist(),
        lambda tensor: tensor[[1, 0]],
        lambda tensor: tensor[tensor > 0],
        lambda tensor: tensor.new_tensor([1.0]),
        lambda tensor: torch.ones(2).to(tensor.device),
    ],
)
def test_the_pretend_gpu_refuses_what_a_capture_refuses(mistake):
    with SecondDevice():
        mistake(tensor := torch.ones(2).to(GPU))
        with pytest.raises(RuntimeError, match="graph is captured"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            mistake(tensor)
