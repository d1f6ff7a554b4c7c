"""What `dpdt host` adds to a step, and whether 16 clients at 30 Hz come through a promotion, with openpi's client.

python -m tools.bench_host FOLDER_OF_DELIVERIES    (it is copied, and must have had two live ones)
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from flows.runs.promotion import Deliveries

CLIENTS, RATE, SECONDS, EPISODE_STEPS = 16, 30, 20, 60


def drive(address: str, number: int, steps: int, rate: float) -> list[tuple[float, float, str]]:
    """For each step: milliseconds from when it was due to its reply, those that the policy took, and which that was."""
    client, found = WebsocketClientPolicy(address), []
    about = client.get_server_metadata()
    request = {
        "state": np.zeros(len(about["observation_names"])),
        "prompt": about["tasks"][number % len(about["tasks"])],
    }
    client.infer(request)
    began = time.perf_counter()
    for step in range(steps):
        due = began + step / rate
        time.sleep(max(0, due - time.perf_counter()))
        reply = client.infer(request | {"reset": (step + 7 * number) % EPISODE_STEPS == 0})
        found.append((1000 * (time.perf_counter() - due), reply["server_timing"]["infer_ms"], reply["policy"]))
    return found


def main(source: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(source, Path(scratch) / "policies", symlinks=True)
        with subprocess.Popen(["dpdt", "host", folder, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
            try:
                address = re.findall(r"ws://[\d.:]+", server.stdout.readline())[0]
                added = [whole - policy for whole, policy, _ in drive(address, 0, 1800, 2 * RATE)]
                print(
                    "One client: {:.2f} ms added at the median, {:.2f} at the 99th".format(
                        *np.percentile(added, [50, 99])
                    )
                )
                with ThreadPoolExecutor(CLIENTS) as pool:
                    runs = [pool.submit(drive, address, number, RATE * SECONDS, RATE) for number in range(CLIENTS)]
                    time.sleep(SECONDS / 2)
                    Deliveries(folder).roll_back()
                times = np.array([whole for run in runs for whole, _, _ in run.result()])
                moved = sum(run.result()[0][2] != run.result()[-1][2] for run in runs)
                print(f"{len(times)} replies, {(times > 1000 / RATE).sum()} late; {moved} clients changed policy")
                print(
                    "median {:.1f} ms, 99th percentile {:.1f}, longest {:.1f}".format(
                        *np.percentile(times, [50, 99, 100])
                    )
                )
            finally:
                server.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
