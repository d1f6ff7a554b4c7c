"""What `--record` adds to a step of `dpdt host`: one client replays a store's episodes at 60 Hz, without and with it.

The two servers are asked in turn, so that the machine's drift falls on both alike.

python -m tools.bench_recording CHECKPOINT STORE
"""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

import dpdt

STEPS, RATE = 1500, 60


@contextmanager
def hosted(checkpoint: str, *flags: str) -> Iterator[WebsocketClientPolicy]:
    command = ["dpdt", "host", checkpoint, "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        try:
            yield WebsocketClientPolicy(re.findall(r"ws://[\d.:]+", host.stdout.readline())[0])
        finally:
            host.terminate()


def main(checkpoint: str, store: str) -> None:
    episodes, times = next(iter(dpdt.read_store(store).values())), {"Without": [], "With": []}
    steps = ((episode, row) for episode in itertools.cycle(episodes) for row in range(len(episode)))
    with (
        tempfile.TemporaryDirectory() as scratch,
        hosted(checkpoint) as plain,
        hosted(checkpoint, "--record", scratch) as recording,
    ):
        for episode, row in itertools.islice(steps, STEPS):
            request = {name: episode.images[name][row] for name in plain.get_server_metadata()["cameras"]}
            request |= {"state": episode.observations[row], "reset": row == 0, "success": False}
            for client, taken in zip((plain, recording), times.values(), strict=True):
                began = time.perf_counter()
                client.infer(request)
                taken.append(1000 * (time.perf_counter() - began))
                time.sleep(1 / RATE)
    for name, taken in times.items():
        print(f"{name} recording: median {np.median(taken):.2f} ms, 99th percentile {np.percentile(taken, 99):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
