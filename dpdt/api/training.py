"""Trains an agent and makes its report with no DVC project, through the same steps as the pipeline's stages."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

import dpdt
from data_prep.convert import convert
from dpdt.api.agent import Agent, load, needs_task
from dpdt.config.presets import preset_values
from dpdt.config.schema import Params
from dpdt.config.yaml_file import flatten
from dpdt.data.episodes import Episode
from dpdt.data.reading import Store
from dpdt.data.store import write_store
from dpdt.envs.sentences import check_sentences
from dpdt.errors import DpdtError
from dpdt.experiment import planning
from dpdt.experiment.adaptation import adapt
from dpdt.experiment.encode_images import encode_images
from dpdt.experiment.evaluation import Subjects, evaluate
from dpdt.experiment.inputs import split_of
from dpdt.experiment.params import checked_settings
from dpdt.experiment.plans import SNAPSHOTS, Device
from dpdt.experiment.reference import measure_reference
from dpdt.experiment.report import render, report_plan
from dpdt.experiment.split import Split
from dpdt.experiment.training import Trained, package, train_recipe
from dpdt.experiment.workers import Job
from dpdt.files import file_digest, json_digest, temporary_folder
from dpdt.plugins import ORIGINS
from dpdt.policy.hardware import Hardware, choose_hardware
from dpdt.policy.origin import MANIFEST
from dpdt.progress import say
from dpdt.report.summary import RunResults
from dpdt.training import processes
from dpdt.training.checkpoint import save_checkpoint

Source = str | PathLike[str]
Data = Source | Iterable[Source] | Iterable[Episode] | Mapping[str, Iterable[Episode]]
# The task name for episodes that are given without one.
TASK = "task"
FEATURES, IN_MEMORY = "features", "episodes in memory"
# Settings that `train` refuses, and the argument to give in the place of each.
ARGUMENTS = {"data.source": "the data", "seeds": "the seed", "data.rollouts": "agent.improve the episodes"}


def _merged(group: Any, values: Any) -> Any:
    if not (isinstance(group, dict) and isinstance(values, Mapping)):
        return values
    return group | {key: _merged(group.get(key, {}), value) for key, value in values.items()}


def checked(settings: Mapping[str, Any], seed: int) -> Params:
    document: dict[str, Any] = {}
    for dotted, value in settings.items():
        # Only the outermost keys are dotted: a task's name may hold a dot.
        for key in reversed(dotted.split(".")):
            value = {key: value}
        document = _merged(document, value)
    for key in flatten(document).keys() & ARGUMENTS.keys():
        raise DpdtError(f"{key} is no setting here; give {ARGUMENTS[key]} as an argument")
    asked = {"loads_plugins": "plugins" in document, "reads_review": "data.review" in flatten(document)}
    params = checked_settings({"suite": "custom", "seeds": [seed]} | document, **asked)
    if len(params.methods) > 1:
        raise DpdtError("one checkpoint has one method; to compare several, use a project and `dvc repro`")
    return params


def _store(data: Data, params: Params, path: Path) -> str:
    """Writes the data to a store at `path`, and returns the data's name for the report."""
    listed: list[Any] = list(data) if isinstance(data, Iterable) and not isinstance(data, str | Mapping) else [data]
    if listed and all(isinstance(each, str | PathLike) for each in listed):
        sources = [Path(each).expanduser() for each in listed]
    else:
        tasks = data if isinstance(data, Mapping) else {params.data.read.task or TASK: listed}
        if not all(isinstance(episodes, Iterable) for episodes in tasks.values()):
            raise DpdtError("a dict of data must hold a list of `dpdt.Episode` for each task")
        write_store(written := path.with_name(IN_MEMORY) if params.data.more else path, tasks)
        if not params.data.more:
            return IN_MEMORY
        sources = [written]
    weights = [1] * len(sources) + [each.weight for each in params.data.more.values()]
    sources += [Path(each.path).expanduser() for each in params.data.more.values()]
    say("\n".join(convert(sources, path, params.data.read, cameras=params.cameras, weights=weights)))
    return ", ".join(source.resolve().name for source in sources)


@contextmanager
def _as_its_own_process() -> Iterator[None]:
    """Restores the caller's torch random state and thread count, which a step changes as a pipeline stage does."""
    threads = torch.get_num_threads()
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _step(params: Params, folder: Path, name: str) -> Iterator[Job]:
    hardware = choose_hardware(params.device, params.precision)
    with _as_its_own_process():
        yield Job(Device(device=hardware.device, precision=hardware.precision), folder / name, may_fork=False)


def open_split(params: Params, store: Store, folder: Path) -> Split:
    features = folder / FEATURES
    if (plan := planning.features_plan(params)) and (plan.cameras or store.cameras):
        with _step(params, folder, "encoding") as job:
            encode_images(plan, [store], features, job, job.resume)
    split = split_of(planning.split_plan(params), store, features)
    # A worker process would run the caller's script again.
    split.suite = replace(split.suite, parallel=False)
    check_sentences(params.suite_choice, split.suite.tasks)
    return split


def train_policy(params: Params, split: Split, folder: Path) -> Trained:
    """Trains a policy and packages it, so that it is ready to act. Progress is saved in `folder`."""
    (method,), (seed,), features, step = params.methods, params.seeds, folder / FEATURES, partial(_step, params, folder)
    teaching, training = planning.training_plans(params, method)
    with processes.joined():
        with step("teachers") as job:
            teachers = train_recipe(teaching, method, seed, split, features, job) if teaching else Trained()
        with step("training") as job:
            trained = train_recipe(training, method, seed, split, features, job, teachers=teachers)
    if processes.rank():
        # Only the first process goes on to score and save the policy.
        sys.exit(0)
    assert trained.policy is not None
    with step("packaging"):
        notices = (
            *trained.record.notices,
            *package(planning.package_plan(params, method), trained.policy.run_on(Hardware()), split),
        )
    for notice in notices:
        say(notice)
    return replace(trained, record=trained.record.model_copy(update={"notices": notices}))


def _run(params: Params, store: Store, folder: Path) -> RunResults:
    """Trains, adapts and evaluates a policy, and leaves its checkpoint in `folder`."""
    (method,), (seed,), step = params.methods, params.seeds, partial(_step, params, folder)
    with processes.joined():
        split, checkpoint = open_split(params, store, folder), folder / "checkpoint"
        reference = measure_reference(split)
        trained = train_policy(params, split, folder)
    assert trained.policy is not None
    save_checkpoint(trained.policy, checkpoint)

    # With no unseen tasks, only a policy that has no per-task prompts has an adaptation worth measuring.
    wanted = params.adaptations if split.suite.unseen else () if trained.policy.conditioner.per_task else ("none",)
    with step("adaptation") as job:
        adapting = planning.adapt_plan(params.model_copy(update={"adaptations": wanted}), method)
        entries = adapt(adapting, checkpoint, split, job)
    subjects = Subjects(checkpoint, trained.record, job.resume, entries, list(folder.glob(f"*/{SNAPSHOTS}/[0-9]*")))
    with step("evaluation") as job:
        measured = evaluate(
            planning.evaluate_plan(params).model_copy(update={"own_prompt": True}), subjects, split, job
        )
    return RunResults(params.suite, {(method, seed): measured}, reference)


def _progress_folder(resume: Path, params: Params, store: Path) -> Path:
    """Returns the folder in which this run resumes, and deletes the progress of other data, settings or code."""
    files = [
        store / "zarr.json",
        *ORIGINS.values(),
        *([Path(params.train.start) / MANIFEST] if params.train.start else []),
    ]
    inputs = [params.as_written(), params._review, list(map(file_digest, files)), dpdt.__version__]
    folder = resume / json_digest(inputs)[:24]
    for other in set(resume.glob("[0-9a-f]" * 24)) - {folder}:
        shutil.rmtree(other)
    if folder.exists():
        say("Resuming from where an interrupted run stopped")
    return folder


def train(data: Data, *, settings: Mapping[str, Any] | None = None, seed: int = 0, preset: str | None = None) -> Agent:
    """Trains a policy on a path that `dpdt convert` reads, a list of episodes, or a dict of such lists by task.

    `settings` takes the keys of params.yaml, dotted or nested, and overrides those of a `preset`. The verdict is
    printed, and `agent.report` holds the report as an HTML page.
    """
    return train_resumably(data, checked({**(preset_values(preset) if preset else {}), **(settings or {})}, seed), None)


def train_resumably(data: Data, params: Params, resume: Path | None) -> Agent:
    """Trains an agent, saving progress in the folder `resume`. The caller removes it once the result is safe."""
    if params.train.processes > 1:
        raise DpdtError("train.processes is for the pipeline; here, start the command with torchrun")
    with temporary_folder() as scratch, _as_its_own_process():
        name = _store(data, params, store := scratch / "data.zarr")
        folder = _progress_folder(resume, params, store) if resume and not processes.rank() else scratch
        results = _run(params, Store(store), folder)
        agent = load(folder / "checkpoint", device=params.device, precision=params.precision)
    trace = {
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "libraries": f"dpdt {dpdt.__version__}, torch {torch.__version__}",
    }
    agent.report = render(report_plan(params, name), results, trace)
    if needs_task(agent.policy):
        say(f"Each task was scored with its own prompt; take one with for_task({agent.tasks[0]!r}), or --prompt")
    say("\n".join(results.verdicts()))
    return agent
