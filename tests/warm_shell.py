"""Runs stages, scripts, `dvc` and `dpdt` as forks of a process that has already imported what they need.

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
torch.profiler dvc.commands.repro dvc.data_cloud dvc.cachemgr dvc.parsing dvc.dvcfile dvc_render dpdt.stages.training
dpdt.stages.inputs data_prep.stages.converting flows.cli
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


def run_python(first, *rest):
    import runpy

    sys.path.insert(0, os.path.realpath("." if first in ("-m", "-c") else os.path.dirname(first)))  # noqa: PTH120
    # A checkout runs its own copy.
    if os.path.exists(f"{sys.path[0]}/dpdt/__init__.py"):  # noqa: PTH110
        forget_our_code()
    if first == "-m":
        sys.argv = list(rest)
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.argv = [first, *rest]
        runpy.run_path(first, run_name="__main__")


def run(connection):
    """In the fork. It ends as soon as its client does, so that a kill still reaches the stage."""
    import importlib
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
        run_python(*command[1:])
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush(), sys.stderr.flush()
    connection.send(bytes([status]))
    os._exit(0)


def reap(*_):
    """Ignoring the signal would do as well, but leaves the forks' CPU time out of what `time` reports."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


def fill_caches():
    """With what every run works out alike: the imports of our source files, the presets and the fonts."""
    from dpdt.config.presets import nearest_preset
    from dpdt.report import plots
    from dpdt.stages.code import code_digests

    code_digests(STAGES.split())
    nearest_preset({})
    plots.png(plots.new_axes("title", "x", "y"))


def serve(descriptor):
    import gc
    import select
    import signal
    import socket

    gc.disable()
    del sys.path[0]
    listener = socket.socket(fileno=descriptor)
    for module in (LIBRARIES + STAGES).split():
        __import__(module)
    for module in STAGES.split():
        del sys.modules[module]
    fill_caches()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, reap)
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
