"""Defines the commands that change which policy is live."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dpdt.errors import DpdtError
from flows.cli import data
from flows.cli.policy import Backbone

if TYPE_CHECKING:
    from flows.runs.promotion import Deliveries

app = typer.Typer()
Folder = Annotated[Path, typer.Argument(help="The folder that runs deliver to.")]


def _deliveries(folder: Path, backbone: str | None, plugins: Path | None) -> "Deliveries":
    from flows.runs.promotion import Deliveries

    deliveries = Deliveries(folder, backbone)
    # Refuses a mistyped folder before the lock would create it.
    deliveries.named(None)
    data.load_plugin_folder(plugins)
    return deliveries


@app.command()
def promote(
    folder: Folder,
    delivery: Annotated[str | None, typer.Argument(help="Its folder or experiment; the newest if not given.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Promote it even if worse, or not comparable.")] = False,
    backbone: Backbone = None,
    plugins: data.Plugins = None,
) -> None:
    """Make a delivery live, if all of it loads and it is no worse than those before it."""
    deliveries = _deliveries(folder, backbone, plugins)
    with deliveries.lock:
        deliveries.catch_up()
        chosen = deliveries.named(delivery)
        if damage := deliveries.damage(chosen):
            raise DpdtError(f"{chosen.name} does not load: {damage}")
        if chosen != deliveries.live:
            if force:
                deliveries.force(chosen)
            elif not (decision := deliveries.consider(chosen)).passes:
                raise DpdtError(f"{chosen.name} is held back: {decision.reason}; --force promotes it even so")
    print(f"{chosen.name} is live")


@app.command()
def rollback(folder: Folder, backbone: Backbone = None, plugins: data.Plugins = None) -> None:
    """Make the delivery before the live one live again."""
    deliveries = _deliveries(folder, backbone, plugins)
    with deliveries.lock:
        print(f"{deliveries.roll_back().name} is live")
