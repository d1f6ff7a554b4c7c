"""Runs the defaults beside their peers, and writes FOLDER/gauntlet.csv.gz with its table and plot.

A finished run is kept, so the command can be stopped and started again. A peer gets `--times` the CPU time that dpdt
took on the same log, and dpdt that share of its steps. It needs DPDT_REFERENCE_DATA, and passes over peers that are
not installed.
"""

import argparse
import itertools
from importlib.util import find_spec
from pathlib import Path

import torch

from dpdt.evaluation.rows import COLUMNS, Row, write_rows
from dpdt.files import read_json, write_bytes, write_json, write_text
from dpdt.policy.hardware import processor_name
from flows.runs.git import git
from tools.gauntlet import summary
from tools.gauntlet.logs import LOGS
from tools.gauntlet.peers import PEERS
from tools.gauntlet.running import OURS, run

LEARNERS = [*OURS, *PEERS]


def suits(learner: str, name: str, folder: Path) -> bool:
    if learner in OURS:
        return True
    library, log = learner.partition("_")[0], LOGS[name]
    if log.measure == "action_error" or ("_" in learner and not find_spec(library)):
        return False
    if learner in ("d3rlpy_iql", "d3rlpy_td3bc"):
        store = log.store(folder / "logs" / f"{name}.zarr")
        return store.load(store.tasks[0]).rewards is not None
    return library != "lerobot" or name == "pusht"


def rows_of(folder: Path, name: str, learner: str, seed: int, times: float = 1) -> list[Row]:
    if (path := folder / "runs" / f"{name} {learner} {seed} {times:g}.json").exists():
        return read_json(path)
    seconds, settings = None, {}
    if learner in PEERS and learner != "random":
        seconds = times * rows_of(folder, name, "dpdt", seed)[0]["cpu_seconds"]
    elif times != 1:
        half = round(times * rows_of(folder, name, learner, seed)[0]["training_steps"] / 2)
        settings = {"train.teacher_steps": half, "train.student_steps": half}
    about = {"suite": name, "times": times, "processor": processor_name("cpu")}
    about["commit"] = git(Path(__file__).parent, "rev-parse", "--short", "HEAD").strip()
    store = LOGS[name].store(folder / "logs" / f"{name}.zarr")
    write_json(path, rows := [about | row for row in run(LOGS[name], store, learner, seed, seconds, **settings)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the logs, the runs and the results")
    parser.add_argument("--logs", nargs="*", default=list(LOGS), choices=LOGS, metavar="LOG", help=" ".join(LOGS))
    parser.add_argument("--learners", nargs="+", default=["dpdt", *PEERS], choices=LEARNERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--times", nargs="+", type=float, default=[1])
    given = parser.parse_args()
    torch.set_num_threads(1)
    (given.folder / "logs").mkdir(parents=True, exist_ok=True)
    for name, learner, seed, times in itertools.product(given.logs, given.learners, given.seeds, given.times):
        if suits(learner, name, given.folder):
            rows = rows_of(given.folder, name, learner, seed, times)
            print(f"{name}, {learner}, seed {seed}: {summary.cell(rows)} in {summary.seconds(rows):.0f} s", flush=True)
    rows = [row for path in sorted(given.folder.glob("runs/*.json")) for row in read_json(path)]
    write_rows(given.folder / "gauntlet.csv.gz", rows, (*COLUMNS, *summary.COLUMNS))
    write_text(given.folder / "gauntlet.md", "\n".join(table(rows).markdown() for table in summary.TABLES))
    write_bytes(given.folder / "gauntlet.png", summary.plot(rows))


if __name__ == "__main__":
    main()
