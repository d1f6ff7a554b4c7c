"""Runs a Prefect server for as long as a command needs one. Run as a module, this is that server's process.

Prefect reads its settings when first imported, so it is imported late here.
"""

import gc
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpx

from dpdt.errors import DpdtError

HOST = "127.0.0.1"
PLOTS_URL, PLOTS_VARIABLE = "/pictures", "DPDT_PLOTS"
SERVER_PASSWORD, CLIENT_PASSWORD = "PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING"
NO_REPORTING = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


def bypass_proxy(api: str) -> None:
    """Bypasses proxies for the server, here and in child processes. Over plain HTTP a proxy would read the password."""
    proxies, url = getproxies(), urlsplit(api)
    # On macOS, any one of these variables hides the system's proxies, which downloads still need.
    os.environ.update({f"{scheme}_proxy": proxy for scheme, proxy in proxies.items()})
    if proxies.get("no") != "*":
        hosts = [*proxies.get("no", "").split(","), HOST, "localhost", "::1", url.scheme == "http" and url.hostname]
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(host for host in dict.fromkeys(hosts) if host)


def _use(api: str) -> str:
    """Points Prefect at `api`, and returns the address of its UI. Prefect's own links would lead to the old UI."""
    bypass_proxy(api)
    os.environ["PREFECT_API_URL"] = api
    return os.environ.setdefault("PREFECT_UI_URL", f"{api.rstrip('/').removesuffix('/api')}/v2/")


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
        try:
            client.hello()
        except httpx.HTTPStatusError as error:
            raise DpdtError(
                f"the server at PREFECT_API_URL refuses us; put its password in {CLIENT_PASSWORD}"
            ) from error


def _set_password(home: Path, *, is_open: bool) -> str:
    """Sets the password, and returns a line for the user. A generated one is kept, so that browsers stay logged in."""
    given, kept = os.environ.get(SERVER_PASSWORD), home / "password"
    if is_open:
        if given:
            raise DpdtError(f"--open asks for no password, but {SERVER_PASSWORD} gives one; drop one of them")
        os.environ.pop(SERVER_PASSWORD, None)
        os.environ.pop(CLIENT_PASSWORD, None)
        return "There is no password, so any user of this machine can start runs"
    kept.touch(0o600)
    password = given or kept.read_text().strip() or f"admin:{secrets.token_urlsafe(18)}"
    if not given:
        kept.write_text(password)
    os.environ.update({SERVER_PASSWORD: password, CLIENT_PASSWORD: password})
    return f"The password is that of {SERVER_PASSWORD}" if given else f"The password is {password}"


def _send_what_is_queued() -> None:
    """Sends queued logs and events now. Otherwise Prefect would try for a minute at exit, with the server gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


@contextmanager
def prefect_server(home: Path, port: int = 0, *, is_open: bool = False) -> Iterator[list[str]]:
    """Starts or finds a server, and yields lines that say how to reach it. Enter this before importing Prefect."""
    os.environ.update(NO_REPORTING)
    if given := os.environ.get("PREFECT_API_URL"):
        ui = _use(given)
        _check_given_server()
        yield [f"The Prefect UI is at {ui}"]
        return
    port = _free_port(port)
    address = f"http://{HOST}:{port}"
    ui = _use(f"{address}/api")
    (home / "pictures").mkdir(parents=True, exist_ok=True)
    os.environ.update({PLOTS_VARIABLE: str(home / "pictures")}, PREFECT_HOME=str(home))
    about_password = _set_password(home, is_open=is_open)
    defaults = {
        # Prefect's own default lets any web page in the user's browser start runs.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"{address},http://localhost:{port}",
        # And its default here is a folder of the installation, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        # This service fails a run at the end of its pause, where the UI promises that it resumes.
        "PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_ENABLED": "false",
    }
    command = [sys.executable, "-P", "-m", __name__, str(port)]
    log = home / "server.log"
    with log.open("wb") as output:
        # In a session of its own, it outlives Ctrl-C for long enough to record how the runs ended.
        server = subprocess.Popen(
            command,
            env=defaults | dict(os.environ),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not _answers(address):
            if server.poll() is not None:
                raise DpdtError(f"the Prefect server did not start:\n{log.read_text(errors='replace')[-1000:]}")
            time.sleep(0.25)
        yield [about_password, f"The Prefect UI is at {ui}"]
    finally:
        try:
            if server.poll() is None:
                _send_what_is_queued()
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(20)
        finally:
            server.kill()
            server.communicate()


def _exit_with_parent() -> None:
    """Exits when the parent's pipe closes, even after SIGKILL. Exiting at once frees the port for the next start."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # All that the imports and the routes allocate is kept, so there is no garbage to look for.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app
    from starlette.middleware.trustedhost import TrustedHostMiddleware
    from starlette.routing import Mount
    from starlette.staticfiles import StaticFiles

    app = create_app(final=True)
    # Plots need no password, since an <img> cannot send one. A plot's name is its digest, which only its artifact has.
    app.routes.insert(0, Mount(PLOTS_URL, StaticFiles(directory=os.environ[PLOTS_VARIABLE])))
    # A web page could otherwise reach loopback under a host name of its own (DNS rebinding).
    guarded = TrustedHostMiddleware(app, allowed_hosts=[HOST, "localhost"], www_redirect=False)
    gc.freeze()
    gc.enable()
    uvicorn.run(guarded, host=HOST, port=int(sys.argv[1]), log_level="warning")


if __name__ == "__main__":
    main()
