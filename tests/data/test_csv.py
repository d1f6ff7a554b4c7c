"""A log as people and spreadsheets save it gives the clean file's store, or a message with the cause."""

import re

import numpy as np
import pytest

from data_prep.convert import convert, converted
from dpdt.config.schema import ReadOptions
from dpdt.data.reading import Store
from dpdt.data.robot import kinds_in
from tests.data.checks import assert_same_episodes, read
from tests.data.samples import flat_arrays, make_episodes, save_csv

CLEAN = """episode,task,obs_0,obs_1,action_0,reward,done
0,café,0.5,1.25,-0.125,1.5,false
0,café,1200.5,2.25,0.5,0,true
1,push,0.75,-3.5,0.25,2,false
"""
HEADER, ROWS = CLEAN.split("\n", 1)
SAME = {
    "crlf and a mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("true\n", "true\n\n  \n,,,,,,\n") + "\n\n",
    "no final line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "names as words": HEADER.title().replace("_", " ") + "\n" + ROWS,
    "reversed columns": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",,\n"),
    "flags": CLEAN.replace("false", "FALSE", 1).replace("true", "1.0").replace("false", "No"),
    "numbers": CLEAN.replace("1200.5", "1.2005E+3").replace("-3.5", "\u22123.5").replace("\n0,", "\n0.0,", 1),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "a title": "Monday's runs\n\n" + CLEAN,
    "a logger's lines": "sep=,\n# Exported: 2026-01-05, 09:30\n" + CLEAN,
    "a line break in a name": CLEAN.replace("obs_1", '"obs\n1"'),
    "padded name": CLEAN.replace("push", "push\0"),
    "a separate accent": CLEAN.replace("é", "e\u0301", 1),
}
REFUSED = {
    "empty cell": (CLEAN.replace("2.25", ""), "obs_1 .* in row 2, or is empty there"),
    "nan": (CLEAN.replace("2.25", "NaN"), "obs_1 holds NaN.* row 2"),
    "word": (CLEAN.replace("-3.5", "#N/A"), "obs_1 holds '#N/A' in row 3"),
    "thousands": (CLEAN.replace("1200.5", '"1,200"'), "'1,200' in row 2.*thousands"),
    "short row": (CLEAN.replace(",0,true", ""), "has 5 cells, but there are 7"),
    "no rows": (HEADER, "no rows"),
    "one name twice": (CLEAN.replace("obs_1", "obs_0"), "2 columns named 'obs_0'"),
    "one name in two cases": (CLEAN.replace("obs_1", "OBS_0"), "2 fields named 'obs_0'"),
    "task in two spellings": (CLEAN.replace("café", "Café", 1), "'Café' and 'café' differ only in spelling"),
    "no task": (CLEAN.replace("push", ""), "task is empty in row 3"),
    "only a time": ("time,obs,action,done\n1,0.5,0.5,0\n2,,,\n3,0.5,0.5,1\n", "done is empty in row 2"),
}


def saved(folder, text):
    (folder / "log.csv").write_bytes(text.encode())
    return folder / "log.csv"


def test_the_clean_file(tmp_path, converter):
    store = converter.store(saved(tmp_path, CLEAN))
    assert (store.tasks, store.observation_names) == (["café", "push"], ["obs_0", "obs_1"])
    [episode] = store.load("café")
    assert episode.observations.tolist() == [[0.5, 1.25], [1200.5, 2.25]]
    assert (episode.actions.tolist(), episode.rewards.tolist()) == ([[-0.125], [0.5]], [1.5, 0])
    assert episode.terminated


@pytest.mark.parametrize("change", SAME)
def test_another_spelling_gives_the_same_episodes(change, tmp_path):
    (clean, _), (found, reading) = (read(saved(tmp_path, text)) for text in (CLEAN, SAME[change]))
    assert ([task for task, _ in found], reading.observation_names) == (["café", "push"], ["obs_0", "obs_1"])
    assert_same_episodes([episode for _, episode in found], [episode for _, episode in clean])


@pytest.mark.parametrize("change", REFUSED)
def test_a_doubtful_file_is_refused_with_the_cause(change, tmp_path, converter):
    text, cause = REFUSED[change]
    assert re.search(cause, converter.refusal(saved(tmp_path, text)))


def test_another_encoding_is_refused_with_the_remedy(tmp_path, converter):
    (tmp_path / "log.csv").write_bytes(CLEAN.encode("utf-16"))
    assert "save it as UTF-8" in converter.refusal(tmp_path / "log.csv")


def test_a_vector_in_one_cell(tmp_path, converter):
    text = 'state,action,done\n"[0.5, 1]",[ 1.5  -2. ],0\n"[2, 3e-1]","[0.25\n 1. ]",1\n'
    [episode] = converter.episodes(saved(tmp_path, text))
    np.testing.assert_allclose(episode.observations, [[0.5, 1], [2, 0.3]])
    assert episode.actions.tolist() == [[1.5, -2], [0.25, 1]]


def test_own_column_names_are_joined_in_the_order_given(tmp_path, converter):
    text = "run,g,speed,q10,q2,PWM,score,fell\n"
    text += "a,9.81,1,3,2,1000,5,0\na,9.81,4,6,5,2000,7,1\nb,5.0,7,9,8,1500,1,0\n"
    store = converter.store(
        saved(tmp_path, text),
        state_keys=["speed", "q"],
        action_keys=["pwm"],
        reward_key="score",
        episode_key="run",
        task_key="g",
        terminated_key="fell",
    )
    assert (store.tasks, store.observation_names) == (["5", "9.81"], ["speed", "q2", "q10"])
    [episode] = store.load("9.81")
    assert episode.observations.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert episode.actions.tolist() == [[1000], [2000]] and episode.terminated


@pytest.mark.slow
def test_a_file_of_several_blocks(tmp_path, converter):
    episodes = make_episodes([9000, 1, 11_000])
    source = save_csv(tmp_path / "log.csv", flat_arrays(episodes))
    assert source.stat().st_size > 2 * 2**20
    assert_same_episodes(converter.episodes(source), episodes)
    with source.open("a") as file:
        file.write("1,2,3,4,5,oops,0,1\n")
    assert "rewards holds 'oops' in row 20,002" in converter.refusal(source)


@pytest.mark.parametrize("skip_bad", [False, True])
def test_columns_named_by_words_keep_the_first_files_order(skip_bad, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (logs / "a.csv").write_text("episode,obs_shoulder,obs_elbow,action_2,action_1\n0,1,2,3.5,4.5\n")
    (logs / "b.csv").write_text("episode,obs_elbow,obs_shoulder,action_1,action_2\n0,2,1,4.5,3.5\n")
    options = ReadOptions(skip_bad=skip_bad)
    convert(logs, tmp_path / "store", options)
    for task in "ab":
        data = Store(tmp_path / "store").load(task)
        assert (data.observations.tolist(), data.actions.tolist()) == ([[1, 2]], [[4.5, 3.5]])
    with converted(logs, options, ["obs_elbow", "obs_shoulder"], ["action_1", "action_2"], []) as (store, _):
        assert store.load("a").observations.tolist() == [[2, 1]]


@pytest.mark.parametrize("missing", ["nan", ""])
def test_an_episodes_first_and_last_rows_may_lack_values(missing, tmp_path, converter):
    rows = ["?,0.5,0,0", "1,1.5,0,0", "2,2.5,0,0", "3,3.5,0.5,0", "4,?,1,1"]
    lines = [f"{number},{row}\n".replace("?", missing) for number in range(2) for row in rows]
    found = converter.episodes(saved(tmp_path, "".join(["episode,obs,action,reward,success\n", *lines])))
    assert "rows are empty or NaN in log.csv (episode 0, episode 1); they were left out" in converter.said
    assert [each.actions.ravel().tolist() for each in found] == [[1.5, 2.5, 3.5]] * 2
    assert (found[1].rewards.tolist(), found[1].final_observation, found[1].success) == ([0, 0, 1.5], 4, True)


def test_a_single_column_keeps_a_name_that_says_something(tmp_path, converter):
    store = converter.store(saved(tmp_path, "obs,valve_pct,done\n0.5,12.5,1\n"), action_keys=["valve_pct"])
    assert (store.observation_names, store.action_names) == (["observation_0"], ["valve_pct"])


CHOICES = "episode,obs_x,action_gear,action_horn\n0,0.5,1,0\n0,0.25,2,0\n0,0.75,0,0\n1,0.5,1,0\n"


@pytest.mark.parametrize(
    "text",
    [
        CHOICES,
        re.sub(r"(?<=,)\d(?=[,\n])", r"\g<0>.0", CHOICES),
        re.sub(r"(?<=;)\d(?=[;\n])", r"\g<0>,00", CHOICES.replace(",", ";").replace(".", ",")),
        "\ufeff" + CHOICES.upper().replace(",", "\t").replace("\n", "\r\n\r\n"),
        CHOICES.replace(",0\n", ",False\n"),
        CHOICES.replace("\n1,", "\n0,0.1,,\n1,"),
    ],
)
def test_choices_are_discrete_however_they_are_spelled(text, tmp_path):
    found, reading = read(saved(tmp_path, text))
    actions = [episode.actions for _, episode in found]
    assert np.concatenate(actions).tolist() == [[1, 0], [2, 0], [0, 0], [1, 0]]
    assert reading.action_names == ["action_gear", "action_horn"]
    assert kinds_in(reading.stated, actions).of_actions(reading.action_names) == {0: "discrete", 1: "discrete"}


def test_choices_as_words_are_refused_with_the_remedy(tmp_path, converter):
    message = converter.refusal(saved(tmp_path, "episode,obs,action\n0,0.5,left\n0,0.25,right\n"))
    assert "action holds 'left' in row 1; if its words are choices, give each a whole number" in message
