"""Commands that set a project up."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder, or a clone of a project.")]) -> None:
    """Make a git + DVC project that runs this installation."""
    from flows.scaffold import init_project

    if init_project(folder):
        print(f"Made a project in {folder}; in it, run `dvc repro`")
    else:
        print(f"{folder} is already a project, and now follows this installation; its files are unchanged")


@app.command()
def preset(name: Annotated[str, typer.Argument(help="smoke, quick, gpt2 or paper")]) -> None:
    """Rewrite the sizes in params.yaml, keeping its comments."""
    from dpdt.params.presets import apply_preset
    from dpdt.stages.layout import PARAMS

    apply_preset(PARAMS, name)
    print(f"{PARAMS} now holds the {name.lower()} preset; run `dvc repro`")
