"""Connections, each with its own history and task, and the watch for a new policy."""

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

import numpy as np
import torch
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from dpdt.api.agent import Agent
from dpdt.deploy.policy_version import LoadedVersion, Version
from dpdt.deploy.protocol import packed, unpacked
from dpdt.envs.simulators import usable_cores
from dpdt.errors import DpdtError

KEY_VARIABLE = "DPDT_HOST_KEY"
SECONDS_BETWEEN_LOOKS, LONGEST_PROMPT, MOST_PROCESSES = 0.5, 1000, 4


def check_address(address: str, key: str | None) -> None:
    try:
        is_local = address == "localhost" or ipaddress.ip_address(address).is_loopback
    except ValueError as error:
        raise DpdtError(f"--host must be an IP address, not {address!r}") from error
    if not is_local and not key:
        raise DpdtError(f"others can reach {address}, so it needs a key; put one in {KEY_VARIABLE}")


class _Client:
    def __init__(self) -> None:
        self.agent: Agent | None = None
        self.prompt: str | None = None
        self.digest = ""

    async def _begin(self, edition: LoadedVersion, prompt: str | None) -> Agent:
        # Another checkpoint or a sentence encoder may have to be read, which must not hold up the other clients.
        policy = await asyncio.to_thread(edition.policy_for, prompt)
        self.agent = self.agent if self.agent and self.agent.policy is policy else Agent(policy)
        self.agent.reset()
        self.prompt, self.digest = prompt, edition.version.digest
        return self.agent

    async def answer(self, edition: LoadedVersion, request: dict[str, Any]) -> dict[str, Any]:
        prompt, is_reset = request.get("prompt", self.prompt), request.get("reset", False)
        if not (prompt is None or (isinstance(prompt, str) and len(prompt) <= LONGEST_PROMPT)):
            raise DpdtError(f"prompt must be a task's name or a sentence, of at most {LONGEST_PROMPT} letters")
        if not isinstance(is_reset, int):
            raise DpdtError("reset must be true or false")
        if not isinstance(state := request.get("state"), list | np.ndarray) or np.array(state, object).ndim != 1:
            raise DpdtError("a request must hold `state`, as one vector")
        agent = self.agent
        if agent is None or is_reset or (prompt or None) != self.prompt:
            agent = await self._begin(edition, prompt or None)
        began = time.perf_counter()
        with torch.inference_mode():
            reply = {"actions": agent.act(request, request.get("reward"))[None], "policy": self.digest}
        far = {} if agent.distance is None else {"distance": float(agent.distance)}
        return reply | far | {"server_timing": {"infer_ms": 1000 * (time.perf_counter() - began)}}


class Host:
    def __init__(self, path: Path, load: Callable[[Path], Agent], key: str | None) -> None:
        self.path, self.load, self.key = path, load, key
        self.edition = LoadedVersion(Version.at(path), load)

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="surrogateescape")
        if self.key and not hmac.compare_digest(given, f"Api-Key {self.key}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "The key is missing or wrong\n")
        return None

    async def _talk(self, connection: ServerConnection) -> None:
        client = _Client()
        with suppress(ConnectionClosed):
            await connection.send(packed(self.edition.metadata()))
            async for message in connection:
                reply: bytes | str
                try:
                    reply = packed(await client.answer(self.edition, unpacked(message)))
                except (DpdtError, ValueError, TypeError) as error:
                    reply = str(error)
                await connection.send(reply)

    def _newer(self) -> LoadedVersion:
        version = Version.at(self.path)
        return self.edition if version == self.edition.version else LoadedVersion(version, self.load)

    async def _watch(self, parent: int) -> None:
        said = ""
        while parent in (os.getpid(), os.getppid()):
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
            try:
                self.edition = await asyncio.to_thread(self._newer)
                news = f"New episodes use {self.edition.version.checkpoint} ({self.edition.version.digest})"
            except (DpdtError, OSError, ValueError) as error:
                news = f"The policy stays as it is: {error}"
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
        is_on_cpu = self.edition.policy_for(None).device.type == "cpu"
        with socket.create_server((address, port), family=family) as listener:

            def work() -> None:
                with suppress(KeyboardInterrupt):
                    asyncio.run(self._work(listener, most_bytes, parent))

            for _ in range(min(usable_cores(), MOST_PROCESSES) - 1 if is_on_cpu else 0):
                multiprocessing.get_context("fork").Process(target=work, daemon=True).start()
            print(f"Serving on ws://{address}:{listener.getsockname()[1]}; Ctrl-C stops", flush=True)
            work()
