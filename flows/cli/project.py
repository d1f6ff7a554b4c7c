"""Defines the commands that set a project up."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder, or a clone of a project.")]) -> None:
    """Make a git + DVC project that runs this installation."""
    from flows.runs.scaffold import init_project

    if init_project(folder):
        print(f"Made a project in {folder}; in it, run `dvc repro`")
    else:
        print(f"{folder} is already a project, and now follows this installation; its files are unchanged")


@app.command()
def preset(name: Annotated[str, typer.Argument(help="auto, smoke, quick, gpt2 or paper")]) -> None:
    """Rewrite the sizes in params.yaml, keeping its comments."""
    from dpdt.config.presets import preset_values
    from dpdt.stages.layout import PARAMS
    from flows.runs.template import edit_params

    edit_params(PARAMS, preset_values(name))
    print(f"{PARAMS} now holds the {name.lower()} preset; run `dvc repro`")


@app.command()
def upgrade(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and make none.")] = False,
) -> None:
    """Bring this project's dvc.yaml and params.yaml up to date, keeping your values and comments."""
    from flows.runs.snapshot import project_root
    from flows.runs.upgrade import earlier_defaults, upgrade_project

    changes = upgrade_project(project_root(), dry_run=dry_run)
    done = "Nothing was written" if dry_run else "Upgraded; commit the changes"
    print(*[*changes, *earlier_defaults(Path()), done] if changes else ["The project is up to date"], sep="\n")
