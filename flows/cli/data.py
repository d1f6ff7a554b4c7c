"""Defines the commands that make and examine stores."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpdt.errors import DpdtError

if TYPE_CHECKING:
    from dpdt.config.schema import ReadOptions
    from dpdt.data.screening.screened import Screened

app = typer.Typer()
MOST_RANGES = 40


# For each field of ReadOptions, its flag's type, metavar and help.
READING: dict[str, tuple[Any, str | None, str]] = {
    "format": (str, "NAME", "The format, if it is not recognised."),
    "horizon": (int, "N", "End an episode after N steps at the latest."),
    "state_keys": (list[str], "A,B", "Fields, or prefixes of fields, joined into the state."),
    "action_keys": (list[str], "A,B", "Fields, or prefixes of fields, joined into the action."),
    "reward_key": (str, "FIELD", "The field that holds the reward, or none."),
    "cost_key": (str, "FIELD", "A cost, which is stored as a negative reward."),
    "episode_key": (str, "FIELD", "Names each row's episode."),
    "task_key": (str, "FIELD", "Names each row's task."),
    "controller_key": (str, "FIELD", "Names the controller in charge of each row, or none. The best one is cloned."),
    "terminated_key": (str, "FIELD", "The flag that is set where the task ended."),
    "truncated_key": (str, "FIELD", "The flag that is set where time ran out."),
    "success_key": (str, "FIELD", "The flag that is set where the task succeeded, or none."),
    "state_kinds": (list[str], "NAME:KIND", "Dimensions of the state that are an angle, or a plain number."),
    "action_kinds": (list[str], "NAME:KIND", "The kinds of actions, such as position, delta, force or discrete."),
    "task": (str, "NAME", "Put every episode in this one task."),
    "skip_bad": (bool, None, "Pass over bad files, and list them."),
    "sticky_terminals": (bool, None, "The terminal flag stays set once at the goal."),
    "trim_idle": (bool, None, "Drop the still steps that open an episode."),
    "rate": (float, "N", "Resample to N steps a second. With no time stamps, N is taken as the data's rate."),
    "image_size": (int, "N", "Shrink images to N pixels a side."),
}
Cameras = Annotated[str | None, typer.Option(metavar="A,B", help="Keep only these cameras, or none.")]
Review = Annotated[Path | None, typer.Option(metavar="FILE", help="Episodes to leave out, and outcomes.")]
Readable = Annotated[Path, typer.Argument(help="A store, or anything that `dpdt convert` reads.")]
Plugins = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Load the plugins in this folder first.")]


def load_plugin_folder(folder: Path | None) -> None:
    from dpdt.plugins import load_plugins, plugin_files

    if folder and not folder.is_dir():
        raise DpdtError(f"--plugins is {folder}, which is not a folder")
    load_plugins(plugin_files(folder) if folder else ())


class Target(StrEnum):
    store = "store"
    minari = "minari"
    lerobot = "lerobot"


def _read_options(given: dict[str, Any]) -> "ReadOptions":
    from pydantic import ValidationError

    from dpdt.config.schema import ReadOptions

    for key in ("state_keys", "action_keys", "state_kinds", "action_kinds"):
        given[key] = [name.strip() for names in given[key] or () for name in names.split(",")]
    try:
        return ReadOptions(**{key: value for key, value in given.items() if value not in (None, [])})
    except ValidationError as error:
        problem = error.errors()[0]
        raise DpdtError(f"--{str(problem['loc'][0]).replace('_', '-')}: {problem['msg']}") from error


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the reading flags, and hands it their values as `options`."""

    @wraps(command)
    def wrapped(**given: Any) -> None:
        options = _read_options({key: given.pop(key) for key in READING})
        command(options=options, **given)

    parameters = [each for each in signature(command).parameters.values() if each.name != "options"]
    for key, (kind, metavar, text) in READING.items():
        flag = typer.Option(f"--{key.replace('_', '-')}", metavar=metavar, help=text, rich_help_panel="Reading files")
        parameters.append(Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag]))
    wrapped.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapped


def _camera_names(cameras: str | None) -> list[str] | None:
    names = None if cameras is None else [name.strip() for name in cameras.lower().split(",")]
    return [] if names == ["none"] else names


@app.command()
@reads_files
def convert(
    options: "ReadOptions",
    source: Annotated[Path, typer.Argument(help="A file, a folder of files, or a D4RL dataset's name.")],
    destination: Annotated[Path, typer.Argument(help="The store to write; with --to minari, a dataset id.")],
    to: Annotated[Target, typer.Option(help="What to write.", case_sensitive=False)] = Target.store,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing store.")] = False,
    append: Annotated[bool, typer.Option("--append", help="Add the episodes that the store lacks.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="With --append, drop those that the source lacks.")] = False,
    cameras: Cameras = None,
    plugins: Plugins = None,
) -> None:
    """Turn trajectory files into one store, or a store into a Minari or LeRobot dataset."""
    from data_prep.appending import append as append_files
    from data_prep.convert import convert as convert_files
    from data_prep.lerobot_export import export_lerobot
    from data_prep.minari_export import export_minari
    from dpdt.data.reading import Store

    _print_any_name()
    load_plugin_folder(plugins)
    kept = _camera_names(cameras)
    if (append and overwrite) or (prune and not append):
        raise DpdtError("--append excludes --overwrite, and --prune goes with --append")
    if to is Target.store:
        if append:
            lines = append_files(source, destination, options, cameras=kept, prune=prune)
        else:
            lines = convert_files(source, destination, options, overwrite=overwrite, cameras=kept, compares=True)
        print(*lines, f"Wrote {destination}", sep="\n")
        return
    if (
        options.model_dump(exclude_defaults=True, exclude={"rate"} if to is Target.lerobot else None)
        or append
        or cameras is not None
    ):
        raise DpdtError(f"--to {to} exports a store as it is; convert with the reading flags first")
    if to is Target.lerobot:
        warnings = export_lerobot(Store(source), destination, options.rate, overwrite=overwrite)
        print(*warnings, f"Wrote {destination}", sep="\n")
        return
    folder = export_minari(Store(source), destination.as_posix(), overwrite=overwrite)
    print(f"Wrote {folder}; open it with minari.load_dataset({destination.as_posix()!r})")


@contextmanager
def _screened(
    source: Path, options: "ReadOptions", cameras: str | None, review: Path | None
) -> Iterator[tuple["Screened", list[str]]]:
    """Yields the screened data, and the lines that say what was read."""
    from data_prep.convert import opened
    from dpdt.data.reading import Store
    from dpdt.data.screening.review import read_review
    from dpdt.data.screening.screened import Screened
    from dpdt.data.store import is_store

    _print_any_name()
    decided = read_review(review) if review else ()
    if is_store(source) and not options.model_fields_set and cameras is None:
        yield Screened(Store(source), decided), []
    else:
        with opened(source, options, _camera_names(cameras)) as (store, lines):
            yield Screened(store, decided), [line for line in lines if not line.startswith(("Stored", "warning"))]


@app.command()
@reads_files
def inspect(
    options: "ReadOptions",
    source: Readable,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    review: Review = None,
    cameras: Cameras = None,
    plugins: Plugins = None,
) -> None:
    """Verify data, and show its episodes, steps, success and returns by task, and each dimension's range."""
    import json

    from dpdt.data.summary import summarise

    load_plugin_folder(plugins)
    with _screened(source, options, cameras, review) as (screened, lines):
        summary = summarise(screened.store, screened)
    if lines:
        print(*lines, "", sep="\n", file=sys.stderr if as_json else None)
    if as_json:
        print(json.dumps(summary, indent=1))
    else:
        _show(summary)


@app.command()
@reads_files
def view(
    options: "ReadOptions",
    source: Readable,
    port: Annotated[int, typer.Option(min=0, max=65535, help="A local port; 0 picks a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page.")] = True,
    review: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The review file to edit; a project's own by default.")
    ] = None,
    cameras: Cameras = None,
    plugins: Plugins = None,
) -> None:
    """Show every episode's video and curves in a browser, the most suspect first, and drop or label it by a click."""
    from data_prep.viewed import viewing
    from data_prep.viewer import serve
    from flows.cli.policy import load_own_plugins

    _print_any_name()
    load_own_plugins(plugins)
    with viewing(source, options, _camera_names(cameras), review) as viewed:
        serve(viewed, port, opens_browser=browser)


def _print_any_name() -> None:
    """Escapes characters that the terminal cannot show, so that a task's name cannot stop the command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _show(summary: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from data_prep.text import counted, one_line

    measures = [] if summary["mean_return"] is None else ["mean", "std", "min", "max"]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("task", overflow="fold")
    outcomes = [] if summary["success_rate"] is None else ["success"]
    for heading in ("episodes", "steps", *outcomes, *["mean return", *measures[1:]][: len(measures)]):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in summary["by_task"]:
        returns = [f"{row[f'{measure}_return']:,.2f}" for measure in measures]
        success = ["" if row["success_rate"] is None else f"{row['success_rate']:.0%}" for _ in outcomes]
        table.add_row(one_line(row["task"]), f"{row['episodes']:,}", f"{row['steps']:,}", *success, *returns)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
    ranges = Table("dimension", "of the", "min", "max", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for role, field in (("state", "observation"), ("action", "action")):
        for each in summary[f"{field}_ranges"][:MOST_RANGES]:
            ranges.add_row(one_line(each["name"]), role, f"{each['min']:.4g}", f"{each['max']:.4g}")
    console.print("", ranges)
    totals = ", ".join(counted(summary[f"{noun}s"], noun) for noun in ("task", "episode", "step"))
    rewards = f"mean return {summary['mean_return']:,.2f}" if measures else "no rewards"
    dimensions = f"{summary['observation_dim']} observation and {summary['action_dim']} action dimensions"
    print(f"\n{totals}; {dimensions}; {rewards}")
    if outcomes:
        known = summary["successes"] + summary["failures"]
        unknown = f"; unknown for {summary['episodes'] - known:,}" if known < summary["episodes"] else ""
        print(
            f"Success: {summary['successes']:,} of {counted(known, 'episode')} ({summary['success_rate']:.0%}){unknown}"
        )
    rate = f", at {summary['rate']:g} a second" if summary["rate"] else ""
    print("Episodes have {min:,} to {max:,} steps (median {median:,g})".format(**summary["episode_lengths"]) + rate)
    for camera, (height, width) in summary["cameras"].items():
        print(f"Camera {camera}: {width} x {height}")
    for warning in summary["warnings"]:
        print(f"warning: {one_line(warning)}")
