"""Commands that make and examine stores."""

import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpdt.errors import DpdtError

if TYPE_CHECKING:
    from dpdt.data.read_options import ReadOptions

app = typer.Typer()


def _reading(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading files", show_default=False)


# A command that reads users' files declares these under the names of ReadOptions' fields, and hands its
# context to `read_options`.
Format = Annotated[str | None, _reading("--format", "NAME", "The format, if it is not recognised.")]
Horizon = Annotated[int | None, _reading("--horizon", "N", "End an episode after N steps at the latest.")]
StateKeys = Annotated[
    list[str] | None, _reading("--state-keys", "A,B", "Fields, or prefixes of fields, joined into the state.")
]
ActionKeys = Annotated[list[str] | None, _reading("--action-keys", "A,B", "The same for the action.")]
RewardKey = Annotated[str | None, _reading("--reward-key", "FIELD", "The reward.")]
EpisodeKey = Annotated[str | None, _reading("--episode-key", "FIELD", "Names each row's episode.")]
TaskKey = Annotated[str | None, _reading("--task-key", "FIELD", "Names each row's task.")]
TerminatedKey = Annotated[str | None, _reading("--terminated-key", "FIELD", "Set where the task ended.")]
TruncatedKey = Annotated[str | None, _reading("--truncated-key", "FIELD", "Set where time ran out.")]
Task = Annotated[str | None, _reading("--task", "NAME", "Put every episode in this one task.")]
SkipBad = Annotated[bool, _reading("--skip-bad", None, "Pass over bad files, and list them.")]
Plugins = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Load the plugins in this folder first.")]


def load_plugin_folder(folder: Path | None) -> None:
    from dpdt.plugins import load_plugins, plugin_files

    if folder and not folder.is_dir():
        raise DpdtError(f"--plugins is {folder}, which is not a folder")
    load_plugins(plugin_files(folder) if folder else ())


class Target(StrEnum):
    store = "store"
    minari = "minari"


def read_options(context: typer.Context) -> "ReadOptions":
    """The options from whichever reading flags the running command declares."""
    from pydantic import ValidationError

    from dpdt.data.read_options import ReadOptions

    given = {key: context.params[key] for key in ReadOptions.model_fields if key in context.params}
    for key in ("state_keys", "action_keys"):
        given[key] = [name.strip() for names in given.get(key) or () for name in names.split(",")]
    try:
        return ReadOptions(**{key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise DpdtError(f"--{str(problem['loc'][0]).replace('_', '-')}: {problem['msg']}") from error


@app.command()
def convert(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(help="A file, a folder of files, or a D4RL dataset's name.")],
    destination: Annotated[Path, typer.Argument(help="The store to write; with --to minari, a dataset id.")],
    to: Annotated[Target, typer.Option(help="What to write.", case_sensitive=False)] = Target.store,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing store.")] = False,
    format: Format = None,
    horizon: Horizon = None,
    state_keys: StateKeys = None,
    action_keys: ActionKeys = None,
    reward_key: RewardKey = None,
    episode_key: EpisodeKey = None,
    task_key: TaskKey = None,
    terminated_key: TerminatedKey = None,
    truncated_key: TruncatedKey = None,
    task: Task = None,
    skip_bad: SkipBad = False,
    plugins: Plugins = None,
) -> None:
    """Turn trajectory files into one store, or a store into a Minari dataset."""
    from data_prep.convert import convert as convert_files
    from data_prep.minari_export import export_minari
    from dpdt.data.reading import Store

    _print_any_name()
    load_plugin_folder(plugins)
    options = read_options(context)
    if to is Target.store:
        print(*convert_files(source, destination, options, overwrite=overwrite), sep="\n")
        print(f"Wrote {destination}")
        return
    if options.model_dump(exclude_defaults=True):
        raise DpdtError("--to minari exports a store as it is; convert with the reading flags first")
    folder = export_minari(Store(source), destination.as_posix(), overwrite=overwrite)
    print(f"Wrote {folder}; open it with minari.load_dataset({destination.as_posix()!r})")


@app.command()
def inspect(
    store: Annotated[Path, typer.Argument(help="The store to examine.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Verify a store, and show its episodes, steps and returns by task."""
    import json

    from dpdt.data.reading import Store
    from dpdt.data.summary import summarise

    _print_any_name()
    summary = summarise(Store(store))
    if as_json:
        print(json.dumps(summary, indent=1))
    else:
        _show(summary)


def _print_any_name() -> None:
    """A task's name must not stop the command on a terminal that cannot show it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _show(summary: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from data_prep.wording import counted, one_line

    measures = [] if summary["mean_return"] is None else ["mean", "std", "min", "max"]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("task", overflow="fold")
    for heading in ("episodes", "steps", *["mean return", *measures[1:]][: len(measures)]):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in summary["by_task"]:
        returns = [f"{row[f'{measure}_return']:,.2f}" for measure in measures]
        table.add_row(one_line(row["task"]), f"{row['episodes']:,}", f"{row['steps']:,}", *returns)
    Console(markup=False, emoji=False, highlight=False).print(table)
    totals = ", ".join(counted(summary[f"{noun}s"], noun) for noun in ("task", "episode", "step"))
    rewards = f"mean return {summary['mean_return']:,.2f}" if measures else "no rewards"
    dimensions = f"{summary['observation_dim']} observation and {summary['action_dim']} action dimensions"
    print(f"\n{totals}; {dimensions}; {rewards}")
    for warning in summary["warnings"]:
        print(f"warning: {one_line(warning)}")
