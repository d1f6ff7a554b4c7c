"""The child process in which DVC reproduces a copy, pausing before each stage until its parent says to go on.

One process serves all stages, since starting DVC costs more than skipping a stage does.
"""

import json
import logging
import os
import queue
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.repo.reproduce import plan_repro
from dvc.stage import PipelineStage, Stage

from dpdt.files import json_digest
from flows.runs.stages import MARK


def tell(**message: Any) -> None:
    sys.stderr.flush()
    print(MARK + json.dumps(message), flush=True)


def follow_parent(orders: "queue.SimpleQueue[str]") -> None:
    """The pipe closes however the parent ends, by SIGKILL too, and no stage may outlive it."""
    for line in sys.stdin:
        orders.put(line)
    os.killpg(0, signal.SIGKILL)


def work_key(stage: Stage) -> str:
    """The same in any copy where DVC's run cache would treat the stage as the same."""
    return json_digest([stage.cmd, [(dep.def_path, dep.exists and dep.get_hash().value) for dep in stage.deps]])


def reproduce(repo: Repo, order: dict[str, Any], orders: "queue.SimpleQueue[str]") -> None:
    graph, shares = repo.index.graph, order["shares"]
    given = plan_repro(graph, repo.stage.collect(order["after"])) if order["after"] else []
    if given:
        repo.pull([stage.addressing for stage in given if isinstance(stage, PipelineStage)])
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
        repo.reproduce(stage.addressing, single_item=True, pull=shares and bool(given))
        if shares:
            repo.push([stage.addressing], run_cache=bool(given))
        tell(done=True)


def main() -> None:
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
