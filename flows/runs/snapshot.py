"""Captures the project's files at one moment as a git tree, and saves the experiments that come from them.

Git's plumbing is used with an index of its own, so the user's index, branches and files are never touched.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from dpdt.config.yaml_file import read_yaml
from dpdt.errors import DpdtError
from dpdt.files import json_digest
from dpdt.stages.layout import PACKAGES, PARAMS, WATCHED
from flows.runs.git import git, git_bytes, identity
from flows.runs.overrides import named_paths
from flows.runs.template import with_defaults

# Ignored by git, and safe to delete while nothing runs.
STATE = Path(".dpdt")


def project_root() -> Path:
    root = Path.cwd()
    if missing := [name for name in ("dvc.yaml", str(PARAMS), ".dvc", ".git") if not (root / name).exists()]:
        raise DpdtError(f"{root} has no {missing[0]}; run this in a project's top folder, or make one with `dpdt init`")
    return root


def project_lock(root: Path, subject: Any) -> FileLock:
    return FileLock(root / STATE / "locks" / json_digest(subject))


@contextmanager
def _own_index(root: Path, tree: str, files: Path) -> Iterator[dict[str, str]]:
    """Yields the environment variables with which git, run in `files`, compares them with `tree`."""
    with tempfile.TemporaryDirectory() as scratch:
        env = {"GIT_DIR": str(root / ".git"), "GIT_WORK_TREE": str(files), "GIT_INDEX_FILE": f"{scratch}/index"}
        git(files, "read-tree", tree, env=env)
        yield env


def write_files(root: Path, tree: str, folder: Path) -> None:
    with _own_index(root, tree, folder) as env:
        git(folder, "checkout-index", "--all", env=env)


def updated_tree(root: Path, tree: str, folder: Path, names: Iterable[str]) -> str:
    """Returns a git tree that is `tree` with the named files as they are in `folder`."""
    with _own_index(root, tree, folder) as env:
        listing = b"".join(os.fsencode(name) + b"\0" for name in names)
        git(folder, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=listing, env=env)
        return git(folder, "write-tree", env=env)


def _listed(root: Path, *arguments: str) -> list[str]:
    return list(map(os.fsdecode, git_bytes(root, *arguments).split(b"\0")[:-1]))


def _new_files(root: Path, *paths: str) -> list[str]:
    return _listed(root, "ls-files", "-z", "--others", "--exclude-standard", "--", *paths)


def _own_plugins(root: Path, params: dict[str, Any]) -> list[str]:
    """Lists the folder of plugins, if it is inside the project."""
    plugins = (root / named_paths(params)["plugins"]).resolve()
    return [str(plugins)] if root in plugins.parents else []


@dataclass(frozen=True)
class Snapshot:
    root: Path
    head: str
    tree: str
    params: dict[str, Any]
    # The short name of `head`, with -dirty where the code or the pipeline differs from it.
    commit: str

    @classmethod
    def take(cls) -> "Snapshot":
        """Captures the tracked files as they are now, and new code. Data is linked later, and never enters git."""
        root = project_root()
        params = with_defaults(read_yaml(PARAMS))
        code = ["dvc.yaml", str(WATCHED), *PACKAGES, *_own_plugins(root, params)]
        head = git(root, "rev-parse", "HEAD")
        edited = _listed(root, "diff-index", "-z", "--name-only", head)
        tree = updated_tree(root, head, root, [*edited, *_new_files(root, *code), str(PARAMS)])
        dirty = git(root, "diff-tree", "-r", head, tree, "--", *code)
        return cls(root, head, tree, params, head[:12] + ("-dirty" if dirty else ""))

    def tree_for(self, params: dict[str, Any]) -> str:
        """Returns the tree, with the new files of a folder of plugins that only an override names."""
        other = set(_own_plugins(self.root, params)) - set(_own_plugins(self.root, self.params))
        return updated_tree(self.root, self.tree, self.root, _new_files(self.root, *other)) if other else self.tree

    @property
    def pipeline(self) -> str:
        """Returns the git hashes of dvc.yaml and of a checkout's own code, which need not be this process's code."""
        return git(self.root, "ls-tree", self.tree, "--", "dvc.yaml", *PACKAGES)

    def save_experiment(self, label: str, tree: str) -> str:
        """Saves a tree as a DVC experiment, named by its content, so a run that changes nothing adds none."""
        word = re.sub(r"[^a-z0-9_]+", "-", label.lower()).strip("-")[:40] or "sweep"
        name = f"{word}-{json_digest([self.head, tree])[:8]}"
        # `dvc exp save` would record stages that never ran as up to date, so its ref is written here.
        ref = f"refs/exps/{self.head[:2]}/{self.head[2:]}/{name}"
        with project_lock(self.root, ref):
            if not git(self.root, "for-each-ref", ref):
                commit = git(self.root, "commit-tree", tree, "-p", self.head, "-m", name, env=identity(self.root))
                git(self.root, "update-ref", ref, commit)
        return name
