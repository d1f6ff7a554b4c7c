"""A toy task of one rare step, a wait and an order: go out, pulse a button, wait for it to latch, and come home.

The state is the hand's place and the button's. It shows neither the press, nor the wait, nor the direction.
"""

import gymnasium
import numpy as np

import dpdt

WAIT = 6


class Press(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.waited = np.array([0, self.np_random.uniform(0.6, 1)], np.float32), None
        return self.state.copy(), {}

    def step(self, action):
        self.state[0] += 0.1 * np.clip(action[0], -1, 1)
        is_there = abs(self.state[0] - self.state[1]) < 0.15
        if is_there and (self.waited is not None or action[1] > 0.5):
            self.waited = (self.waited or 0) + 1
        is_done = bool((self.waited or 0) >= WAIT and self.state[0] < 0.15)
        return self.state.copy(), float(is_done), is_done, False, {"success": is_done}


gymnasium.register("Press-v0", Press, max_episode_steps=80)


def demonstrations(count=24):
    random, env, episodes = np.random.default_rng(0), Press(), []
    for seed in range(count):
        states, actions = [env.reset(seed=seed)[0]], []

        def do(move, press=0, states=states, actions=actions):
            actions.append([move + random.normal(0, 0.02), press])
            states.append(env.step(actions[-1])[0])

        while (way := states[-1][1] - states[-1][0]) > 0.03:
            do(min(0.9, 7 * way))
        for press in [0] * random.integers(1, 4) + [1] + [0] * (WAIT + 4):
            do(0, press)
        while states[-1][0] > 0:
            do(-0.9)
        episodes.append(dpdt.Episode(states[:-1], actions))
    return episodes


def success(agent, episodes=20):
    env, wins = gymnasium.make("Press-v0"), 0
    for seed in range(1000, 1000 + episodes):
        (state, _), is_over = env.reset(seed=seed), False
        agent.reset(seed=seed)
        while not is_over:
            state, reward, terminated, truncated, _ = env.step(agent.act(state))
            wins, is_over = wins + reward, terminated or truncated
    return wins / episodes
