"""Keeps `data.source` out of git.

`dvc exp run` commits each dependency of a stage that lies in the project, unless DVC tracks it or git ignores it.
So `plan`, which comes before the stage that depends on the data, names it in .gitignore. dvc.yaml lists that file
under `plan`, so that a plan from the cache cannot stand in while the line is missing.
"""

import os
import re
from pathlib import Path

from dpdt.errors import DpdtError
from dpdt.files import write_bytes
from dpdt.stages.layout import DEFAULT_ROLLOUTS, DEFAULT_SOURCE

GITIGNORE = Path(".gitignore")


def _all_but_pointers(name: str) -> tuple[str, ...]:
    """Returns patterns that ignore a folder except for its .dvc files, which DVC does not read if git ignores them."""
    return f"{name}/**", f"!{name}/**/", f"!{name}/**/*.dvc"


# `plan` depends on the default source folder, even if the data is elsewhere.
IN_DEFAULT_SOURCE = (*_all_but_pointers(f"/{DEFAULT_SOURCE}"), f"!/{DEFAULT_SOURCE}/README.md")


def _patterns(root: Path, source: Path) -> tuple[str, ...]:
    path = Path(os.path.relpath(root / source, root))
    if path.parts[:1] in ((), ("..",)) or any(map(path.is_relative_to, (DEFAULT_SOURCE, DEFAULT_ROLLOUTS))):
        return ()
    name = "/" + re.sub(r"[][*?\\]| $", r"\\\g<0>", path.as_posix()).replace("\n", "?")
    return _all_but_pointers(name) if any((root / path).rglob("*.dvc")) else (name,)


def ignore_source(folder: Path, root: Path, source: Path) -> None:
    """Adds the source to the .gitignore in `folder`, which is the project at `root` or a copy of it."""
    file = folder / GITIGNORE
    content = file.read_bytes() if file.exists() else b""
    lines = [os.fsencode(pattern) for pattern in (*IN_DEFAULT_SOURCE, *_patterns(root, source))]
    if missing := [line for line in lines if line not in content.splitlines()]:
        ending = b"\n" if content and not content.endswith(b"\n") else b""
        write_bytes(file, content + ending + b"".join(line + b"\n" for line in missing))


def _check_copy(root: Path, source: Path) -> None:
    """Refuses a copy that lacks part of the data. A queued or --temp experiment has only what git and DVC track."""
    if source.is_absolute() or (source.exists() and (root / source).exists() and source.samefile(root / source)):
        return
    for file in (root / source, *(root / source).rglob("[!.]*")):
        here = file.relative_to(root)
        # What `dvc add` tracks is as it was when the experiment was queued.
        if file.is_file() and not here.exists() and not any(Path(f"{p}.dvc").is_file() for p in (here, *here.parents)):
            raise DpdtError(
                f"{here} is missing from this experiment's copy of the project, since git holds no data; "
                f"give it in params.yaml as an absolute path, or run `dvc add {source}` first"
            )


def keep_out_of_git(source: Path) -> None:
    root = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    _check_copy(root, source)
    ignore_source(Path(), root, source)
