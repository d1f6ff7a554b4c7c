"""What `--record` adds to a step of `dpdt host`: one client replays a store's episodes at 60 Hz, without and with it.

python -m tools.bench_recording CHECKPOINT STORE
"""

import itertools
import re
import subprocess
import sys
import tempfile
import time

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

import dpdt

STEPS, RATE = 1500, 60


def round_trips(checkpoint: str, episodes: list[dpdt.Episode], *flags: str) -> list[float]:
    """In milliseconds."""
    with subprocess.Popen(
        ["dpdt", "host", checkpoint, "--port", "0", *flags], stdout=subprocess.PIPE, text=True
    ) as host:
        try:
            client, times = WebsocketClientPolicy(re.findall(r"ws://[\d.:]+", host.stdout.readline())[0]), []
            steps = ((episode, row) for episode in itertools.cycle(episodes) for row in range(len(episode)))
            for episode, row in itertools.islice(steps, STEPS):
                request = {name: episode.images[name][row] for name in client.get_server_metadata()["cameras"]}
                began = time.perf_counter()
                client.infer(request | {"state": episode.observations[row], "reset": row == 0, "success": False})
                times.append(1000 * (time.perf_counter() - began))
                time.sleep(1 / RATE)
            return times
        finally:
            host.terminate()


def main(checkpoint: str, store: str) -> None:
    episodes = next(iter(dpdt.read_store(store).values()))
    with tempfile.TemporaryDirectory() as scratch:
        for name, flags in (("Without", ()), ("With", ("--record", scratch))):
            median, slowest = np.percentile(round_trips(checkpoint, episodes, *flags), [50, 99])
            print(f"{name} recording: median {median:.2f} ms, 99th percentile {slowest:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
