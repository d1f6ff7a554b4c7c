"""A policy that must find a dot in a picture, since its state does not show it."""

from dataclasses import replace
from functools import cache
from typing import ClassVar

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import dpdt
from dpdt.api.single_task import mean_return
from dpdt.api.validation import one_env
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.reading import Store
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.deploy.onnx_export import export_onnx
from dpdt.envs.registry import SuiteChoice, build_suite
from dpdt.envs.rendering import image_of
from dpdt.methods import METHODS
from dpdt.methods.fitting import describe_tasks, fit
from dpdt.policy.encoders.resnet import read_resnet
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.origin import Origin
from tests import arm, needs, toy
from tests.second_device import GPU, SecondDevice

SHAPE, RESNET = (30, 40), "timm/resnet18.a1_in1k"
both_encoders = pytest.mark.parametrize("encoder", [RESNET, "learned"])


def picture(place):
    rows, columns = np.mgrid[-1 : 1 : SHAPE[0] * 1j, -1 : 1 : SHAPE[1] * 1j]
    dot = np.exp(-((columns - 0.7 * place) ** 2 + rows**2) / 0.03)
    return (230 - dot[..., None] * [20, 200, 200]).astype(np.uint8)


class Dot(gymnasium.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    render_mode, drawn = "rgb_array", 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -abs(float(action[0]) - self.place), True, False, {}

    def render(self):
        self.drawn += 1
        return picture(self.place)


def recordings(count):
    places = np.random.default_rng(0).uniform(-1, 1, (count, 4))
    return [Episode(0 * each, each, images={"top": np.array(list(map(picture, each)))}) for each in places]


@cache
def seeing(encoder):
    network, tensors = (None, {}) if encoder == "learned" else read_resnet(encoder, 1)
    vision, episodes = ImageEncoder({"top": SHAPE}, 24, 4, network), recordings(30)
    if network:
        vision.network.load_state_dict(tensors)
    vision.fit("top", [episode.images["top"] for episode in episodes])
    seen = [
        replace(e, extras={column: vision.look("top", e.images["top"]) for column in vision.columns}) for e in episodes
    ]
    recipe = METHODS["dpdt"].teachers
    setup = replace(
        toy.make_setup(recipe, steps=200, blocks=1),
        tasks=["dot"],
        data=[TaskWindows(Trajectories.of(seen))],
        declared=Declared([-1], [1]),
    )
    policy = fit(recipe, setup, 0, toy.CPU).policy
    describe_tasks(policy, setup, 0)
    policy.image_encoder, policy.origin = vision, Origin("dpdt")
    return dpdt.Agent(policy)


@both_encoders
@pytest.mark.slow
def test_it_finds_the_dot_in_python_in_a_simulator_and_in_onnx(encoder, tmp_path):
    seeing(encoder).save(tmp_path / "checkpoint")
    agent, places = dpdt.load(tmp_path / "checkpoint", precision="fp32"), [-0.6, 0.1, 0.5]
    actions = agent.act({"state": np.zeros((3, 1)), "top": list(map(picture, places))})
    np.testing.assert_allclose(actions[:, 0], places, atol=0.15)
    agent.reset()
    as_openpi_sends = {"state": [0], "images": {"top": picture(0.5).transpose(2, 0, 1)}}
    assert agent.act(as_openpi_sends) == pytest.approx(actions[2], abs=1e-4)
    assert mean_return(agent.policy, Dot(), 8, 0) > -0.12

    export_onnx(agent.policy, tmp_path / "policy.onnx")
    blank, session = np.zeros((1, 1), np.float32), onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    feed = {"observations": blank, "actions": blank, "returns_to_go": blank[0], "length": np.array([1])}
    assert session.run(None, feed | {"image_top": picture(0.5)[None]})[0] == pytest.approx(actions[2], abs=1e-3)


@both_encoders
@pytest.mark.slow
def test_it_adapts_from_episodes_with_pictures_on_a_second_device(encoder):
    episodes, trained = recordings(2), seeing(encoder).policy
    with SecondDevice() as device:
        agent = dpdt.Agent(trained.fork().run_on(replace(toy.CPU, device=str(GPU))))
        adapted = agent.adapt(episodes=episodes, settings={"steps": 1, "start": "shared"})
        assert np.isfinite(adapted.act({"state": [0], "top": picture(0)})).all() and device.operations_on_gpu


@pytest.mark.parametrize(
    ("seen", "cause"),
    [
        ([0, 1], "sees through the camera top"),
        ({"state": [0, 1], "top": np.zeros(SHAPE)}, "must give RGB images"),
        ({"state": [0, 1], "top": np.full((*SHAPE, 3), np.nan)}, "holds values"),
        ({"state": np.zeros((2, 2)), "top": [picture(0)]}, "1 rows of .* for 2 states"),
    ],
)
def test_missing_or_wrong_pictures_are_refused(seen, cause):
    with pytest.raises(dpdt.DpdtError, match=cause):
        dpdt.Agent(arm.seeing()).act(seen)


@pytest.mark.slow
def test_only_the_steps_that_a_policy_reads_are_drawn():
    policy, env = seeing(RESNET).policy.fork(), Dot()
    policy.spec = replace(policy.spec, context=2, chunk=4, execute=4)
    simulator, drawn = one_env(policy, env), []
    simulator.reset([("", 0)])
    for _ in range(8):
        simulator.step([np.zeros(1)])
        drawn.append(env.drawn)
    assert drawn == [1, 1, 2, 3, 3, 3, 4, 5]


@pytest.mark.slow
def test_the_resnet_is_the_published_one():
    from safetensors.torch import load_file
    from torch.nn import functional

    from dpdt.policy.pretrained import locate

    theirs, network = load_file(locate(RESNET, None, "model.safetensors")), seeing(RESNET).policy.image_encoder.network

    def layer(maps, convolution, norm, stride=1):
        weight = theirs[f"{convolution}.weight"]
        moments = (theirs[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(maps, weight, None, stride, weight.shape[2] // 2), *moments)

    pictures = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    maps = functional.max_pool2d(layer((pictures - mean) / spread, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in ("layer1.0", "layer1.1"):
        inner = layer(maps, f"{block}.conv1", f"{block}.bn1").relu()
        maps = (maps + layer(inner, f"{block}.conv2", f"{block}.bn2")).relu()
    torch.testing.assert_close(network(pictures)[-1], maps, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["cheetah_vel", "mt10", "pusht"])
@pytest.mark.slow
def test_built_in_suites_draw_what_moves(name):
    needs.renderer()
    suite = build_suite(SuiteChoice(name=name))
    with suite.make_env(suite.tasks[0], "rgb_array") as env:
        env.reset(seed=0)
        first = image_of(env).copy()
        for _ in range(5):
            env.step(env.action_space.high)
        assert first.shape[2] == 3 and first.std() > 5 and (image_of(env) != first).any()


@pytest.mark.slow
def test_meta_worlds_pictures_are_upright_and_show_each_episodes_goal():
    needs.renderer()
    with build_suite(SuiteChoice(name="mt10")).make_env("reach-v3", "rgb_array") as env:
        first, second = (env.reset(seed=seed) and image_of(env).astype(int) for seed in (0, 1))
    # The wooden table lies below the grey wall.
    assert first.shape == (96, 96, 3) and np.diff(first[:20, :, ::2]).mean() > np.diff(first[50:80, :, ::2]).mean() + 10
    assert (first != second).any()


def test_format_2_opens_with_images_an_encoder_and_a_base():
    folder = toy.ROOT / "tests/fixtures/cameras_v2"
    (episode,) = Store(folder / "store.zarr").load("dot")
    assert (np.asarray(episode.images["top"]) == np.asarray(recordings(1)[0].images["top"])).all()
    agents = [dpdt.load(folder / name, precision="fp32") for name in ("checkpoint", "adapted")]
    actions = [agent.act({"state": [0], "top": episode.images["top"][0]})[0] for agent in agents]
    assert actions == pytest.approx([0.27411, 0.72992], abs=1e-4)
