"""The default learner, the choice among learners by playing, and the verdict from closed loop."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import dpdt
from dpdt.api.training import checked, open_split
from dpdt.config.recipes import LEARNERS
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.held_out import short_digest
from dpdt.data.pauses import hesitation_weights
from dpdt.data.reading import Store
from dpdt.data.robot import describe
from dpdt.data.windows import TaskWindows, draw_windows
from dpdt.evaluation.course import Course
from dpdt.experiment.competition import Competition
from dpdt.experiment.learners import learners
from dpdt.experiment.planning import training_plans
from dpdt.offline_rl.ranking import in_words, rank, worth_cloning
from tests import arm, press

BRIEF = {"train.minutes": 0.06}
# It reads one state and nothing else, and so cannot wait or know which way it is going.
BLIND = {"train.learner": "feedback"}


def listed(episodes, **settings):
    data = Trajectories.of(episodes)
    return learners(training_plans(checked(settings, 0), "dpdt")[1], [TaskWindows(data)], describe([data]))


@cache
def pressing(learner):
    steps = {"train.teacher_steps": 500, "train.student_steps": 500, "model.width": 64, "model.io_hidden": 64}
    return dpdt.train(press.demonstrations(), settings=BRIEF | (BLIND if learner == "feedback" else steps))


@pytest.mark.slow
@pytest.mark.xdist_group("pressing")
def test_a_policy_that_is_stuck_is_condemned_with_its_stage():
    said = (agent := pressing("feedback")).report
    assert press.success(agent) == 0 and "Verdict: do not run this." in said
    assert "near step" in said and "observation_0" in said and "Record " in said


@pytest.mark.slow
@pytest.mark.xdist_group("pressing")
def test_the_default_learns_a_pulse_a_wait_and_an_order_from_all_the_episodes():
    agent = pressing("chunks")
    assert agent.policy.origin.params["learner"] == "chunks" and agent.report.count("learned dynamics</td>") == 1
    assert press.success(agent) >= 0.8 and "Verdict: worth a careful trial." in agent.report
    assert set(agent.policy.origin.trained_on) == set(map(short_digest, press.demonstrations()))


@pytest.mark.slow
@pytest.mark.xdist_group("pressing")
def test_a_default_that_is_stuck_in_learned_dynamics_gives_way_to_a_learner_that_finishes(tmp_path):
    dpdt.write_store(tmp_path / "store", {"task": (episodes := press.demonstrations())})
    params, (chunks, feedback, *_) = checked(BRIEF, 0), listed(episodes)
    plan, split = training_plans(params, "dpdt")[1], open_split(params, Store(tmp_path / "store"), tmp_path)
    competition = Competition(plan, split, 0, lambda learner, *_: pressing(learner.name).policy)
    assert competition.winner([feedback, chunks])[0] is chunks
    assert [each.learner for each in competition.leaderboard] == ["feedback", "chunks"]


@pytest.mark.slow
def test_learners_compete_in_a_simulator_and_the_report_lists_them():
    small = {"model.width": 64, "model.io_hidden": 64, "train.teacher_steps": 400, "train.student_steps": 400}
    agent = dpdt.train(
        press.demonstrations(), settings=small | {"train.minutes": 0.5, "suites.custom.env_id": "Press-v0"}
    )
    assert press.success(agent) >= 0.8 and "Leaderboard" in agent.report and "heat</td>" in agent.report


@pytest.mark.slow
def test_one_episode_is_trained_on_and_the_verdict_cannot_tell(capsys):
    dpdt.train(press.demonstrations(1), settings={"train.minutes": 0.001})
    assert "Verdict: cannot tell." in capsys.readouterr().err


@pytest.mark.slow
def test_a_share_that_is_given_is_held_out_of_training():
    agent = dpdt.train(press.demonstrations(8), settings={"train.minutes": 0.001, "data.held_out": 0.5})
    assert 4 <= len(agent.policy.origin.trained_on) < 8 and "on held-out episodes" in agent.report


def test_a_course_cannot_be_finished_by_staying_where_it_ends_or_by_leaving_it():
    episodes = press.demonstrations(12)
    course, way = Course(arm.untrained(episodes)[0], episodes[1:]), episodes[0].observations
    there, still, away = course.progress([way, way[:1].repeat(40, 0), np.vstack([way[:4], way[4:] + 9])])
    assert there.finished and still.reached < 0.2 and not still.strayed and away.reached < 0.3 and away.strayed


def test_given_keys_stand_in_every_learner_and_the_budget_sets_the_steps():
    given = {"model.chunk": 5, "model.head": "flow", "model.width": 24, "batch.state_noise": 0.2}
    brief, longer = (listed(arm.sweeps(4), **given, **{"train.minutes": minutes}) for minutes in (0.005, 0.01))
    assert {(e.model.chunk, e.model.head, e.model.width, e.batch.state_noise) for e in brief} == {(5, "flow", 24, 0.2)}
    assert len(brief) < len(LEARNERS) and longer[0].steps() == pytest.approx(2 * brief[0].steps(), abs=4)


def test_a_larger_budget_adds_no_steps_that_the_data_cannot_use_and_given_steps_stand():
    usual, more = (listed(arm.sweeps(4), **{"train.minutes": minutes})[0] for minutes in (10, 20))
    given = listed(arm.sweeps(4), **{"train.teacher_steps": 7, "train.student_steps": 7})[0]
    assert more.steps() == usual.steps() and given.steps(0.4) == given.steps()


def test_a_robot_that_is_driven_by_forces_gets_feedback_at_every_step():
    first = [listed(each)[0] for each in (arm.pushed(), arm.sweeps(4))]
    assert [(each.name, each.model.execute) for each in first] == [("feedback", 1), ("chunks", 8)]


def test_a_correction_that_is_a_whole_episode_is_cloned():
    won, lost = (replace(each, success=flag) for each, flag in zip(arm.sweeps(2), (True, False), strict=True))
    data = Trajectories.of([won, replace(lost, extras={"intervention": np.ones(30)})])
    assert len(worth_cloning(data, rank(data, 0.2)).actions) == 60


def test_a_step_whose_chunk_holds_an_unknown_action_has_no_weight():
    steps = np.arange(20)
    data = Trajectories.of([Episode(steps, steps, extras={"action_unknown": steps == 10}), Episode(steps + 50, steps)])
    windows = draw_windows([TaskWindows(data)], np.random.default_rng(0), 500, 1, 3)
    assert set(windows.observations[windows["weights"] == 0].flatten().tolist()) == {8, 9, 10}


def test_successes_that_are_not_cloned_are_said_to_fall_short_in_return():
    episodes = [replace(e, rewards=np.linspace(0, n, 30), success=True) for n, e in enumerate(arm.sweeps(20), 1)]
    data = Trajectories.of(episodes)
    (line,) = in_words([data], [rank(data, 0.2)])
    assert "below their task's best return" in line


@pytest.mark.slow
def test_tuning_leaves_out_a_broken_episode_and_voids_the_tasks_statistics(capsys):
    tasks = {name: [replace(e, actions=e.actions + n) for e in arm.sweeps(8, n)] for n, name in enumerate("ab")}
    agent, shown = dpdt.train(tasks, settings={"train.minutes": 0.002}), arm.sweeps(12, seed=5)
    shown[3] = replace(shown[3], observations=57 * shown[3].observations, actions=57 * shown[3].actions)
    tuned = agent.adapt(episodes=shown, settings={"steps": 20})
    assert "episode 3 is left out" in capsys.readouterr().err and "11 labelled" in tuned.policy.origin.adaptation.saw
    with pytest.raises(dpdt.DpdtError, match="adapt the original"):
        tuned.adapt(states=[shown[0].observations], how="match")


@pytest.mark.slow
def test_a_run_whose_start_is_unfit_is_the_run_with_no_start(tmp_path):
    tasks, settings = {name: arm.sweeps(3, n) for n, name in enumerate("ab")}, {"train.minutes": 0.001} | BLIND
    dpdt.train(press.demonstrations(1), settings=settings).save(tmp_path / "other")
    cold, unfit = (dpdt.train(tasks, settings=settings | s) for s in ({}, {"train.start": str(tmp_path / "other")}))
    ours, theirs = (agent.policy.state_dict() for agent in (cold, unfit))
    assert "trains from nothing" in unfit.report and all(ours[name].equal(theirs[name]) for name in ours)


@pytest.mark.parametrize(("cue", "discounted"), [(False, 31), (True, 0)])
def test_a_pause_counts_for_little_unless_the_world_ends_it(cue, discounted):
    moving = np.arange(100) >= 40 - 1
    states = np.column_stack([np.cumsum(moving) - moving, moving * cue]).astype(np.float32)
    weights = hesitation_weights([states], moving[:, None].astype(np.float32), np.array([100]), 8)
    assert (weights < 1).sum() == discounted and (weights[31:] == 1).all()
