"""Two processes that share each batch."""

import re

import psutil
import pytest

import dpdt
from dpdt.files import read_json
from tests import arm, toy
from tests.flows.helpers import OWN_DATA, wait_for, write_log
from tests.projects import Project, smoke_project

pytestmark = pytest.mark.slow
SETTINGS = {
    "model.chunk": 3, "model.width": 16, "batch.state_noise": 0.1, "batch.input_noise": 0, "batch.windows": 7,
    "train.teacher_steps": 150, "train.student_steps": 150, "train.learner": "chunks",
    # In bf16, 300 steps would grow the rounding past any useful tolerance.
    "precision": "fp32",
}  # fmt: skip
# It saves at every step, and the second process is slow, so that there is time to kill it.
SCRIPT = """
import os, time
from dpdt import resume
from dpdt.training import loop
from flows.cli import main

resume.Saves.__init__.__defaults__ = (0.05,)
step = loop.Trainer.step
def slowly(trainer):
    while trainer.done == 100 and os.environ["RANK"] == "1" and not os.path.exists("go"):
        open("waiting", "w").write(str(os.getpid()))
        time.sleep(1)
    open(f"steps-{os.environ['RANK']}", "a").write(".")
    step(trainer)
loop.Trainer.step = slowly
main()
"""


def test_under_torchrun_they_resume_after_a_kill_and_end_as_one_process_does(tmp_path):
    dpdt.write_store(tmp_path / "logs", {"task": arm.sweeps(4)})
    (tmp_path / "train.py").write_text(SCRIPT)
    project = Project(tmp_path, {"GLOO_SOCKET_IFNAME": "lo", "DPDT_MEETING_FILE": str(tmp_path / "first")}, warm=False)
    launch = "torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2, "train.py"
    command = *launch, "train", "logs", "policy", *(f"-S{key}={value}" for key, value in SETTINGS.items())
    first = project.start(*command)
    wait_for(
        lambda: first.poll() is not None or ((tmp_path / "waiting").exists() and (tmp_path / "waiting").read_text())
    )
    assert first.poll() is None, first.communicate()[0]
    psutil.Process(int((tmp_path / "waiting").read_text())).kill()
    first.communicate()
    assert first.returncode and not (tmp_path / "policy").exists()

    (tmp_path / "go").touch()
    project.env["DPDT_MEETING_FILE"] = str(tmp_path / "second")
    assert len(re.findall("Resuming from|Verdict:", project.run(*command))) == 2
    assert len((tmp_path / "steps-1").read_text()) < 390 and not (tmp_path / ".policy.resume").exists()
    alone, shared = dpdt.train(tmp_path / "logs", settings=SETTINGS), dpdt.load(tmp_path / "policy")
    for name, values in toy.snapshot(alone.policy).items():
        assert shared.policy.state_dict()[name].numpy() == pytest.approx(values.numpy(), abs=0.02), name


def test_in_the_pipeline_they_give_the_losses_of_one(tmp_path):
    project, losses = smoke_project(tmp_path, OWN_DATA | {"model.head": "flow", "batch.windows": 3}), []
    for task in "abc":
        write_log(project / f"logs/{task}.csv", ord(task))
    for processes in (1, 2):
        project.set({"train.processes": processes})
        project.warm = processes == 1
        assert "teachers@dpdt-0" in project.repro("teachers")
        losses.append(read_json(project / "artifacts/teachers/dpdt-0/training.json")["losses"]["teachers"]["action"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
