"""The report's verdict and page, on made-up episodes."""

import re
import warnings

import numpy as np
import pytest
import scipy
from markupsafe import escape
from typer.testing import CliRunner

import dpdt
from dpdt.adaptation import ADAPTATIONS
from dpdt.config.presets import preset_values
from dpdt.config.schema import Params, SuiteChoice
from dpdt.config.yaml_file import read_yaml, set_values
from dpdt.data.episodes import Episode
from dpdt.data.reading import Store
from dpdt.data.store import write_store
from dpdt.evaluation.learned_simulator import Trust
from dpdt.evaluation.rows import write_rows
from dpdt.evaluation.statistics import sample_of, score, score_of
from dpdt.experiment.reference import measure_reference
from dpdt.experiment.report import render, report_plan
from dpdt.experiment.split import Split
from dpdt.report import plots
from dpdt.report.about import write_about
from dpdt.report.policies import KINDS
from dpdt.report.summary import RunResults
from flows.cli import app
from tests import toy
from tests.library.test_tables import rows_of

BESIDE = {"data_success": None, "random_success": None, "data_return": 6.0, "data_best": 8.0, "random_return": -3.0}
TRAINING = {
    "notices": [], "choices": [], "leaderboard": [], "forecasts": [],
    "losses": {"teachers": {"action": [1.0, 0.5]}}, "steps": 2,
    "precision": "fp32", "trained_parameters": 1, "all_parameters": 2,
}  # fmt: skip


def outcomes(successes, of=100, value=0.0, **more):
    return [{"success": int(n < successes), "return": value, "steps": 50, **more} for n in range(of)]


def returns(mean, spread=1.0, of=50, steps=50, **more):
    return [{"success": None, "return": mean + x, "steps": steps, **more} for x in np.linspace(-spread, spread, of)]


def errors(*values):
    return [{"action_error": value} for value in values]


def task_of(data=(), random=(), split="seen"):
    samples = {
        whose: {m: sample_of(e[m] for e in each if e.get(m) is not None) for m in ("success", "return", "steps")}
        for whose, each in (("data", data), ("random", random))
        if each
    }
    samples = {"data": {}, "random": {}} | samples
    means = {f"{w}_{m}": (samples[w].get(m) or {}).get("mean") for w in samples for m in ("success", "return")}
    best = (samples["data"].get("return") or {}).get("best")
    return {"split": split, "samples": samples, "data_best": best, "episodes": len(data), "held_out": 0, **means}


def cell_of(tasks, played, checks=(), **training):
    """`played` holds episodes by adaptation and task."""
    rows = [
        {"adaptation": adaptation, "task": task, "split": tasks[task]["split"], "episode": n, **episode}
        for (adaptation, task), episodes in played.items()
        for n, episode in enumerate(episodes)
    ]
    entry = {"listed": True, "notice": "", "clipped": 0, "nearest": [], "evidence": "5 labelled episodes"}
    adapted = [entry | {"adaptation": adaptation, "task": task} for adaptation, task in played]
    cell = {"rows": rows, "checks": list(checks), "saliency": {}, "adapted": adapted, "training": TRAINING | training}
    return cell | {"estimates": [], "no_estimate": None, "no_cameras": None, "controllers": []}


def results_of(tasks, *cells, keys=(("dpdt", 0), ("dpdt", 1), ("dpdt", 2))):
    data = {"tasks": 1, "episodes": 1, "steps": 1, "observation_dim": 1, "action_dim": 1, "mean_return": None}
    reference = {
        "tasks": tasks,
        "data": data | {"warnings": [], "left_out": [], "success_rate": None},
        "reference_returns": None,
    }
    return RunResults("custom", dict(zip(keys, cells, strict=False)), reference)


def one_task(policy, data, random):
    tasks = {"a": task_of(data, random)}
    return results_of(tasks, cell_of(tasks, {("own_prompt", "a"): policy}))


def test_intervals_over_episodes_are_wilsons_and_students():
    for count, of in ((0, 50), (13, 20), (10, 10)):
        ours, wilson = (
            score(outcomes(count, of), "success"),
            scipy.stats.binomtest(count, of).proportion_ci(0.95, "wilson"),
        )
        assert (ours.low, ours.high) == pytest.approx(wilson)
    values = [1.0, 2.0, 6.0]
    alone = score_of([sample_of(values)], "return")
    assert (alone.low, alone.high) == pytest.approx(scipy.stats.ttest_1samp(values, 0).confidence_interval())
    # Tasks that lie far apart add no doubt, since the same tasks would be played again.
    apart = score_of([sample_of(values), sample_of(np.add(values, 1000))], "return")
    assert apart.high - apart.low < alone.high - alone.low


def test_the_verdict_gives_success_beside_the_datas_and_a_random_policys():
    assert one_task(outcomes(96), outcomes(35, 60), outcomes(0, 50)).verdicts() == [
        "Verdict: good.",
        "On 1 training task, it succeeds in the simulator, and more often than its data. Success is 96% (90% to 98%) "
        "over 100 episodes; the data's is 58% (46% to 70%); a random policy's is 0% (0% to 7%).",
        "Ranges are 95% Wilson intervals over episodes.",
    ]


@pytest.mark.parametrize(
    ("policy", "data", "random", "grade", "words"),
    [
        (outcomes(0, value=9), outcomes(58), outcomes(0), "do not run this", "it never succeeds"),
        # Its return is the best, since a crash saves the cost of the later steps.
        (outcomes(13, value=-5), outcomes(58, value=-30), outcomes(0, value=-50), "poor", "less often than its data"),
        (outcomes(20), outcomes(10), outcomes(25), "do not run this", "no better than random"),
        (outcomes(30), outcomes(10), outcomes(0), "poor", "Its data is poor too"),
        (outcomes(4), outcomes(90), outcomes(2), "poor", "cannot tell it from random"),
        (outcomes(60), outcomes(60), outcomes(55), "not shown to work", "cannot tell it from random"),
        (outcomes(75), outcomes(60), outcomes(0), "unreliable", "fails 25% of the time"),
        (outcomes(3, 3), outcomes(60), outcomes(0), "not shown to work", "too few episodes"),
        (outcomes(95), outcomes(90), outcomes(0), "good", "it succeeds in the simulator. "),
        (outcomes(95), returns(1), outcomes(0), "good", "the data's is unknown"),
        (outcomes(80, 80) + outcomes(0, 20, stopped=True), [], outcomes(0), "unreliable", "stopped 20 of 100"),
        # The simulator speaks of success only when it happens.
        (outcomes(10, 10) + returns(0, of=90), outcomes(58), returns(0), "poor", "Success is 10% "),
        (returns(-20), returns(-20), returns(-200), "about level with its data", "reports no success"),
        (returns(-25), returns(-20), returns(-200), "about level with its data", "a little below"),
        (returns(-20), returns(-100, 80), returns(-200), "better than its data", "Return is -20.0 (-20.2 to -19.8)"),
        (returns(-80), returns(-20), returns(-200), "worse than its data", "only 67% of the way"),
        (returns(-150), returns(-20), returns(-200), "poor", "only 28% of the way"),
        (returns(-210), returns(-250), returns(-200), "do not run this", "no better than random"),
        (returns(-170), returns(-180) + returns(-20, of=2), returns(-200), "poor", "most of its data is poor too"),
        (returns(-20), outcomes(20, value=-20), returns(-200), "poor", "only 20% succeeded"),
        (returns(-190), returns(-200), returns(-200), "not shown to work", "its data is not clearly better"),
        (returns(-19, of=1), returns(-20), returns(-200), "not shown to work", "over 1 episode;"),
        (returns(-20), [], returns(-200), "not shown to work", "only a random policy"),
        (returns(-20), returns(-5, steps=10), returns(-200), "not shown to work", "episodes are shorter"),
        (returns(-5, steps=5), returns(-30, steps=30), returns(-50), "not shown to work", "5 for the policy"),
        (returns(-50), returns(-50), returns(-5, steps=5), "not shown to work", "end at different times"),
        (returns(50), returns(50), returns(5, steps=5), "about level with its data", "Return is 50.0"),
        (returns(-1, steps=2, stopped=True, success=0), returns(-20), returns(-200), "poor", "guard often stops it"),
    ],
)
def test_each_simulated_case_gets_its_verdict(policy, data, random, grade, words):
    first, *rest = one_task(policy, data, random).verdicts()
    assert first == f"Verdict: {grade}." and words in " ".join(rest)


def test_a_task_that_fails_is_not_hidden_in_the_mean():
    tasks = {f"t{n}": task_of(outcomes(9, 10), outcomes(0, 5)) for n in range(20)}
    played = {("own_prompt", task): outcomes(10 * (task != "t3"), 10) for task in tasks}
    first, second, _ = results_of(tasks, cell_of(tasks, played)).verdicts()
    assert first == "Verdict: unreliable." and second.endswith("It mostly fails on 1 task: t3.")


@pytest.mark.parametrize(
    ("old", "new", "headline"),
    [
        (98, 30, "good on training tasks, but poor on new tasks"),
        (30, 98, "good on new tasks, but poor on training tasks"),
    ],
)
def test_the_shipped_policies_are_judged_and_the_worse_comes_last(old, new, headline):
    tasks = {"a": task_of(outcomes(90), outcomes(0)), "b": task_of(outcomes(90), outcomes(0), "unseen")}
    played = {("own_prompt", "a"): outcomes(old), ("match", "a"): outcomes(100), ("none", "b"): outcomes(0, value=99)}
    played |= {("finetune", "b"): outcomes(new), ("match", "b"): outcomes(new - 2)}
    first, *parts, _ = results_of(tasks, cell_of(tasks, played)).verdicts()
    assert first == f"Verdict: {headline}." and "Success is 98%" in parts[0] and "Success is 30%" in parts[1]
    adapted = parts[old > new]
    assert adapted.startswith("On 1 new task, adapted by finetune from 5 labelled episodes, ")
    assert "It is not clearly ahead of: match." in adapted


@pytest.mark.parametrize(
    ("ours", "theirs", "is_tied"),
    [
        ([returns(-20, of=1)], [returns(-20.03, of=1)], True),
        ([returns(-20)], [returns(-30)], False),
        ([returns(-5, steps=5)], [returns(-30)], True),
        ([returns(-20), returns(-31), returns(-20)], [returns(-30)] * 3, True),
        ([returns(-20), returns(-21), returns(-20)], [returns(-30)] * 3, False),
    ],
)
def test_a_lead_needs_the_intervals_over_episodes_and_over_seeds(ours, theirs, is_tied):
    tasks = {"a": task_of(returns(-20), returns(-200), "unseen")}
    cells = [cell_of(tasks, {("match", "a"): a, ("none", "a"): b}) for a, b in zip(ours, theirs, strict=True)]
    assert ("not clearly ahead of: not adapted" in results_of(tasks, *cells).verdicts()[1]) == is_tied


def test_the_episodes_that_choose_an_adaptation_do_not_score_it_and_scratch_is_named_when_it_wins():
    tasks = {"a": task_of(outcomes(90), outcomes(0), "unseen")}
    lucky = [each | {"success": 1 - n % 2} for n, each in enumerate(outcomes(0))]
    played = {("match", "a"): lucky, ("finetune", "a"): outcomes(60), ("scratch", "a"): outcomes(95)}
    _, text, note = results_of(tasks, cell_of(tasks, played)).verdicts()
    assert "adapted by match" in text and "Success is 0%" in text and "the other half" in note
    assert "from scratch on a task's own episodes does clearly better: 95%" in text


def test_the_verdict_is_of_the_seed_that_ships():
    tasks = {"a": task_of(outcomes(90), outcomes(0))}
    lines = results_of(tasks, *(cell_of(tasks, {("own_prompt", "a"): outcomes(n)}) for n in (40, 100, 5))).verdicts()
    assert lines[0] == "Verdict: poor." and "checkpoint dpdt-0" in lines[-1] and "seed: 2 did clearly" in lines[1]


def test_tables_put_success_first_and_show_the_data_and_random_actions():
    table = one_task(outcomes(96, value=7), outcomes(58, value=5), outcomes(1, value=-3)).table()
    assert [list(line[:4]) for line in (table.header, *table.rows)] == [
        ["policy", "tasks", "success", "return"],
        ["as trained", "1 training", "96% (90% to 98%)", "7.0"],
        ["the data", "1 training", "58%", "5.0"],
        ["its best episodes", "1 training", "", "5.0"],
        ["random actions", "1 training", "1%", "-3.0"],
    ]


def checked(task="a", finished=20, **trust):
    stops = {"failures": 20 - finished, "reached": 0.4, "step": 31, "changing": ["cube_z"], "strays": False}
    trust = {"episodes": 6, "replayed": 0.9, "random": 0} | trust
    played = [n < finished for n in range(20)] if Trust(**trust).holds else []
    return {
        "adaptation": "own_prompt",
        "task": task,
        "trust": trust,
        "finished": played,
        "stuck": played.count(False),
        "stops": stops,
    }


def recorded(own=(0.2, 0.3, 0.25), data=(), check=(), **training):
    tasks = {"a": task_of(data)}
    return results_of(tasks, cell_of(tasks, {("own_prompt", "a"): errors(*own)}, [checked(**dict(check))], **training))


@pytest.mark.parametrize(
    ("run", "verdict", "words"),
    [
        ({}, "worth a careful trial", "It finishes 20 of 20 episodes"),
        ({"data": outcomes(60)}, "worth a careful trial", "The data's success is 60%"),
        ({"own": (9.0, 9.0, 9.0)}, "worth a careful trial", "cannot promise"),
        ({"check": {"finished": 1}}, "do not run this", "stall 40% of the way, near step 31 of the recordings"),
        ({"check": {"finished": 6}}, "not shown to work", "go on to change cube_z"),
        ({"check": {"replayed": 0.2}}, "cannot tell", "recorded actions finish 20%"),
        ({"check": {"finished": 0, "random": 0.4}}, "cannot tell", "40%"),
        ({"check": {"episodes": 1}}, "cannot tell", "too few episodes"),
        ({"check": {"episodes": 1, "finished": 0}}, "do not run this", "It finishes 0 of 20"),
        ({"outcomes_unknown": True}, "cannot tell", "nothing says which of those succeeded"),
        ({"own": ()}, "cannot tell", "Nothing could be measured"),
    ],
)
def test_with_no_simulator_the_verdict_follows_play_in_learned_dynamics_if_those_can_be_trusted(run, verdict, words):
    first, *rest = recorded(**run).verdicts()
    assert first == f"Verdict: {verdict}." and words in " ".join(rest)


@pytest.mark.parametrize(("replayed", "ours"), [(0.9, "75% (15 of 20)"), (0.2, "")])
def test_with_no_simulator_the_table_has_the_figures_that_the_verdict_uses(replayed, ours):
    table = recorded(check={"finished": 15, "replayed": replayed, "random": 0.05}).table()
    finished = {line[0]: line[table.header.index("finished")] for line in table.rows}
    assert finished == {"as trained": ours, "the data": f"{replayed:.0%}", "random actions": "5%"}


def test_an_estimate_has_no_part_in_the_verdict():
    results = recorded(own=(1.0, 1.0, 1.0), data=returns(1))
    before = results.verdicts()
    estimated = {"adaptation": "own_prompt", "split": "seen", "task": "a", "members": [9, 9, 9], "model_error": 1}
    results.cells["dpdt", 0]["estimates"] = [estimated]
    assert "9.0 ± 3.0" in results.table().rows[0] and results.verdicts() == before


def test_meta_worlds_own_protocol_is_judged_by_its_rates():
    tasks = {"a": task_of(outcomes(9, 10), outcomes(0), "unseen")}
    lines = results_of(tasks, cell_of(tasks, {("official-ml", "a"): [{"success": 0.4}]})).verdicts()
    assert lines[0] == "Verdict: poor." and "Meta-World's own protocol" in lines[1] and "over 1 task;" in lines[1]


def test_tasks_that_a_mean_hides_are_named():
    tasks = {name: task_of() for name in "abc"}
    cell = cell_of(tasks, {("own_prompt", name): errors(0.1) for name in tasks}, [checked("a"), checked("b", 0)])
    first, sentences, _ = results_of(tasks, cell).verdicts()
    assert (
        first == "Verdict: not shown to work." and "never gets through b." in sentences and "of it on c." in sentences
    )


def plan_with(values, preset="smoke"):
    document = read_yaml(toy.ROOT / "params.yaml")
    set_values(document, preset_values(preset) | values, create=True)
    return report_plan(Params(**document), "logs")


@pytest.mark.slow
def test_a_task_that_can_hold_no_episode_out_gets_a_page_that_says_nothing_was_measured(tmp_path):
    write_store(tmp_path / "store", {"a": [Episode(np.arange(200), np.sin(np.arange(200)))]})
    reference = measure_reference(Split(Store(tmp_path / "store"), SuiteChoice(name="custom", unseen=()), 0.5))
    page = render(plan_with({"suite": "custom"}), RunResults("custom", {("dpdt", 0): cell_of({}, {})}, reference), {})
    assert "Nothing could be measured" in page and "1 task, 1 episode and 200 steps" in page


@pytest.mark.parametrize("preset", ["quick", "auto"])
def test_every_key_that_differs_from_its_preset_or_default_is_an_override(preset):
    values = {
        "prompt_len": 7, "student.rank": 2, "adapt.match.episodes": 3, "data.read.trim_idle": True,
        "suites.door.pace": 1, "method_settings.hdt.bottleneck": 8, "adaptations": ["match"],
    }  # fmt: skip
    assert plan_with({}, preset).changes == {}
    plan = plan_with(values | {"suite": "door"}, preset)
    assert (plan.preset, plan.changes) == (preset, values)


@pytest.mark.slow
def test_the_page_opens_with_its_name_date_and_verdict_and_keeps_names_as_text():
    tasks = {name: task_of(outcomes(9, 10), outcomes(0, 10)) for name in ("a", "<i>b")}
    results = results_of(tasks, cell_of(tasks, {("own_prompt", t): outcomes(t == "a", 1) for t in tasks}))
    page = render(plan_with({"student.rank": 2}), results, {"experiment": "<u>first", "date": "2030-01-02"})
    opening = page[page.index("<h1>") : page.index("<h2>Results")]
    wanted = (
        "&lt;u&gt;first",
        "2030-01-02",
        "Verdict: ",
        "&lt;i&gt;b",
        "student.rank=2",
        "1 evaluation episode a task",
    )
    assert all(words in opening for words in wanted) and "<i>b" not in page


@pytest.mark.slow
def test_the_log_says_when_learned_models_gave_no_estimate(capsys):
    agent = dpdt.train(toy.demonstrations(1.0, 12), preset="smoke", settings={"train.use_rewards": True})
    (cause,) = re.findall("There is no estimate of the policy's return, since (.*)", capsys.readouterr().err)
    assert f"no estimate of return, since {escape(cause)}" in agent.report


def test_every_built_in_adaptation_has_an_explanation():
    assert {name for name, each in ADAPTATIONS.items() if each.run.__module__.startswith("dpdt.")} <= KINDS.keys()


@pytest.mark.slow
def test_the_page_explains_each_adaptation_and_marks_the_one_that_the_verdict_judges():
    tasks = {"a": task_of(outcomes(90), outcomes(0), "unseen")}
    rates = {"none": 10, "match": 96, "<i>mine": 50, "scratch": 100}
    results = results_of(tasks, cell_of(tasks, {(name, "a"): outcomes(n, budget=1) for name, n in rates.items()}))
    page = render(plan_with({}), results, {})
    assert re.findall(r'<tr class="best"><td[^>]*>(.*?)<', page) == ["match (best)"] and "adapted by match" in page
    assert re.findall("<dt>(.*)</dt>", page) == ["not adapted", "match", "&lt;i&gt;mine", "from scratch"]
    assert "blends the prompts" in page and "comes from a plugin" in page and "<i>mine" not in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("successes", "tone", "advice"),
    [(96, "fine", "dpdt export"), (75, "doubtful", "Do not rely on"), (0, "bad", "Keep the policy off the robot")],
)
def test_the_verdict_has_its_grades_colour_and_says_what_to_do_next(successes, tone, advice):
    page = render(plan_with({}), one_task(outcomes(successes), outcomes(90), outcomes(0)), {})
    assert advice in page.partition(f'<section class="verdict {tone}">')[2].partition("</section>")[0]


@pytest.mark.slow
def test_the_page_says_why_there_are_no_cameras_and_no_estimate():
    results = recorded()
    assert "cameras:" not in (page := render(plan_with({}), results, {})) and "no estimate" not in page
    results.cells["dpdt", 0].update(no_cameras="it gives no <i>top", no_estimate="the models are off")
    page = render(plan_with({}), results, {})
    assert "cameras:</b> it gives no &lt;i&gt;top." in page and "no estimate of return, since the models are" in page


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
    rows, draw, shown = rows_of("dpdt", {0: {name: [1.0] for name in names}}, policy="ours"), plots.png, []
    monkeypatch.setattr(plots, "png", lambda axes: shown.extend(axes.get_yticklabels()) or draw(axes))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plots.by_task(rows, "return", dict.fromkeys(names, BESIDE), "tasks")
    assert [label.get_text() for label in shown] == ["#1", "#2", "café"]
