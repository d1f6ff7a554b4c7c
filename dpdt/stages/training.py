"""Does the work of the training stages: writes their files, and logs losses to DVCLive, TensorBoard and MLflow."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from dpdt.experiment.plans import SNAPSHOTS, TrainingPlan, TrainingRecord
from dpdt.experiment.training import Draw, Trained, train_recipe
from dpdt.files import read_json
from dpdt.progress import say
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import ASKED_CURVES, CHECKPOINT, CURVES, FEATURES, RECORD
from dpdt.stages.runtime import Stage, real_project
from dpdt.training import processes
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint


@contextmanager
def _dvclive(name: str) -> Iterator[Draw]:
    from dvclive import Live

    # Each stage has its own summary. DVCLive would also fail on one that a kill had cut short.
    (CURVES / "metrics.json").unlink(missing_ok=True)
    live = Live(CURVES.as_posix(), save_dvc_exp=False, dvcyaml=None, resume=True)
    begun = set[str]()

    def draw(step: int, values: Mapping[str, float]) -> None:
        live.step = step
        for key, value in values.items():
            if key not in begun:
                begun.add(key)
                (Path(live.plots_dir) / "metrics" / name / f"{key}.tsv").unlink(missing_ok=True)
            live.log_metric(f"{name}/{key}", value)
        live.sync()

    with live:
        yield draw


def _home(name: str) -> Path:
    return real_project().resolve() / ".dpdt" / name


@contextmanager
def _tensorboard(name: str) -> Iterator[Draw]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(_home("tensorboard") / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{name}") as writer:

        def draw(step: int, values: Mapping[str, float]) -> None:
            for key, value in values.items():
                writer.add_scalar(key, value, step)
            writer.flush()

        yield draw


@contextmanager
def _mlflow(name: str) -> Iterator[Draw]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_TRACKING_URI", f"sqlite:///{_home('mlflow.db')}")
    import mlflow

    with mlflow.start_run(run_name=name):

        def draw(step: int, values: Mapping[str, float]) -> None:
            mlflow.log_metrics(dict(values), step)

        yield draw


WRITERS: dict[str, Callable[[str], AbstractContextManager[Draw]]] = {
    "dvclive": _dvclive,
    "tensorboard": _tensorboard,
    "mlflow": _mlflow,
}


@contextmanager
def curves(name: str) -> Iterator[Draw]:
    with ExitStack() as stack:
        writers = [stack.enter_context(WRITERS[each](name)) for each in ASKED_CURVES.read_text().split()]

        def draw(step: int, values: Mapping[str, float]) -> None:
            for writer in writers:
                writer(step, values)

        yield draw


def train_into(output: Path, run: Stage[TrainingPlan], name: str, seed: int, taught: Path | None) -> TrainingRecord:
    """Trains a policy into `output`. `taught` is the output of the teachers' stage, or None in that stage itself."""
    teachers = None
    if taught:
        record = TrainingRecord(**read_json(taught / RECORD))
        teachers = Trained(load_checkpoint(taught / CHECKPOINT) if record.steps else None, record)
    if processes.rank():
        with processes.joined():
            train_recipe(run.plan, name, seed, open_split(run.plan), FEATURES, run, teachers=teachers)
        # Only the first process writes the stage's output.
        sys.exit(0)
    with processes.launched(run.plan.processes), processes.joined(), curves(f"{name}-{seed}") as draw:
        trained = train_recipe(run.plan, name, seed, open_split(run.plan), FEATURES, run, teachers=teachers, draw=draw)
    if trained.policy:
        save_checkpoint(trained.policy, output / CHECKPOINT)
    for folder in filter(None, (taught, run.resume)):
        for snapshot in (folder / SNAPSHOTS).glob("[0-9]*"):
            shutil.copytree(snapshot, output / SNAPSHOTS / snapshot.name)
    for notice in trained.record.notices:
        say(notice)
    return trained.record
