"""A toy robot for the flywheel: a puck must stop on a spot, and its demonstrations often pass it by."""

import gymnasium
import numpy as np

import dpdt

STEPS = 24


class Puck(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform([-1.2, -0.3], [-0.8, 0.3])
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place = self.place + 0.15 * np.clip(action, -1, 1)
        arrived = bool(np.linalg.norm(self.place) < 0.12)
        return self.place.astype(np.float32), 0.0, arrived or self.place[0] > 0.3, False, {"success": arrived}


gymnasium.register("Puck-v0", Puck, max_episode_steps=STEPS)


def towards(state):
    return np.array([0.6, np.clip(-4 * state[1], -1, 1)])


def played(act, seed, takes_over=lambda _: False):
    """`takes_over` says in which states a person, who then stays, drives."""
    env, steps, is_driving = gymnasium.make("Puck-v0"), [], False
    state, done = env.reset(seed=seed)[0], False
    while not done:
        is_driving |= bool(takes_over(state))
        action = towards(state) if is_driving else act(state)
        steps.append((state, action, is_driving))
        state, _, terminated, truncated, info = env.step(action)
        done = terminated or truncated
    states, actions, drove = map(np.array, zip(*steps, strict=True))
    return dpdt.Episode(states, actions, extras={"intervention": drove}, success=info["success"])


def demonstrations(count=40):
    """With no outcomes. They wander, and hit the spot only by luck."""
    random = np.random.default_rng(0)
    shown = [played(lambda _: np.array([0.6, random.uniform(-1, 1)]), seed) for seed in range(count)]
    return [dpdt.Episode(each.observations, each.actions) for each in shown]


def rollouts(agent, seeds, **options):
    return [agent.reset(seed=seed) or played(agent.act, seed, **options) for seed in seeds]


def success(agent, seeds=range(5000, 5030)):
    return np.mean([episode.success for episode in rollouts(agent, seeds)])
