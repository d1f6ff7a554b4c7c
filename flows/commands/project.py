"""Commands that set a project up."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def preset(name: Annotated[str, typer.Argument(help="smoke, quick, gpt2 or paper")]) -> None:
    """Rewrite the sizes in params.yaml, keeping its comments."""
    from dpdt.params.presets import apply_preset
    from dpdt.stages.layout import PARAMS

    apply_preset(PARAMS, name)
    print(f"{PARAMS} now holds the {name.lower()} preset; run `dvc repro`")
