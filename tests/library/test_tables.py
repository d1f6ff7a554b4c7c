import csv
import gzip
import json
import re

import numpy as np
import pytest
import scipy
from hypothesis import example, given
from hypothesis import strategies as st
from typer.testing import CliRunner

from dpdt.data.episodes import Episode
from dpdt.errors import DpdtError
from dpdt.evaluation.measures import Case, action_error, held_chunks, predicted_chunks
from dpdt.evaluation.rows import COLUMNS, read_rows, write_rows
from dpdt.evaluation.statistics import (
    chance_of_improvement,
    estimate,
    interquartile_mean,
    normalised_score,
    paired_difference,
)
from dpdt.policy.actor import Actor
from dpdt.report.comparison import comparison_table, sweep_report
from dpdt.report.paper_tables import LAYOUTS
from dpdt.report.tables import Table
from flows.cli import app
from tests import toy


def rows_of(method, returns, **more):
    """`returns` maps a seed to each task's episodes."""
    common = {"suite": "cheetah_vel", "method": method, "adaptation": "none", "split": "unseen", "success": None}
    return [
        {**common, "task": task, "seed": seed, "episode": number, "return": value, "action_error": None, **more}
        for seed, tasks in returns.items()
        for task, values in tasks.items()
        for number, value in enumerate(values)
    ]


OURS = rows_of(
    "dpdt", {0: {"a": [0.0, 2.0, 1.0], "b": [3.0]}, 1: {"a": [4.0], "b": [4.0]}, 2: {"a": [9.0], "b": [9.0]}}
)
THEIRS = rows_of("hdt", {0: {"a": [1.0], "b": [1.0]}, 1: {"a": [1.0], "b": [1.0]}, 7: {"a": [50.0]}})


def test_the_interval_is_students_over_whole_seeds():
    # Seed means 2, 4 and 9: deviation sqrt(13), and t(0.975, 2) = 4.3027.
    found = estimate(OURS)
    assert (found.mean, found.seeds) == (5, 3)
    assert found.margin == pytest.approx(4.3027 * (13 / 3) ** 0.5, rel=1e-4)
    assert estimate([row for row in OURS if row["seed"] == 0]).text() == "2.0"


def test_the_difference_is_paired_by_seed():
    found = paired_difference(OURS, THEIRS)
    assert (found.mean, found.seeds) == (2, 2) and found.margin == pytest.approx(12.706, rel=1e-4)


def test_the_report_command(tmp_path):
    write_rows(tmp_path / "a.csv", OURS)
    write_rows(tmp_path / "b.csv", THEIRS)
    files = [str(tmp_path / name) for name in ("a.csv", "b.csv", "a.csv")]
    output = CliRunner().invoke(app, ["report", *files, "--baseline", "HDT"]).output
    assert "| cheetah_vel | unseen | none | dpdt | 3 | 5.0 ± 9.0 | +2.0 ± 12.7 |" in output
    assert r"cheetah\_vel & unseen & none & dpdt & 3 & 5.0 $\pm$ 9.0 & +2.0 $\pm$ 12.7 \\" in output


def matrix_rows(method, scores):
    return rows_of(method, {seed: {f"t{n}": [v] for n, v in enumerate(row)} for seed, row in enumerate(scores)})


@given(st.integers(1, 4), st.integers(1, 6), st.integers(0, 99))
def test_the_robust_figures_are_a_trimmed_mean_and_mann_whitneys(seeds, tasks, seed):
    ours, theirs = (np.random.default_rng([seed, n]).integers(5, size=(seeds + n, tasks)) * 1.0 for n in (0, 1))
    middle = interquartile_mean(matrix_rows("a", ours))
    assert middle.value == pytest.approx(scipy.stats.trim_mean(ours, 0.25, axis=None))
    assert (middle.bounds is None) == (seeds == 1)
    wins = scipy.stats.mannwhitneyu(ours, theirs).statistic.mean() / (seeds * (seeds + 1))
    assert chance_of_improvement(matrix_rows("a", ours), matrix_rows("b", theirs)).value == pytest.approx(wins)


def test_the_bootstrap_draws_seeds_within_each_task():
    assert interquartile_mean(matrix_rows("a", [[0, 10, 50]] * 3)).bounds == pytest.approx((16, 16))
    # Drawn whole, either seed would give 0.5.
    assert interquartile_mean(matrix_rows("a", [[0, 1], [1, 0]])).bounds == (0, 1)


def test_the_report_command_gives_robust_figures_in_which_a_lower_error_wins(tmp_path):
    write_rows(tmp_path / "a.csv", [row | {"action_error": row["return"]} for row in [*OURS, *THEIRS[:4]]])
    output = CliRunner().invoke(app, ["report", str(tmp_path / "a.csv"), "--baseline", "hdt", "--iqm"]).output
    assert "| return, interquartile mean | chance of beating hdt | action error, interquartile mean |" in output
    assert re.search(r"\| dpdt \| 3 \| 5.0 \(.*\) \| 0.92 \(0.75 to 1.00\) \| 5.000 \(.*\) \| 0.08 \(", output)


def test_unlike_runs_are_never_pooled():
    short, long = (rows_of("dpdt", {0: {"a": [n * 1.0]}}, overrides=json.dumps({"prompt_len": n})) for n in (3, 9))
    assert [row[1] for row in comparison_table(short + long).rows] == ["prompt_len=3", "prompt_len=9"]
    with pytest.raises(DpdtError, match="two rows disagree"):
        comparison_table([row | {"overrides": ""} for row in short + long])
    with pytest.raises(DpdtError, match="did you mean 'dpdt'"):
        comparison_table(short, "dpt")


@example("a\rb")
@given(st.text("=+-@'\",a\n\ré", min_size=1).filter(lambda name: name == name.strip()))
def test_a_task_name_survives_a_csv_and_is_never_a_formula(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("rows") / "rows.csv"
    write_rows(path, [{"task": name}], ["task"])
    assert list(csv.reader(path.read_text().splitlines()))[1][0][0] not in "=+-@"
    write_rows(path, rows_of("dpdt", {0: {name: [-1.5]}}))
    assert read_rows(path) == rows_of("dpdt", {0: {name: [-1.5]}})


def test_rows_as_a_spreadsheet_saves_them(tmp_path):
    path = tmp_path / "rows.csv"
    write_rows(path, OURS)
    text = path.read_text()
    path.write_bytes(("\ufeff" + text.replace("suite", "Suite").replace("\n", "\r\n\r\n")).encode())
    assert read_rows(path) == OURS
    for broken, message in ((text.replace(",", ";"), "comma-separated"), (text.replace(",9,", ",n/a,"), "'n/a'")):
        path.write_text(broken)
        with pytest.raises(DpdtError, match=message):
            read_rows(path)


def test_cells_stay_text():
    table = Table(["task"], [["a|b <i>*c*</i>\n\\input{x} 5% & _y_"]])
    assert table.markdown().splitlines()[2] == r"| a\|b \<i\>\*c\*\</i\> \\input{x} 5% \& \_y\_ |"
    assert r"\textbackslash{}input\{x\} 5\% \& \_y\_ \\" in table.latex()


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_named_sweep_puts_its_cell_beside_the_papers_and_says_not_run(name, tmp_path):
    cell = {
        "student.decompose": True, "student.distill": True, "student.lr_factors": 0.01, "student.lr_shared": 0.001,
        "model.blocks": 12, "model.heads": 12, "model.width": 768, "data.finetune_quality": "mixed", "prompt_len": 9,
    }  # fmt: skip
    run = {"overrides": json.dumps(cell), "curve": "", "trained_parameters": "1234", "training_steps": "600"}
    rows = [row | run | {"adaptation": adaptation} for row in OURS for adaptation in ("align", "finetune")]
    markdown = sweep_report(name, rows, tmp_path)
    paper = {"table2": "-30.7", "table5": "-30.7", "table6": None, "prompt_len": None}.get(name, "-139.9")
    assert "| 5.0 ± 9.0 (n=3) |" in markdown
    assert name == "prompt_len" or ("| not run |" in markdown and "| 5.0 (" in markdown)
    if paper:
        ours, theirs = (
            next(line.split(" | ") for line in markdown.splitlines() if line.startswith(f"| cheetah_vel | {figure} |"))
            for figure in ("mean", "the paper's mean")
        )
        assert theirs[[cell.strip(" |") for cell in ours].index("5.0 ± 9.0 (n=3)")].strip(" |") == paper
    assert r"\begin{tabular}" in (tmp_path / f"{name}.tex").read_text()


def test_action_error_is_in_the_users_units_and_follows_the_actor():
    episode = Episode(np.zeros((3, 2)), [[10], [13], [17]])
    assert action_error(held_chunks(1, None, episode), episode) == pytest.approx(12.5**0.5)
    policy, episode = toy.trained("dpdt", steps=10, context=3, past_actions=True), toy.demonstrations(1.0, 1)[0]
    case = Case("", policy, policy.conditioning(), policy.target_return)
    actor = Actor(policy, case.conditioning, case.target_return[None], 1)
    acted = [actor.act(state) for state in episode.observations]
    recorded = Episode(episode.observations, np.concatenate(acted), episode.rewards)
    np.testing.assert_allclose(predicted_chunks(case, recorded)[:, 0], recorded.actions, atol=1e-4)


def test_the_d4rl_score():
    assert normalised_score(25, {"random": -50, "expert": 250}) == 25


def test_the_columns_are_the_public_ones():
    assert ",".join(COLUMNS) == "suite,method,adaptation,split,task,seed,episode,return,success,action_error"


@pytest.mark.parametrize("column", ["commit", "setup"])
def test_seeds_of_other_code_or_params_are_kept_apart(column, tmp_path):
    rows = [row | {"overrides": "{}", "curve": "", column: "new" if row["seed"] else "old"} for row in OURS]
    assert [line[-3:] for line in comparison_table(rows).rows] == [["old", "1", "2.0"], ["new", "2", "6.5 ± 31.8"]]
    assert "5.0 ±" not in sweep_report("table1", rows, tmp_path)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_named_sweep_that_ran_again_with_an_override_is_not_averaged_with_itself(name, tmp_path):
    def run(**overrides):
        return [row | {"overrides": json.dumps({"prompt_len": 9} | overrides), "curve": ""} for row in OURS]

    markdown = sweep_report(name, run() + [row | {"return": 0.0} for row in run(max_steps=5)], tmp_path)
    assert "other code, params or data" in markdown
    assert "| 3 | 5.0 ± 9.0 |" in markdown
    assert re.search(r"max_steps=5 .*\| 3 \| 0.0 ± 0.0 \|", markdown)


def test_compressed_rows_read_back(tmp_path):
    write_rows(tmp_path / "rows.csv.gz", OURS)
    assert gzip.decompress((tmp_path / "rows.csv.gz").read_bytes()).startswith(b"suite,method")
    assert read_rows(tmp_path / "rows.csv.gz") == OURS
