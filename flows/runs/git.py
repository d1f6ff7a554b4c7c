"""Runs git commands."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from dpdt.errors import DpdtError


def git_bytes(folder: Path, *arguments: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    command = ["git", "--literal-pathspecs", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, input=stdin, env={**os.environ, **(env or {})}, capture_output=True)
    if done.returncode:
        raise DpdtError(f"git {arguments[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def git(folder: Path, *arguments: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
    return os.fsdecode(git_bytes(folder, *arguments, stdin=stdin, env=env)).strip()


def identity(folder: Path) -> dict[str, str]:
    """Returns the environment variables that let git commit on a machine with no configured user name."""
    try:
        git(folder, "var", "GIT_AUTHOR_IDENT")
    except DpdtError:
        fields = {"NAME": "dpdt", "EMAIL": "dpdt@localhost"}
        return {f"GIT_{role}_{field}": value for role in ("AUTHOR", "COMMITTER") for field, value in fields.items()}
    return {}
