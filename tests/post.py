"""A toy robot with outcomes: a point passes a post on its way to a goal. Arriving or crashing ends the episode."""

import gymnasium
import numpy as np

import dpdt

POST, GOAL = np.array([0.0, 0.0]), np.array([0.0, 0.8])
POST_RADIUS, GOAL_RADIUS, SPEED, HORIZON = 0.25, 0.12, 0.1, 60
# From how far it was and is from the goal, whether it arrived and whether it crashed.
REWARDS = {
    "sparse": lambda before, left, arrived, crashed: float(arrived),
    "cost": lambda before, left, arrived, crashed: -1.0,
    "distance": lambda before, left, arrived, crashed: -left,
    "closeness": lambda before, left, arrived, crashed: 1 / (1 + left),
    "progress": lambda before, left, arrived, crashed: before - left,
    "labels": lambda before, left, arrived, crashed: 0.0,
}


class Post(gymnasium.Env):
    """The state is the place, and an action is a velocity."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, rewards):
        self.reward = REWARDS[rewards]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform([-0.6, -0.9], [0.6, -0.7])
        return self.place.astype(np.float32), {}

    def step(self, action):
        before = np.linalg.norm(GOAL - self.place)
        self.place = self.place + SPEED * np.clip(action, -1, 1)
        left, crashed = np.linalg.norm(GOAL - self.place), np.linalg.norm(self.place - POST) < POST_RADIUS
        arrived = bool(left < GOAL_RADIUS)
        reward = self.reward(before, left, arrived, crashed)
        return self.place.astype(np.float32), reward, bool(arrived or crashed), False, {"success": arrived}


for name in REWARDS:
    gymnasium.register(f"Post-{name}-v0", Post, max_episode_steps=HORIZON, kwargs={"rewards": name})


def _towards(aim, place):
    return (aim - place) / max(SPEED, np.linalg.norm(aim - place))


def driven(manner, place, first):
    """It passes on the side that it began nearer to."""
    side = np.sign(first[0])
    if manner == "crashes":
        return _towards(POST, place)
    if place[1] < -0.05:
        return _towards(np.array([0.5 * side, 0.0]), place)
    return _towards(GOAL if manner == "arrives" else np.array([0.35 * side, 0.7]), place)


def log(rewards, count=60, seed=0, *, labelled=True, robot="Post", driver=driven):
    """Of ten episodes, three crash and one stalls short of the goal."""
    env, episodes = gymnasium.make(f"{robot}-{rewards}-v0"), []
    for number in range(count):
        manner = ["arrives", "crashes", "arrives", "stalls", *["arrives", "crashes", "arrives"] * 2][number % 10]
        state, steps, done = env.reset(seed=1000 * (seed + 1) + number)[0], [], False
        first, space = state, env.action_space
        while not done:
            action = np.clip(
                driver(manner, state, first) + env.np_random.normal(0, 0.15 * space.high), space.low, space.high
            )
            following, reward, terminated, truncated, info = env.step(action)
            steps.append((state, action, reward))
            state, done = following, terminated or truncated
        states, actions, earned = map(np.array, zip(*steps, strict=True))
        outcome = info["success"] if labelled else None
        episodes.append(
            dpdt.Episode(states, actions, None if rewards == "labels" else earned, terminated, success=outcome)
        )
    return episodes


def deployed_success(agent, rewards, episodes=100, *, passes_rewards=False, robot="Post"):
    """Through the public agent, from starts that neither the log nor the report has."""
    env, arrivals = gymnasium.make(f"{robot}-{rewards}-v0"), 0
    for seed in range(episodes):
        state, reward, done = env.reset(seed=10**6 + seed)[0], None, False
        agent.reset(seed=seed)
        while not done:
            state, reward, terminated, truncated, info = env.step(agent.act(state, reward if passes_rewards else None))
            done = terminated or truncated
        arrivals += info["success"]
    return arrivals / episodes
