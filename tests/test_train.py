"""Training with no project: `dpdt.train` and `dpdt train`."""

import random
import signal
import sys

import numpy as np
import pytest
import torch

import dpdt
from dpdt.config.presets import preset_values
from tests import post, toy
from tests.flows.helpers import background, wait_for
from tests.manual import blocks
from tests.projects import Project, smoke_project

SMOKE = preset_values("smoke")


def tasks():
    return {task: toy.demonstrations(goal, 4) for task, goal in toy.GOALS.items()}


@pytest.mark.slow
def test_it_gives_the_checkpoint_of_dvc_repro_which_carries_its_settings(tmp_path):
    dpdt.write_store(tmp_path / "logs.zarr", tasks())
    chosen = {"suite": "custom", "suites.custom.unseen": ["goal-1"], "adaptations": ["finetune"], "model.chunk": 2}
    project = smoke_project(tmp_path / "project", chosen | {"data.source": str(tmp_path / "logs.zarr"), "seeds": [3]})
    project.repro("package")
    theirs = project / "artifacts/train/dpdt-3/checkpoint"
    dpdt.train(tasks(), settings=SMOKE | chosen, seed=3).save(tmp_path / "ours")
    for file in theirs.iterdir():
        assert (tmp_path / "ours" / file.name).read_bytes() == file.read_bytes()

    project.set({"model.blend": True, "adapt.finetune.lr": 0.125})
    assert project.repro("package") == ["plan", "package@dpdt-3"]
    adapted = dpdt.load(theirs).adapt(episodes=toy.demonstrations(1.5, 2), how="finetune").policy
    assert adapted.spec.blend and adapted.origin.adaptation.settings["lr"] == 0.125


@pytest.mark.slow
def test_the_readmes_first_policy_needs_neither_dvc_nor_prefect(tmp_path):
    rows = [
        (n, *s, *a, e.success)
        for n, e in enumerate(post.log("labels"))
        for s, a in zip(e.observations, e.actions, strict=True)
    ]
    (tmp_path / "logs").mkdir()
    header = "episode,obs_x,obs_y,action_x,action_y,success"
    np.savetxt(tmp_path / "logs/reach.csv", rows, "%g", ",", header=header, comments="")
    example = next(text for language, _, text in blocks("README.md") if language == "python")
    brief = f"import dpdt, functools, sys\ndpdt.train = functools.partial(dpdt.train, settings={SMOKE})\n"
    unused = "assert not {'dvc', 'dvclive', 'prefect', 'mujoco'} & sys.modules.keys()"
    output = Project(tmp_path, warm=False).run(sys.executable, "-c", f"{brief}state = [0, -0.8]\n{example}\n{unused}")
    assert "are not known to have succeeded, and are not cloned" in output and {
        path.name for path in tmp_path.iterdir()
    } == {"logs", "policy"}


@pytest.mark.slow
def test_the_command_takes_several_sources_and_writes_a_report(tmp_path):
    for name, goal in ("left", -1), ("right", 1):
        dpdt.write_store(tmp_path / name, {name: toy.demonstrations(goal, 3)})
    folder = Project(tmp_path, {"PYTHONPATH": str(toy.ROOT)}, warm=False)
    command = "dpdt", "train", "left", "right", "out/policy", "--preset", "smoke", "--env", "tests.toy:ToyPoint-v0"
    output = folder.run(*command, "-S", "prompt_len=3", "--format", "store")
    assert "Wrote out/policy and its report, out/policy.html" in output
    agent = dpdt.load(tmp_path / "out/policy")
    assert agent.tasks == ("left", "right") and agent.policy.spec.prefix_len == 3
    assert "random" in (tmp_path / "out/policy.html").read_text()
    assert "already exists" in folder.run(*command, fails=True)


@pytest.mark.slow
def test_a_second_run_is_refused_at_once_and_no_ending_leaves_a_copy_of_the_data(tmp_path):
    dpdt.write_store(tmp_path / "logs/left", {"left": toy.demonstrations(-1, 3)})
    (temporary := tmp_path / "temporary").mkdir()
    folder, log = Project(tmp_path, {"TMPDIR": str(temporary)}, warm=False), tmp_path / "log"
    train, view = ("dpdt", "train", "logs", "policy"), ("dpdt", "view", "logs", "--no-browser")

    def copies():
        return list(temporary.glob("*/*/data.zarr"))

    with background(folder, log, *view) as killed:
        left = wait_for(lambda: "Showing" in log.read_text() and copies())
        killed.kill()
    for command, ending in (train, signal.SIGTERM), (view, signal.SIGHUP):
        with background(folder, log, *command) as process:
            wait_for(lambda: set(copies()) - set(left))
            if command == train:
                assert "another run is training" in Project(tmp_path).run(*train, fails=True)
            process.send_signal(ending)
            process.wait(120)
        assert not copies() and "Traceback" not in log.read_text()


@pytest.mark.slow
def test_one_task_trains_no_teachers_and_leaves_the_callers_state_alone():
    threads = torch.get_num_threads()
    streams = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    with torch.no_grad():
        agent = dpdt.train(iter(toy.demonstrations(1, 1)), settings={"model": {"context": 1}} | SMOKE)
    assert agent.policy.origin.teacher_params is None and agent.act([0, 1]).shape == (1,)
    assert agent.policy.conditioning().prefix.equal(agent.policy.conditioning([0]).prefix)
    assert torch.get_num_threads() == threads and torch.get_rng_state().equal(streams[0])
    assert (np.random.get_state()[1] == streams[1]).all() and random.getstate() == streams[2]


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ([], {}, "no episodes"),
        ("nowhere", {}, "nowhere"),
        ([np.zeros((3, 2))], {}, "wrap each in `dpdt.Episode`"),
        (5, {}, "wrap each in `dpdt.Episode`"),
        ({"reach": 5}, {}, "a list of `dpdt.Episode`"),
        ([], {"promt_len": 3}, "did you mean 'prompt_len'"),
        ([], {"prompt_len.more": 3}, "prompt_len"),
        ([], {"seeds": [1]}, "give the seed as an argument"),
        ([], {"methods": ["dpdt", "hdt"]}, "one checkpoint has one method"),
    ],
)
def test_a_mistake_is_named(data, settings, message):
    with pytest.raises(dpdt.DpdtError, match=message):
        dpdt.train(data, settings=SMOKE | settings)
