"""Runs stages, `dvc` and `dpdt` as forks of a process that has already imported what they need.

That spares the tests some hundreds of imports of torch. test_pipeline.py compares the bytes of such a run with those
of one under the real shell. The client starts once for each command, so it imports as little as it can.
"""

import _socket
import marshal
import os
import sys

LIBRARIES = """
torch torch._dynamo safetensors.torch zarr mujoco gymnasium filelock ruamel.yaml rich.progress typer jinja2 h5py
scipy.optimize scipy.spatial scipy.special matplotlib.figure matplotlib.backends.backend_agg pyarrow.parquet
pyarrow.compute dvc.cli.parser dvc.repo.experiments dvc.repo.reproduce dvc.repo.index dvc.stage.cache dvc.utils.hydra
dvc_data.index.checkout scmrepo.git pygit2 dulwich.porcelain networkx dpdt.api.agent data_prep.convert
"""
STAGES = "dpdt.stages.plan dpdt.stages.evaluate dpdt.stages.report"
COMMANDS = {"dvc": "dvc.cli", "dpdt": "flows.cli"}


def forget_our_code():
    import gymnasium

    for name in [name for name in sys.modules if name.partition(".")[0] in ("dpdt", "data_prep")]:
        del sys.modules[name]
    for name in [name for name in gymnasium.registry if name.startswith("dpdt/")]:
        del gymnasium.registry[name]


def keep_progress(pattern):
    """Makes a stage wait to be killed before it deletes this progress, which a busy test could otherwise miss."""
    import threading
    from pathlib import Path

    def hook(event, arguments):
        if event == "shutil.rmtree" and Path(arguments[0]).match(f"resume/{pattern.partition('/')[0]}"):
            threading.Event().wait()

    sys.addaudithook(hook)


def run(connection):
    """In the fork. It ends as soon as its client does, so that a kill still reaches the stage."""
    import importlib
    import runpy
    import signal
    import socket
    import threading
    import traceback

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
    cwd, env, command = marshal.load(connection.makefile("rb"))
    threading.Thread(target=lambda: connection.recv(1) or os._exit(1), daemon=True).start()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    if pattern := env.get("KEEP_PROGRESS"):
        keep_progress(pattern)
    status = 0
    try:
        if command[0] in COMMANDS:
            sys.argv = command
            sys.exit(importlib.import_module(COMMANDS[command[0]]).main())
        sys.path.insert(0, cwd)
        sys.argv = command[2:]
        # A checkout runs its own copy.
        if os.path.exists("dpdt/__init__.py"):  # noqa: PTH110
            forget_our_code()
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush(), sys.stderr.flush()
    connection.send(bytes([status]))
    os._exit(0)


def serve(descriptor):
    import gc
    import select
    import signal
    import socket

    del sys.path[0]
    listener = socket.socket(fileno=descriptor)
    for module in (LIBRARIES + STAGES).split():
        __import__(module)
    for module in STAGES.split():
        del sys.modules[module]
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if not os.fork():
                run(connection)


def ask(address, command):
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(address)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    connection.sendmsg([b" "], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    connection.sendall(marshal.dumps((os.getcwd(), dict(os.environ), command)))  # noqa: PTH109
    sys.exit((connection.recv(1) or b"\1")[0])


if __name__ == "__main__":
    serve(int(sys.argv[2])) if sys.argv[1] == "serve" else ask(sys.argv[1], sys.argv[2:])
