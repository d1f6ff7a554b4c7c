"""Runs a cell on a host that shares no folder with the project.

Code goes out and the experiment comes back as git packs. Outputs travel through the DVC remote.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dpdt.errors import DpdtError
from flows.runs.copies import copy_of_project, copy_of_tree
from flows.runs.dvc_internals import project_dvc_config
from flows.runs.git import git, git_bytes
from flows.runs.snapshot import project_lock
from flows.runs.stages import Supervisor, Watcher, run_stages
from flows.runs.sweeps.cells import Cell, Sweep

# The last stage that runs on the project's own host, where data.source is.
LAST_AT_HOME = "data"


@dataclass(frozen=True)
class Parcel:
    tree: str
    pack: bytes

    @classmethod
    def of(cls, root: Path, tree: str, known: str | None = None) -> "Parcel":
        """Packs a git tree, leaving out the files of `known`, a tree that the receiver already has."""
        revisions = f"{tree}\n" + (f"^{known}\n" if known else "")
        return cls(tree, git_bytes(root, "pack-objects", "--revs", "--stdout", stdin=revisions.encode()))

    def unpack(self, root: Path) -> None:
        git(root, "unpack-objects", stdin=self.pack)


def shared_remote(root: Path) -> dict[str, Any]:
    """Returns a DVC config that names the default remote. Credentials are not sent; each host has its own."""
    config = project_dvc_config(root)
    name = config["core"].get("remote")
    if name not in config["remote"]:
        raise DpdtError(
            "a scheduler's workers share data through a DVC remote; add one with `dvc remote add --default`"
        )
    return {"core": {"remote": name}, "remote": {name: {"url": config["remote"][name]["url"]}}}


def send(sweep: Sweep, cell: Cell, watcher: Watcher) -> Parcel:
    with copy_of_project(sweep.snapshot, cell.overrides) as copy:
        run_stages(copy, watcher, LAST_AT_HOME, shares=True)
        return Parcel.of(copy.root, copy.result_tree())


def run_away(
    root: Path,
    parcel: Parcel,
    remote: dict[str, Any],
    watcher: Watcher,
    lock: Callable[[str], AbstractContextManager],
    supervisor: Supervisor,
) -> Parcel:
    with project_lock(root, "repository"):
        git(root, "init")
    parcel.unpack(root)
    with copy_of_tree(root, parcel.tree, remote | {"cache": {"dir": str(root / "cache")}}) as copy:
        run_stages(copy, watcher, after=LAST_AT_HOME, shares=True, lock=lock, supervisor=supervisor)
        return Parcel.of(root, copy.result_tree(), known=parcel.tree)


def receive(sweep: Sweep, cell: Cell, parcel: Parcel, watcher: Watcher) -> None:
    """Records a cell that ran on another host, and pulls its outputs so that `dvc exp apply` finds them."""
    root = sweep.snapshot.root
    parcel.unpack(root)
    with copy_of_tree(root, parcel.tree, project_dvc_config(root)) as copy:
        run_stages(copy, watcher, after="dvc.yaml")
        sweep.finish(cell, parcel.tree, copy.folder)
