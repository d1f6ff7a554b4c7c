import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import GPT2Model

from dpdt.data.windows import Windows
from dpdt.errors import DpdtError
from dpdt.policy.actor import Actor
from dpdt.policy.backbone import Backbone
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.hardware import Hardware, choose_hardware, has_bf16
from dpdt.policy.packed_linear import PackedLinear
from dpdt.policy.pretrained import load_pretrained, weights_digest
from tests import toy

GPT2 = "openai-community/gpt2"


@pytest.mark.parametrize("blocks", [2, 12])
@pytest.mark.slow
def test_blocks_match_transformers_in_outputs_and_prompt_gradients(blocks):
    torch.manual_seed(0)
    ours = Backbone(blocks, 12, 768, 16).requires_grad_(False)
    load_pretrained(ours, GPT2)
    theirs = GPT2Model.from_pretrained(GPT2, n_layer=blocks).eval().requires_grad_(False)
    prompt = (0.1 * torch.randn(2, 5, 768)).requires_grad_()
    tokens, direction = 0.1 * torch.randn(2, 3, 6, 768), torch.randn(2, 3, 2, 768) / 100

    outputs, _ = ours(tokens, ours.remember(Conditioning(prompt)), slice(1, None, 3))
    found = ours.final_norm(outputs[-1])
    sequences = torch.cat([prompt[:, None].expand(-1, 3, -1, -1), tokens], dim=2).flatten(0, 1)
    expected = theirs(inputs_embeds=sequences).last_hidden_state[:, 6::3].unflatten(0, (2, 3))

    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-5)
    # The reference gradient is in double precision, so that only our own rounding counts.
    exact = theirs.double()(inputs_embeds=sequences.double()).last_hidden_state[:, 6::3].unflatten(0, (2, 3))
    gradients = [torch.autograd.grad((side * direction).sum(), prompt)[0] for side in (found, exact)]
    assert gradients[1].abs().max() > 0.01
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_folder_gives_the_same_weights_as_the_name(tmp_path):
    GPT2Model.from_pretrained(GPT2, n_layer=1).save_pretrained(tmp_path)
    by_name, by_folder = Backbone(1, 12, 768, 8), Backbone(1, 12, 768, 8)
    load_pretrained(by_name, GPT2)
    load_pretrained(by_folder, str(tmp_path))
    assert weights_digest(by_name) == weights_digest(by_folder)
    with pytest.raises(DpdtError, match=r"no pretrained weights for \(2, 12, 768\)"):
        load_pretrained(Backbone(2, 12, 768, 8), str(tmp_path))


@pytest.mark.parametrize(("windows", "size"), [(1, 1), (6, 5), (6, 200), (7, 200), (2, 600)])
def test_one_pass_gives_the_outputs_and_gradients_of_two(windows, size):
    torch.manual_seed(0)
    backbone = Backbone(2, 2, 16, 610).requires_grad_(False)
    backbone.randomise()
    tokens, prefix, adapters = (
        torch.randn(2, *shape, 16, requires_grad=True) for shape in ([windows, size], [3], [2, 2, 4])
    )
    expected = backbone(tokens, backbone.remember(Conditioning(prefix, adapters / 8)))[0][-1]
    found, direction = backbone.in_one_pass(tokens, prefix, adapters / 8), torch.randn(expected.shape)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(side, [tokens, prefix, adapters], direction) for side in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def random_windows(steps, envs=2):
    return Windows(torch.randn(1, envs, steps, 2), 10 * torch.randn(1, envs, steps, 1), -torch.rand(1, envs, steps))


@pytest.mark.parametrize("method", ["dpdt", "mt_orl", "hdt", "prompt_dt"])
def test_no_token_sees_the_future_or_another_window(method):
    policy = toy.trained(method, steps=10, past_actions=True, context=3)
    windows, conditioning = random_windows(3), policy.conditioning([1])
    before = policy(windows, conditioning)
    changed = windows.map(torch.clone)
    changed.actions[0, 0, 1:] += 5
    changed.observations[0, 0, 2] += 1
    changed.returns[0, 0, 2] -= 1
    after = policy(changed, conditioning)
    assert after[0, 0, :2].equal(before[0, 0, :2]) and after[0, 1].equal(before[0, 1])
    assert not after[0, 0, 2].equal(before[0, 0, 2])


@pytest.mark.parametrize("past_actions", [False, True])
@pytest.mark.parametrize("cached", [False, True])
def test_the_actor_agrees_with_the_training_forward_pass(cached, past_actions):
    policy = toy.trained("dpdt", steps=10, past_actions=past_actions, context=4)
    conditioning, target = policy.conditioning([0, 3]), torch.tensor([-3.0, -4.0])
    actor, random = Actor(policy, conditioning, target, 2, cached=cached), np.random.default_rng(0)
    states, rewards = random.normal(size=(9, 4, 2)), -0.3 * random.random((9, 4))
    actions = np.array([actor.act(states[t], rewards[t - 1] if t else None) for t in range(9)])
    to_go = np.repeat(target.numpy(), 2) - np.cumsum(rewards, axis=0) + rewards
    lengths = [1, 2, 3, 4, 2, 3, 4, 2, 3] if cached else [1, 2, 3, 4, 4, 4, 4, 4, 4]
    for step, length in enumerate(lengths):
        fields = (torch.tensor(field[step + 1 - length : step + 1]).float() for field in (states, actions, to_go))
        windows = Windows(*(field.transpose(0, 1).unflatten(0, (2, 2)) for field in fields))
        expected = policy.scaling.to_user_units(policy(windows, conditioning)[:, :, -1]).flatten(0, 1)
        np.testing.assert_allclose(actions[step], expected, atol=1e-4)


def test_a_frozen_layer_notices_new_weights():
    layer, inputs = PackedLinear(4, 3).requires_grad_(False), torch.randn(2, 4)
    for _ in range(2):
        layer.load_state_dict({"weight": torch.randn(3, 4), "bias": torch.randn(3)})
        torch.testing.assert_close(layer(inputs), inputs @ layer.weight.T + layer.bias)


@pytest.mark.parametrize("method", ["dpdt", "hdt", "mt_orl"])
def test_bf16_stays_near_fp32_and_passes_gradients(method, monkeypatch):
    if not has_bf16("cpu"):
        # oneDNN's kernel needs the hardware; the plain product, which CUDA also takes, is emulated.
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    policy, windows = toy.trained(method, steps=10, context=3), random_windows(3)
    halved = policy.fork(policy.conditioning([0])).run_on(Hardware("cpu", "bf16"))
    halved.embed.requires_grad_(True)
    found, expected = halved(windows, halved.conditioning()), policy(windows, policy.conditioning([0]))
    assert 0 < (found - expected).abs().max() < 0.05
    found.sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in halved.embed.parameters())


def test_bf16_is_chosen_only_where_the_hardware_has_it(monkeypatch):
    for capabilities, precision in (({"avx2": True}, "fp32"), ({"avx512_bf16": True}, "bf16")):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda found=capabilities: found)
        assert choose_hardware("cpu").precision == precision
        assert has_bf16("cpu") == (precision == "bf16")
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    with pytest.raises(DpdtError, match="lacks"):
        choose_hardware("cpu", "bf16")


def test_data_with_no_rewards_has_no_return_token():
    setup = toy.make_setup(past_actions=True)
    for task in setup.data:
        task.returns = None
    assert replace(setup).policy().spec.layout == ("state", "action")


@pytest.mark.slow
def test_training_imports_on_a_bare_host():
    absent = "gymnasium zarr pydantic rich mujoco scipy jaxtyping dvc prefect"
    needed = "dpdt.training.checkpoint, dpdt.training.loop, dpdt.training.features"
    program = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); import {needed}"
    subprocess.run([sys.executable, "-c", program], check=True)
