"""Commands that serve a policy, and change which one is live."""

import os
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


@app.command()
def host(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint, or a folder of deliveries.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    address: Annotated[
        str, typer.Option("--host", help="Beyond loopback, it needs a key in DPDT_HOST_KEY.")
    ] = "127.0.0.1",
    max_megabytes: Annotated[int, typer.Option(min=1, help="Of a request.")] = 16,
    backbone: Backbone = None,
    plugins: data.Plugins = None,
) -> None:
    """Serve a policy to openpi's clients, and take up a new one between episodes."""
    from functools import partial

    # One step is too small to share among threads, and their pool would not survive a fork.
    os.environ["OMP_NUM_THREADS"] = "1"
    from dpdt.api.agent import load
    from dpdt.deploy.server import KEY_VARIABLE, Host, check_address

    check_address(address, key := os.environ.get(KEY_VARIABLE))
    data.load_plugin_folder(plugins)
    Host(checkpoint, partial(load, backbone=backbone), key).run(address, port, max_megabytes * 2**20)


def _deliveries(folder: Path) -> "Deliveries":
    from flows.runs.promotion import Deliveries

    deliveries = Deliveries(folder)
    deliveries.named(None)
    return deliveries


@app.command()
def promote(
    folder: Folder,
    delivery: Annotated[str | None, typer.Argument(help="Its folder or experiment; the newest if not given.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it is worse, or cannot be compared.")] = False,
) -> None:
    """Make a delivery live, if it is no worse than the live one."""
    deliveries = _deliveries(folder)
    with deliveries.lock:
        deliveries.catch_up()
        chosen = deliveries.named(delivery)
        if chosen != deliveries.live:
            if force:
                deliveries.force(chosen)
            elif not (verdict := deliveries.consider(chosen)).passes:
                raise DpdtError(f"{chosen.name} is held back: {verdict.reason}; --force promotes it even so")
    print(f"{chosen.name} is live")


@app.command()
def rollback(folder: Folder) -> None:
    """Make the delivery before the live one live again."""
    deliveries = _deliveries(folder)
    with deliveries.lock:
        print(f"{deliveries.roll_back().name} is live")
