"""Defines the command that trains with no project."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpdt.errors import DpdtError
from flows.cli.data import Plugins, Review, reads_files
from flows.cli.policy import Seed, assignments

if TYPE_CHECKING:
    from dpdt.config.schema import ReadOptions

app = typer.Typer()


def _weights(text: str, count: int) -> list[float]:
    with suppress(ValueError):
        if len(weights := [float(each) for each in text.split(",")]) == count and all(each > 0 for each in weights):
            return weights
    raise DpdtError(f"--weights needs a positive number for each of the {count} sources, as in 1,0.5")


@contextmanager
def _claimed(checkpoint: Path) -> Iterator[None]:
    """Locks the checkpoint's path. A second run would delete the first's progress, and fail only after training."""
    from filelock import FileLock, Timeout

    lock = FileLock(path := checkpoint.with_name(f".{checkpoint.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise DpdtError(f"another run is training {checkpoint}; wait for it, or choose another path") from error
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        lock.release()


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
    weights: Annotated[str | None, typer.Option(metavar="A,B", help="How much a step of each source counts.")] = None,
    review: Review = None,
    seed: Seed = 0,
    plugins: Plugins = None,
) -> None:
    """Train a policy on your files, and write a checkpoint and a report. It needs no project."""
    report = checkpoint.resolve().with_name(f"{checkpoint.resolve().name}.html")
    for path in (checkpoint, report):
        if path.exists():
            raise DpdtError(f"{path} already exists; choose another path for the checkpoint")

    from dpdt.api.training import checked, train_resumably
    from dpdt.config.presets import preset_values
    from dpdt.files import write_text
    from dpdt.training.processes import rank

    given: dict[str, Any] = (
        {"data": {"read": options.model_dump(exclude_unset=True)}} if options.model_fields_set else {}
    )
    given |= assignments(settings)
    if env:
        # As `python -m` does, so that MODULE may be a file in this folder.
        sys.path.append("")
        given[f"suites.{given.get('suite', 'custom')}.env_id"] = env
    if review:
        given["data.review"] = str(review)
    if weights:
        shares = _weights(weights, len(sources))
        for place in range(1, len(sources)):
            given[f"data.more.source_{place + 1}"] = {"path": str(sources[place]), "weight": shares[place] / shares[0]}
        sources = sources[:1]
    if plugins:
        given["plugins"] = str(plugins)
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    resume = checkpoint.resolve().with_name(f".{checkpoint.resolve().name}.resume")
    with nullcontext() if rank() else _claimed(checkpoint.resolve()):
        agent = train_resumably(sources, checked((preset_values(preset) if preset else {}) | given, seed), resume)
        agent.save(checkpoint)
        write_text(report, agent.report or "")
        shutil.rmtree(resume)
    print(f"Wrote {checkpoint} and its report, {checkpoint.with_name(report.name)}")
