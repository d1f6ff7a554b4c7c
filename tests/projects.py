"""Real projects, made by `dpdt init`, and commands run in them as a user would."""

import atexit
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from dpdt.config.presets import preset_values
from dpdt.config.yaml_file import edit_yaml
from flows.runs.scaffold import init_project


@dataclass
class Project:
    root: Path
    env: dict = field(default_factory=dict)
    warm: bool = True

    def __truediv__(self, path):
        return self.root / path

    def environment(self):
        inherited = {key: value for key, value in os.environ.items() if key not in ("PREFECT_API_URL", "PREFECT_HOME")}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        shell = warm_shell() if self.warm else {}
        return inherited | shell | {"PATH": path, "DVC_SITE_CACHE_DIR": str(self / ".dpdt/dvc-site")} | self.env

    def start(self, *command, env=None, **options):
        """With stdout and stderr joined, and in a process group of its own."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True} | options
        return subprocess.Popen(
            list(map(str, command)), cwd=self.root, env=env or self.environment(), text=True, **options
        )

    def run(self, *command, fails=False):
        """What the command printed. It must succeed, or with `fails` fail without a traceback."""
        env = self.environment()
        if self.warm and warm_shell():
            # Not in `start`, whose callers look at the process and signal it.
            env["PATH"] = os.pathsep.join([str(Path(warm_shell()["SHELL"]).parent), env["PATH"]])
        process = self.start(*command, env=env)
        output = process.communicate()[0]
        assert bool(process.returncode) == fails, output
        assert not fails or "Traceback" not in output, output
        return output

    def set(self, values):
        edit_yaml(self / "params.yaml", values)

    def repro(self, *arguments):
        """The stages that `dvc repro` had to run."""
        return stages_run(self.run("dvc", "repro", *arguments))


@cache
def warm_shell():
    """The environment for tests/warm_shell.py. Its server ends with this process, which holds its input open."""
    if sys.platform != "linux":
        return {}
    folder, script = Path(tempfile.mkdtemp()), Path(__file__).with_name("warm_shell.py")
    with socket.create_server(str(folder / "socket"), family=socket.AF_UNIX) as listener:
        command = [sys.executable, "-u", script, "serve", str(listener.fileno())]
        server = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    atexit.register(lambda: (server.kill(), shutil.rmtree(folder)))
    client = shlex.join([sys.executable, "-S", str(script), str(folder / "socket")])
    scripts = {name: f'exec {client} {name} "$@"' for name in ("dvc", "dpdt")}
    # `python -m` is left to the real Python, for tests of what a process does as it starts.
    real = shlex.quote(sys.executable)
    scripts["python"] = f'case "$1" in -c | *.py) exec {client} python "$@";; esac; exec {real} "$@"'
    scripts["shell"] = f'case "$2" in "python -m "*) eval exec {shlex.quote(client)} "$2";; esac; exec sh "$@"'
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return {"SHELL": str(folder / "shell")}


def stages_run(output):
    return re.findall(r"Running stage '(.+?)':", output)


@cache
def _first_smoke_project():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    init_project(folder)
    edit_yaml(folder / "params.yaml", preset_values("smoke") | {"train.curves": []})
    return folder


def smoke_project(folder, values=None):
    """A project at the smoke preset, with dotted params keys set to `values`."""
    project = Project(shutil.copytree(_first_smoke_project(), folder, dirs_exist_ok=True))
    if values:
        project.set(values)
    return project
