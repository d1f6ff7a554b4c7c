"""Defines the commands that work on a checkpoint."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpdt.errors import DpdtError
from flows.cli import data

if TYPE_CHECKING:
    from dpdt.api.agent import Agent
    from dpdt.config.schema import ReadOptions
    from dpdt.data.reading import Store

app = typer.Typer()

Checkpoint = Annotated[Path, typer.Argument(help="A checkpoint, such as artifacts/train/dpdt-0/checkpoint.")]
Backbone = Annotated[str | None, typer.Option(metavar="FOLDER", help="Where GPT-2 is, if it has moved.")]
Plugins = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Load the plugins in this folder; in a project, its own.")
]
Prompt = Annotated[str | None, typer.Option(metavar="TASK", help="Use this training task's own prompt.")]
Instruction = Annotated[str | None, typer.Option(metavar="SENTENCE", help="Take the prompt from these words.")]
Shared = Annotated[bool, typer.Option("--shared-prompt", help="Use the prompt for tasks that it never saw.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing file.")]
Seed = Annotated[int, typer.Option(help="The seed of every random choice.")]
EnvArgs = Annotated[
    list[str] | None, typer.Option("--env-arg", metavar="KEY=VALUE", help="An argument of gymnasium.make.")
]
ENV_HELP = "A task of the checkpoint's suite, or a Gymnasium id."


def assignments(texts: list[str] | None) -> dict[str, Any]:
    from dpdt.config.yaml_file import assignment

    return dict(map(assignment, texts or ()))


def load_own_plugins(folder: Path | None) -> None:
    """Loads the plugins in `folder`. Inside a project, the default is the project's own plugins."""
    from dpdt.config.yaml_file import read_yaml

    if folder is None and Path("dvc.yaml").is_file() and Path("params.yaml").is_file():
        own = Path(str(read_yaml(Path("params.yaml")).get("plugins", "plugins")))
        folder = own if own.is_dir() else None
    data.load_plugin_folder(folder)


def open_agent(checkpoint: Path, backbone: str | None, plugins: Path | None) -> "Agent":
    from dpdt.api.agent import load

    load_own_plugins(plugins)
    return load(checkpoint, backbone=backbone)


def _chosen(agent: "Agent", prompt: str | None, instruction: str | None, *, shared: bool) -> "Agent | None":
    """Returns the agent with the prompt that the flags choose, or None if no flag chooses one."""
    if bool(prompt) + (instruction is not None) + shared > 1:
        raise DpdtError("give only one of --prompt, --instruction and --shared-prompt")
    if instruction is not None:
        return agent.for_instruction(instruction)
    return agent.for_task(prompt) if prompt else agent if shared else None


def for_task(agent: "Agent", task: str) -> "Agent":
    from data_prep.text import one_line
    from dpdt.api.single_task import as_shipped_for

    agent, notice = as_shipped_for(agent, task)
    if notice:
        print(one_line(notice), file=sys.stderr)
    return agent


@contextmanager
def recordings(
    options: "ReadOptions", source: Path | None, agent: "Agent", log: Any = None
) -> Iterator["Store | None"]:
    from data_prep.convert import converted
    from dpdt.sensors import cameras_of

    if source is None:
        yield None
        return
    origin = agent.policy.origin
    with converted(source, options, origin.observation_names, origin.action_names, cameras_of(agent.policy)) as made:
        print(*made[1], sep="\n", file=log)
        yield made[0]


def _refuse_existing(destination: Path, *, overwrite: bool) -> None:
    """Refuses an existing destination before the work begins, and not only when the result is written."""
    if destination.is_dir() or (destination.exists() and not overwrite):
        raise DpdtError(f"{destination} already exists; choose another path")


@app.command()
@data.reads_files
def adapt(
    options: "ReadOptions",
    checkpoint: Checkpoint,
    destination: Annotated[Path, typer.Argument(help="The new checkpoint.")],
    source: Annotated[Path | None, typer.Option("--data", help="One task's episodes, in any format.")] = None,
    env: Annotated[str | None, typer.Option(help=ENV_HELP)] = None,
    env_args: EnvArgs = None,
    how: Annotated[str | None, typer.Option(help="By default follow with --data, and else explore.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", "-S", metavar="KEY=VALUE", help="A key of adapt.<how>.")
    ] = None,
    seed: Seed = 0,
    backbone: Backbone = None,
    plugins: Plugins = None,
) -> None:
    """Fit a checkpoint to a new task, and print how it does before and after. A worse one is not written."""
    from data_prep.convert import only_task
    from dpdt.api import comparison, single_task

    if source is None and env is None and how is None:
        raise DpdtError("give --data, --env or both, or else --how online")
    _refuse_existing(destination, overwrite=False)
    before = open_agent(checkpoint, backbone, plugins)
    opened = nullcontext() if env is None else single_task.open_env(before.policy, env, assignments(env_args))
    with opened as simulator, recordings(options, source, before) as store:
        episodes = only_task(source, store) if source and store else []
        after, lines = comparison.adapt_and_compare(before, episodes, simulator, how, seed, assignments(settings))
    after.save(destination)
    print(*lines, f"Wrote {destination}", sep="\n")


@app.command()
@data.reads_files
def evaluate(
    options: "ReadOptions",
    checkpoint: Checkpoint,
    source: Annotated[Path | None, typer.Option("--data", help="Episodes to measure action error on.")] = None,
    env: Annotated[str | None, typer.Option(help=ENV_HELP)] = None,
    env_args: EnvArgs = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many episodes to play in --env.")] = 10,
    prompt: Prompt = None,
    instruction: Instruction = None,
    shared: Shared = False,
    seed: Seed = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    backbone: Backbone = None,
    plugins: Plugins = None,
) -> None:
    """Score a checkpoint, adapted or not, on recorded episodes or in an environment."""
    import json

    from data_prep.text import one_line
    from dpdt.api import single_task

    if (source is None) == (env is None):
        raise DpdtError("give one of --data and --env")
    agent, scores = open_agent(checkpoint, backbone, plugins), {}
    chosen = _chosen(agent, prompt, instruction, shared=shared)
    with recordings(options, source, agent, sys.stderr) as store:
        for name, recorded in ((name, store.load(name)) for name in store.tasks) if store else ():
            scores[name] = single_task.recorded_scores((chosen or for_task(agent, name)).policy, list(recorded))
    if env is not None:
        with single_task.open_env(agent.policy, env, assignments(env_args)) as simulator:
            policy = (chosen or for_task(agent, env)).policy
            scores[env] = single_task.simulated_scores(policy, simulator, episodes, seed)
    lines = (f"{one_line(n)}: " + ", ".join(f"{k} {v:.5g}" for k, v in each.items()) for n, each in scores.items())
    print(json.dumps(scores, indent=1) if as_json else "\n".join(lines))


@app.command()
def export(
    checkpoint: Checkpoint,
    destination: Annotated[Path, typer.Argument(help="The ONNX file.")],
    prompt: Prompt = None,
    instruction: Instruction = None,
    shared: Shared = False,
    overwrite: Overwrite = False,
    backbone: Backbone = None,
    plugins: Plugins = None,
) -> None:
    """Write a policy as ONNX, with its prompt, scaling and guard inside, and a Python controller beside it."""
    import numpy as np

    from dpdt.api.single_task import shipped
    from dpdt.deploy.onnx_export import controller_beside, export_onnx

    _refuse_existing(destination, overwrite=overwrite)
    agent = open_agent(checkpoint, backbone, plugins)
    policy = (_chosen(agent, prompt, instruction, shared=shared) or shipped(agent)).policy
    seconds = export_onnx(policy, destination, overwrite=overwrite)
    median, slowest = 1000 * np.percentile(seconds, [50, 99])
    print(f"Wrote {destination} and {controller_beside(destination)}")
    print(f"One call here: median {median:.2f} ms, 99th percentile {slowest:.2f} ms")


@app.command()
def record(
    checkpoint: Checkpoint,
    destination: Annotated[Path, typer.Argument(help="An .mp4 or .gif file.")],
    env: Annotated[str, typer.Option(help=ENV_HELP)],
    env_args: EnvArgs = None,
    prompt: Prompt = None,
    instruction: Instruction = None,
    shared: Shared = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    backbone: Backbone = None,
    plugins: Plugins = None,
) -> None:
    """Record a video of one episode. It needs no screen."""
    from dpdt.api import single_task
    from dpdt.evaluation.video import write_video

    if destination.suffix.lower() not in (".mp4", ".gif"):
        raise DpdtError(f"{destination} must end in .mp4 or .gif")
    _refuse_existing(destination, overwrite=overwrite)
    agent = open_agent(checkpoint, backbone, plugins)
    agent = _chosen(agent, prompt, instruction, shared=shared) or for_task(agent, env)
    with single_task.open_env(agent.policy, env, assignments(env_args), "rgb_array") as simulator:
        frames, total = single_task.film(agent, simulator, seed)
        write_video(destination, frames, simulator.metadata.get("render_fps", 20), overwrite=overwrite)
    print(f"Wrote {destination}: {len(frames)} steps, return {total:.1f}")
