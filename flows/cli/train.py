"""The command that trains with no project."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpdt.errors import DpdtError
from flows.cli.data import Plugins, reads_files
from flows.cli.policy import Seed, assignments

if TYPE_CHECKING:
    from dpdt.config.schema import ReadOptions

app = typer.Typer()


@app.command()
@reads_files
def train(
    options: "ReadOptions",
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Files or folders, in any format.")],
    checkpoint: Annotated[Path, typer.Argument(help="The new checkpoint. Its report is written beside it.")],
    env: Annotated[
        str | None, typer.Option(metavar="ID", help="A Gymnasium id to score the policy in, or MODULE:ID.")
    ] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="Sizes, as for `dpdt preset`.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set-param", "-S", metavar="KEY=VALUE", help="A key of params.yaml.")
    ] = None,
    seed: Seed = 0,
    plugins: Plugins = None,
) -> None:
    """Train a policy on your files, and write a checkpoint and a report. It needs no project."""
    report = checkpoint.resolve().with_name(f"{checkpoint.resolve().name}.html")
    for path in (checkpoint, report):
        if path.exists():
            raise DpdtError(f"{path} already exists; choose another path for the checkpoint")

    from dpdt.api.training import train as trained
    from dpdt.files import write_text

    given: dict[str, Any] = (
        {"data": {"read": options.model_dump(exclude_unset=True)}} if options.model_fields_set else {}
    )
    given |= assignments(settings)
    if env:
        # As `python -m` does, so that MODULE may be a file in this folder.
        sys.path.append("")
        given[f"suites.{given.get('suite', 'custom')}.env_id"] = env
    if plugins:
        given["plugins"] = str(plugins)
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    agent = trained(sources, settings=given, seed=seed, preset=preset)
    agent.save(checkpoint)
    write_text(report, agent.report or "")
    print(f"Wrote {checkpoint} and its report, {checkpoint.with_name(report.name)}")
