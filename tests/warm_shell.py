"""A shell for DVC that forks each `python -m` stage from a process with torch and MuJoCo already imported.

That spares the tests some hundreds of imports. dpdt itself is imported afresh by every stage, and test_pipeline.py
compares the bytes of such a run with one under the real shell.
"""

import json
import os
import shlex
import socket
import sys

PRELOADED = "torch safetensors.torch zarr mujoco gymnasium pydantic.main ruamel.yaml rich.progress scipy.optimize "
PRELOADED += "scipy.spatial scipy.special matplotlib.figure jinja2 h5py pyarrow.parquet pyarrow.compute"


def run_stage(connection):
    """In the fork. It ends as soon as the shell that DVC started does, so that a kill still reaches the stage."""
    import runpy
    import signal
    import threading
    import traceback

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
    order = json.loads(connection.makefile().readline())
    threading.Thread(target=lambda: connection.recv(1) or os._exit(1), daemon=True).start()
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    sys.path[0], sys.argv, status = order["cwd"], order["argv"], 0
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush(), sys.stderr.flush()
    connection.send(bytes([status]))
    os._exit(0)


def serve(listener):
    import gc
    import select
    import signal

    for module in PRELOADED.split():
        __import__(module)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if not os.fork():
                run_stage(connection)


def shell(address, command):
    if not command.startswith("python -m "):
        os.execvp("sh", ["sh", "-c", command])
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b" "], [0, 1, 2])
        order = {"cwd": os.getcwd(), "env": dict(os.environ), "argv": shlex.split(command)[2:]}  # noqa: PTH109
        connection.sendall(json.dumps(order).encode() + b"\n")
        sys.exit((connection.recv(1) or b"\1")[0])


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[2]))) if sys.argv[1] == "serve" else shell(sys.argv[1], sys.argv[-1])
