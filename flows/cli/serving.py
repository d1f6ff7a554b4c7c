"""Defines the commands that serve a policy and compare two policies."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dpdt.errors import DpdtError
from flows.cli import data, policy
from flows.cli.policy import ENV_HELP, Backbone, EnvArgs, Plugins, Prompt, Seed, Shared

if TYPE_CHECKING:
    from dpdt.config.schema import ReadOptions

app = typer.Typer()


def _names(texts: list[str] | None) -> dict[str, list[str]]:
    names = {}
    for text in texts or ():
        ours, _, theirs = text.partition("=")
        names[ours.strip()] = [name.strip() for name in theirs.split(",")]
        if not ours.strip() or not all(names[ours.strip()]):
            raise DpdtError(f"--key {text!r} must have the form OURS=THEIRS, as in state=joints,gripper")
    return names


@app.command()
def host(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint, or a folder of deliveries.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to serve on; 0 picks a free one.")] = 8000,
    address: Annotated[
        str, typer.Option("--host", help="The address to serve on. Beyond loopback, it needs a key in DPDT_HOST_KEY.")
    ] = "127.0.0.1",
    prompt: Annotated[str | None, typer.Option(metavar="TASK", help="The prompt of requests that give none.")] = None,
    shared: Shared = False,
    record: Annotated[Path | None, typer.Option(metavar="STORE", help="Keep every episode in this folder.")] = None,
    candidate: Annotated[
        Path | None, typer.Option(metavar="CHECKPOINT", help="With --record, try this one beside a checkpoint.")
    ] = None,
    share: Annotated[float, typer.Option(min=0.01, max=0.5, help="The candidate's share of episodes.")] = 0.3,
    keys: Annotated[
        list[str] | None, typer.Option("--key", metavar="OURS=THEIRS", help="A client's name, or several to join.")
    ] = None,
    turned: Annotated[bool, typer.Option("--turned", help="The clients turn each image by 180 degrees.")] = False,
    rows: Annotated[int, typer.Option(min=1, max=1000, help="Actions in a reply.")] = 1,
    played: Annotated[
        int | None, typer.Option(min=1, help="How many of a reply's actions a client plays; all if not given.")
    ] = None,
    max_megabytes: Annotated[int, typer.Option(min=1, help="The size limit of a request.")] = 16,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    backbone: Backbone = None,
    plugins: Plugins = None,
) -> None:
    """Serve a policy to openpi's clients, and take up a new one between episodes."""
    from functools import partial

    # One step is too small to share among threads, and their pool would not survive a fork.
    os.environ["OMP_NUM_THREADS"] = "1"
    from dpdt.api.agent import load
    from dpdt.deploy.policy_version import LoadedVersion
    from dpdt.deploy.requests import Dialect
    from dpdt.deploy.server import KEY_VARIABLE, Flywheel, Host, check_address
    from flows.runs.promotion import settle_trial

    check_address(address, key := os.environ.get(KEY_VARIABLE))
    for is_wrong, cause in (
        (prompt and shared, "give only one of --prompt and --shared-prompt"),
        (candidate and not record, "--candidate needs --record, where the outcomes are kept"),
        ((played or rows) > rows, "--played cannot be more than --rows"),
        (record and rows > 1, "--record needs every state, so it goes with one row a reply"),
    ):
        if is_wrong:
            raise DpdtError(cause)
    policy.load_own_plugins(plugins)
    dialect = Dialect(_names(keys), rows, played or rows, turned)
    opened = partial(load, backbone=backbone, device=device)
    loaded = partial(LoadedVersion, load=opened, prompt=prompt, shared=shared, played=dialect.played)
    flywheel = Flywheel(record, share, candidate, partial(settle_trial, checkpoint, backbone)) if record else None
    Host(checkpoint, loaded, key, dialect, flywheel).run(address, port, max_megabytes * 2**20)


@app.command()
@data.reads_files
def compare(
    options: "ReadOptions",
    first: policy.Checkpoint,
    second: policy.Checkpoint,
    env: Annotated[str | None, typer.Option(help=ENV_HELP)] = None,
    env_args: EnvArgs = None,
    episodes: Annotated[int, typer.Option(min=2, help="How many episodes each plays in --env.")] = 100,
    source: Annotated[Path | None, typer.Option("--data", help="One task's episodes, for action error.")] = None,
    recording: Annotated[
        Path | None, typer.Option(metavar="STORE", help="Episodes of a host that tried the second beside the first.")
    ] = None,
    prompt: Prompt = None,
    seed: Seed = 0,
    backbone: Backbone = None,
    plugins: Plugins = None,
) -> None:
    """Say which of two checkpoints is the better: in an environment, on episodes, or by a robot's outcomes."""
    if sum(each is not None for each in (env, source, recording)) != 1:
        raise DpdtError("give one of --env, --data and --recording")
    from data_prep.convert import only_task
    from dpdt.api import comparison, single_task
    from dpdt.api.validation import contract_of
    from dpdt.deploy.policy_version import Version
    from dpdt.deploy.trial import Trial

    versions = [Version.at(path) for path in (first, second)]
    if recording:
        found = Trial(recording, versions[0].digest, versions[1].digest).standing()
        if all(each.success is None for each in found.outcomes):
            raise DpdtError(f"{recording} has no outcome of the second on trial; host the first with it as --candidate")
        print(f"Of the second: {found}\nVerdict: the second is {found.verdict or 'not yet shown better or worse'}")
        return
    agents = [policy.open_agent(version.checkpoint, backbone, plugins) for version in versions]
    if difference := contract_of(agents[0].policy).difference(contract_of(agents[1].policy)):
        raise DpdtError(f"{second} is for another robot than {first}: {difference}")
    agents = [agent.for_task(prompt) if prompt else agent for agent in agents]
    if env is not None:
        policies = [policy.for_task(agent, env).policy for agent in agents]
        with single_task.open_env(policies[0], env, policy.assignments(env_args)) as simulator:
            print(*comparison.compare_in(policies, simulator, episodes, seed), sep="\n")
    with policy.recordings(options, source, agents[0], sys.stderr) as store:
        if source and store:
            policies = [policy.for_task(agent, store.tasks[0]).policy for agent in agents]
            print(*comparison.compare_on(policies, only_task(source, store)), sep="\n")
