"""Defines the commands that run many experiments."""

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dpdt.errors import DpdtError

app = typer.Typer()


@app.command()
def sweep(
    name: Annotated[str, typer.Argument(help="A sweep file, or table1 to table6, or prompt_len.")],
    set_param: Annotated[
        list[str] | None, typer.Option("--set-param", "-S", metavar="KEY=VALUE", help="Override a key in every cell.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Keep the cells that have one of these values.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The gathered CSV file; results/sweeps/NAME.csv if not given.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cells, and which are done.")] = False,
    cell: Annotated[int | None, typer.Option(metavar="N", help="Run only this cell, counted from 0.")] = None,
    gather: Annotated[bool, typer.Option("--gather", help="Run nothing, and gather the finished cells.")] = False,
    gpus: Annotated[str | None, typer.Option(metavar="0,1", help="Run on Dask, with a worker for each GPU.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
) -> None:
    """Run a grid of experiments, and gather one CSV file and a report."""
    from dpdt.config.yaml_file import assignment
    from flows.runs.stages import in_terminal
    from flows.runs.sweeps.cells import Cell, numbered, plan_sweep
    from flows.runs.sweeps.gathering import Gathered, complete, one_by_one

    if (cell is not None) + gather + (gpus is not None) + (scheduler is not None) > 1:
        raise DpdtError("give only one of --cell, --gather, --gpus and --scheduler")
    if "" in (gpus, scheduler):
        raise DpdtError("--gpus and --scheduler cannot be empty")
    overrides = dict(map(assignment, set_param or ()))
    planned, cells = plan_sweep(name, overrides, only or ())
    gathered = Gathered.at(planned, out)
    chosen = cells if cell is None else [numbered(cells, cell)]
    say = partial(print, flush=True)

    def run(each: Cell) -> None:
        say(each)
        planned.run(each, in_terminal)

    if dry_run:
        for each in chosen:
            say("done " if each.is_done else "to do", each)
    elif cell is not None:
        if not chosen[0].is_done:
            run(chosen[0])
        say(f"{chosen[0]}: done")
    elif gather:
        complete(gathered, cells, lambda waiting: ((each, "not done") for each in waiting), say, say)
    elif gpus is None and scheduler is None:
        complete(gathered, cells, partial(one_by_one, run), say, say)
    else:
        from flows.scheduled.server import prefect_server

        with tempfile.TemporaryDirectory() as home, prefect_server(Path(home)):
            from flows.scheduled import flows, tasks

            tasks.run_here(flows.sweep, name, only, overrides, str(gathered.path), gpus, scheduler)


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port of the server and UI, on 127.0.0.1.")] = 4200,
    cron: Annotated[str | None, typer.Option(help="Run the pipeline on this schedule, as in '0 5 * * *'.")] = None,
    deliver_to: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where scheduled runs deliver a new checkpoint and report.")
    ] = None,
    push_to: Annotated[
        str | None, typer.Option(metavar="GIT_REMOTE", help="Where scheduled runs push their experiment.")
    ] = None,
    incremental: Annotated[
        bool, typer.Option("--incremental", help="Scheduled runs append new data, and begin from the live policy.")
    ] = False,
    is_open: Annotated[bool, typer.Option("--open", help="Ask for no password.")] = False,
) -> None:
    """Start a Prefect server, its UI and the project's deployments."""
    from filelock import Timeout

    from flows.runs.snapshot import STATE, project_lock, project_root
    from flows.scheduled.server import prefect_server

    if cron is None and (deliver_to or push_to):
        raise DpdtError("--deliver-to and --push-to go with --cron; a run or schedule in the UI has its own fields")
    if incremental and not deliver_to:
        raise DpdtError("--incremental goes with --deliver-to, where the store and the live policy are kept")
    root = project_root()
    home = Path(os.environ.get("PREFECT_HOME", root / STATE / "prefect")).expanduser()
    given = os.environ.get("PREFECT_API_URL")
    try:
        # A second `dpdt serve` would mark the runs of the first as crashed.
        lock = project_lock(root, given or str(home.resolve())).acquire(timeout=0)
    except Timeout as error:
        raise DpdtError("dpdt serve is already running in this project; stop it first") from error
    with lock, prefect_server(home, port, is_open=is_open) as lines:
        from flows.scheduled.deployments import serve_flows

        flags = {"deliver_to": deliver_to, "push_to": push_to, "incremental": incremental}
        serve_flows(root, cron, flags, "\n".join([*lines, "Ctrl-C stops serving"]), is_shared=bool(given))
