"""A policy that must find a dot in a picture, since its state does not show it."""

from dataclasses import replace
from functools import cache
from typing import ClassVar

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dpdt
from dpdt.api.single_task import simulated_scores
from dpdt.api.validation import one_env
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.reading import Store
from dpdt.data.scaling import Declared
from dpdt.data.timing import paced
from dpdt.deploy.onnx_export import export_onnx
from dpdt.envs.registry import SuiteChoice, build_suite
from dpdt.envs.rendering import image_of
from dpdt.envs.simulators import lacks_cameras
from dpdt.envs.suite import Suite
from dpdt.evaluation.measures import own_prompt
from dpdt.evaluation.saliency import GRID, saliency
from dpdt.experiment.encode_images import RANDOM_STEM
from dpdt.methods.fitting import PhaseRunner
from dpdt.methods.readers import Reader
from dpdt.methods.tuning import tune
from dpdt.policy.encoders.keypoints import KeypointEncoder
from dpdt.policy.encoders.resnet import ResNet, read_resnet
from dpdt.training.image_batches import ImageBatches, with_rows
from tests import arm, needs, toy
from tests.second_device import GPU, on_a_gpu

SHAPE, RESNET = (30, 40), "timm/resnet18.a1_in1k"
BRIEF = {"vision.size": 32, "model.chunk": 1, "model.state_change": False, "batch.state_noise": 0}


def picture(place):
    rows, columns = np.mgrid[-1 : 1 : SHAPE[0] * 1j, -1 : 1 : SHAPE[1] * 1j]
    dot = np.exp(-((columns - 0.7 * place) ** 2 + rows**2) / 0.03)
    return (230 - dot[..., None] * [20, 200, 200]).astype(np.uint8)


def with_post(place):
    """The post shows where the camera points."""
    image = picture(place)
    image[4:8, 18:22] = 40, 40, 200
    return image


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
        return with_post(self.place)


def recordings(count, **cameras):
    places = np.random.default_rng(0).uniform(-1, 1, (count, 4))
    cameras = cameras or {"top": with_post}
    return [
        Episode(0 * each, each, images={name: np.array(list(map(draw, each))) for name, draw in cameras.items()})
        for each in places
    ]


@cache
def seeing():
    """Told nothing of its camera."""
    return dpdt.train(recordings(60), settings=BRIEF | {"train.minutes": 0.08, "train.learner": "feedback"})


@pytest.mark.slow
@pytest.mark.xdist_group("seeing")
def test_it_finds_the_dot_in_python_in_a_simulator_and_in_onnx(tmp_path):
    seeing().save(tmp_path / "checkpoint")
    agent, places = dpdt.load(tmp_path / "checkpoint", precision="fp32"), [-0.6, 0.1, 0.5]
    actions = agent.act({"state": np.zeros((3, 1)), "top": list(map(with_post, places))})
    np.testing.assert_allclose(actions[:, 0], places, atol=0.1)
    agent.reset()
    as_openpi_sends = {"state": [0], "images": {"top": with_post(0.5).transpose(2, 0, 1)}}
    assert agent.act(as_openpi_sends) == pytest.approx(actions[2], abs=1e-4)
    assert simulated_scores(agent.policy, Dot(), 8, 0)["return"] > -0.1

    export_onnx(agent.policy, tmp_path / "policy.onnx")
    blank, session = np.zeros((2, 1), np.float32), onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    feed = {"observations": blank, "actions": blank, "returns_to_go": blank[:, 0], "length": np.array([1])}
    assert session.run(None, feed | {"image_top": np.stack([with_post(0.5)] * 2)})[0] == pytest.approx(
        actions[2], abs=1e-3
    )


@pytest.mark.slow
@pytest.mark.xdist_group("seeing")
def test_a_nudged_camera_and_other_light_hardly_change_the_action():
    agent, image = seeing(), with_post(0.2)
    agent.reset()
    # Two pixels are 0.15 of an action.
    images = [image, np.roll(image, 2, axis=1), np.roll(image, -2, axis=1), (0.8 * image).astype(np.uint8)]
    assert np.ptp(agent.act({"state": np.zeros((4, 1)), "top": images})) < 0.1


@pytest.mark.slow
@pytest.mark.xdist_group("seeing")
def test_the_report_shows_that_it_looks_at_the_dot():
    policy, (episode,) = seeing().policy, recordings(1)
    episode = replace(episode, extras={"sight_top": policy.image_encoder.look("top", episode.images["top"])})
    for image, changes in saliency(own_prompt(policy, policy.tasks[0]), episode)["top"]:
        dot = image[15, :, 1].argmin() * GRID / SHAPE[1]
        assert abs(changes[GRID // 2 - 1 : GRID // 2 + 1].sum(0).argmax() + 0.5 - dot) < 2
        assert changes[GRID // 2].max() > 5 * changes[-1].max()
    assert "What do the cameras give?" in seeing().report


@pytest.mark.slow
def test_cameras_that_the_simulator_cannot_give_are_left_out_unless_they_are_named(capsys):
    episodes = [
        replace(each, observations=np.tile([1, 0, 0], (4, 1)), actions=2 * each.actions)
        for each in recordings(4, top=with_post, side=with_post)
    ]
    settings = BRIEF | {"train.minutes": 0.001, "suites.custom.env_id": "Pendulum-v1", "evaluate.episodes": 1}
    agent = dpdt.train(episodes, settings=settings | {"max_steps": 3})
    assert not agent.policy.spec.cameras and "The data's cameras are not used" in capsys.readouterr().err
    assert "must give its image" in agent.report.partition("does not use the data's cameras")[2].partition("</p>")[0]
    with pytest.raises(dpdt.DpdtError, match="must give its image"):
        dpdt.train(episodes, settings=settings | {"vision.cameras": ["top", "side"]})


def test_a_drawing_stands_for_a_lone_camera_of_its_own_size():
    suite = Suite("dot", ("dot",), (), lambda *_: Dot(), 1)
    assert lacks_cameras(suite, {"top": SHAPE}) is None
    assert "another size" in lacks_cameras(suite, {"top": (96, 96)})
    assert "in each `info`" in lacks_cameras(suite, {"top": SHAPE, "side": SHAPE})


@given(st.integers(1, 3), st.integers(0, 2**16))
def test_a_batch_holds_the_image_of_each_windows_last_step(tmp_path_factory, pace, seed):
    path, random = tmp_path_factory.mktemp("frames") / "store", np.random.default_rng(seed)
    steps = np.split(np.arange(40), np.sort(random.choice(np.arange(1, 40), 3, replace=False)))
    shades = [np.broadcast_to(each[:, None, None, None], (len(each), 5, 7, 3)).astype(np.uint8) for each in steps]
    dpdt.write_store(path, {"t": [Episode(s, s, images={"top": i}) for s, i in zip(steps, shades, strict=True)]})
    data = with_rows(Trajectories.of(paced(each, pace) for each in Store(path).load("t")), None)
    windows = ImageBatches([data], 2, 1, 8, cameras=["top"], side=16, horizons=[1, 40])(random).windows
    assert (windows["recorded_top"] == windows.observations[:, :, -1, :, None, None]).all()
    for now, later in zip(windows.observations[0, :, -1, 0].tolist(), windows["later_states"][0, ..., 0], strict=True):
        last = next(each[::pace][-1] for each in steps if now in each)
        assert later.tolist() == [min(now + pace, last), last]


def test_features_are_what_varies_within_a_task_and_not_what_tells_tasks_apart():
    view, generator = KeypointEncoder({"top": SHAPE}, 16, 1, RANDOM_STEM).view("top"), torch.Generator().manual_seed(0)
    points, jitter = torch.zeros(2, 500, 64), 0.01 * torch.randn(1000, 64, generator=generator)
    points[1, :, 0], points[..., 1] = 10, torch.randn(2, 500, generator=generator)
    view.fit_axes(list(points), points.flatten(0, 1) + jitter)
    assert view.axes[:, 0].abs().argmax() == 1


@pytest.mark.slow
def test_with_several_tasks_the_encoder_learns_what_only_later_states_depend_on(tmp_path, monkeypatch):
    """The actions say nothing, and the redrawing is taken away."""
    monkeypatch.setattr(Reader, "miss", lambda _, points, *rest: 0 * points.sum())
    places = np.random.default_rng(0).uniform(-1, 1, (2, 30))
    walk = [0, 0, 0, 1, 1, 1, 1, 1]
    tasks = {
        f"task{n}": [Episode(np.multiply(walk, p), np.zeros(8), images={"top": [with_post(p)] * 8}) for p in each]
        for n, each in enumerate(places)
    }
    dpdt.write_store(tmp_path / "store", tasks)
    data, run = [with_rows(Store(tmp_path / "store").load(task), None) for task in tasks], PhaseRunner(0)
    torch.manual_seed(0)
    with on_a_gpu():
        encoder = KeypointEncoder({"top": SHAPE}, 32, 4, RANDOM_STEM)
        tune(encoder, data, Declared(), 60, replace(toy.CPU, device=str(GPU)), run, pretrained=False)
    (losses,) = run.losses["encoder"].values()
    assert np.mean(losses[-10:]) < 0.4 * losses[0]


@pytest.mark.slow
@pytest.mark.xdist_group("seeing")
def test_it_adapts_from_episodes_with_pictures_on_a_second_device():
    episodes, trained = recordings(2), seeing().policy
    with on_a_gpu():
        agent = dpdt.Agent(trained.fork().run_on(replace(toy.CPU, device=str(GPU))))
        adapted = agent.adapt(episodes=episodes, settings={"steps": 1, "start": "shared"})
        assert np.isfinite(adapted.act({"state": [0], "top": with_post(0)})).all()


@pytest.mark.slow
@pytest.mark.parametrize("stages", [0, 1])
def test_tuning_on_a_second_device_moves_the_pretrained_weights(stages, tmp_path):
    dpdt.write_store(tmp_path / "store", {"dot": recordings(3)})
    network, tensors = read_resnet(RESNET, stages)
    encoder, data = (
        KeypointEncoder({"top": SHAPE}, 16, 4, network),
        with_rows(Store(tmp_path / "store").load("dot"), None),
    )
    encoder.view("top").resnet.load_state_dict(tensors)
    with on_a_gpu():
        tune(encoder, [data], Declared(), 2, replace(toy.CPU, device=str(GPU)), PhaseRunner(0), pretrained=True)
        change = (encoder.view("top").resnet.stem.weight.cpu() - tensors["stem.weight"]).abs().max()
    assert 0 < change < 0.01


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
@pytest.mark.xdist_group("seeing")
def test_only_the_steps_that_a_policy_reads_are_drawn():
    policy, env = seeing().policy.fork(), Dot()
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

    theirs, (arguments, tensors) = load_file(locate(RESNET, None, "model.safetensors")), read_resnet(RESNET, 1)
    (network := ResNet(**arguments)).load_state_dict(tensors)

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
    assert (np.asarray(episode.images["top"]) == np.asarray(recordings(1, top=picture)[0].images["top"])).all()
    agents = [dpdt.load(folder / name, device="cpu", precision="fp32") for name in ("checkpoint", "adapted")]
    actions = [agent.act({"state": [0], "top": episode.images["top"][0]})[0] for agent in agents]
    assert actions == pytest.approx([0.27411, 0.72992], abs=1e-4)
