"""Learning from rollouts, measured. It writes FOLDER/flywheel.csv.gz, and shares FOLDER with tools.transfer.

The learner is given states, actions and outcomes, and never a reward. Finished work is kept.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import dpdt
from data_prep.experts.controllers import ScriptedExpert
from dpdt.api.training import checked, open_split, train_policy
from dpdt.envs.meta_world import GOAL_DIMS, with_goal_shown
from dpdt.envs.simulators import Simulators, UntilSuccess
from dpdt.evaluation.rows import COLUMNS, Row, write_rows
from dpdt.files import read_json, write_json
from dpdt.policy.actor import Actor
from dpdt.rollout import Act, roll_out
from dpdt.seeding import seed_for
from dpdt.training.checkpoint import save_checkpoint
from flows.runs.git import git
from tools.gauntlet.logs import LOGS
from tools.transfer import trained

# The script takes over once the policy's action has been this far from its own for so many steps, and then stays.
DISAGREEMENT, PATIENCE = 0.5, 8


def _actor(agent: dpdt.Agent, rows: int, seed: int) -> Actor:
    policy = agent.policy
    return Actor(policy, policy.conditioning(), policy.target_return[None], rows, stops=True, seed=seed)


def _starts(purpose: str, seed: int, task: str, count: int, size: int) -> list[list[tuple[str, int]]]:
    starts = [(task, seed_for(purpose, seed, task, number)) for number in range(count)]
    return [starts[first : first + size] for first in range(0, count, size)]


def _own(agent: dpdt.Agent, envs: Simulators, batches: Sequence[list]) -> list[dpdt.Episode]:
    played = (each for s in batches for each in roll_out(envs, s, _actor(agent, len(s), s[0][1]).act))
    return [replace(each.episode, rewards=None, success=bool(each.success)) for each in played]


def _scored(name: str, agent: dpdt.Agent, envs: Simulators, batches: Sequence[list]) -> Iterator[Row]:
    numbers = itertools.count()
    for starts in batches:
        for row, each in enumerate(roll_out(envs, starts, _actor(agent, len(starts), starts[0][1]).act)):
            scores = {"success": float(bool(each.success))}
            yield {"adaptation": name, "task": starts[row][0], "episode": next(numbers), **scores}


def pusht(folder: Path, seed: int) -> Iterator[Row]:
    params, path = checked(LOGS["pusht"].env, seed), folder / "checkpoints" / f"pusht-{seed}"
    with tempfile.TemporaryDirectory() as scratch:
        split = open_split(params, LOGS["pusht"].store(folder / "logs" / "pusht.zarr"), Path(scratch))
        if not path.exists():
            save_checkpoint(train_policy(params, split, Path(scratch)).policy, path)
    agent, (task,) = dpdt.load(path), split.training_tasks
    with Simulators(split.suite, 1) as envs:
        own = _own(agent, envs, _starts("practice", seed, task, 600, 100))
        yield from (
            {"adaptation": "before", "task": task, "episode": n, "success": float(e.success)} for n, e in enumerate(own)
        )
        for name, settings in (("improve", {}), ("from_failures", {"from_failures": True})):
            better = agent.improve(own, seed=seed, settings=settings)
            yield from _scored(name, better, envs, _starts("evaluation", seed, task, 200, 100))


def _blind(states: np.ndarray) -> np.ndarray:
    return np.where(np.isin(np.arange(states.shape[-1]), GOAL_DIMS), 0, states).astype(np.float32)


def _helped(policy: Act | None, envs: Simulators, starts: list) -> list[dpdt.Episode]:
    """With no policy, the script drives from the start. Only the script is shown the goal."""
    script = ScriptedExpert().controller(starts[0][0], 1, np.random.default_rng(0))
    counts, drove = np.full(len(starts), 0 if policy else PATIENCE), []

    def act(states: np.ndarray) -> np.ndarray:
        theirs = np.array([script(state) for state in states], np.float32)
        ours = policy(_blind(states)) if policy else theirs
        is_far = ~(np.abs(ours - theirs).max(1) <= DISAGREEMENT)
        counts[:] = np.where(counts >= PATIENCE, counts, (counts + 1) * is_far)
        drove.append(counts >= PATIENCE)
        return np.where(drove[-1][:, None], theirs, ours)

    played = [each.episode for each in roll_out(envs, starts, act)]
    return [
        dpdt.Episode(_blind(e.observations), e.actions, extras={"intervention": marks[: len(e)]}, success=e.success)
        for e, marks in zip(played, np.array(drove).T, strict=True)
    ]


def ml45(folder: Path, seed: int) -> Iterator[Row]:
    _, split, path = trained(folder, "ml45", "default", seed)
    with UntilSuccess(split.suite, 1) as envs, UntilSuccess(with_goal_shown(split.suite), 1) as watched:
        for task in split.suite.unseen:
            first = split.evidence(task, 1, seed)
            agent, helped = dpdt.load(path).adapt(episodes=first, seed=seed), _starts("helped", seed, task, 20, 20)[0]
            own = _own(agent, envs, _starts("practice", seed, task, 100, 20))
            yield from (
                {"adaptation": "before", "task": task, "episode": n, "success": float(e.success)}
                for n, e in enumerate(own)
            )
            shown = [replace(each, extras={}) for each in _helped(None, watched, helped)]
            agents = {
                "improve": agent.improve(own, seed=seed) if any(each.success for each in own) else agent,
                "corrections": agent.improve(_helped(_actor(agent, 20, seed).act, watched, helped), seed=seed),
                "demonstrations": agent.adapt(episodes=[*first, *shown], seed=seed),
            }
            for name, each in agents.items():
                yield from _scored(name, each, envs, _starts("evaluation", seed, task, 20, 20))


SUITES: dict[str, Callable[[Path, int], Iterator[Row]]] = {"pusht": pusht, "ml45": ml45}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suites", nargs="*", default=list(SUITES), choices=SUITES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    torch.set_num_threads(1)
    commit = git(Path(__file__).parent, "rev-parse", "--short", "HEAD").strip()
    for suite, seed in itertools.product(given.suites, given.seeds):
        if not (path := given.folder / "flywheel" / f"{suite}-{seed}.json").exists():
            split = "seen" if suite == "pusht" else "unseen"
            about = {"suite": suite, "method": "dpdt", "split": split, "seed": seed, "commit": commit}
            write_json(path, [about | row for row in SUITES[suite](given.folder, seed)])
        rows = read_json(path)
        for name in dict.fromkeys(row["adaptation"] for row in rows):
            print(
                f"{suite}, {name}, seed {seed}: {np.mean([r['success'] for r in rows if r['adaptation'] == name]):.0%}"
            )
    rows = [row for path in sorted(given.folder.glob("flywheel/*.json")) for row in read_json(path)]
    write_rows(given.folder / "flywheel.csv.gz", rows, (*COLUMNS, "commit"))


if __name__ == "__main__":
    main()
