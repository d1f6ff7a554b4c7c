"""The manual's sweep, run for real: in one process, as a job array would, and on Dask."""

import json
import os
import signal
from contextlib import ExitStack

import pytest

from dpdt.evaluation.rows import read_rows
from dpdt.files import read_json
from flows.runs.sweeps.cells import SWEEP_COLUMNS
from tests.flows.helpers import OWN_DATA, background, examples, free_port, processes_in, wait_for, write_log
from tests.flows.served import mock_proxy
from tests.projects import Project, smoke_project, stages_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("sweep")]
CSV, EXACT = "results/sweeps/actors.csv", "evaluate.actor=exact"


def sweep_project(folder):
    project = smoke_project(folder, OWN_DATA)
    for seed, task in enumerate("abc"):
        write_log(project / f"logs/{task}.csv", seed)
    (project / "actors.yaml").write_text(examples("sweeps.md", "yaml")[0])
    return project


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    """The project, and what was printed: first by one job of an array, then by the whole sweep."""
    project = sweep_project(tmp_path_factory.mktemp("serial"))
    one = project.run("dpdt", "sweep", "actors.yaml", "--cell", 2)
    assert not (project / "results").exists()
    return project, one + project.run("dpdt", "sweep", "actors.yaml")


def test_shared_stages_are_built_once_and_the_rows_gathered(serial):
    project, output = serial
    ran = stages_run(output)
    assert [ran.count(stage) for stage in ("data", "train@dpdt-0", "evaluate@dpdt-0")] == [1, 1, 4]
    assert "1 of 4 cells are already done" in output
    rows = read_rows(project / CSV)
    assert tuple(rows[0]) == SWEEP_COLUMNS
    assert len({row["overrides"] for row in rows}) == 4
    head = project.run("git", "rev-parse", "HEAD")[:12]
    assert {(row["commit"], row["preset"], row["training_steps"]) for row in rows} == {(head, "smoke", "10")}
    assert len({row["setup"] for row in rows}) == 4
    assert "evaluate.actor=exact" in (project / "results/sweeps/actors/actors.md").read_text()


def test_finished_cells_are_not_run_again(serial):
    project, _ = serial
    assert project.run("dpdt", "sweep", "actors.yaml", "--dry-run").count("done  cell") == 4
    assert "Stage" not in project.run("dpdt", "sweep", "actors.yaml", "--gather", "--out", "again.csv")
    assert (project / "again.csv").read_bytes() == (project / CSV).read_bytes()


def test_a_failed_cell_is_listed_and_another_sweep_reuses_the_stages(serial):
    project, _ = serial
    overrides = json.loads(read_rows(project / CSV)[0]["overrides"])
    (project / "mixed.yaml").write_text(json.dumps({"cells": [{"methods": ["$(touch hacked)"]}, overrides]}))
    output = project.run("dpdt", "sweep", "mixed.yaml", fails=True)
    assert "1 of 2 cells have no result:\n  cell 0" in output and "methods cannot hold '$(touch hacked)'" in output
    assert stages_run(output) == ["plan"]
    wanted = [row for row in read_rows(project / CSV) if json.loads(row["overrides"]) == overrides]
    assert read_rows(project / "results/sweeps/mixed.csv") == wanted


def test_dask_workers_with_their_own_folders_match_the_serial_run_though_one_is_killed(serial, tmp_path):
    project = sweep_project(tmp_path / "project")
    project.run("dvc", "remote", "add", "--default", "store", "../store")
    address, local = f"127.0.0.1:{free_port()}", ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    logs = {name: tmp_path / f"{name}.log" for name in ("scheduler", "one", "two", "sweep")}
    with ExitStack() as stack:
        proxies, proxied = stack.enter_context(mock_proxy())

        def start(name, where, *command):
            where.mkdir(exist_ok=True)
            # A shorter lease only shortens the wait for the killed worker's lock.
            env = {"PREFECT_HOME": str(tmp_path / "home"), "DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_TIMEOUT": "5s"}
            return stack.enter_context(background(Project(where, env | proxies), logs[name], *command))

        start("scheduler", tmp_path, "dask", "scheduler", "--port", address.split(":")[1], *local)
        worker = "dask", "worker", address, "--nthreads", 1, "--no-nanny", "--local-directory", ".", *local
        workers = {name: start(name, tmp_path / name, *worker) for name in ("one", "two")}
        sweep = start("sweep", project.root, "dpdt", "sweep", "actors.yaml", "--only", EXACT, "--scheduler", address)

        def evaluating():
            assert sweep.poll() is None, logs["sweep"].read_text()
            return next((name for name in workers if "evaluate@dpdt-0" in stages_run(logs[name].read_text())), None)

        victim = wait_for(evaluating)
        os.kill(workers[victim].pid, signal.SIGKILL)
        assert sweep.wait(900) == 0, logs["sweep"].read_text()
        assert not processes_in(tmp_path / victim)

    assert proxied == []

    def without_commit(path):
        return [row | {"commit": None} for row in read_rows(path) if "exact" in row["overrides"]]

    assert without_commit(project / CSV) == without_commit(serial[0] / CSV)
    ran = [stage for log in logs.values() for stage in stages_run(log.read_text())]
    assert [ran.count(stage) for stage in ("data", "teachers@dpdt-0", "train@dpdt-0")] == [1, 1, 1]
    assert stages_run(logs["sweep"].read_text()).count("train@dpdt-0") == 0
    assert project.run("dpdt", "sweep", "actors.yaml", "--dry-run").count("done  cell") == 2
    project.run("dvc", "exp", "apply", read_json(next((project / ".dpdt/cells").iterdir()))["experiment"])
    assert project.repro() == []
