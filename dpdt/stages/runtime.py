"""Gives every stage its plan, a folder to resume from, and a check that its inputs did not change as it ran."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel

from dpdt.errors import DpdtError, exit_on_error
from dpdt.experiment.plans import Device
from dpdt.experiment.workers import Job
from dpdt.files import file_digest, json_digest, read_json
from dpdt.plugins import load_plugins
from dpdt.progress import say
from dpdt.stages.key import Key
from dpdt.stages.layout import ASKED_DEVICE, CODE_ROOT, PLANS, RESUME

P = TypeVar("P", bound=BaseModel)
PLAN_AGAIN = "run `dvc repro --force --single-item plan`, and then `dvc repro` again"


@dataclass(frozen=True)
class Stage(Job, Generic[P]):
    # None where the stage has nothing to do.
    work: P | None

    @property
    def plan(self) -> P:
        assert self.work is not None
        return self.work


def _fingerprint(path: Path) -> Any:
    if path.is_file():
        return file_digest(path)
    # A store's manifest holds the digests of its arrays.
    if (path / "zarr.json").is_file():
        return file_digest(path / "zarr.json")
    return {child.name: _fingerprint(child) for child in path.iterdir()}


def _check_code(key: Key) -> None:
    files = {CODE_ROOT / name: digest for name, digest in key.code.items()}
    files |= {Path(name): digest for name, digest in key.user_code.items()}
    for file, digest in files.items():
        if not file.is_file() or file_digest(file) != digest:
            raise DpdtError(f"{file} changed after the run was planned; {PLAN_AGAIN}")


def _check_machine(key: Key) -> None:
    """Refuses a plan for other hardware or libraries. DVC reruns `plan` if a file changes, but cannot see these."""
    here = key.on_this_machine(Device(**read_json(ASKED_DEVICE)))
    planned, found = (each.versions | dict(each.hardware or {}) for each in (key, here))
    for name in planned:
        if planned[name] != found[name]:
            raise DpdtError(f"the run was planned for {name} {planned[name]}, but this is {found[name]}; {PLAN_AGAIN}")


def real_project() -> Path:
    """Returns the project's root, even from an experiment's temporary copy."""
    return Path(os.environ.get("DVC_ROOT", "."))


@contextmanager
def _resume_folder(key: str) -> Iterator[Path]:
    folder = real_project() / RESUME / key
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout:  # another experiment is doing the same work
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if any(path.name != "lock" for path in folder.iterdir()):
            say("Resuming from where an interrupted run stopped")
        yield folder
        shutil.rmtree(folder)


@contextmanager
def stage(name: str, schema: type[P], inputs: Sequence[Path] = (), variant: Any = None) -> Iterator[Stage[P]]:
    """Yields a stage's plan and resume folder. `variant` is whatever else the result depends on, such as the seed."""
    with exit_on_error():
        watched = [PLANS / f"{name}.json", *inputs]
        before = [_fingerprint(path) for path in watched]
        key = Key(**read_json(watched[0]))
        _check_code(key)
        _check_machine(key)
        load_plugins(map(Path, key.plugins))
        work = None if key.settings is None else schema(**key.settings)
        with _resume_folder(f"{name}-{json_digest([before, variant])[:24]}") as resume:
            try:
                yield Stage(key.hardware or Device(device="cpu", precision="fp32"), resume, may_fork=True, work=work)
            except (MemoryError, RuntimeError) as error:
                if not isinstance(error, MemoryError) and not any(
                    sign in str(error) for sign in ("out of memory", "can't allocate memory")
                ):
                    raise
                raise DpdtError(
                    "out of memory; in training raise batch.accumulation or lower batch.windows, "
                    "in adaptation lower adapt.finetune.windows, and in evaluation lower evaluate.episodes"
                ) from error
        _check_code(key)
        for path, fingerprint in zip(watched, before, strict=True):
            if _fingerprint(path) != fingerprint:
                raise DpdtError(f"{path} changed while the stage ran; run `dvc repro` again")


def cell_arguments() -> tuple[str, int]:
    """Returns the method and the seed, which are the last two arguments of the command line."""
    return sys.argv[-2], int(sys.argv[-1])
