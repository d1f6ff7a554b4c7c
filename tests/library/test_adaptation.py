import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

import dpdt
from dpdt.adaptation import ADAPTATIONS
from dpdt.adaptation.base import Occasion
from dpdt.adaptation.changes import changes, nearest_tasks, with_changes
from dpdt.adaptation.evidence import Trials
from dpdt.adaptation.match import convex_weights, without_noise
from dpdt.adaptation.running import Practice, gather
from dpdt.api.agent import Agent
from dpdt.envs.simulators import OneEnv
from dpdt.errors import DpdtError
from dpdt.evaluation.measures import Case, play
from dpdt.experiment.params import adaptation_settings
from dpdt.methods import METHODS, adaptation_of
from dpdt.training.features import episode_deviations, pooled, shared_statistics
from dpdt.training.losses import alignment_loss
from tests import toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("toy")]
# These policies have no task code; test_task_code.py has one that does.
ADAPTING = [name for name in ADAPTATIONS if name not in ("scratch", "online")]
LABELLED = "finetune", "follow"
EVERY_FORM = [(method, name) for method in METHODS for name in ADAPTING if adaptation_of(method, name)]


class Counted(toy.Point):
    def __init__(self, goal):
        super().__init__(goal)
        self.seeds = []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)


def adapt(policy, name, goal=1.5, episodes=None, env=None, candidates=range(5), **changed):
    adaptation = adaptation_of(policy.origin.method, name)
    settings = adaptation.settings(**({"steps": 3} if name in ("chain", "imitate", "follow") else {}) | changed)
    practice = Practice(OneEnv(env or toy.Point(goal), toy.STEPS), "new", 0)
    evidence = gather(
        adaptation, settings, policy, episodes or toy.demonstrations(goal, 5, seed=1), practice, f"goal {goal + 2}"
    )
    return adaptation.run(policy, evidence, Occasion(settings, 0, list(candidates)))


@pytest.mark.parametrize(("method", "name"), EVERY_FORM)
def test_adapting_to_one_task_changes_neither_the_policy_nor_another_task(method, name):
    policy, few = toy.trained(method, steps=10), {"steps": 3} if name == "finetune" else {}
    before = toy.snapshot(policy)
    alone = toy.snapshot(adapt(policy, name, 1.5, **few))
    adapt(policy, name, -1.5, **few)
    adapted = adapt(policy, name, 1.5, **few)
    assert toy.same_tensors(adapted.state_dict(), alone)
    assert toy.same_tensors(policy.state_dict(), before)
    rebuilt, conditioning, target = with_changes(policy, changes(policy, adapted), adapted.aim)
    assert target == adapted.target_return
    assert toy.same_tensors(rebuilt.fork(conditioning).state_dict(), alone)


@pytest.mark.parametrize("name", ADAPTING)
def test_scrambling_what_an_adaptation_may_not_see_changes_nothing(name):
    policy, episodes = toy.trained("dpdt"), toy.demonstrations(1.5, 6, seed=1)
    allowed = ADAPTATIONS[name].settings().episodes if name in ("align", "match", "imitate", *LABELLED) else 0
    scrambled = [*episodes[:allowed], *toy.demonstrations(-2, 6)]
    if name not in LABELLED:
        scrambled = [replace(e, actions=e.actions[::-1] * 3, rewards=e.rewards + 9) for e in scrambled]
    env = toy.Point(1.5 if name in ("explore", "chain") else -2)
    expected = adapt(policy, name, episodes=episodes).state_dict()
    assert toy.same_tensors(adapt(policy, name, episodes=scrambled, env=env).state_dict(), expected)
    if name != "none":
        assert not toy.same_tensors(adapt(policy, name, -2).state_dict(), expected)


@pytest.mark.parametrize("name", ["align", "match", "imitate"])
def test_no_action_or_reward_can_be_reached_from_states(name):
    episodes = [
        replace(e, actions=0 * e.actions + 12.5, rewards=0 * e.rewards - 7.25) for e in toy.demonstrations(1, 2)
    ]
    evidence = gather(ADAPTATIONS[name], ADAPTATIONS[name].settings(), toy.trained("dpdt"), episodes, None)
    held = pickle.dumps(evidence)
    assert episodes[0].observations.tobytes() in held
    assert np.float32(12.5).tobytes() not in held and np.float32(-7.25).tobytes() not in held


@pytest.mark.parametrize("states", ["stored", "rollouts"])
def test_align_changes_only_the_shared_prompt(states):
    policy = toy.trained("dpdt")
    adapted = adapt(policy, "align", states=states)
    assert list(changes(policy, adapted)) == ["adapted.tensors.prefix"]
    moved = (adapted.conditioning().prefix - policy.conditioner.shared_prompt).abs().max()
    assert 0 < moved < 0.1


@pytest.mark.parametrize(("settings", "share"), [({}, 0.9999), ({"steps": 20, "lr": 0.01}, 0.9)])
def test_align_lowers_its_loss(settings, share):
    policy, episode = toy.trained("dpdt"), toy.demonstrations(1.5, 1, seed=1)[0]
    adapted = adapt(policy, "align", **settings)
    adapted.conditioner = adapted.adapted
    before, after = (
        alignment_loss(shared_statistics(p, episode.observations, np.array([toy.STEPS])), pooled(policy.task_features))
        for p in (policy, adapted)
    )
    assert after < share * before


def test_match_interpolates_between_training_tasks():
    policy = toy.trained("dpdt")
    many = Agent(policy).adapt(states=[episode.observations for episode in toy.demonstrations(0.5, 20, seed=1)])
    assert set(nearest_tasks(many.policy, 2)) == {"goal-2", "goal-3"}
    best_single = max(toy.mean_return(Agent(policy).for_task(task), 0.5) for task in toy.GOALS)
    assert toy.mean_return(many, 0.5) > best_single + 1


def test_convex_weights():
    np.testing.assert_allclose(convex_weights(np.array([[-1.0, 5], [3, 5], [0, 9]])), [0.75, 0.25, 0], atol=1e-9)


def test_match_discounts_what_differs_between_episodes_of_one_task():
    # Speed and posture of three tasks; the new one is halfway between the first two, in the third's posture.
    offsets = np.array([[0.0, 0], [1, 0], [3, 9]]) - [0.5, 9]
    assert convex_weights(offsets)[2] > 0.9
    noise = np.array([[0.0, 5], [0, 0]])
    assert convex_weights(without_noise(offsets, noise)) @ [0, 1, 3] == pytest.approx(0.5, abs=0.05)
    np.testing.assert_allclose(without_noise(offsets, noise), offsets / [1, np.sqrt(1 + 1e4)])
    np.testing.assert_array_equal(without_noise(offsets, 0 * noise), offsets)


def test_training_records_the_directions_in_which_episodes_differ():
    policy, data = toy.trained("dpdt"), toy.make_setup().data
    deviations = np.concatenate([episode_deviations(policy, task.observations, task.ends) for task in data])
    noise = policy.episode_noise.numpy()
    assert noise.any()
    np.testing.assert_allclose(noise.T @ noise, deviations.T @ deviations, atol=1e-4)


def test_explore_finds_the_task_within_its_budget_and_apart_from_evaluation():
    policy, env = toy.trained("dpdt"), Counted(2.0)
    adapted = adapt(policy, "explore", env=env)
    assert nearest_tasks(adapted, 1) == ["goal-4"]
    assert len(env.seeds) == 10
    case = Case("new", policy, adapted.conditioning(), policy.target_return)
    play([case], OneEnv(env, toy.STEPS), 1, 0)
    assert len(set(env.seeds)) == 11


def test_trials_refuse_to_pass_the_budget():
    policy, trials = toy.trained("dpdt"), Trials(lambda _, numbers: list(numbers), budget=3)
    assert trials.returns(policy.conditioning([0, 1])).tolist() == [0, 1]
    with pytest.raises(DpdtError, match="4 episodes of a budget of 3"):
        trials.returns(policy.conditioning([0, 1]))


@pytest.mark.parametrize("name", ["match", "explore", "finetune"])
def test_a_withheld_prompt_is_never_used(name):
    policy = toy.trained("dpdt")
    poisoned = policy.fork()
    poisoned.conditioner.width_factors[4] += 5
    results = [adapt(each, name, 2.0, candidates=range(4)).conditioning().prefix for each in (policy, poisoned)]
    assert results[0].equal(results[1])


def test_with_a_rate_for_them_finetune_also_changes_the_input_and_output_layers():
    agent, episodes = Agent(toy.trained("dpdt")), toy.demonstrations(3.5, 3)
    before = toy.snapshot(agent.policy)

    def changed(**settings):
        adapted = agent.adapt(episodes=episodes, settings=settings)
        return {name.split(".")[0] for name in changes(agent.policy, adapted.policy)}

    assert changed(lr_io=0.001) - changed() == {"embed", "head"}
    assert toy.same_tensors(before, toy.snapshot(agent.policy))


def test_dpdt_f_differs_only_in_what_finetune_changes():
    policy, full = toy.trained("dpdt"), toy.trained("dpdt_f")
    assert toy.same_tensors(policy.state_dict(), full.state_dict())
    plain = {"steps": 2, "use_rewards": False}
    assert list(changes(policy, adapt(policy, "finetune", **plain))) == ["adapted.tensors.prefix"]
    assert "backbone.blocks.0.mlp_in.weight" in changes(full, adapt(full, "finetune", **plain))


@pytest.mark.parametrize("name", ADAPTATIONS)
def test_the_api_has_the_defaults_of_params_yaml(name):
    assert ADAPTATIONS[name].settings() == adaptation_settings(toy.PARAMS, name)


def test_an_environment_of_another_shape_is_refused():
    with pytest.raises(DpdtError, match=r"\(3,\)"):
        Agent(toy.trained("dpdt")).adapt(env=gymnasium.make("Pendulum-v1"))


def test_an_adapted_policy_aims_at_returns_that_training_never_showed(tmp_path):
    agent = Agent(toy.trained("dpdt"))
    shown = [
        replace(e, rewards=np.full(toy.STEPS, (55 + n) / toy.STEPS)) for n, e in enumerate(toy.demonstrations(1, 4))
    ]
    agent.adapt(episodes=shown, settings={"steps": 2}).save(tmp_path / "adapted")
    adapted = dpdt.load(tmp_path / "adapted", device="cpu").policy
    assert float(adapted.target_return) == pytest.approx(58) and agent.policy.target_return < 0
    assert len(adapted.scaling.returns(torch.tensor([55.0, 56, 57, 58])).unique()) == 4
    assert agent.adapt(episodes=shown, settings={"steps": 1, "target_return": 70}).policy.target_return == 70


def test_demonstrated_actions_past_the_bounds_are_counted():
    episode = toy.demonstrations(1.5, 1)[0]
    episode.actions[:3] = 2 * toy.LIMIT
    with pytest.warns(UserWarning, match="3 demonstrated action values lie past"):
        adapted = Agent(toy.trained("dpdt")).adapt(episodes=[episode], settings={"steps": 1})
    assert adapted.policy.origin.adaptation.clipped == 3


def test_finetune_starts_from_as_many_neighbours_as_match_is_given():
    policy, episodes = toy.trained("dpdt"), toy.demonstrations(1.5, 5, seed=1)
    params = toy.PARAMS.model_copy(update={"adapt": {"match": {"neighbours": 1}, "finetune": {"lr": 1e-9}}})

    def distance_to_a_training_task(**settings):
        prompt = adapt(policy, "finetune", episodes=episodes, **settings).conditioning().prefix
        return (policy.conditioning(range(5)).prefix - prompt).abs().amax((1, 2)).min()

    assert (
        distance_to_a_training_task(**adaptation_settings(params, "finetune").model_dump(exclude={"episodes"})) < 1e-4
    )
    assert distance_to_a_training_task(lr=1e-9) > 1e-2


@pytest.mark.parametrize(("method", "how"), [("soft_prompt", "finetune"), ("hdt", "finetune"), ("dpdt", "align")])
def test_adapting_an_adapted_agent_goes_on_from_it(method, how):
    episodes = toy.demonstrations(1.5, 5, seed=1)
    first = Agent(toy.trained(method)).adapt(episodes=episodes)
    second = first.adapt(episodes=episodes, how=how, settings={"steps": 1, "lr": 1e-9})
    torch.testing.assert_close(second.policy.conditioning().tensors(), first.policy.conditioning().tensors())
