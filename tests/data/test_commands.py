"""`dpdt convert` and `dpdt inspect`, as the terminal shows them."""

import io
import json
import sys

import pytest

from dpdt import Episode, write_store
from dpdt.config.schema import ReadOptions
from dpdt.data.reading import Store
from flows.cli import main
from tests.data.test_store import FORMAT_1


@pytest.fixture
def dpdt(monkeypatch, capsys, tmp_path):
    def dpdt(*arguments, status=0):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["dpdt", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        assert stopped.value.code == status
        shown = capsys.readouterr()
        return shown.err if status else shown.out

    return dpdt


def test_inspect_json(dpdt):
    summary = json.loads(dpdt("inspect", FORMAT_1, "--json"))
    lift, _ = summary["by_task"]
    totals = {"tasks": 2, "episodes": 3, "steps": 4, "observation_dim": 2, "action_dim": 1, "mean_return": 1}
    assert summary.items() >= totals.items() and summary["warnings"] == []
    spread = {"mean_return": 1.5, "std_return": 1.5, "min_return": 0, "max_return": 3}
    assert (
        lift
        == {"task": "lift", "episodes": 2, "steps": 3, "successes": 0, "failures": 0, "success_rate": None} | spread
    )
    assert [(each["min"], each["max"]) for each in summary["action_ranges"]] == [(-0.5, 20)]
    assert summary["episode_lengths"] == {"min": 1, "median": 1, "max": 2}


def test_inspect_warns_of_actions_only_past_declared_bounds(dpdt, tmp_path):
    write_store(tmp_path / "a", {"lift": [Episode([1, 2], [0.5, 20])]}, provenance={"action_bounds": [[-1], [1]]})
    assert "1 of 2 action values lie outside their declared bounds, from 0.5 to 20" in dpdt("inspect", "a")


def test_inspect_shows_names_as_text_and_warns(dpdt, tmp_path):
    episode = Episode([[1, 7], [2, 7]], [0.0, 1.0])
    write_store(tmp_path / "a", {"[/bold] :smile: \x1b[2J": [episode, episode]}, observation_names=["x", "[red]"])
    shown = dpdt("inspect", "a")
    assert r"[/bold] :smile: \x1b[2J" in shown and "no rewards" in shown
    assert "1 of 2 observation dimensions are constant: [red]" in shown
    assert "whole number" in shown and "1 of 2 episodes repeat" in shown


def test_names_reach_an_ascii_terminal(dpdt, tmp_path, monkeypatch):
    write_store(tmp_path / "a", {"café": [Episode([0.5], [0.5])]})
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(terminal := io.BytesIO(), "ascii", write_through=True))
    dpdt("convert", "a", "b")
    dpdt("inspect", "b")
    assert terminal.getvalue().count(rb"caf\xe9") == 2


def test_every_read_option_is_a_flag(dpdt, tmp_path):
    (tmp_path / "a.txt").write_text("x|y,v,u,r,e,g,fell,late\n1,2,0.5,1,0,a,0,0\n3,4,0.5,1,0,a,1,0\n")
    options = {
        "format": "csv",
        "horizon": 5,
        "state_keys": ["v", "x|y"],
        "action_keys": ["u"],
        "reward_key": "r",
        "success_key": "fell",
        "episode_key": "e",
        "task_key": "g",
        "terminated_key": "fell",
        "truncated_key": "late",
        "task": "mine",
        "image_size": 64,
        "rate": 20,
        "state_kinds": ["v:angle"],
        "action_kinds": ["u:force"],
    }
    switches = dict.fromkeys(["skip_bad", "sticky_terminals", "trim_idle"], True)
    assert {*options, *switches, "cost_key", "controller_key"} == set(ReadOptions.model_fields)
    flags = [
        f"--{key.replace('_', '-')}={','.join(value) if isinstance(value, list) else value}"
        for key, value in options.items()
    ]
    assert "Stored 2 steps in 1 episode" in dpdt(
        "convert", "a.txt", "out", *flags, *(f"--{key.replace('_', '-')}" for key in switches)
    )
    assert Store(tmp_path / "out").provenance["options"] == options | switches
    dpdt(
        "convert", "a.txt", "costs", "--format=csv", "--state-keys=v", "--action-keys=u", "--cost-key=r", "--horizon=5"
    )
    assert Store(tmp_path / "costs").load("a").rewards.tolist() == [-1, -1]
    flags = "--format=csv", "--state-keys=v", "--action-keys=u", "--controller-key=g", "--horizon=5"
    assert "Controller: g" in dpdt("convert", "a.txt", "turns", *flags)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["convert", FORMAT_1, "out", "--horizon", "0"], "--horizon: Input should be greater"),
        (["convert", "nowhere", "out"], "nowhere does not exist"),
        (["convert", FORMAT_1, "no id", "--to", "minari"], "not a Minari dataset id"),
        (["inspect", "nowhere"], "does not exist"),
    ],
)
def test_an_error_is_one_line(arguments, cause, dpdt):
    [line] = dpdt(*arguments, status=1).splitlines()
    assert line.startswith("error: ") and cause in line


def test_inspect_takes_files_and_shows_their_success(dpdt, tmp_path):
    (tmp_path / "a.csv").write_text("run,obs,action,success\n1,0.5,0.5,yes\n2,0.7,0.5,no\n3,0.9,0.1,\n")
    assert "Success: 1 of 2 episodes (50%); unknown for 1" in dpdt("inspect", "a.csv", "--episode-key", "run")
    assert json.loads(dpdt("inspect", "a.csv", "--horizon", 1, "--json"))["success_rate"] == 0.5
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]
