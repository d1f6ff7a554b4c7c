"""Makes a git + DVC project that runs the installed package."""

import compileall
import os
from pathlib import Path
from py_compile import PycInvalidationMode

from dpdt.config.yaml_file import read_yaml, yaml_text
from dpdt.errors import DpdtError
from dpdt.files import write_text
from dpdt.stages.layout import CODE_ROOT, PACKAGES
from flows.runs.dvc_internals import set_local_remote
from flows.runs.git import git, identity
from flows.runs.template import (
    COPIED,
    IGNORED,
    INSTALLED,
    PIPELINE,
    default_params,
    runs_installed_code,
    template_path,
    template_text,
)

LOCK = "dvc.lock"


def _first_lock() -> str:
    """Returns a dvc.lock that names every output with a placeholder hash.

    `dvc exp run` warns of each output that dvc.lock does not name, but skips one that its cache lacks.
    """
    method, seed, stages = default_params()["methods"][0], default_params()["seeds"][0], {}
    for name, stage in read_yaml(template_path(PIPELINE))["stages"].items():
        if "foreach" in stage:
            continue
        paths = (
            path.replace("${item.method}", method).replace("${item.seed}", str(seed))
            for path in (*stage["outs"], *stage.get("metrics", ()))
        )
        outs = [{"path": path, "hash": "md5", "md5": "f" * 32} for path in paths]
        stages[f"{name}@{method}-{seed}" if "matrix" in stage else name] = {"cmd": "not run yet", "outs": outs}
    return yaml_text({"schema": "2.0", "stages": stages})


def _link_installation(folder: Path) -> None:
    set_local_remote(folder, INSTALLED, str(CODE_ROOT))
    # DVC hashes the bytecode of a folder outside the project, so a first import would look like an upgrade.
    for package in PACKAGES:
        # With SOURCE_DATE_EPOCH, the default mode would rewrite the files each time, while other projects use them.
        compileall.compile_dir(CODE_ROOT / package, quiet=2, invalidation_mode=PycInvalidationMode.TIMESTAMP)


def init_project(folder: Path) -> bool:
    """Makes a project, and returns whether it is new. An existing one, such as a clone, is only linked to this code."""
    if runs_installed_code(folder):
        _link_installation(folder)
        return False
    files = {name: template_text(name) for name in (*COPIED, *IGNORED)} | {LOCK: _first_lock()}
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise DpdtError(f"{folder} already has {', '.join(taken)}; choose a new folder, or move those away")
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if not (folder / ".git").exists():
        git(folder, "init")
    for name, text in files.items():
        write_text(folder / name, text)
    _link_installation(folder)
    # Experiments need a commit to start from. The user's own files, staged or not, stay out of it.
    git(folder, "add", "--force", "--", *files)
    git(folder, "commit", "--message", "Start a dpdt project", "--", *files, env=identity(folder))
    return True
