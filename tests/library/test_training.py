from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import dpdt
from dpdt.data.windows import Windows
from dpdt.errors import DpdtError
from dpdt.methods import METHODS
from dpdt.methods.fitting import fit
from dpdt.policy.hardware import Hardware
from dpdt.policy.prompts import DecomposedPrompt
from dpdt.resume import Saves
from dpdt.training.batches import Batch
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint
from dpdt.training.features import feature_statistics, pooled
from dpdt.training.loop import Trainer, train
from dpdt.training.losses import action_loss, alignment_loss, distillation_loss
from tests import toy

TEACHERS = METHODS["dpdt"].teachers


def teachers(steps=8, **batch):
    setup = toy.make_setup(TEACHERS, steps=steps, context=3)
    setup = replace(setup, batch=setup.batch.model_copy(update=batch))
    torch.manual_seed(0)
    policy = TEACHERS.build(setup)
    return policy, TEACHERS.phases(policy, setup)[0]


@pytest.mark.slow
def test_pretrained_weights_stay_bit_identical():
    sizes = {"pretrained": True, "blocks": 1, "heads": 12, "width": 768}
    untrained = toy.make_setup(**sizes).policy()
    trained = toy.train_method("dpdt", steps=3, **sizes)
    assert toy.same_tensors(
        trained.backbone.get_submodule("blocks").state_dict(), untrained.backbone.blocks.state_dict()
    )
    assert trained.backbone.positions[:2].equal(untrained.backbone.positions)


def test_a_phase_changes_its_groups_and_nothing_else():
    policy, phase = teachers()
    before = toy.snapshot(policy)
    train(policy, phase, 0)
    changed = {name.partition(".")[0] for name, value in policy.state_dict().items() if not value.equal(before[name])}
    assert changed == {"conditioner", "embed", "head"}


def test_the_action_loss_is_the_mean_squared_error_of_real_steps():
    policy = toy.trained("dpdt", steps=10, context=3).fork()
    policy.head.layers[-1].weight.zero_()
    policy.head.layers[-1].bias.fill_(0.5)
    actions = torch.tensor([30.0, -15.0, 999.0]).view(1, 1, 3, 1)
    windows = Windows(torch.zeros(1, 1, 3, 2), actions, weights=torch.tensor([[[1.5, 1.5, 0]]]))
    # Bounds of +-30 make the targets 1 and -0.5.
    assert action_loss(policy, Batch(windows)) == pytest.approx((0.5**2 + 1**2) / 2)


def test_the_decomposition_and_its_distillation_loss():
    policy, prompt = toy.trained("dpdt", steps=10, context=3).fork(), DecomposedPrompt(1, 2, 2, 1).requires_grad_(False)
    prompt.shared_prompt[:] = torch.tensor([[1.0, 2], [3, 4]])
    prompt.token_factors[:] = torch.tensor([[1.0], [2]])
    prompt.width_factors[:] = torch.tensor([[1.0, -1]])
    policy.conditioner = prompt
    assert policy.conditioning([0]).prefix.tolist() == [[[1, -2], [6, -8]]]
    assert distillation_loss(policy, None, torch.ones(1, 2, 2)) == (0 + 9 + 25 + 81) / 4


def test_the_alignment_loss():
    test = torch.tensor([[[1.0, 2], [1, 1]], [[0, 0], [4, 4]]])
    training = torch.tensor([[[0.0, 4], [1, 2]], [[0, 1], [1, 1]]])
    assert alignment_loss(test, training) == ((3 + 1) + (1 + 6)) / 2


def test_feature_statistics_are_those_of_the_real_steps_and_pool_exactly():
    policy = toy.trained("dpdt", steps=10, context=3)
    states, mask = torch.randn(1, 4, 3, 2), torch.tensor([True, True, False]).expand(1, 4, 3)
    windows, shared = Windows(states, mask=mask), policy.conditioning()
    outputs, _ = policy.transform(policy.tokens(windows), policy.remember(shared))
    features = np.stack([block[0, :, :2].flatten(0, 1) for block in outputs])
    expected = np.stack([features.mean(axis=1), features.var(axis=1)], axis=1)
    np.testing.assert_allclose(feature_statistics(policy, windows, shared), expected, atol=1e-5)
    halves = [feature_statistics(policy, windows.map(lambda v, h=h: v[:, h::2]), shared) for h in (0, 1)]
    np.testing.assert_allclose(pooled(halves), expected, atol=1e-5)


def test_the_student_starts_at_the_teachers_mean_or_fitted_to_each():
    taught = fit(TEACHERS, toy.make_setup(TEACHERS, steps=5), 0, Hardware()).policy
    setup = replace(toy.make_setup(), teachers=taught)
    student = METHODS["dpdt"].build(replace(setup, settings=setup.settings.model_copy(update={"start": "teachers"})))
    fitted, prompts = METHODS["dpdt"].build(setup), taught.conditioner.prompts
    assert distillation_loss(fitted, None, prompts) < distillation_loss(student, None, prompts) / 2
    mean = taught.conditioner.prompts.mean(0)
    torch.testing.assert_close(student.conditioning(range(5)).prefix, mean.expand(5, -1, -1))
    assert toy.same_tensors(student.head.state_dict(), taught.head.state_dict())


def test_accumulation_gives_the_same_training():
    whole, parts = (train(*teachers(accumulation=count), 0) for count in (1, 4))
    torch.testing.assert_close(whole, parts, atol=1e-5, rtol=1e-3)


def test_a_resumed_phase_is_bit_identical(tmp_path):
    unbroken, phase = teachers()
    losses = train(unbroken, phase, 0)

    def interrupt(done):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(*teachers(), 0, Saves(tmp_path / "state", interval=0), interrupt)
    (resumed, phase), steps = teachers(), []
    assert train(resumed, phase, 0, Saves(tmp_path / "state"), steps.append).equal(losses)
    assert steps == [5, 6, 7, 8]
    assert toy.same_tensors(resumed.state_dict(), unbroken.state_dict())


def test_a_loss_that_is_not_finite_stops_the_run_with_its_step():
    policy, phase = teachers(steps=100)
    steps = []
    with pytest.raises(DpdtError, match=r"action loss of teachers is not finite at step \d; .*learning rate"):
        train(policy, replace(phase, groups=[(policy.io_parameters(), 1e30)]), 0, on_step=steps.append)
    assert len(steps) < 20


def test_a_step_never_reads_from_the_device():
    """The meta device holds no values, so any synchronisation with the host would raise."""
    policy, phase = teachers()
    policy.to("meta")
    phase = replace(phase, groups=[([*policy.io_parameters(), *policy.conditioner.parameters()], 0.1)])
    trainer, gradients = Trainer(policy, phase, 0), []
    trainer.optimisers[0].step = lambda: gradients.extend(parameter.grad for parameter in trainer.parameters)
    policy.backbone.requires_grad_(True)
    trainer.step()
    assert gradients and all(gradient.is_meta for gradient in gradients)


class Critic(dpdt.Helper):
    def __init__(self, inputs):
        super().__init__(inputs=inputs)
        self.fast, self.slow = torch.nn.Linear(inputs, 1), torch.nn.Linear(inputs, 1)
        self.norm = torch.nn.BatchNorm1d(inputs)


def with_critic():
    """A phase with a second optimiser, a slow copy, running statistics and both kinds of random numbers."""
    policy, phase = teachers()
    policy.critic = Critic(2)

    def noisy(policy, batch):
        return action_loss(policy, batch) * (1 + torch.rand(()) + torch.rand((), generator=batch.generator))

    def value_error(policy, batch):
        critic, windows = policy.critic, batch.windows
        target = windows["rewards"] + 0.9 * critic.slow(windows["next_observations"])[..., 0] * ~windows["terminations"]
        values = critic.fast(critic.norm(windows.observations.flatten(0, 2)))
        return ((values.view_as(target) - target).square() * windows["mask"]).mean()

    def follow(policy):
        policy.critic.slow.weight.lerp_(policy.critic.fast.weight, 0.5)

    momentum = partial(torch.optim.SGD, momentum=0.9)
    critic = dpdt.Objective([(policy.critic.fast.parameters(), 0.1)], {"value": value_error}, momentum)
    return policy, replace(phase, losses={"action": noisy}, also=[critic], after_step=follow)


def test_helpers_further_optimisers_and_random_losses_resume_save_and_load(tmp_path):
    unbroken, phase = with_critic()
    untrained, stream = toy.snapshot(unbroken.critic), torch.get_rng_state()
    losses = train(unbroken, phase, 0)
    assert losses.shape == (8, 2) and torch.get_rng_state().equal(stream)
    assert not any(untrained[name].equal(unbroken.critic.state_dict()[name]) for name in ("fast.weight", "slow.weight"))

    def interrupt(done):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(*with_critic(), 0, Saves(tmp_path / "state", interval=0), interrupt)
    resumed, phase = with_critic()
    assert train(resumed, phase, 0, Saves(tmp_path / "state")).equal(losses)
    save_checkpoint(resumed, tmp_path / "saved")
    loaded = load_checkpoint(tmp_path / "saved")
    assert loaded.helper(Critic) is loaded.critic and toy.same_tensors(loaded.state_dict(), unbroken.state_dict())


def test_the_last_update_is_checked_too():
    policy, phase = teachers(steps=1)
    with pytest.raises(DpdtError, match="not finite at step 2"):
        train(policy, replace(phase, groups=[(policy.conditioner.parameters(), 1e25)]), 0)


@pytest.mark.parametrize(
    ("method", "tasks", "threads"), [("dpdt", 5, 2), ("mt_orl", 1, 2), ("hdt", 2, 4), ("prompt_dt", 4, 3)]
)
def test_threads_give_the_loss_and_gradients_of_the_whole_batch(method, tasks, threads):
    batch = replace(toy.make_setup(context=3).batches(), tasks=tasks)(np.random.default_rng(0))
    results = []
    for count in (1, threads):
        policy = toy.trained(method, steps=10, context=3).fork().run_on(Hardware(threads=count))
        parameters = [*policy.io_parameters(), *policy.conditioner.parameters(), *policy.backbone.parameters()]
        loss = action_loss(policy.requires_grad_(True), batch)
        results.append([loss, *torch.autograd.grad(loss, parameters, materialize_grads=True)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
