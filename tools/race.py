"""Trains dpdt briefly on people's demonstrations, gives each peer ten times as long, and prints their scores.

python -m tools.race FOLDER pusht|square [--seed N]

It needs DPDT_REFERENCE_DATA, d3rlpy and LeRobot. Square also needs what tools/zoo lists for it.
"""

import argparse
from pathlib import Path

import torch

from tools.gauntlet import summary
from tools.gauntlet.logs import LOGS
from tools.gauntlet.running import run

PEERS, PEERS_TIME = ("d3rlpy_bc", "lerobot_dp"), 10
# It is the default learner on both logs. Naming it keeps dpdt from using the simulator, as the peers do not.
BRIEF = {"train.minutes": 1, "train.learner": "chunks"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("log", choices=["pusht", "square"])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    torch.set_num_threads(1)
    given.folder.mkdir(parents=True, exist_ok=True)
    log, seconds = LOGS[given.log], None
    store = log.store(given.folder / f"{given.log}.zarr")
    for learner in ("dpdt", *PEERS):
        rows = [{"suite": given.log} | row for row in run(log, store, learner, given.seed, seconds, **BRIEF)]
        print(f"{given.log}, {learner}: {summary.cell(rows)} after {summary.seconds(rows):.0f} s", flush=True)
        seconds = seconds or PEERS_TIME * summary.seconds(rows)


if __name__ == "__main__":
    main()
