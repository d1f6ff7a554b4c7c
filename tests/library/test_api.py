import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import dpdt
from dpdt.api import Agent
from dpdt.errors import DpdtError
from tests import toy


@pytest.fixture
def agent():
    return Agent(toy.trained("dpdt"))


def test_every_public_name_loads():
    assert all(getattr(dpdt, name).__name__ == name for name in dpdt.__all__)


def test_the_api_imports_neither_dvc_nor_prefect_and_the_package_not_even_torch():
    program = (
        "import sys, dpdt; assert 'torch' not in sys.modules;"
        f"dpdt.load({str(toy.ROOT / 'tests/fixtures/checkpoint_v1')!r}).act([0, 1]);"
        "assert not {'dvc', 'prefect'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_batch_acts_as_its_environments_would_alone_also_after_a_partial_reset():
    agent = Agent(toy.trained("dpdt", steps=10, context=3, past_actions=True))
    states = np.random.default_rng(0).normal(size=(7, 2, 2))
    together = []
    for step, batch in enumerate(states):
        if step == 4:
            agent.reset([1])
        together.append(agent.act(batch, [-0.1, -0.2]))
    for row, steps, reward in ((0, slice(7), -0.1), (1, slice(4), -0.2), (1, slice(4, 7), -0.2)):
        agent.reset()
        alone = [agent.act(state, reward) for state in states[steps, row]]
        np.testing.assert_allclose(np.array(together)[steps, row], alone, atol=1e-4)


def test_acting_needs_no_reward(agent):
    own, env = agent.for_task("goal-4"), toy.Point(2.0)
    state = env.reset(seed=0)[0]
    for _ in range(toy.STEPS):
        state = env.step(own.act(state))[0]
    assert abs(state[0] - 2) < 0.4


@pytest.mark.parametrize("kind", ["episodes", "states", "env"])
def test_each_kind_of_evidence_helps(agent, kind):
    episodes = toy.demonstrations(1.8, 5, seed=1)
    evidence = {
        "episodes": episodes,
        "states": [episode.observations for episode in episodes],
        "env": gymnasium.make("ToyPoint-v0", goal=1.8),
    }
    assert toy.mean_return(agent.adapt(**{kind: evidence[kind]}), 1.8) > toy.mean_return(agent, 1.8) + 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.act([1, 2, 3]), "rows of 2 state values"),
        (lambda agent: agent.act([np.nan, 1]), "NaN"),
        (lambda agent: (agent.act([0, 1]), agent.act([[0, 1], [0, 1]])), "call reset"),
        (lambda agent: agent.act([[0, 1], [0, 1]], 0.5), "1 rewards for 2 states"),
        (lambda agent: agent.adapt(), "exactly one"),
        (lambda agent: agent.adapt(episodes=[]), "needs episodes with actions"),
        (lambda agent: agent.adapt(states=[np.zeros((4, 2))], how="finetune"), "needs episodes with actions"),
        (lambda agent: agent.adapt(states=[np.zeros((4, 2))], how="explore"), "needs an environment"),
        (lambda agent: agent.adapt(states=[np.zeros((4, 2))], how="mach"), "did you mean 'match'"),
        (lambda agent: agent.adapt(states=[np.zeros((4, 2))], settings={"neighbors": 2}), "'neighbours'"),
        (lambda agent: agent.for_task("goal-9"), "no task 'goal-9'"),
    ],
)
def test_misuse_is_named(agent, call, message):
    with pytest.raises(DpdtError, match=message):
        call(agent)
