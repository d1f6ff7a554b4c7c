"""Gives a run its own copy of the project, which shares the project's DVC cache."""

import os
import shutil
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dpdt.errors import DpdtError
from dpdt.stages.gitignore import GITIGNORE, ignore_source
from dpdt.stages.layout import CODE_ROOT, PARAMS
from flows.runs.dvc_internals import project_dvc_config
from flows.runs.git import git
from flows.runs.overrides import Overrides, named_paths, overridden, source_paths
from flows.runs.snapshot import STATE, Snapshot, updated_tree, write_files
from flows.runs.template import INSTALLED, edit_params


@dataclass(frozen=True)
class Copy:
    # The git repository that holds `tree`. Stages resume from there too.
    root: Path
    tree: str
    folder: Path
    dvc_config: dict[str, Any]

    def result_tree(self) -> str:
        tracked = git(self.root, "ls-tree", "-r", "-z", "--name-only", self.tree).split("\0")
        pointers = [self.folder / name for name in tracked if name.endswith(".dvc")]
        # A .dvc file behind a symbolic link is the user's file, not the copy's.
        own = [str(path.relative_to(self.folder)) for path in pointers if path.resolve() == path]
        return updated_tree(self.root, self.tree, self.folder, [str(PARAMS), str(GITIGNORE), "dvc.lock", *own])


def _remove(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    lock.unlink(missing_ok=True)


@contextmanager
def _scratch(root: Path) -> Iterator[Path]:
    """Yields a scratch folder, after clearing those that this host's killed runs left.

    Other hosts' folders are left alone, since some cluster file systems keep locks per host.
    """
    copies, host = root / STATE / "copies", socket.gethostname()
    lock = copies / f"{host}-{uuid.uuid4().hex}.lock"
    for left in copies.glob(f"{host}-{'?' * 32}/"):
        with suppress(Timeout), FileLock(f"{left}.lock", timeout=0):
            _remove(Path(f"{left}.lock"))
    with FileLock(lock):
        try:
            yield lock.with_suffix("").resolve()
        finally:
            _remove(lock)


@contextmanager
def copy_of_tree(root: Path, tree: str, dvc_config: dict[str, Any], depth: int = 0) -> Iterator[Copy]:
    """Yields a copy of a git tree, `depth` spare folders deep, so that paths with `..` have somewhere to point."""
    with _scratch(root) as scratch:
        folder = scratch.joinpath(*["_"] * depth, "project")
        folder.mkdir(parents=True)
        write_files(root, tree, folder)
        config = dvc_config | {
            "core": dvc_config.get("core", {}) | {"no_scm": True, "site_cache_dir": str(scratch / "dvc-site")},
            "remote": dvc_config.get("remote", {}) | {INSTALLED: {"url": str(CODE_ROOT)}},
        }
        yield Copy(root, tree, folder, config)


def _link(copy: Copy, path: Path) -> None:
    """Adds a link, so that a relative path names the same files in the copy as in the project."""
    link, target = copy.folder, copy.root
    for part in path.parts:
        link, target = Path(os.path.normpath(link / part)), target / part
        # Whatever lies behind a link is the user's own, and must not be removed.
        if link.is_symlink():
            break
    if copy.folder.is_relative_to(link):
        raise DpdtError(f"{path} holds the project itself; name the folder of the files")
    if link.is_dir() and not link.is_symlink():
        shutil.rmtree(link)
    link.unlink(missing_ok=True)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target.resolve())


@contextmanager
def copy_of_project(snapshot: Snapshot, overrides: Overrides) -> Iterator[Copy]:
    """Yields a copy of the project. Params keep their paths as written, so it shares the workspace's cached stages."""
    root, params = snapshot.root, overridden(snapshot.params, overrides)
    paths = {key: Path(os.path.normpath(p)) for key, p in named_paths(params).items()}
    relative = {key: path for key, path in paths.items() if not path.is_absolute() and (root / path).exists()}
    depth = max((path.parts.count("..") for path in relative.values()), default=0)
    with copy_of_tree(root, snapshot.tree_for(params), project_dvc_config(root), depth) as copy:
        if overrides:
            edit_params(copy.folder / PARAMS, overrides)
        for key, path in relative.items():
            # Plugins and the review file are part of the snapshot, like any code, if git can see them.
            if key not in ("plugins", "data.review") or not (copy.folder / path).exists():
                _link(copy, path)
        # Leave .gitignore as `plan` would, or that stage would never be found in the cache.
        for source in (*source_paths(params), str(paths["data.rollouts"])):
            ignore_source(copy.folder, root, Path(source))
        yield copy
