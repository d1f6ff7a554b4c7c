"""Commands that make and examine stores."""

import typer

app = typer.Typer()
