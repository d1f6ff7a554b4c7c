"""Makes a git + DVC project that runs the installed package."""

import compileall
import os
from pathlib import Path

from dpdt.errors import DpdtError
from dpdt.files import write_text
from dpdt.stages.layout import CODE_ROOT, PACKAGES
from flows.runs.dvc_internals import set_local_remote
from flows.runs.git import git, identity
from flows.runs.template import COPIED, INSTALLED, template_text

IGNORED = {
    ".gitignore": ("__pycache__/", "/.venv/", "/.dpdt/", "/artifacts/", "/results/", "/dvc_plots/"),
    ".dvcignore": ("__pycache__", "/.dpdt"),
}


def _is_project(folder: Path) -> bool:
    pipeline = folder / "dvc.yaml"
    return pipeline.is_file() and f"remote://{INSTALLED}/".encode() in pipeline.read_bytes()


def _link_installation(folder: Path) -> None:
    set_local_remote(folder, INSTALLED, str(CODE_ROOT))
    # DVC hashes the bytecode of a folder outside the project, so a first import would look like an upgrade.
    for package in PACKAGES:
        compileall.compile_dir(CODE_ROOT / package, quiet=2)


def init_project(folder: Path) -> bool:
    """Whether the project is new. One that exists, such as a clone, is only linked to this installation."""
    if _is_project(folder):
        _link_installation(folder)
        return False
    if taken := [name for name in (*COPIED, *IGNORED) if os.path.lexists(folder / name)]:
        raise DpdtError(f"{folder} already has {', '.join(taken)}; choose a new folder, or move those away")
    for name in COPIED:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if not (folder / ".git").exists():
        git(folder, "init")
    for name in COPIED:
        write_text(folder / name, template_text(name))
    for name, patterns in IGNORED.items():
        write_text(folder / name, "\n".join(patterns) + "\n")
    _link_installation(folder)
    # Experiments need a commit to start from. The user's own files, staged or not, stay out of it.
    git(folder, "add", "--force", "--", *COPIED, *IGNORED)
    git(folder, "commit", "--message", "Start a dpdt project", "--", *COPIED, *IGNORED, env=identity(folder))
    return True
