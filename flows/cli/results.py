"""Defines the commands that report results and speed."""

import json
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def report(
    files: Annotated[list[Path], typer.Argument(metavar="CSV...", help="episodes.csv of runs, or a sweep's CSV")],
    baseline: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Also give paired differences from this method.")
    ] = None,
    iqm: Annotated[
        bool, typer.Option("--iqm", help="Give interquartile means and chances of improvement, bootstrapped.")
    ] = False,
) -> None:
    """Print Markdown and LaTeX tables, with 95% t-intervals over seeds."""
    from dpdt.config.base import spelled_plainly
    from dpdt.report.comparison import comparison_table, rows_of_files

    table = comparison_table(rows_of_files(files), spelled_plainly(baseline), robust=iqm)
    print(f"{table.markdown()}\n```latex\n{table.latex()}```")


@app.command()
def bench(
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    backbone: Annotated[str, typer.Option(help="GPT-2's name, or a folder that holds it.")] = "openai-community/gpt2",
) -> None:
    """Time our training step and actor beside the usual implementation."""
    from dpdt.bench.timing import describe, run_benchmark

    figures = run_benchmark(backbone)
    print(json.dumps(figures, indent=1) if as_json else describe(figures))
