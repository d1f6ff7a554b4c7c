"""The zoo's draw, simulators and command. Only logs of the open half are named here."""

import csv
import gzip
from collections import Counter

import gymnasium
import numpy as np
import pytest

from tools.zoo import learners, logs
from tools.zoo.__main__ import main
from tools.zoo.playing import FIRST_SCORED, demonstration, rollouts


def test_the_halves_are_disjoint_equal_and_as_drawn():
    opened, sealed = ({name: logs.LOGS[name].kind for name in logs.names(half)} for half in ("open", "sealed"))
    # Only counts are compared, so that a failure prints no sealed name.
    counts = len(opened), len(sealed), len(opened | sealed), len(logs.draw(opened | sealed) ^ set(sealed))
    kinds = Counter(opened.values()), Counter(sealed.values())
    assert counts == (13, 13, 26, 0)
    assert kinds[0] == kinds[1]


@pytest.mark.parametrize("name", ["leader", "glue", "sorter"])
def test_the_demonstrator_succeeds_and_random_actions_fail(name):
    log, space = logs.LOGS[name], gymnasium.make(logs.env_id(name)).action_space
    space.seed(0)
    assert all(demonstration(log(), log.script, FIRST_SCORED + number).success for number in range(5))
    assert not any(each.success for each in rollouts(log, lambda _: space.sample(), lambda: None, 5))


def test_a_refused_step_ends_its_episode_as_a_failure():
    def act(state):
        raise LookupError

    played = rollouts(logs.LOGS["glue"], act, lambda: None, 2, refusals=(LookupError,))
    assert [(len(each.states), each.success) for each in played] == [(0, False)] * 2


@pytest.mark.slow
def test_the_file_holds_what_was_demonstrated(tmp_path):
    log = logs.LOGS["sorter"]
    (states, actions), first = logs.episodes(tmp_path, "sorter")[0], demonstration(log(), log.script, 0)
    assert np.array_equal(states, first.states)
    assert np.array_equal(actions, first.actions)


@pytest.mark.slow
def test_the_command_scores_the_mlp_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(learners, "MLP_STEPS", 200)
    main(arguments := [str(tmp_path), "--logs", "sorter", "--learners", "mlp"])
    first = capsys.readouterr().out
    assert "| sorter | manipulation |" in first
    with gzip.open(tmp_path / "zoo.csv.gz", "rt") as text:
        rows = list(csv.DictReader(text))
    assert Counter((row["suite"], row["method"], row["half"]) for row in rows) == {("sorter", "mlp", "open"): 40}
    monkeypatch.delattr(learners, "mlp")
    main(arguments)
    assert capsys.readouterr().out == first
