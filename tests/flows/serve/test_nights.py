"""Scheduled runs, and what they deliver and push."""

import pytest

import dpdt
from dpdt.evaluation.rows import read_table
from dpdt.files import read_json
from flows.runs.delivery import deliver
from flows.runs.promotion import Deliveries
from tests.flows.helpers import (
    write_log,
)
from tests.flows.serve.forms import FORM
from tests.projects import Project

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]


def test_a_schedule_promotes_and_pushes_from_cached_stages(served, project, scheduled_run):
    (run, state), policies = scheduled_run, project.root.parent / "policies"
    assert {each for name, each in served.tasks(run).items() if not name.startswith("push")} == {"Skipped"}
    assert state["name"] == "Completed" and state["message"].startswith("Promoted: ")
    first = read_table(policies / "history.csv")[0]
    assert first["experiment"] == state["message"].split()[-1]
    assert (first["split"], first["adaptation"]) == ("unseen", "none")
    assert (policies / first["folder"] / "report.html").is_file()
    adapted = read_json(policies / first["folder"] / "card.json")["adapted"]
    assert list(adapted) == ["c"] and dpdt.load(policies / first["folder"] / adapted["c"]).policy.origin.adaptation

    project.run("git", "clone", ".", "../colleague")
    colleague = Project(project.root.parent / "colleague")
    colleague.run("dvc", "remote", "add", "--local", "--default", "store", project.root.parent / "store")
    colleague.run("dvc", "exp", "pull", project.root.parent / "hub.git", first["experiment"])
    colleague.run("dvc", "exp", "apply", first["experiment"])
    pulled = colleague / "artifacts/train/dpdt-0/checkpoint/model.safetensors"
    assert pulled.read_bytes() == (policies / first["folder"] / "checkpoints/dpdt-0/model.safetensors").read_bytes()


def test_nights_deliver_only_what_is_new_and_no_worse(served, project, scheduled_run, monkeypatch):
    policies = project.root.parent / "policies"
    (first,) = read_table(policies / "history.csv")
    project.run("dvc", "exp", "apply", first["experiment"])
    monkeypatch.chdir(project.root)
    assert deliver(project.root, Deliveries(policies), first["experiment"]) is None

    write_log(project / "logs/today.csv", 9)
    # A program may give None for any field.
    nightly = FORM | {"deliver_to": str(policies), "incremental": True, "suite": None, "quality": None, "seeds": None}
    assert served.end_of(run := served.submit(**nightly))["message"].startswith("Promoted: it is no worse")
    assert served.tasks(run)["train@dpdt-0"] == "Completed" and "(all)" in served.artifacts(run)["promotion"]["data"]
    assert first["folder"] in read_json(policies / "live/card.json")["started_from"]
    assert any('"today"' in path.read_text() for path in policies.glob("live/checkpoints/dpdt-0/*.json"))
    state = served.end_of(served.submit(**nightly))
    assert state["name"] == "Skipped" and state["message"].startswith("No data, code or params are new")
    history = read_table(policies / "history.csv")
    assert history[0] == first and len(history) == 2

    (project / "logs/today.csv").unlink()
    _, decision = deliver(project.root, Deliveries(policies), first["experiment"])
    assert not decision.passes and decision.reason.startswith("it has no figure for today")
    assert (policies / "live").readlink().name == history[1]["folder"]
