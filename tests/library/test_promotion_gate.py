import numpy as np
import pytest

from dpdt.deploy.promotion_gate import best_rows, judge, judge_first, served_scores

BLANK = dict.fromkeys(["success", "return", "action_error", "hold_pose"])


def scores(tasks, count=10, **columns):
    """A column is a value, or a function of the task and the episode."""
    return {
        (task, n): BLANK | {"task": task} | {k: v(task, n) if callable(v) else v for k, v in columns.items()}
        for task in tasks
        for n in range(count)
    }


def returns(by=lambda task: 0, noise=0.0, measure="return", tasks="abcdefghij"):
    starts, random = np.random.default_rng(0), np.random.default_rng(1)
    return scores(tasks, **{measure: lambda task, _: 100 + 30 * starts.normal() + by(task) + noise * random.normal()})


def costed(succeeds, steps=20):
    """A cost of 1 a step, and a failure is a crash on the third."""
    return scores("a", 50, success=lambda _, n: n < succeeds, **{"return": lambda _, n: -steps if n < succeeds else -3})


@pytest.mark.parametrize(
    ("candidate", "passes", "words"),
    [
        (returns(), True, "no worse"),
        (returns(lambda _: -0.2, noise=0.1), True, "no worse"),
        (returns(lambda _: -1, noise=40), True, "no worse"),
        (returns(lambda _: -1.5, noise=1), False, "worse overall"),
        (returns(lambda _: -40, noise=300), False, "worse overall"),
        (returns(lambda task: -20 if task == "c" else 10, noise=1), False, "worse on c"),
        (returns(tasks="abdefghij"), False, "no figure for c"),
        ({(task, n + 10): row for (task, n), row in returns().items()}, False, "none of the live policy's episodes"),
        (returns(measure="action_error"), False, "another measure"),
    ],
)
def test_against_the_live_policy(candidate, passes, words):
    decision = judge(candidate, [returns()])
    assert decision.passes == passes and words in decision.reason


def test_a_lower_error_is_better():
    low, high = returns(measure="action_error"), returns(lambda _: 30, measure="action_error")
    assert judge(low, [high]).passes and not judge(high, [low]).passes


def test_success_comes_before_return():
    assert "success 0.2 against 0.9" in judge(costed(10), [costed(45)]).reason
    assert judge(costed(45, steps=30), [costed(10)]).passes and judge(costed(46), [costed(45)]).passes
    assert "worse overall: return" in judge(costed(45, steps=30), [costed(45)]).reason


def test_small_losses_cannot_add_up():
    nights = [returns(lambda _, night=night: -0.4 * night) for night in range(3)]
    assert judge(nights[1], nights[:1]).passes and judge(nights[2], nights[1:2]).passes
    assert "for an earlier policy" in judge(nights[2], nights[:2]).reason


def nights(random, tasks, count, loss=0.0):
    """For each of 30 nights, whether it holds back a policy that is as good as the first, less `loss` a night."""

    def measured(chance):
        won = random.random((len(tasks), count)) < chance
        gains = 50 * won + random.normal(100, 30, won.shape)
        columns = {"success": won.astype(float), "return": gains}
        return scores(tasks, count, **{k: lambda t, n, v=v: float(v[tasks.index(t), n]) for k, v in columns.items()})

    earlier = [measured(0.7)]
    for night in range(1, 31):
        passes = judge(candidate := measured(0.7 - loss * night), earlier).passes
        earlier += [candidate] * passes
        yield not passes


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "count"), [("a", 20), ("abc", 10)])
def test_an_equally_good_policy_is_seldom_held_back_however_many_nights_have_passed(tasks, count):
    random = np.random.default_rng(0)
    held = np.array([list(nights(random, tasks, count)) for _ in range(12)])
    assert held.mean() <= 0.07 and held[:, 20:].mean() <= 0.1


def test_nor_can_they_on_a_task_that_came_after_the_best_policy():
    first = returns(lambda _: 0.1, tasks="ab")
    later = [returns(lambda task, by=by: {"c": -by, "d": by}.get(task, 0), tasks="abcd") for by in (0, 8, 16)]
    later[1]["d", 0]["return"] -= 1
    assert judge(later[1], [first, later[0]]).passes
    assert judge(later[2], [first, *later[:2]]).reason.startswith("it is worse on c")


@pytest.mark.parametrize(
    ("columns", "passes", "passes_as_first"),
    [
        ({"return": 80, "random_return": 0, "data_return": 100}, True, True),
        ({"return": 30, "random_return": 0, "data_return": 100}, False, True),
        ({"return": -20, "random_return": -10, "data_return": -50}, False, False),
        ({"return": -20, "random_return": -10}, False, False),
        ({"success": 0, "random_success": 0, "data_success": 0.6, "return": -3, "random_return": -9}, False, False),
        ({"success": 1, "random_success": 0, "data_success": 0.6, "return": -20, "random_return": -9}, True, True),
        ({"action_error": 0.2, "hold_pose": 0.3}, True, True),
        ({"action_error": 0.3, "hold_pose": 0.3}, False, False),
    ],
)
def test_a_new_task_and_a_first_policy_meet_their_yardsticks(columns, passes, passes_as_first):
    new = scores(["new"], **columns)
    decision = judge(returns() | new, [returns()])
    assert decision.passes == passes and judge_first(new).passes == passes_as_first
    assert passes or decision.reason.startswith("it is worse on new")


def rows(keys, *lines):
    return [BLANK | {"method": "dpdt", "seed": 0} | dict(zip(keys.split(), line, strict=True)) for line in lines]


def test_only_what_is_served_counts_and_recorded_episodes_pair_by_content():
    measured = rows(
        "adaptation split task episode action_error seed",
        ("own_prompt", "seen", "a", 7, 0.1, 0),
        ("own_prompt", "seen", "a", 7, 0.01, 1),
        ("repeat_last", "seen", "a", 7, 0.55, 0),
        ("hold_pose", "seen", "a", 7, 0.7, 0),
        ("none", "unseen", "b", 1, 0.9, 0),
        ("finetune", "unseen", "b", 1, 0.4, 0),
        ("repeat_last", "unseen", "b", 1, 0.25, 0),
    )
    assert best_rows(measured)[0]["adaptation"] == "finetune"
    served = served_scores(measured, "dpdt", "finetune", 0)
    figures = {key: (row["action_error"], row["hold_pose"]) for key, row in served.items()}
    assert figures == {("a", 0.55): (0.1, 0.7), ("b", 0.25): (0.4, None)}


def test_the_best_is_the_most_successful_and_then_the_best_rewarded():
    measured = rows(
        "adaptation split task success return",
        ("none", "unseen", "b", 0, -3),
        ("match", "unseen", "b", 1, -30),
        ("finetune", "unseen", "b", 1, -20),
    )
    assert best_rows(measured) == measured[2:]


def test_official_success_rates_can_be_compared():
    keys, labels = "adaptation split task episode success", ("official-ml", "unseen", "b", 0)
    worse, better = (served_scores(rows(keys, (*labels, rate)), "dpdt", "official-ml", 0) for rate in (0.2, 0.7))
    assert judge(better, [worse]).passes and not judge(worse, [better]).passes
