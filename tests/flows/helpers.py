import hashlib
import os
import re
import signal
import socket
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

ROOT = Path(__file__).resolve().parents[2]
# Own files need no simulator, and so make the cheapest real pipeline.
OWN_DATA = {"suite": "custom", "data.source": "logs", "suites.custom.unseen": ["c"], "adaptations": ["none"]}


def write_log(path, seed=0):
    """A task's episodes as a CSV file."""
    numbers = np.random.default_rng(seed).uniform(-1, 1, (96, 4)).round(3)
    lines = [f"{step // 6},{','.join(map(str, row))}" for step, row in enumerate(numbers)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["episode,obs_0,obs_1,action_0,reward", *lines, ""]))


def wait_for(condition, seconds=600):
    """The deadline only keeps a broken run from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.2)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def processes_in(folder):
    """Those whose working folder is, or was, under `folder`."""
    listed = psutil.process_iter(["cwd", "cmdline"])
    return [each for each in listed if (each.info["cwd"] or "").startswith(str(folder))]


def listening_hosts(processes):
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            hosts |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return hosts


def users_files(project):
    """Everything but the stores of git, DVC and dpdt, with git's view of it."""
    files = (path for path in project.root.rglob("*") if path.is_file())
    own = (path for path in files if path.relative_to(project.root).parts[0] not in (".git", ".dvc", ".dpdt"))
    state = project.run("git", "status", "--porcelain") + project.run("git", "log", "--oneline")
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in own}, state


@contextmanager
def background(project, log, *command):
    with log.open("w") as output:
        process = project.start(*command, stdout=output)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
            with suppress(Exception):
                process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
