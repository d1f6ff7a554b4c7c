"""Defines the three flows. Prefect makes each one's form from its signature and its docstring.

Every run starts a process that imports this, so what needs torch, a reader or a plot is imported where it is used.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

from prefect import flow
from prefect.states import Completed, State

from dpdt.config.base import spelled_plainly
from dpdt.config.presets import preset_values
from dpdt.errors import DpdtError, nearest_choice
from dpdt.stages.layout import PARAMS
from flows.runs.copies import Copy, copy_of_project
from flows.runs.overrides import Overrides, checked
from flows.runs.snapshot import Snapshot
from flows.runs.stages import Log, push_experiment, run_stages
from flows.runs.sweeps.cells import Cell, plan_sweep
from flows.runs.sweeps.gathering import Executor, Gathered, complete, one_by_one
from flows.scheduled import artifacts
from flows.scheduled.tasks import SKIPPED, as_task, failing_plainly, failure, log, served, uncached_task

Preset = Literal["auto", "smoke", "quick", "gpt2", "paper"]
Quality = Literal["expert", "medium", "random", "mixed"]
# Retried, since a network fault, or a `dvc` command that holds the workspace's lock, may be temporary.
push = uncached_task(name="push", retries=2, retry_delay_seconds=[5, 30])(push_experiment)


def form_overrides(
    params: dict[str, Any], preset: str | None, fields: Overrides, others: Overrides | None
) -> Overrides:
    """Returns the overrides that a form asks for. A field left empty keeps the value in params.yaml."""
    filled = {key: value for key, value in fields.items() if value not in (None, "", [])}
    given = checked(filled | (others or {}), params)
    if "suite" in given and spelled_plainly(given["suite"]) not in map(spelled_plainly, params["suites"]):
        raise DpdtError(f"there is no suite {given['suite']!r}; {nearest_choice(given['suite'], params['suites'])}")
    return (preset_values(preset) if preset else {}) | given


def _blame_form(text: str, overrides: Overrides) -> str:
    """Rewords an error to name the form. `plan` blames the copy's params.yaml, which the user never wrote."""
    _, names_file, cause = text.partition(f"{PARAMS}: ")
    if names_file and not overrides.keys().isdisjoint(re.findall(r"\w+(?:\.[a-z_]\w*)*", cause)):
        return f"in this run's form, {cause}"
    if key := re.search(r"data\.read\.\w+", text):
        return f'{text}. In the form, such keys go in overrides, as in {{"{key[0]}": ...}}'
    return text


def _run(copy: Copy, overrides: Overrides, target: str = "dvc.yaml") -> bool:
    """Runs the stages as Prefect tasks, and returns whether any of them had to run."""
    ran = []

    def reworded(reproduce: Callable[[Log], bool], log: Log) -> bool:
        try:
            return reproduce(lambda line: log(_blame_form(line, overrides)))
        except DpdtError as error:
            raise DpdtError(_blame_form(str(error), overrides)) from error

    run_stages(copy, lambda stage, reproduce: ran.append(as_task(stage, partial(reworded, reproduce))), target)
    return any(ran)


def _final_state(experiment: str, has_run: bool, news: str = "") -> State:
    if has_run or news:
        return Completed(message=f"{news}Saved as the experiment {experiment}")
    return Completed(name=SKIPPED, message=f"Every stage was up to date in the experiment {experiment}")


@flow(name="prepare-data", persist_result=False)
@served
def prepare_data(
    preset: Preset | None = None,
    suite: str | None = None,
    source: str | None = None,
    quality: Quality | None = None,
    overrides: dict[str, Any] | None = None,
) -> State:
    """Collect episodes, or convert your files. A field left empty keeps the value in params.yaml.

    Args:
        preset: The sizes to run at.
        suite: A name under suites in params.yaml.
        source: Your files, or a store (data.source).
        quality: The quality of collected data (data.quality).
        overrides: Any other keys, as in {"data.episodes": 50}.
    """
    snapshot = Snapshot.take()
    fields = {"suite": suite, "data.source": source, "data.quality": quality}
    changes = form_overrides(snapshot.params, preset, fields, overrides)
    with copy_of_project(snapshot, changes) as copy:
        has_run = _run(copy, changes, "data")
        experiment = snapshot.save_experiment("data", copy.result_tree())
        artifacts.publish_data(copy.folder)
    artifacts.publish_experiment(experiment)
    return _final_state(experiment, has_run)


@flow(name="pipeline", persist_result=False)
@served
def pipeline(
    preset: Preset | None = None,
    suite: str | None = None,
    prompt_len: int | None = None,
    methods: list[str] | None = None,
    seeds: list[int] | None = None,
    adaptations: list[str] | None = None,
    source: str | None = None,
    quality: Quality | None = None,
    overrides: dict[str, Any] | None = None,
    deliver_to: str | None = None,
    push_to: str | None = None,
    incremental: bool = False,
) -> State:
    """From data to report, as a DVC experiment. A field left empty keeps the value in params.yaml.

    Args:
        preset: The sizes to run at.
        suite: A name under suites in params.yaml.
        prompt_len: Tokens in a prompt.
        methods: Such as dpdt and prompt_dt.
        seeds: One training run for each.
        adaptations: Such as none, align and finetune.
        source: Your files, or a store (data.source).
        quality: The quality of collected data (data.quality).
        overrides: Any other keys, as in {"student.rank": 2}.
        deliver_to: A folder that receives each new checkpoint and report.
        push_to: A git remote for dvc exp push.
        incremental: With deliver_to, append only new data, and begin from the live policy.
    """
    snapshot = Snapshot.take()
    fields = {
        "suite": suite, "prompt_len": prompt_len, "methods": methods, "seeds": seeds, "adaptations": adaptations,
        "data.source": source, "data.quality": quality,
    }  # fmt: skip
    deliveries = None
    if deliver_to:
        from flows.runs.delivery import deliver
        from flows.runs.promotion import Deliveries

        # Someone else's files are refused before any work is done.
        deliveries = Deliveries(Path(deliver_to).expanduser())
    changes, inputs, news = form_overrides(snapshot.params, preset, fields, overrides), "", ""
    if incremental:
        if deliveries is None:
            raise DpdtError("incremental needs deliver_to, where the store and the live policy are kept")
        from flows.runs.increment import increment

        grown = increment(snapshot, changes, deliveries)
        log("\n".join(grown.lines))
        if grown.is_done:
            return Completed(name=SKIPPED, message="No data, code or params are new since the last delivery")
        changes, inputs = grown.overrides, grown.inputs
    with copy_of_project(snapshot, changes) as copy:
        has_run = _run(copy, changes)
        experiment = snapshot.save_experiment("run", copy.result_tree())
        artifacts.publish_results(copy.folder)
        artifacts.publish_experiment(experiment)
        if deliveries:
            about = {"commit": snapshot.commit, "inputs": inputs, "started_from": changes.get("train.start")}
            if delivered := deliver(copy.folder, deliveries, experiment, **about):
                folder, verdict = delivered
                news = f"{'Promoted' if verdict.passes else 'Not promoted'}: {verdict.reason}. "
                artifacts.publish_decision(f"{news}The delivery is {folder.name}", verdict.table)
            log(f"Delivered to {folder}. {news}" if delivered else "Nothing new to deliver")
    if push_to:
        push(snapshot.root, push_to, experiment)
        news += f"Pushed to {push_to}. "
    return _final_state(experiment, has_run, news)


@flow(name="sweep", persist_result=False)
@served
def sweep(
    name: str,
    only: list[str] | None = None,
    overrides: dict[str, Any] | None = None,
    out: str | None = None,
    gpus: str | None = None,
    scheduler: str | None = None,
) -> None:
    """A grid of experiments, gathered into one CSV file and a report.

    Args:
        name: A sweep file, or table1 to table6, or prompt_len.
        only: Keep the cells that match each of these, as in suite=ml10,mt10.
        overrides: Keys to set in every cell, as in {"seeds": [0, 1, 2]}.
        out: The gathered CSV file.
        gpus: Run on Dask with a worker for each of these GPUs, as in 0,1.
        scheduler: Run on the Dask scheduler at this address.
    """
    planned, cells = plan_sweep(name, overrides or {}, only or ())
    gathered = Gathered.at(planned, Path(out) if out else None)

    def run(cell: Cell) -> None:
        task = uncached_task(name="cell", task_run_name=f"cell {cell.number}")(failing_plainly(planned.run))
        if cause := failure(task(cell, as_task, return_state=True)):
            raise DpdtError(cause)

    execute: Executor = partial(one_by_one, run)
    if gpus or scheduler:
        from flows.scheduled.dask_cluster import dask_executor

        execute = dask_executor(planned, gpus, scheduler)

    def show(report: str) -> None:
        artifacts.publish_sweep(gathered.folder, report)
        log(report)

    complete(gathered, cells, execute, log, show)
