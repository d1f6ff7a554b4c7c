"""Steps DVC through a copy's stages, in DVC's order, and has it push experiments."""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from dpdt.errors import DpdtError
from dpdt.stages.layout import CODE_ROOT
from flows.runs.copies import Copy
from flows.runs.dvc_internals import MARK
from flows.runs.snapshot import project_lock

Log = Callable[[str], None]
# Takes a stage's name, and a function that reproduces the stage and returns whether it had to run.
Watcher = Callable[[str, Callable[[Log], bool]], object]
# Makes a context around all the stages. It takes a function with which another thread can kill them.
Supervisor = Callable[[Callable[[], None]], AbstractContextManager]


def environment() -> dict[str, str]:
    """Returns environment variables that make a stage's `python` this one, even with no activated environment."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return {**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1", "DVC_NO_ANALYTICS": "1", "DO_NOT_TRACK": "1"}


def push_experiment(root: Path, git_remote: str, experiment: str) -> None:
    command = [sys.executable, "-m", "dvc", "exp", "push", "--", git_remote, experiment]
    done = subprocess.run(
        command, cwd=root, env=environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise DpdtError(f"dvc exp push failed: {done.stderr.strip()}")


def in_terminal(stage: str, reproduce: Callable[[Log], bool]) -> None:
    reproduce(partial(print, flush=True))


class _Dvc:
    def __init__(self, copy: Copy) -> None:
        # This installation drives DVC even where the copy holds a `flows` of its own.
        start = f"import sys; sys.path[0] = {str(CODE_ROOT)!r}; from flows.runs.dvc_internals import main; main()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", start],
            cwd=copy.folder,
            env=environment() | {"DVC_ROOT": str(copy.root)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )

    def send(self, order: Any) -> None:
        print(json.dumps(order), file=self.process.stdin, flush=True)

    def receive(self, what: str, log: Log = lambda line: None) -> dict[str, Any]:
        """Returns the child's next message, after logging all that is printed before it."""
        assert self.process.stdout
        tail: deque[str] = deque(maxlen=5)
        message = {"error": "DVC was stopped"}
        for line in self.process.stdout:
            text, marked, rest = line.rstrip().partition(MARK)
            if text:
                log(text)
                tail.append(text)
            if marked:
                message = json.loads(rest)
                break
        if "error" in message:
            explained = [line.removeprefix("error: ") for line in tail if line.startswith("error: ")]
            cause = explained[-1] if explained else "\n".join([message["error"], *tail])
            raise DpdtError(f"{what} failed: {cause}")
        return message

    def reproduce(self, stage: str, lock: AbstractContextManager, log: Log) -> bool:
        ran = False

        def watch(line: str) -> None:
            nonlocal ran
            ran = ran or line == f"Running stage '{stage}':"
            log(line)

        # Another run that needs the same work waits here, and then finds it in the run cache.
        with lock:
            self.send("go")
            self.receive(f"stage {stage}", watch)
        return ran

    def kill(self) -> None:
        """Kills DVC and its stage. This is safe: stages tolerate SIGKILL, and DVC's locks are in the throwaway copy."""
        # macOS refuses to signal a group whose processes have all exited.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)


def run_stages(
    copy: Copy,
    watcher: Watcher,
    target: str = "dvc.yaml",
    *,
    after: str | None = None,
    shares: bool = False,
    lock: Callable[[str], AbstractContextManager] | None = None,
    supervisor: Supervisor = nullcontext,
) -> None:
    """Runs the stages up to `target`. With `shares`, their outputs are pushed to the DVC remote.

    The stages up to `after` are not run, but pulled from the remote.
    """
    lock = lock or partial(project_lock, copy.root)
    dvc = _Dvc(copy)
    try:
        dvc.send({"config": copy.dvc_config, "target": target, "after": after, "shares": shares})
        with supervisor(dvc.kill):
            while "stage" in (message := dvc.receive("DVC")):
                watcher(message["stage"], partial(dvc.reproduce, message["stage"], lock(message["key"])))
    finally:
        dvc.kill()
        dvc.process.communicate()
