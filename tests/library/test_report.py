"""The report says which policy is best, and whether it is any good."""

import warnings

import pytest
from typer.testing import CliRunner

from dpdt.evaluation.rows import write_rows
from dpdt.report import plots
from dpdt.report.about import write_about
from dpdt.report.verdicts import verdicts
from flows.cli import app
from tests.library.test_tables import OURS, THEIRS, rows_of

BESIDE = {"data_return": 6.0, "data_best": 8.0, "random_return": -3.0}


def test_the_best_row_is_named_and_one_below_its_data_is_said_to_be():
    rows = [row | BESIDE for row in OURS + THEIRS]
    assert verdicts(rows, "return") == [
        "On unseen tasks the best is hdt with none: return 17.3 ± 70.3, which is at least as good as its data (6.0).",
        "Worse than their data on unseen tasks: dpdt with none.",
    ]
    assert verdicts(rows[: len(OURS)], "return")[0].endswith("which is worse than its data (6.0).")


def test_with_no_simulator_the_lowest_error_is_best_and_a_yardstick_is_no_policy():
    rows = [
        OURS[0] | {"adaptation": name, "action_error": error}
        for name, error in (("none", 3), ("match", 2), ("repeat_last", 1))
    ]
    assert verdicts(rows, "action_error") == [
        "On unseen tasks the best is dpdt with match: action error 2.000, where repeating the last action gives 1.000."
    ]


@pytest.mark.parametrize(("seed", "setups", "lines"), [(0, None, 2), (1, None, 1), (1, "ab", 2), (1, "aa", 1)])
def test_two_experiments_of_one_method_are_two_labelled_rows(seed, setups, lines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, (name, rows) in enumerate({"short": {0: {"a": [1.0]}}, "long": {seed: {"a": [2.0]}}}.items()):
        write_rows(tmp_path / name / "episodes.csv", rows_of("dpdt", rows))
        if setups:
            write_about(tmp_path / name / "episodes.csv", {"dpdt": setups[index]}, {"a": BESIDE})
    output = CliRunner().invoke(app, ["report", "short/episodes.csv", "long/episodes.csv"]).output
    assert output.count("| cheetah_vel |") == lines and ("| long/episodes.csv | 1 | 2.0 |" in output) == (lines == 2)
    assert (r"& 6.0 & 8.0 & -3.0 \\" in output) == bool(setups)


def test_a_name_that_a_plot_cannot_show_becomes_its_number(monkeypatch):
    names = ["拿起方块", "Pick the orange cube and place it in the box", "café"]
    rows, draw, shown = rows_of("dpdt", {0: {name: [1.0] for name in names}}), plots.png, []
    monkeypatch.setattr(plots, "png", lambda axes: shown.extend(axes.get_xticklabels()) or draw(axes))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plots.by_task(rows, "return", dict.fromkeys(names, BESIDE), "tasks")
    assert [label.get_text() for label in shown] == ["#1", "#2", "café"]
