"""The data stage's work where there are no files: it plays episodes of each quality that the run uses."""

from importlib.metadata import version
from pathlib import Path

import numpy as np

from data_prep.collect import Collector, Job
from data_prep.experts.controllers import Expert, ScriptedExpert, TrainedExpert
from data_prep.experts.demonstrator import Demonstrator
from dpdt.config.schema import SuiteChoice
from dpdt.data.episodes import Trajectories
from dpdt.data.frame_archive import ArchiveWriter
from dpdt.data.store import BY_EPISODE, create_store
from dpdt.envs.locomotion import FAMILIES
from dpdt.envs.meta_world import with_goal_shown
from dpdt.envs.registry import build_suite
from dpdt.envs.simulators import Simulators
from dpdt.experiment.plans import Collection
from dpdt.files import atomic
from dpdt.progress import progress
from dpdt.rollout import EPISODES_A_BATCH
from dpdt.stages.layout import EVIDENCE_STORE, EXPERT_WEIGHTS, TRAIN_STORE
from dpdt.stages.runtime import Stage


def play_once(collector: Collector, jobs: list[Job], path: Path) -> Trajectories:
    """A batch's episodes, from an interrupted run if that got so far."""
    if not path.exists():
        arrays = vars(Trajectories.of(rollout.episode for rollout in collector.play(jobs)))
        columns, _ = arrays.pop("columns"), arrays.pop("images")
        with atomic(path) as draft:
            np.savez(draft, **arrays, **columns)
    with np.load(path) as saved:
        arrays = dict(saved)
    by_episode = {name: arrays.pop(name) for name in (*BY_EPISODE, "terminated")}
    return Trajectories(arrays, **by_episode)


def collect_store(run: Stage, plan: Collection, collector: Collector, quality: str, destination: Path) -> None:
    medium_skill = run.once("medium", collector.medium_skill) if quality in ("medium", "mixed") else None
    jobs = list(collector.jobs(quality, plan.episodes, medium_skill))
    archives = ArchiveWriter(run.resume / "frames")
    with create_store(destination, archives=archives) as store, progress(f"{quality} data", len(jobs)) as report:
        for first in range(0, len(jobs), EPISODES_A_BATCH):
            batch = jobs[first : first + EPISODES_A_BATCH]
            played = play_once(collector, batch, run.resume / f"{quality}-{first}.npz")
            for job, episode in zip(batch, played, strict=True):
                store.add(job.task, collector.filmed(job, episode, plan.camera) if plan.camera else episode)
            report(first + len(batch))
        is_meta_world = isinstance(collector.expert, ScriptedExpert)
        store.provenance = {
            "source": "collected",
            **plan.model_dump(exclude={"finetune_quality", "camera"}),
            "quality": quality,
            "medium_skill": medium_skill,
            "simulator": {name: version(name) for name in ("mujoco", "metaworld" if is_meta_world else "gymnasium")},
            "reward_version": "v2" if is_meta_world else "dpdt-v0",
        }


def collect(run: Stage, plan: Collection, folder: Path) -> None:
    suite = build_suite(SuiteChoice(name=plan.suite, max_steps=plan.max_steps))
    expert: Expert = TrainedExpert(suite.name, EXPERT_WEIGHTS) if suite.name in FAMILIES else ScriptedExpert()
    expert = Demonstrator() if suite.name == "detour" else expert
    with Simulators(with_goal_shown(suite) if isinstance(expert, ScriptedExpert) else suite) as envs:
        collector = Collector(suite, envs, expert, plan.seed, plan.action_noise, plan.store_clean_actions)
        collect_store(run, plan, collector, plan.quality, folder / TRAIN_STORE.name)
        if plan.finetune_quality != plan.quality:
            collect_store(run, plan, collector, plan.finetune_quality, folder / EVIDENCE_STORE.name)
