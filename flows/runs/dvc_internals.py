"""Holds all use of DVC's Python internals: its config, and the child process in which it reproduces a copy.

The child pauses before each stage until its parent says to go on. One process serves all stages, since starting DVC
costs more than skipping a stage does.
"""

from __future__ import annotations

import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dvc.config import Config
from dvc.exceptions import DvcException

from dpdt.files import json_digest
from dpdt.stages.layout import ASKED_DEVICE, PLANNED_HERE

# Most of DVC is imported late, since only the child needs it.
if TYPE_CHECKING:
    from dvc.repo import Repo
    from dvc.stage import Stage

# Sets the child's messages apart from what stages print.
MARK = "\0dpdt "
REPLAN = "python -m dpdt.stages.replan"


def project_dvc_config(root: Path) -> dict[str, Any]:
    """Returns the project's DVC config with absolute paths, since relative ones would be wrong in a copy."""
    config = Config(str(root / ".dvc"), validate=False)
    cache = config.get("cache", {})
    return {
        "core": dict(config.get("core", {})),
        "cache": {**cache, "dir": cache.get("dir", str(root / ".dvc/cache"))},
        "remote": dict(config.get("remote", {})),
    }


def set_local_remote(root: Path, name: str, url: str) -> None:
    with Config(str(root / ".dvc")).edit("local") as config:
        config["remote"][name] = {"url": url}


def tell(**message: Any) -> None:
    sys.stderr.flush()
    print(MARK + json.dumps(message), flush=True)


def follow_parent(orders: "queue.SimpleQueue[str]") -> None:
    """Queues the parent's orders, and kills all stages when the pipe closes, as it does even after SIGKILL."""
    for line in sys.stdin:
        orders.put(line)
    os.killpg(0, signal.SIGKILL)


def work_key(stage: Stage) -> str:
    """Returns a digest that is equal in all copies where DVC's run cache would treat the stage as the same."""
    return json_digest([stage.cmd, [(dep.def_path, dep.exists and dep.get_hash().value) for dep in stage.deps]])


def plan_for_this_machine(repo: Repo, *, shares: bool) -> None:
    """Updates the plans for this machine, since cached plans may be from a host with another GPU or libraries."""
    from dvc.stage.run import _make_cmd, get_executable

    if ASKED_DEVICE.exists():
        # Through the shell that DVC runs stages in, so that it sees the Python and the GPUs that they will see.
        if subprocess.run(_make_cmd(get_executable(), REPLAN), stdin=subprocess.DEVNULL).returncode:
            raise DvcException("the plan does not fit this machine")
        repo.commit("plan", force=True)
        if shares:
            repo.push(["plan"])


def reproduce_stage(repo: Repo, stage: Stage, *, pulls: bool) -> None:
    """Does what `repo.reproduce` does for one stage, without parsing dvc.yaml, dvc.lock and params.yaml again."""
    from dvc.repo import lock_repo
    from dvc.repo.reproduce import _reproduce
    from dvc.stage.cache import RunCacheNotSupported

    with lock_repo(repo):
        if pulls:
            with suppress(RunCacheNotSupported):
                repo.stage_cache.pull(None)
        _reproduce([stage], pull=pulls)


def reproduce(repo: Repo, order: dict[str, Any], orders: "queue.SimpleQueue[str]") -> None:
    from dvc.repo.reproduce import plan_repro
    from dvc.stage import PipelineStage

    graph, shares = repo.index.graph, order["shares"]
    given = plan_repro(graph, repo.stage.collect(order["after"])) if order["after"] else []
    if given:
        repo.pull([stage.addressing for stage in given if isinstance(stage, PipelineStage)])
        if shares:
            plan_for_this_machine(repo, shares=True)
    for stage in plan_repro(graph, repo.stage.collect(order["target"])):
        if stage in given:
            continue
        if not isinstance(stage, PipelineStage):
            # A source under `dvc add`: record it as it is now, and leave the user's files unlinked.
            if all(Path(out.fs_path).is_symlink() for out in stage.outs):
                repo.commit(stage.addressing, force=True, relink=False)
            continue
        tell(stage=stage.addressing, key=work_key(stage))
        orders.get()
        reproduce_stage(repo, stage, pulls=shares and bool(given))
        if stage.addressing == "plan" and not PLANNED_HERE.exists():
            plan_for_this_machine(repo, shares=False)
        if shares:
            repo.push([stage.addressing], run_cache=bool(given))
        tell(done=True)


def main() -> None:
    from dvc.repo import Repo

    logging.getLogger("dvc.dvcfile").setLevel(logging.WARNING)
    orders: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=follow_parent, args=(orders,), daemon=True).start()
    order = json.loads(orders.get())
    try:
        with Repo(config=order["config"]) as repo:
            reproduce(repo, order, orders)
    except (DvcException, OSError) as error:
        tell(error=": ".join(str(cause) for cause in (error, error.__cause__) if cause))
    else:
        tell(done=True)


if __name__ == "__main__":
    main()
