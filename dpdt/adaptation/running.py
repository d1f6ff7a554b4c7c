"""Runs an adaptation: builds the evidence that it may see, checks what it gives, and records what it saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from dpdt.adaptation.base import Adaptation, AdaptationSettings, Occasion
from dpdt.adaptation.evidence import Demonstrations, Earn, Evidence, Sentence, States, Trials
from dpdt.data.episodes import Episode
from dpdt.errors import DpdtError
from dpdt.policy.actor import Actor
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.origin import Adapted
from dpdt.policy.policy import Policy
from dpdt.rollout import Act, Envs, Rollout, roll_out
from dpdt.seeding import seed_for


@dataclass(frozen=True)
class Practice:
    """Plays practice episodes in a simulator. They never share a seed with evaluation's episodes."""

    envs: Envs
    task: str
    seed: int
    cached: bool = False

    def play(self, policy: Policy, conditioning: Conditioning, episodes: range) -> list[Rollout]:
        rows, played = conditioning.map(lambda value: value.expand(len(episodes), *value.shape[1:])), []
        for first in range(0, len(episodes), self.envs.batch):
            some = slice(first, first + self.envs.batch)
            starts = [(self.task, seed_for("practice", self.seed, self.task, episode)) for episode in episodes[some]]
            prompts, targets = rows.map(itemgetter(some)), policy.target_return.expand(len(starts))
            actor = Actor(policy, prompts, targets, 1, cached=self.cached, stops=True, seed=starts[0][1])
            played += roll_out(self.envs, starts, actor.act)
        return played

    def steer(self, act: Act, earn: Earn) -> None:
        start = self.task, seed_for("practice", self.seed, self.task, 0)
        roll_out(self.envs, [start], act, on_rewards=lambda rewards: earn(float(rewards[0])))


def gather(
    adaptation: Adaptation,
    settings: AdaptationSettings,
    policy: Policy,
    episodes: Sequence[Episode],
    practice: Practice | None,
    sentence: str = "",
) -> Evidence:
    if adaptation.evidence is None:
        return None
    if adaptation.evidence is Sentence:
        return Sentence(sentence)
    if not adaptation.plays(settings):
        stored = Demonstrations.of(episodes[: settings.episodes])
        return stored.states(policy.spec) if adaptation.evidence is States else stored
    assert practice is not None
    if adaptation.evidence is States:
        played = practice.play(policy, policy.conditioning(), range(settings.episodes))
        return States.of([rollout.episode.observations for rollout in played])
    return Trials(
        lambda conditioning, numbers: [r.total_reward for r in practice.play(policy, conditioning, numbers)],
        settings.episodes,
        practice.steer,
        practice.envs.horizon,
    )


def _episodes_in(evidence: Evidence) -> int:
    if isinstance(evidence, Trials):
        return evidence.used
    if isinstance(evidence, States):
        return len(evidence.episode_ends)
    return len(evidence.episodes) if isinstance(evidence, Demonstrations) else 0


def in_words(adaptation: Adaptation, settings: AdaptationSettings, evidence: Evidence) -> str:
    count = _episodes_in(evidence)
    plural = "" if count == 1 else "s"
    if adaptation.evidence is None:
        return "nothing"
    if adaptation.evidence is Sentence:
        return "its sentence"
    if adaptation.evidence is Demonstrations:
        return f"{count} labelled episode{plural}"
    field = "states" if adaptation.evidence is States else "rewards" if adaptation.wherever else "returns"
    source = "own rollout" if adaptation.plays(settings) else "stored episode"
    return f"{field} of {count} {source}{plural}"


def _check_acts(name: str, policy: Policy) -> None:
    try:
        Actor.of(policy, stops=False).act(policy.scaling.observation_mean.cpu().numpy())
    except DpdtError as error:
        raise DpdtError(f"{name} gave a policy whose actions are not finite; lower its learning rate") from error


def run_adaptation(name: str, adaptation: Adaptation, policy: Policy, evidence: Evidence, occasion: Occasion) -> Policy:
    adapted = adaptation.run(policy, evidence, occasion)
    if adapted is policy:
        adapted = policy.fork()
    _check_acts(name, adapted)
    clipped = 0
    if isinstance(evidence, Demonstrations):
        clipped = adapted.scaling.clipped(np.concatenate([episode.actions for episode in evidence.episodes]))
    saw, settings = in_words(adaptation, occasion.settings, evidence), occasion.settings.model_dump(mode="json")
    # An adaptation may have left a record of what it found; one that it merely inherited is dropped.
    own = adapted.origin.adaptation if adapted.origin.adaptation != policy.origin.adaptation else None
    record = replace(own or Adapted(), name=name, saw=saw, clipped=clipped, settings=settings)
    layers = zip(*([*each.io_parameters(), *each.backbone.parameters()] for each in (adapted, policy)), strict=True)
    is_retuned = adapted.origin.is_retuned or not all(a.data_ptr() == b.data_ptr() or a.equal(b) for a, b in layers)
    adapted.origin = replace(policy.origin, adaptation=record, is_retuned=is_retuned)
    return adapted


def clipping_notice(count: int) -> str:
    return (
        f"{count:,} demonstrated action values lie past the policy's bounds, and were clipped; "
        "to reach them, train with wider action_low and action_high"
    )
