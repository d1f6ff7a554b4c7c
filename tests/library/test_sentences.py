from dataclasses import replace

import numpy as np
import pytest

import dpdt
from dpdt.adaptation.describe import Wording, _between, offsets
from dpdt.envs.registry import SUITES, SuiteChoice, build_suite
from dpdt.envs.sentences import check_sentences, sentence_of
from dpdt.errors import DpdtError
from dpdt.experiment.split import paced
from tests import toy


def agent_with(sentences):
    policy = toy.trained("dpdt").fork()
    policy.origin = replace(
        policy.origin, suite={"name": "toy", "sentences": dict(zip(toy.GOALS, sentences, strict=True))}
    )
    return dpdt.Agent(policy)


def places():
    return agent_with(f"go to {goal:g} metres" for goal in toy.GOALS.values())


def blend_of(agent):
    return agent.policy.origin.adaptation.blend


def heaviest(agent):
    return max(blend_of(agent), key=blend_of(agent).get)


@pytest.mark.slow
def test_a_number_between_two_tasks_gives_a_policy_better_than_either():
    agent = places()
    told = agent.for_instruction("go to 0.5 metres")
    assert sum(toy.GOALS[task] * weight for task, weight in blend_of(told).items()) == pytest.approx(0.5, abs=0.02)
    assert toy.mean_return(told, 0.5) > max(toy.mean_return(agent.for_task(task), 0.5) for task in toy.GOALS) + 1


@pytest.mark.parametrize("text", ["Go  to 1 Metres.", "go to +1,0 metres\n", "go to one metres", "GO TO 10e-1 METRES!"])
def test_another_spelling_is_the_same_sentence(text, caplog):
    assert blend_of(places().for_instruction(text)) == {"goal-3": 1}
    assert not caplog.text


def test_what_cannot_be_followed_exactly_is_refused_and_a_guess_says_so(caplog):
    for text in ("go to 7 metres", "go to metres"):
        with pytest.raises(DpdtError, match="do not lie between those of this policy's tasks"):
            places().for_instruction(text)
    assert heaviest(places().for_instruction("go to 7 metres", guess=True)) == "goal-4"
    assert "beyond every training task" in caplog.text
    assert len(blend_of(places().for_instruction("go far", guess=True))) == 5
    assert (
        "0 numbers where they have 1" in caplog.text
        and "most similar training task is 'go to -2 metres'" in caplog.text
    )
    for text, cause in (("go to 1,500 metres", "thousands or decimals"), (" ", "is a sentence"), (3, "is a sentence")):
        with pytest.raises(DpdtError, match=cause):
            places().for_instruction(text)
    with pytest.raises(DpdtError, match="use for_instruction"):
        places().adapt(env=toy.make_env(), how="describe")


CHORES = [
    "pick up the red cube and place it on the blue cube",
    "pick up the blue cube and place it on the red cube",
    "pick up the pear and place it into the bowl",
    "open the drawer",
    "stack 2 plates",
]


@pytest.mark.parametrize(
    ("text", "task"),
    [
        ("Put the red block onto the blue block.", 0),
        ("please move the blue cube on the red cube", 1),
        ("pick the pear up", 2),
        ("grab a pear and put it in the bowl", 2),
        ("Open drawer!", 3),
        ("pile two plates", 4),
    ],
)
def test_a_paraphrase_gets_its_own_task_and_no_blend(text, task):
    assert blend_of(agent_with(CHORES).for_instruction(text)) == {f"goal-{task}": 1}


@pytest.mark.parametrize(
    "text",
    [
        "pick up the plum and place it into the bowl",
        "pick up the pear and place it into the bin",
        "pick up the green cube and place it on the red cube",
        "take the cube",
        "close the drawer",
        "don't open the drawer",
        "stack 3 plates",
        "Do nothing.",
        "the",
    ],
)
def test_what_was_never_taught_or_fits_several_tasks_is_refused(text):
    with pytest.raises(DpdtError, match="this policy"):
        agent_with(CHORES).for_instruction(text)


def test_angles_wrap_round():
    agent = agent_with(f"head {angle} degrees" for angle in (10, 90, 180, 270, 350))
    assert blend_of(agent.for_instruction("head 0°")) == pytest.approx({"goal-0": 0.5, "goal-4": 0.5}, abs=0.01)
    assert blend_of(agent.for_instruction("head -90 degrees")) == {"goal-3": 1}


@pytest.mark.slow
def test_other_words_find_the_task_with_the_real_encoder(tmp_path):
    agent = agent_with(["open the drawer", "press the button", "wipe the table", "stack 2 cubes", "pour the water"])
    for text, task in (("push the switch", "goal-1"), ("clean the desk", "goal-2"), ("fill the glass", "goal-4")):
        assert heaviest(agent.for_instruction(text, guess=True)) == task
    with pytest.raises(DpdtError, match="sentence encoder"):
        agent.for_instruction("clean the desk", guess=True, settings={"encoder": str(tmp_path)})
    assert blend_of(agent.for_instruction("Wipe the table", settings={"encoder": str(tmp_path)})) == {"goal-2": 1}


def test_exploring_begins_where_the_sentence_points():
    told = places().for_instruction("go to -2 metres")
    explored = told.adapt(env=toy.make_env(2.0), settings={"episodes": 1})
    assert explored.policy.conditioning().prefix.equal(told.policy.conditioning([0]).prefix)


@pytest.mark.parametrize("name", SUITES)
def test_every_built_in_task_has_a_sentence_of_its_own(name):
    choice = SuiteChoice(name=name)
    tasks = build_suite(choice).tasks
    wordings = {Wording.of(sentence_of(choice, task)) for task in tasks}
    assert len(wordings) == len(tasks)
    assert not any("v3" in each.words or name in each.words for each in wordings)


def test_a_users_sentence_wins_and_a_name_stands_in():
    choice = SuiteChoice(name="mt10", sentences={"Reach-v2": "touch the ball"})
    assert [sentence_of(choice, task) for task in ("reach-v3", "wipe_the-desk")] == ["touch the ball", "wipe the desk"]
    with pytest.raises(DpdtError, match="sentences: there is no task 'Reach-v2'"):
        check_sentences(choice, ["push-v3"])


def test_a_paced_episode_keeps_its_return_and_commands_where_each_run_ended():
    steps = np.arange(5.0)
    quick = paced(dpdt.Episode(steps, steps + 10, steps), 2)
    assert [each.ravel().tolist() for each in quick.columns.values()] == [[0, 2, 4], [11, 13, 14], [1, 5, 4]]
    taken_over = dpdt.Episode(steps, steps, extras={"intervention": np.float32([0, 1, 1, 0, 0])})
    assert paced(taken_over, 2).extras["intervention"].tolist() == [1, 0, 0]


@pytest.mark.parametrize("name", ["cheetah_vel", "ant_dir", "detour"])
def test_each_training_tasks_number_is_found_between_those_of_the_others(name):
    suite = build_suite(choice := SuiteChoice(name=name))
    wordings = [Wording.of(sentence_of(choice, task)) for task in suite.tasks if task not in suite.unseen]
    for asked in wordings:
        others = [each for each in wordings if each is not asked]
        weights, notice = _between(others, asked)
        gaps = offsets(
            np.array([each.numbers for each in others]), np.array(asked.numbers), np.array(asked.are_degrees)
        )
        assert weights.sum() == pytest.approx(1)
        assert notice or np.abs(weights @ gaps).max() <= np.linalg.norm(gaps, axis=1).min() + 1e-9
