"""The policy as users take it away. It needs neither DVC nor Prefect."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from dpdt.adaptation import ADAPTATIONS
from dpdt.adaptation.evidence import Demonstrations, States
from dpdt.adaptation.gathering import Practice, describe, episodes_in, gather, needs_simulator
from dpdt.adaptation.seam import Occasion
from dpdt.benchmarks.registry import DEFAULT_HORIZON
from dpdt.benchmarks.simulators import OneEnv
from dpdt.benchmarks.suite import find_task
from dpdt.data.episodes import Episode, finite_rows
from dpdt.errors import DpdtError, nearest_choice
from dpdt.methods import METHODS, adaptation_of
from dpdt.model.actor import Actor
from dpdt.model.hardware import choose_hardware
from dpdt.model.policy import Policy
from dpdt.settings import spelled_plainly, validated
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint


def load(
    path: str | PathLike[str], *, device: str = "auto", precision: str = "auto", backbone: str | None = None
) -> Agent:
    """Open a checkpoint. `backbone` names GPT-2's folder, if it is not where it was in training."""
    return Agent(load_checkpoint(Path(path), backbone).run_on(choose_hardware(device, precision)))


class Agent:
    """A trained policy, with the history of the episodes that it is acting in. `dpdt.load` makes one."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._actor: Actor | None = None

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks that it was trained on."""
        return self._policy.tasks

    def for_task(self, task: str) -> Agent:
        """An agent with a training task's own prompt and target return."""
        index = self.tasks.index(find_task(task, self.tasks))
        policy = self._policy.fork(self._policy.conditioning([index]))
        policy.about = policy.about | {"adaptation": {"name": "own_prompt", "task": self.tasks[index]}}
        return Agent(policy)

    def reset(self, envs: Sequence[int] | None = None) -> None:
        """Begin new episodes: in every environment, or only in the listed rows of a batch."""
        if envs is None:
            self._actor = None
        elif self._actor:
            self._actor.restart(np.asarray(envs, dtype=int))

    def act(self, observation: ArrayLike, reward: ArrayLike | None = None) -> np.ndarray:
        """The action, in your units, for one state or for a row of states an environment.

        `reward` is what the previous action earned. Without it, the episode is taken to be on target.
        """
        policy = self._policy
        states = self._states(np.atleast_2d(np.asarray(observation)))
        if self._actor is None:
            self._actor = Actor(policy, policy.conditioning(), policy.target_return[None], len(states))
        if len(states) != self._actor.rows:
            raise DpdtError(f"these are {len(states)} states for {self._actor.rows} running episodes; call reset()")
        rewards = None if reward is None else finite_rows("reward", np.reshape(reward, -1))
        if rewards is not None and len(rewards) != len(states):
            raise DpdtError(f"there are {len(rewards)} rewards for {len(states)} states; give one each")
        actions = self._actor.act(states, rewards)
        return actions[0] if np.ndim(observation) == 1 else actions

    def adapt(
        self,
        *,
        episodes: Sequence[Episode] | None = None,
        states: Sequence[ArrayLike] | None = None,
        env: gymnasium.Env | None = None,
        how: str | None = None,
        seed: int = 0,
        settings: dict[str, Any] | None = None,
    ) -> Agent:
        """A new agent for a new task, from one kind of evidence. This one is unchanged.

        By default `episodes` are used to `finetune`, `states` (one array an episode) to `match`, and `env` to
        `explore`. `settings` takes the keys of `adapt.<how>` in params.yaml.
        """
        given = [(default, value) for default, value in
                 (("finetune", episodes), ("match", states), ("explore", env)) if value is not None]  # fmt: skip
        if len(given) != 1:
            raise DpdtError("give exactly one of episodes, states and env")
        name, policy = spelled_plainly(how) or given[0][0], self._policy
        method = policy.about["method"]
        if name not in ADAPTATIONS:
            raise DpdtError(f"there is no adaptation {name!r}; {nearest_choice(name, ADAPTATIONS)}")
        if method not in METHODS:
            raise DpdtError(f"the method {method} is not loaded; import the plugin that registers it")
        adaptation = adaptation_of(method, name)
        if adaptation is None:
            raise DpdtError(f"the method {method} has no {name}; it has {', '.join(METHODS[method].adaptations)}")

        if states is not None:
            stored = [self._states(each) for each in states]
        else:
            stored = [self._checked(episode).observations for episode in episodes or ()]
        implied: dict[str, Any] = {"episodes": len(stored)} if stored else {}
        if env is not None and "states" in adaptation.settings.model_fields:
            implied["states"] = "rollouts"
        chosen = validated(adaptation.settings, implied | (settings or {}), f"{name}.")
        simulated = needs_simulator(adaptation, chosen)
        if simulated and env is None:
            raise DpdtError(f"{name} tries the task out, so it needs an environment")
        if (
            not simulated
            and adaptation.evidence
            and not (episodes if adaptation.evidence is Demonstrations else stored)
        ):
            raise DpdtError(
                f"{name} needs {'episodes with actions' if adaptation.evidence is Demonstrations else 'states'}"
            )

        if states is not None and adaptation.evidence is States:
            evidence: Any = States.of(stored[: chosen.episodes])
        else:
            practice = None if env is None else Practice(self._one_env(env), "", seed)
            evidence = gather(adaptation, chosen, policy, episodes or (), practice)
        occasion = Occasion(chosen, seed, range(len(self.tasks)), policy.about["params"]["focus_steps"])
        adapted = adaptation.run(policy, evidence, occasion)
        saw = describe(adaptation, chosen, episodes_in(evidence))
        adapted.about = policy.about | {
            "adaptation": {"name": name, "saw": saw, "settings": chosen.model_dump(mode="json")}
        }
        return Agent(adapted)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        save_checkpoint(self._policy, Path(path), overwrite=overwrite)

    def _states(self, values: ArrayLike) -> np.ndarray:
        states, size = finite_rows("the state", values), self._policy.spec.observation_dim
        if states.shape[1] != size:
            raise DpdtError(f"the policy takes rows of {size} state values, not an array of shape {np.shape(values)}")
        return states

    def _checked(self, episode: Episode) -> Episode:
        self._states(episode.observations)
        if episode.actions.shape[1] != self._policy.spec.action_dim:
            raise DpdtError(
                f"the policy has {self._policy.spec.action_dim} action values, not {episode.actions.shape[1]}"
            )
        return episode

    def _one_env(self, env: gymnasium.Env) -> OneEnv:
        spec = self._policy.spec
        shapes = env.observation_space.shape, env.action_space.shape
        if shapes != ((spec.observation_dim,), (spec.action_dim,)):
            raise DpdtError(
                f"the environment has states and actions of shapes {shapes}, "
                f"but the policy has {spec.observation_dim} and {spec.action_dim} values"
            )
        return OneEnv(env, (env.spec and env.spec.max_episode_steps) or DEFAULT_HORIZON)
