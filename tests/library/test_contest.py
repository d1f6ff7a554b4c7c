import numpy as np
import pytest

from dpdt.deploy.promotion_gate import best_rows, judge, served_scores
from dpdt.evaluation.rows import measure_of

RANDOM = np.random.default_rng(0)
LIVE = {(task, 0, episode): 100 + 30 * RANDOM.normal() for task in "abcdefghij" for episode in range(10)}


def changed(by, noise=1.0):
    random = np.random.default_rng(1)
    return {key: value + by(key[0]) + noise * random.normal() for key, value in LIVE.items()}


@pytest.mark.parametrize(
    ("candidate", "passes", "words"),
    [
        (LIVE, True, "no worse"),
        (changed(lambda _: -0.2, noise=0.1), True, "no worse"),
        (changed(lambda _: -1, noise=40), True, "no worse"),
        (changed(lambda _: -1.5), False, "worse overall"),
        (changed(lambda _: -40, noise=300), False, "worse overall"),
        (changed(lambda task: -20 if task == "c" else 10), False, "worse on c"),
        ({key: value for key, value in LIVE.items() if key[0] != "c"}, False, "no figure for c"),
        ({(task, 1, number): 999 for task, _, number in LIVE}, False, "none of the live policy's episodes"),
        (LIVE | {("new", 0, 0): -999}, True, "100 paired"),
    ],
)
def test_verdicts(candidate, passes, words):
    verdict = judge(LIVE, candidate, "return")
    assert verdict.passes == passes and words in verdict.reason


def test_a_lower_error_is_better():
    higher = changed(lambda _: 30)
    assert judge(higher, LIVE, "action_error").passes and not judge(LIVE, higher, "action_error").passes


def rows(*lines):
    keys = ("adaptation", "split", "task", "episode", "action_error")
    return [dict(zip(keys, line, strict=True)) | {"method": "dpdt", "seed": 0, "return": None} for line in lines]


def test_the_best_adaptation_serves_only_tasks_with_no_prompt_and_episodes_pair_by_content():
    measured = rows(
        ("own_prompt", "seen", "a", 7, 0.1),
        ("repeat_last", "seen", "a", 7, 0.55),
        ("none", "unseen", "b", 1, 0.9),
        ("finetune", "unseen", "b", 1, 0.4),
        ("repeat_last", "unseen", "b", 1, 0.25),
    )
    assert best_rows(measured)[0]["adaptation"] == "finetune"
    assert served_scores(measured, "dpdt", "finetune") == {("a", 0, 0.55): 0.1, ("b", 0, 0.25): 0.4}


def test_an_official_success_rate_decides_only_where_there_is_no_return():
    blank = {"method": "dpdt", "seed": 0, "episode": 0, "return": None, "action_error": None}
    official = blank | {"adaptation": "official-ml", "split": "unseen", "task": "b", "success": 0.7}
    own = blank | {"adaptation": "own_prompt", "split": "seen", "task": "a", "return": 9.0, "success": 1}
    assert best_rows([official, own]) == [own]
    alone = [official, official | {"method": "mt_orl", "success": 0.2}]
    assert measure_of(alone) == "success" and best_rows(alone) == [official]
    worse, better = (served_scores(alone, method, "official-ml") for method in ("mt_orl", "dpdt"))
    assert judge(worse, better, "success").passes and not judge(better, worse, "success").passes
