"""The three flows. Prefect makes each one's form from its signature and its docstring."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

from prefect import flow
from prefect.states import Completed, State
from pydantic import NonNegativeInt, PositiveInt

from dpdt.errors import DpdtError
from dpdt.params.presets import switched_to
from dpdt.params.yaml_file import flatten
from flows.runs.copies import copy_of_project
from flows.runs.delivery import deliver, push_experiment, read_history
from flows.runs.overrides import Overrides, checked
from flows.runs.snapshot import Snapshot
from flows.runs.stages import run_stages
from flows.runs.sweeps.cells import Cell, plan_sweep
from flows.runs.sweeps.gathering import Executor, Gathered, complete, one_by_one
from flows.scheduled import artifacts
from flows.scheduled.tasks import as_task, failing_plainly, failure, log, uncached_task

Preset = Literal["smoke", "quick", "gpt2", "paper", "robot"]
Quality = Literal["expert", "medium", "random", "mixed"]
# The network, or a `dvc` command that holds the workspace's lock, may pass.
push = uncached_task(name="push", retries=2, retry_delay_seconds=[5, 30])(push_experiment)


def _overrides(snapshot: Snapshot, preset: str | None, fields: Overrides, others: Overrides | None) -> Overrides:
    """A field that the form leaves empty keeps the value in params.yaml."""
    filled = {key: value for key, value in fields.items() if value not in (None, "", [])}
    sizes = switched_to(preset, flatten(snapshot.params)) if preset else {}
    return sizes | checked(filled | (others or {}), snapshot.params)


@flow(name="prepare-data", persist_result=False)
@failing_plainly
def prepare_data(
    preset: Preset | None = None,
    suite: str | None = None,
    source: str | None = None,
    quality: Quality | None = None,
    overrides: dict[str, Any] | None = None,
) -> State:
    """Collect episodes, or convert your files. A field left at None keeps the value in params.yaml.

    Args:
        preset: The sizes to run at.
        suite: A name under suites in params.yaml.
        source: Your files, or a store (data.source).
        quality: Of collected data (data.quality).
        overrides: Any other keys, as in {"data.episodes": 50}.
    """
    snapshot = Snapshot.take()
    fields = {"suite": suite, "data.source": source, "data.quality": quality}
    with copy_of_project(snapshot, _overrides(snapshot, preset, fields, overrides)) as copy:
        run_stages(copy, as_task, "data")
        experiment = snapshot.save_experiment("data", copy.result_tree())
        artifacts.publish_data(copy.folder)
    artifacts.publish_experiment(experiment)
    return Completed(message=f"Saved as the experiment {experiment}")


@flow(name="pipeline", persist_result=False)
@failing_plainly
def pipeline(
    preset: Preset | None = None,
    suite: str | None = None,
    prompt_len: PositiveInt | None = None,
    methods: list[str] | None = None,
    seeds: list[NonNegativeInt] | None = None,
    adaptations: list[str] | None = None,
    source: str | None = None,
    quality: Quality | None = None,
    overrides: dict[str, Any] | None = None,
    deliver_to: str | None = None,
    push_to: str | None = None,
) -> State:
    """From data to report, as a DVC experiment. A field left at None keeps the value in params.yaml.

    Args:
        preset: The sizes to run at.
        suite: A name under suites in params.yaml.
        prompt_len: Tokens in a prompt.
        methods: Such as dpdt and prompt_dt.
        seeds: One training run for each.
        adaptations: Such as none, align and finetune.
        source: Your files, or a store (data.source).
        quality: Of collected data (data.quality).
        overrides: Any other keys, as in {"student.rank": 2}.
        deliver_to: A folder that receives each new checkpoint and report.
        push_to: A git remote for dvc exp push.
    """
    snapshot = Snapshot.take()
    fields = {
        "suite": suite, "prompt_len": prompt_len, "methods": methods, "seeds": seeds, "adaptations": adaptations,
        "data.source": source, "data.quality": quality,
    }  # fmt: skip
    destination = Path(deliver_to).expanduser() if deliver_to else None
    if destination:
        read_history(destination)  # refuse someone else's file before any work is done
    with copy_of_project(snapshot, _overrides(snapshot, preset, fields, overrides)) as copy:
        run_stages(copy, as_task)
        experiment = snapshot.save_experiment("run", copy.result_tree())
        artifacts.publish_results(copy.folder)
        artifacts.publish_experiment(experiment)
        if destination:
            folder = deliver(copy, experiment, destination)
            log(f"Delivered to {folder}" if folder else "Nothing new to deliver")
    if push_to:
        push(snapshot.root, push_to, experiment)
    return Completed(message=f"Saved as the experiment {experiment}")


@flow(name="sweep", persist_result=False)
@failing_plainly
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
        from flows.scheduled.cluster import dask_executor

        execute = dask_executor(planned, gpus, scheduler)

    def show(report: str) -> None:
        artifacts.publish_sweep(gathered.folder, report)
        log(report)

    complete(gathered, cells, execute, log, show)
