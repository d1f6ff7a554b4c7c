"""Sweep files, and the gathered CSV file."""

import json
import shlex
from pathlib import Path

import pytest

from dpdt.config.yaml_file import assignment, read_yaml
from dpdt.errors import DpdtError
from dpdt.evaluation.rows import read_rows
from dpdt.experiment.params import checked_params
from dpdt.files import write_json
from flows.runs.keys import keys_of_params
from flows.runs.overrides import overridden
from flows.runs.sweeps.cells import plan_sweep
from flows.runs.sweeps.gathering import Gathered
from flows.runs.sweeps.grid import GRIDS, read_cells, sweep_file
from tests.flows.helpers import ROOT, examples, write_log
from tests.projects import smoke_project

PARAMS = read_yaml(ROOT / "params.yaml")


@pytest.fixture
def cells_of(tmp_path):
    def cells_of(text, extra=None, only=()):
        (tmp_path / "sweep.yaml").write_bytes(text.encode())
        return read_cells(tmp_path / "sweep.yaml", PARAMS, extra or {}, only)

    return cells_of


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = smoke_project(tmp_path / "project")
    monkeypatch.chdir(project.root)
    (project / "two.yaml").write_text("grid: {prompt_len: [3, 9]}")
    return project


def test_cells_are_crossed_with_the_grid(cells_of):
    text = "\ufeffset:\r\n  student: {lr_io: 1e-4}\r\ngrid: {seeds: [0, [1, 2]]}\r\ncells: [{suite: ml10}, {}]\r\n"
    assert cells_of(text) == [
        {"student.lr_io": 0.0001, **cell, "seeds": seeds} for cell in ({"suite": "ml10"}, {}) for seeds in ([0], [1, 2])
    ]


def test_only_narrows_and_overrides_merge_cells(cells_of):
    text = "grid: {suite: [ml10, mt10, ant_dir], methods: [dpdt, hdt], student.distill: [true, false]}"
    only = ["suite=ML10,Ant-dir", "methods=hdt", "student.distill=false"]
    assert [cell["suite"] for cell in cells_of(text, only=only)] == ["ml10", "ant_dir"]
    assert len(cells_of(text, dict([assignment("suite=mt50")]))) == 4
    with pytest.raises(DpdtError, match="no cell has suite=mt50; they have ml10, mt10, ant_dir"):
        cells_of(text, only=["suite=mt50"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("grids: {prompt_len: [1]}", "did you mean 'grid'"),
        ("grid: {promt_len: [1]}", "did you mean 'prompt_len'"),
        ("grid: {prompt_len: 3}", "in brackets"),
        ("grid: {prompt_len: []}", "in brackets"),
        ("grid: {prompt_len: [1]}\nset: {prompt_len: 2}", "cannot give it too"),
        ("cells: []", "cells cannot be"),
        ("set: [a]", "set cannot be"),
        ("grid: {a: [1", "not valid YAML"),
        (f"grid: {{prompt_len: {list(range(200))}, seeds: {list(range(200))}}}", "40,000, over the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_with_its_cause(cells_of, text, cause):
    with pytest.raises(DpdtError, match=cause):
        cells_of(text)


@pytest.mark.slow
@pytest.mark.parametrize("name", [path.stem for path in sorted(GRIDS.glob("*.yaml"))])
def test_every_cell_of_a_named_sweep_passes_every_check(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    for cell in read_cells(sweep_file(name), PARAMS, {}, ()):
        assert checked_params(overridden(PARAMS, cell)).suite == cell["suite"]
    with pytest.raises(DpdtError, match=r"student\.lr_io cannot be -1"):
        checked_params(overridden(PARAMS, cell | {"student.lr_io": -1}))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["tabel1"], "did you mean 'table1'"),
        (["two.yaml", "--cell", "2"], "the cells are 0 to 1"),
        (["two.yaml", "-S", "seeds"], "KEY=VALUE"),
        (["two.yaml", "-S", "data.source=null"], "should be a path"),
        (["two.yaml", "--gather", "--gpus", "0"], "only one of"),
        (["two.yaml", "--gather"], "2 of 2 cells have no result"),
    ],
)
def test_bad_flags_are_refused(project, command, flags, cause):
    assert cause in command("sweep", *flags, status=1)


def test_the_manuals_dry_runs(project, command):
    (project / "actors.yaml").write_text(examples("sweeps.md", "yaml")[0])
    lines = [line for line in examples("sweeps.md", "sh")[0].splitlines() if "--dry-run" in line]
    assert [command(*shlex.split(line)[1:]).count("to do cell") for line in lines] == [4, 2]


@pytest.mark.slow
def test_a_cell_is_no_longer_done_once_what_its_stages_read_changes(project, tmp_path, monkeypatch):
    def cell():
        return plan_sweep("two.yaml", {}, ())[1][0]

    def upgrade_torch():
        (tmp_path / "site/torch-9.dist-info").mkdir(parents=True)
        (tmp_path / "site/torch-9.dist-info/METADATA").write_text("Name: torch\nVersion: 9\n")
        monkeypatch.syspath_prepend(tmp_path / "site")

    # A simulator that lies outside the project and its plugins.
    (simulator := tmp_path / "far_simulator.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    write_log(project / "data/source/a.csv")
    project.set({"suite": "custom", "suites.custom.env_id": "far_simulator:Far-v0"})
    for change, matters in (
        (lambda: project.set({"prompt_len": 77}), False),  # which the cell overrides
        (lambda: project.set({"student.rank": 2}), True),
        (lambda: write_log(project / "data/source/new.csv"), True),
        (lambda: simulator.write_text("GRAVITY = 2"), True),
        (upgrade_torch, True),
    ):
        write_json(cell().record, {"keys": keys_of_params(cell().params)})
        change()
        assert cell().is_done != matters


def test_with_no_simulator_a_sweep_holds_episodes_out(project):
    shares = [
        plan_sweep("two.yaml", extra, ())[1][0].params["data"]["held_out"]
        for extra in ({}, {"suite": "custom"}, {"suite": "custom", "data.held_out": 0.1})
    ]
    assert shares == ["auto", 0.25, 0.1]


def test_gathering_replaces_only_the_same_settings_method_and_seed(project):
    def gather(seeds, value, only=()):
        sweep, cells = plan_sweep("two.yaml", {"seeds": seeds}, only)
        common = {"suite": "s", "method": "dpdt", "task": "=1+1", "episode": "0", "return": value}
        for cell in cells:
            rows = [common | {"seed": str(seed), "overrides": json.dumps(cell.overrides)} for seed in seeds]
            write_json(cell.record, {"rows": rows})
        Gathered.at(sweep, Path("out.csv")).add(cells)

    gather([0, 1], "-1.5")
    gather([1, 2], "-2.5", ["prompt_len=9"])
    held = [
        (json.loads(row["overrides"])["prompt_len"], row["seed"], row["return"]) for row in read_rows(Path("out.csv"))
    ]
    assert held == [(3, 0, -1.5), (3, 1, -1.5), (9, 0, -1.5), (9, 1, -2.5), (9, 2, -2.5)]
    assert ",'=1+1,0,0,-1.5," in Path("out.csv").read_text()


def test_another_csv_file_is_not_overwritten(project):
    write_log(project / "mine.csv")
    with pytest.raises(DpdtError, match="not a sweep's CSV file"):
        Gathered.at(plan_sweep("two.yaml", {}, ())[0], Path("mine.csv"))
