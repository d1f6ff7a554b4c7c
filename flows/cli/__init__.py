"""Defines the `dpdt` command, which parses, calls and prints. Heavy imports stay in functions, so --help is quick."""

import os
import signal

import typer

from dpdt.errors import exit_on_error
from flows.cli import data, live, operate, policy, project, results, serving, train

app = typer.Typer(
    help="From offline trajectories to policies for unseen tasks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (train, project, operate, data, policy, serving, live, results):
    app.add_typer(group.app)


def main() -> None:
    os.environ["DO_NOT_TRACK"] = "1"
    # These end a command as Ctrl-C does, so that it removes its temporary files and stops its servers.
    endings = [
        each
        for each in signal.Signals
        if each.name in ("SIGTERM", "SIGHUP") and signal.getsignal(each) == signal.SIG_DFL
    ]
    for ending in endings:
        signal.signal(ending, signal.default_int_handler)
    try:
        with exit_on_error():
            app()
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)
