"""Runs the policy server's connections and processes, and watches for a new policy."""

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
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from dpdt.deploy.card import CANDIDATE, LIVE
from dpdt.deploy.policy_version import LoadedVersion, Version
from dpdt.deploy.protocol import packed, unpacked
from dpdt.deploy.recorder import Recorder
from dpdt.deploy.requests import Dialect
from dpdt.deploy.session import Candidate, Session
from dpdt.deploy.trial import BETTER, Standing, Trial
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


@dataclass(frozen=True)
class Flywheel:
    recording: Path
    # The share of episodes that a candidate gets. The candidate is this checkpoint, or else the delivery on trial.
    share: float
    candidate: Path | None
    # Promotes or withdraws a delivery, once its trial has a verdict.
    settle: Callable[[Path, Standing], None]


class Host:
    def __init__(
        self,
        path: Path,
        load: Callable[[Version], LoadedVersion],
        key: str | None,
        dialect: Dialect,
        flywheel: Flywheel | None = None,
    ) -> None:
        self.path, self.load, self.key, self.dialect, self.flywheel = path, load, key, dialect, flywheel
        self.live = load(Version.at(path))
        self.candidate: Candidate | None = None
        self.recorder: Recorder | None = None
        self._trial: Trial | None = None
        self._verdict: Standing | None = None
        if flywheel:
            if flywheel.candidate and (path / LIVE).is_symlink():
                raise DpdtError("--candidate goes with a checkpoint; a folder of deliveries has its own")
            if flywheel.candidate:
                self._offer(flywheel, flywheel.candidate)
            self.recorder = Recorder(flywheel.recording, self.live.contract)

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="surrogateescape")
        if self.key and not hmac.compare_digest(given, f"Api-Key {self.key}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "The key is missing or wrong\n")
        return None

    async def _talk(self, connection: ServerConnection) -> None:
        session = Session(self.dialect, self.recorder)
        try:
            await connection.send(packed(self.live.metadata()))
            async for message in connection:
                reply: bytes | str
                try:
                    reply = packed(await session.answer(self.live, unpacked(message), self.candidate))
                except (DpdtError, ValueError, TypeError, OverflowError) as error:
                    reply = str(error)
                await connection.send(reply)
        except ConnectionClosed:
            pass
        finally:
            # A connection that breaks, or that the host closes as it stops, says nothing of how the episode went.
            session.close(told=connection.close_code == CloseCode.NORMAL_CLOSURE)

    def _successor(self, version: Version) -> LoadedVersion:
        """Loads a new version, and refuses it unless it has the live policy's contract, which the clients rely on."""
        if difference := self.live.contract.difference((loaded := self.load(version)).contract):
            raise DpdtError(f"{version.checkpoint} does not fit the robot that is being served: {difference}")
        return loaded

    def _offer(self, flywheel: Flywheel, path: Path) -> Trial:
        version = Version.at(path)
        policies = [self.live.version.digest, version.digest]
        if self._trial is None or self._trial.policies != policies:
            self.candidate = None
            loaded = self._successor(version)
            if len(self.live.tasks) > 1 and (lost := sorted({*self.live.tasks} - {*loaded.tasks})):
                raise DpdtError(f"{version.checkpoint} lacks the task {lost[0]}, so it cannot be tried")
            self._trial, self._verdict = Trial(flywheel.recording, *policies), None
            self.candidate = Candidate(loaded, flywheel.share)
        return self._trial

    def _look(self) -> str:
        """Loads any new policy or candidate, and ends a trial that is decided. Returns a status line."""
        flywheel, link = self.flywheel, self.path / CANDIDATE
        if not (flywheel and flywheel.candidate) and (version := Version.at(self.path)) != self.live.version:
            self.live, self.candidate = self._successor(version), None
        path = flywheel and (flywheel.candidate or (link.resolve() if link.is_symlink() else None))
        if not (flywheel and path):
            self.candidate = self._trial = None
        elif not (flywheel.candidate and self._verdict):
            standing = self._offer(flywheel, path).standing()
            if standing.verdict and not flywheel.candidate:
                flywheel.settle(path, standing)
            if standing.verdict == BETTER and self.candidate:
                self.live = self.candidate.version
            if standing.verdict:
                self.candidate, self._verdict = None, standing
        news = f"New episodes use {self.live.version.checkpoint} ({self.live.version.digest})"
        if self.candidate:
            return f"{news}, and {self.candidate.share:.0%} of them try {self.candidate.version.version.checkpoint}"
        return f"{news}. The last candidate was {self._verdict.verdict}: {self._verdict}" if self._verdict else news

    async def _watch(self, parent: int) -> None:
        said, wait = "", SECONDS_BETWEEN_CHECKS
        while parent in (os.getpid(), os.getppid()):
            await asyncio.sleep(wait)
            began = time.monotonic()
            try:
                news, wait = await asyncio.to_thread(self._look), SECONDS_BETWEEN_CHECKS
            except Exception as error:  # whatever is wrong with a delivery, the robots keep the policy that they have
                news = f"The policy stays as it is: {error}"
                # Retrying a large delivery that fails to load must not take the cores that serve the clients.
                wait = SECONDS_BETWEEN_CHECKS + 10 * (time.monotonic() - began)
            if news != said and os.getpid() == parent:
                # The log may lie on a full disk.
                with suppress(OSError):
                    print(said := news, file=sys.stderr, flush=True)

    async def _work(self, listener: socket.socket, most_bytes: int, parent: int) -> None:
        # A web page always sends an origin, and a robot's client none.
        options: dict[str, Any] = {"compression": None, "max_size": most_bytes, "origins": [None]}
        async with serve(self._talk, sock=listener, process_request=self._admit, **options):
            watch, loop = asyncio.create_task(self._watch(parent)), asyncio.get_running_loop()
            # Windows has no `loop.add_signal_handler`.
            signal.signal(signal.SIGTERM, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(watch.cancel))
            with suppress(asyncio.CancelledError):
                await watch

    def run(self, address: str, port: int, most_bytes: int) -> None:
        """Serves on one socket. On Linux each core gets a process, since Python steps one policy at a time."""
        # A full garbage collection would walk all of torch's objects, and stall every client for a tenth of a second.
        gc.freeze()
        family, parent = socket.AF_INET6 if ":" in address else socket.AF_INET, os.getpid()
        # Windows cannot fork, and neither macOS's libraries nor CUDA survive it.
        can_fork = sys.platform == "linux" and self.live.agent.policy.device.type == "cpu"
        with socket.create_server((address, port), family=family) as listener:

            def work() -> None:
                with suppress(KeyboardInterrupt):
                    asyncio.run(self._work(listener, most_bytes, parent))
                if self.recorder:
                    self.recorder.writer.shutdown()

            for _ in range(min(usable_cores(), MOST_PROCESSES) - 1 if can_fork else 0):
                multiprocessing.get_context("fork").Process(target=work, daemon=True).start()
            print(f"Serving on ws://{address}:{listener.getsockname()[1]}; Ctrl-C stops", flush=True)
            work()
