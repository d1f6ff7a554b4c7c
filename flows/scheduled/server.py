"""A Prefect server for as long as a command needs one."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from dpdt.errors import DpdtError

HOST = "127.0.0.1"
NO_REPORTING = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


def _free_port(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as listener:
            return listener.getsockname()[1]
    except OSError as error:
        raise DpdtError(
            f"port {port} is not free ({os.strerror(error.errno or 0)}); choose another with --port, "
            "or set PREFECT_API_URL to use a Prefect server that is running there"
        ) from error


def _answers(address: str) -> bool:
    try:
        return httpx.get(f"{address}/api/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def _check_given_server() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise DpdtError(f"PREFECT_API_URL names no working server ({error}); start that server, or unset it")


def _send_what_is_queued() -> None:
    """Or Prefect would try at exit, for a minute, with the server gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


@contextmanager
def prefect_server(home: Path, port: int = 0) -> Iterator[str]:
    """Yield the address of the UI. Prefect reads its settings when first imported, so enter this before that."""
    os.environ.update(NO_REPORTING)
    if given := os.environ.get("PREFECT_API_URL"):
        _check_given_server()
        yield given.rstrip("/").removesuffix("/api")
        return
    port = _free_port(port)
    address = f"http://{HOST}:{port}"
    home.mkdir(parents=True, exist_ok=True)
    os.environ.update(PREFECT_HOME=str(home), PREFECT_API_URL=f"{address}/api")
    defaults = {
        # Prefect's own default lets any web page in the user's browser start runs.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"{address},http://localhost:{port}",
        # And its default here is a folder of the installation, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
    }
    command = [sys.executable, "-P", "-m", "prefect", "server", "start", "--host", HOST, "--port", str(port)]
    log = home / "server.log"
    with log.open("wb") as output:
        # In a session of its own, it outlives Ctrl-C for long enough to record how the runs ended.
        server = subprocess.Popen(
            command,
            env=defaults | dict(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    try:
        while not _answers(address):
            if server.poll() is not None:
                raise DpdtError(f"the Prefect server did not start:\n{log.read_text(errors='replace')[-1000:]}")
            time.sleep(0.25)
        yield address
    finally:
        try:
            if server.poll() is None:
                _send_what_is_queued()
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(20)
        finally:
            server.kill()
            server.wait()
