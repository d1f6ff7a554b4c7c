"""Converts `data.source`, or collects the qualities that the run uses."""

from importlib.metadata import version
from pathlib import Path

import numpy as np

from data_prep.collect import Collector, Job
from data_prep.experts.controllers import Expert, ScriptedExpert, TrainedExpert
from dpdt.benchmarks.locomotion import FAMILIES
from dpdt.benchmarks.meta_world import with_goal_shown
from dpdt.benchmarks.registry import SuiteChoice, build_suite
from dpdt.benchmarks.simulators import Simulators
from dpdt.data.episodes import Trajectories
from dpdt.data.read_options import ReadOptions
from dpdt.data.store import create_store
from dpdt.errors import DpdtError
from dpdt.files import atomic
from dpdt.progress import progress
from dpdt.rollout import EPISODES_A_BATCH
from dpdt.stages.layout import DATA, EVIDENCE_STORE, EXPERT, TRAIN_STORE
from dpdt.stages.runtime import Stage, say, stage


def convert_source(source: Path, options: ReadOptions, destination: Path) -> None:
    from data_prep.convert import convert

    def listing() -> dict[Path, tuple[int, int]]:
        files = [path for path in (source, *source.rglob("*")) if path.is_file()]
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}

    before = listing()
    for decision in convert(source, destination, options):
        say(decision)
    if listing() != before:
        raise DpdtError(f"the files in {source} changed while they were read; run `dvc repro` again")


def play_once(collector: Collector, jobs: list[Job], path: Path) -> tuple[Trajectories, np.ndarray]:
    """A batch's episodes and their successes, from an interrupted run if that got so far."""
    if not path.exists():
        rollouts = collector.play(jobs)
        flat = Trajectories.of(rollout.episode for rollout in rollouts)
        with atomic(path) as draft:
            np.savez(draft, successes=np.array([r.success for r in rollouts], dtype=float), **vars(flat))
    with np.load(path) as saved:
        arrays = dict(saved)
    successes = arrays.pop("successes")
    return Trajectories(**arrays), successes


def collect_store(run: Stage, collector: Collector, quality: str, destination: Path) -> None:
    medium_skill = run.once("medium", collector.medium_skill) if quality in ("medium", "mixed") else None
    jobs = list(collector.jobs(quality, run.settings["episodes"], medium_skill))
    successes: dict[str, list[float]] = {}
    with create_store(destination) as store, progress(f"{quality} data", len(jobs)) as report:
        for first in range(0, len(jobs), EPISODES_A_BATCH):
            batch = jobs[first : first + EPISODES_A_BATCH]
            played = play_once(collector, batch, run.resume / f"{quality}-{first}.npz")
            for job, episode, success in zip(batch, *played, strict=True):
                store.add(job.task, episode)
                successes.setdefault(job.task, []).append(success)
            report(first + len(batch))
        is_locomotion = collector.suite.name in FAMILIES
        store.provenance = {
            "source": "collected",
            **{key: value for key, value in run.settings.items() if key != "finetune_quality"},
            "quality": quality,
            "medium_skill": medium_skill,
            "simulator": {name: version(name) for name in ("mujoco", "gymnasium" if is_locomotion else "metaworld")},
            "reward_version": "dpdt-v0" if is_locomotion else "v2",
            "success": None if is_locomotion else {task: np.mean(each) for task, each in successes.items()},
        }


def collect(run: Stage, folder: Path) -> None:
    settings = run.settings
    suite = build_suite(SuiteChoice(name=settings["suite"], max_steps=settings["max_steps"]))
    expert: Expert = TrainedExpert(suite.name, EXPERT) if suite.name in FAMILIES else ScriptedExpert()
    with Simulators(suite if suite.name in FAMILIES else with_goal_shown(suite)) as envs:
        noise, clean = settings["action_noise"], settings["store_clean_actions"]
        collector = Collector(suite, envs, expert, settings["seed"], noise, clean)
        collect_store(run, collector, settings["quality"], folder / TRAIN_STORE.name)
        if settings["finetune_quality"] != settings["quality"]:
            collect_store(run, collector, settings["finetune_quality"], folder / EVIDENCE_STORE.name)


def main() -> None:
    with stage("data", [EXPERT]) as run, atomic(DATA) as draft:
        if "source" in run.settings:
            options = ReadOptions(**run.settings["read"])
            convert_source(Path(run.settings["source"]), options, draft / TRAIN_STORE.name)
        else:
            collect(run, draft)


if __name__ == "__main__":
    main()
