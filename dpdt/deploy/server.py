"""The server's connections and processes, and the watch for a new policy."""

import asyncio
import gc
import hmac
import ipaddress
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from dpdt.deploy.policy_version import LoadedVersion, Version
from dpdt.deploy.protocol import packed, unpacked
from dpdt.deploy.session import Session
from dpdt.envs.simulators import usable_cores
from dpdt.errors import DpdtError

KEY_VARIABLE = "DPDT_HOST_KEY"
SECONDS_BETWEEN_CHECKS, MOST_PROCESSES = 0.5, 4


def check_address(address: str, key: str | None) -> None:
    try:
        is_local = address == "localhost" or ipaddress.ip_address(address).is_loopback
    except ValueError as error:
        raise DpdtError(f"--host must be an IP address, not {address!r}") from error
    if not is_local and not key:
        raise DpdtError(f"others can reach {address}, so it needs a key; put one in {KEY_VARIABLE}")


class Host:
    def __init__(self, path: Path, load: Callable[[Version], LoadedVersion], key: str | None) -> None:
        self.path, self.load, self.key = path, load, key
        self.live = load(Version.at(path))

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="surrogateescape")
        if self.key and not hmac.compare_digest(given, f"Api-Key {self.key}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "The key is missing or wrong\n")
        return None

    async def _talk(self, connection: ServerConnection) -> None:
        session = Session()
        with suppress(ConnectionClosed):
            await connection.send(packed(self.live.metadata()))
            async for message in connection:
                reply: bytes | str
                try:
                    reply = packed(await session.answer(self.live, unpacked(message)))
                except (DpdtError, ValueError, TypeError, OverflowError) as error:
                    reply = str(error)
                await connection.send(reply)

    def _newer(self) -> LoadedVersion:
        version = Version.at(self.path)
        return self.live if version == self.live.version else self.load(version)

    async def _watch(self, parent: int) -> None:
        said, wait = "", SECONDS_BETWEEN_CHECKS
        while parent in (os.getpid(), os.getppid()):
            await asyncio.sleep(wait)
            began = time.monotonic()
            try:
                self.live, wait = await asyncio.to_thread(self._newer), SECONDS_BETWEEN_CHECKS
                news = f"New episodes use {self.live.version.checkpoint} ({self.live.version.digest})"
            except Exception as error:  # whatever is wrong with a delivery, the robots keep the policy that they have
                news = f"The policy stays as it is: {error}"
                # Trying a large one again and again must not take the clients' cores.
                wait = SECONDS_BETWEEN_CHECKS + 10 * (time.monotonic() - began)
            if news != said and os.getpid() == parent:
                print(said := news, file=sys.stderr, flush=True)

    async def _work(self, listener: socket.socket, most_bytes: int, parent: int) -> None:
        # A web page always sends an origin, and a robot's client none.
        options: dict[str, Any] = {"compression": None, "max_size": most_bytes, "origins": [None]}
        async with serve(self._talk, sock=listener, process_request=self._admit, **options):
            watch = asyncio.create_task(self._watch(parent))
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, watch.cancel)
            with suppress(asyncio.CancelledError):
                await watch

    def run(self, address: str, port: int, most_bytes: int) -> None:
        """With a process for each core, since Python steps one policy at a time. They share one socket."""
        # A full collection would walk all of torch's objects, and stall every client for a tenth of a second.
        gc.freeze()
        family, parent = socket.AF_INET6 if ":" in address else socket.AF_INET, os.getpid()
        is_on_cpu = self.live.agent.policy.device.type == "cpu"
        with socket.create_server((address, port), family=family) as listener:

            def work() -> None:
                with suppress(KeyboardInterrupt):
                    asyncio.run(self._work(listener, most_bytes, parent))

            for _ in range(min(usable_cores(), MOST_PROCESSES) - 1 if is_on_cpu else 0):
                multiprocessing.get_context("fork").Process(target=work, daemon=True).start()
            print(f"Serving on ws://{address}:{listener.getsockname()[1]}; Ctrl-C stops", flush=True)
            work()
