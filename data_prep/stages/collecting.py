"""Does the data stage's work when there are no source files: it plays episodes of each quality that the run uses."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from data_prep.collect import STEPS_AFTER_SUCCESS, Collector, Job
from data_prep.experts import expert_of
from data_prep.experts.controllers import ScriptedExpert
from dpdt.config.schema import SuiteChoice
from dpdt.data.episodes import Trajectories
from dpdt.data.frame_archive import ArchiveWriter
from dpdt.data.store import BY_EPISODE, create_store
from dpdt.envs.meta_world import with_goal_shown
from dpdt.envs.registry import build_suite
from dpdt.envs.simulators import EPISODES_A_BATCH, Simulators, UntilSuccess, usable_cores
from dpdt.experiment.plans import Collection
from dpdt.experiment.workers import side_by_side
from dpdt.files import atomic
from dpdt.stages.layout import EVIDENCE_STORE, EXPERT_WEIGHTS, TRAIN_STORE
from dpdt.stages.runtime import Stage

# Opens a collector on a number of cores, or on all cores for None.
Opened = Callable[[int | None], AbstractContextManager[Collector]]


def play_once(collector: Collector, jobs: list[Job], path: Path) -> Trajectories:
    """Plays a batch's episodes and caches them at `path`, so that an interrupted run need not play them again."""
    if not path.exists():
        arrays = vars(Trajectories.of(rollout.episode for rollout in collector.play(jobs)))
        columns, _ = arrays.pop("columns"), arrays.pop("images")
        with atomic(path) as draft:
            np.savez(draft, **arrays, **columns)
    with np.load(path) as saved:
        arrays = dict(saved)
    by_episode = {name: arrays.pop(name) for name in (*BY_EPISODE, "terminated")}
    return Trajectories(arrays, **by_episode)


def _play_and_film(
    jobs: list[Job], path: Path, camera: str | None, archives: ArchiveWriter, collector: Collector
) -> None:
    """Plays and films a batch into the cache files that the store is then written from."""
    played = play_once(collector, jobs, path)
    if camera:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            for job, episode in zip(jobs, played, strict=True):
                archives.write(collector.filmed(job, episode, camera).images[camera], Path(scratch))


def collect_store(run: Stage, plan: Collection, opened: Opened, quality: str, destination: Path) -> None:
    with opened(None) as collector:
        medium_skill = run.once("medium", collector.medium_skill) if quality in ("medium", "mixed") else None
        jobs = list(collector.jobs(quality, plan.episodes, medium_skill))
    archives, work = ArchiveWriter(run.resume / "frames"), replace(run, resume=run.resume / quality)
    work.resume.mkdir(exist_ok=True)
    batches = {
        work.resume / f"{first}.npz": jobs[first : first + EPISODES_A_BATCH]
        for first in range(0, len(jobs), EPISODES_A_BATCH)
    }
    pieces = [partial(_play_and_film, batch, path, plan.camera, archives) for path, batch in batches.items()]
    side_by_side(work, f"{quality} data", pieces, opened, usable_cores() if sys.platform == "linux" else 1)
    with opened(None) as collector, create_store(destination, archives=archives) as store:
        for path, batch in batches.items():
            for job, episode in zip(batch, play_once(collector, batch, path), strict=True):
                store.add(job.task, collector.filmed(job, episode, plan.camera) if plan.camera else episode)
        is_meta_world = isinstance(collector.expert, ScriptedExpert)
        store.provenance = {
            "source": "collected",
            **plan.model_dump(exclude={"finetune_quality", "camera"}),
            "quality": quality,
            "medium_skill": medium_skill,
            "simulator": {name: version(name) for name in ("mujoco", "metaworld" if is_meta_world else "gymnasium")},
            "reward_version": "v2" if is_meta_world else "dpdt-v0",
        }


@contextmanager
def _collector(plan: Collection, cores: int | None) -> Iterator[Collector]:
    suite = build_suite(SuiteChoice(name=plan.suite, max_steps=plan.max_steps))
    expert, envs = expert_of(suite.name, EXPERT_WEIGHTS), Simulators(suite, cores)
    if isinstance(expert, ScriptedExpert):
        shown = with_goal_shown(suite)
        envs = UntilSuccess(shown, cores, more=STEPS_AFTER_SUCCESS) if plan.camera else Simulators(shown, cores)
    with envs:
        yield Collector(suite, envs, expert, plan.seed, plan.action_noise, plan.store_clean_actions)


def collect(run: Stage, plan: Collection, folder: Path) -> None:
    collect_store(run, plan, partial(_collector, plan), plan.quality, folder / TRAIN_STORE.name)
    if plan.finetune_quality != plan.quality:
        collect_store(run, plan, partial(_collector, plan), plan.finetune_quality, folder / EVIDENCE_STORE.name)
