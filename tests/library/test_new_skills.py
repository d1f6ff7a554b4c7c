"""Skills that no training task has: from states alone, from rewards alone, and beside the yardstick `scratch`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import dpdt
from dpdt.report.transfer import beside_scratch, worth
from tests import toy

pytestmark = pytest.mark.xdist_group("skills")
# Beyond every training task's goal, so that no blend of theirs reaches it.
FAR = 4.0


@pytest.fixture(scope="module")
def agent():
    tasks = {name: toy.demonstrations(goal, 12) for name, goal in (toy.GOALS | {"far": FAR}).items()}
    custom = {"env_id": "ToyPoint-v0", "env_args": {n: {"goal": g} for n, g in (toy.GOALS | {"far": FAR}).items()}}
    settings = {
        "suites.custom": custom | {"unseen": ["far"], "evidence_curve": [1]}, "adaptations": ["finetune", "scratch"],
        "train.teacher_steps": 150, "train.student_steps": 100, "train.minutes": 0.002, "evaluate.episodes": 2,
        "adapt.finetune": {"steps": 120, "episodes": 2}, "adapt.scratch.minutes": 0.002, "model.width": 32,
        "model.chunk": 1, "model.state_change": False, "batch.state_noise": 0, "rewards.imagine": False,
    }  # fmt: skip
    return dpdt.train(tasks, settings=settings)


def earned(agent, seed):
    env, total = toy.Point(FAR), 0
    state = env.reset(seed=seed)[0]
    for _ in range(60):
        state, reward, *_ = env.step(agent.act(state))
        total += reward
    return total


def states_of(goal):
    return [episode.observations for episode in toy.demonstrations(goal, 4, seed=1)]


@pytest.mark.slow
def test_states_alone_teach_what_no_blend_can(agent, tmp_path):
    agent.save(tmp_path / "saved")
    imitating, matching = (dpdt.load(tmp_path / "saved").adapt(states=states_of(FAR), how=h) for h in (None, "match"))
    assert imitating.policy.origin.adaptation.saw == "states of 4 stored episodes"
    assert toy.mean_return(imitating, FAR) > toy.mean_return(matching, FAR) + 8


@pytest.mark.slow
def test_a_checkpoint_with_no_inverse_dynamics_matches():
    assert dpdt.Agent(toy.trained("dpdt")).adapt(states=states_of(1.0)).policy.origin.adaptation.name == "match"


@pytest.mark.slow
def test_chain_goes_beyond_the_training_tasks_prompts(agent):
    class Slow(toy.Point):
        def reset(self, **options):
            starts.append(options["seed"])
            return super().reset(**options)

    starts, env = [], toy.gymnasium.wrappers.TimeLimit(Slow(FAR), 60)
    env.unwrapped.spec = replace(toy.make_env().spec, max_episode_steps=60)
    chained = agent.adapt(env=env, how="chain", settings={"steps": 60})
    assert len(starts) <= 10 and len(set(starts)) == 1
    assert earned(chained, starts[0]) > earned(agent.adapt(env=toy.make_env(FAR)), starts[0]) + 0.3 * 60


@pytest.mark.slow
def test_the_report_sets_finetune_beside_scratch_and_never_ships_it(agent):
    assert "With 1 demonstration, return is" in agent.report and "With 2 demonstrations" in agent.report
    assert "2 labelled episodes, and no other task" in agent.report and "adapted by scratch" not in agent.report
    with pytest.raises(dpdt.DpdtError, match=r"give the episodes to dpdt\.train"):
        agent.adapt(episodes=toy.demonstrations(FAR, 1), how="scratch")


@pytest.mark.slow
def test_adapters_begin_by_changing_nothing_and_are_tuned(agent):
    episodes, state = toy.demonstrations(FAR, 2), np.ones(2)
    still = {"steps": 1, "lr": 1e-12, "lr_io": 0}
    plain, added = (agent.adapt(episodes=episodes, settings=still | {"adapter_rank": rank}) for rank in (0, 2))
    torch.testing.assert_close(toy.seeded(added).act(state), toy.seeded(plain).act(state))
    tuned = agent.adapt(episodes=episodes, settings={"steps": 5, "adapter_rank": 2})
    assert tuned.policy.conditioning().adapters[:, :, 1].any()


@pytest.mark.parametrize(
    ("tuned", "said"),
    [(0.1, "worth nothing"), (0.5, "worth about 2.0 more demonstrations"), (0.9, "worth over 4 more demonstrations")],
)
def test_the_worth_of_the_other_tasks_is_read_off_the_yardsticks_curve(tuned, said):
    figures = [("finetune", 1, tuned), ("scratch", 1, 0.2), ("scratch", 5, 0.8)]
    labels = {"method": "dpdt", "split": "unseen", "seed": 0, "task": "a"}
    rows = [labels | {"adaptation": name, "budget": count, "success": rate} for name, count, rate in figures]
    (line,) = worth(beside_scratch(rows), "success")
    assert said in line and "20% from scratch" in line
