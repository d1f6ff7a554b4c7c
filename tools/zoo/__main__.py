"""Trains learners on the zoo's logs, plays them in the simulators, and writes FOLDER/zoo.csv.gz and a table.

A finished run is kept, so the command resumes, and processes on different logs can share a folder. Design against the
open half. The sealed half is for final scores: do not read sealed_half.py, or its rows and files in the folder.

Beyond the dev extra, the logs need DPDT_REFERENCE_DATA and `pip install box2d`. The log `square`, which is in neither
half, needs `pip install numba termcolor` and `pip install --no-deps robosuite==1.4.1`.
"""

import argparse
import csv
import gzip
import itertools
import json
import os
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from ruamel.yaml import YAML

from tools.zoo import learners, logs
from tools.zoo.parts import Episode
from tools.zoo.playing import rollouts

Row = dict[str, Any]
OURS = ("dpdt", "dpdt_env")
COLUMNS = (
    "suite", "method", "adaptation", "split", "task", "seed", "episode", "return", "success", "action_error",
    "score", "steps", "cpu_seconds", "verdict", "commit", "half", "kind", "tag", "settings",
)  # fmt: skip


def _clock() -> float:
    """Counts the CPU time of this process and of its finished children."""
    return sum(os.times()[:4])


def _commit() -> str:
    """Names the commit of the dpdt that is imported, which need not be the zoo's own."""
    command = ["git", "-C", Path(find_spec("dpdt").origin).parent, "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _ours(source: Path, name: str, seed: int, settings: Row, checkpoint: Path) -> tuple[float, list[Episode]]:
    """A log that dpdt refuses counts as failed episodes, with the error for a verdict."""
    import dpdt

    train, began = dpdt.train, _clock()
    try:
        agent = train(source, settings=settings, seed=seed)
    except dpdt.DpdtError as error:
        print(f"Verdict: none, since it refused to train: {error}")
        return _clock() - began, [Episode(*np.zeros((3, 0)), False)] * logs.LOGS[name].starts
    spent = _clock() - began
    agent.save(checkpoint, overwrite=True)
    return spent, rollouts(logs.LOGS[name], agent.act, agent.reset, refusals=(dpdt.DpdtError,))


def run(folder: Path, name: str, learner: str | Path, seed: int, tag: str, settings: Row) -> list[Row]:
    """Gives a row for each scored episode. What the run printed and its checkpoint lie beside its JSON file."""
    method, found, half = Path(learner).stem, logs.about(folder, name), logs.HALF[name]
    written = json.dumps(settings, sort_keys=True) if learner in OURS and settings else ""
    stem = folder / "runs" / half / "-".join(filter(None, [name, method, tag, str(seed)]))
    kept, printed, unfinished = (Path(f"{stem}.{suffix}") for suffix in ("json", "txt", "part"))
    if kept.exists():
        if (rows := json.loads(kept.read_text()))[0]["settings"] != written:
            raise SystemExit(f"{kept} was run with other settings; give another --tag")
        return rows
    stem.parent.mkdir(parents=True, exist_ok=True)
    commit = _commit()
    torch.manual_seed(seed)
    np.random.seed(seed)
    with printed.open("w", buffering=1) as text, redirect_stdout(text), redirect_stderr(text):
        if learner in OURS:
            simulator = {"suites.custom.env_id": logs.env_id(name)} if learner == "dpdt_env" else {}
            spent, played = _ours(logs.path(folder, name), name, seed, simulator | settings, stem)
        else:
            fit = learners.peer(learner, seed) if isinstance(learner, Path) else learners.mlp
            pairs, began = logs.episodes(folder, name), _clock()
            act, reset = fit(pairs)
            spent, played = _clock() - began, rollouts(logs.LOGS[name], act, reset)
    verdict = next((line for line in printed.read_text().splitlines() if line.startswith("Verdict")), "")
    shared = {"suite": name, "task": name, "method": method, "adaptation": "own_prompt", "split": "seen", "seed": seed}
    shared |= {"cpu_seconds": round(spent, 1), "verdict": verdict, "commit": commit, "half": half, "tag": tag}
    rows = []
    for number, each in enumerate(played):
        earned = float(each.rewards.sum())
        row = {"episode": number, found["measure"]: earned if found["measure"] == "return" else float(each.success)}
        row |= {"score": logs.normalised(found, each.success, earned), "steps": len(each.states), "settings": written}
        rows.append(shared | row)
    unfinished.write_text(json.dumps(rows))
    unfinished.replace(kept)
    return rows


def _cell(rows: list[Row]) -> str:
    if not rows:
        return ""
    score, seconds = (fmean(row[key] for row in rows) for key in ("score", "cpu_seconds"))
    earned = f" ({fmean(row['return'] for row in rows):.0f})" if "return" in rows[0] else ""
    return f"{score:.2f}{earned}, {seconds:.0f} s"


def table(folder: Path, rows: list[Row], names: list[str]) -> str:
    """A cell holds the normalised score, any return, and the CPU time of training. A mean needs every log."""
    columns: dict[str, dict[str, list[Row]]] = {}
    for row in (row for row in rows if row["suite"] in names):
        column = columns.setdefault(f"{row['method']} {row['tag']}".strip(), {name: [] for name in names})
        column[row["suite"]].append(row)
    lines = [["log", "kind", "episodes", "demonstrator", "random", *columns], ["---"] * (5 + len(columns))]
    for name in names:
        found = logs.about(folder, name)
        own = [f"{found[key]:.{2 if found['measure'] == 'success' else 0}f}" for key in ("demonstrator", "random")]
        lines.append([name, found["kind"], str(found["episodes"]), *own, *(_cell(c[name]) for c in columns.values())])
    scores = [[fmean(row["score"] for row in each) for each in c.values() if each] for c in columns.values()]
    lines.append(["mean", *[""] * 4, *(f"{fmean(each):.3f}" if len(each) == len(names) else "" for each in scores)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the logs, the runs and the results")
    parser.add_argument("--half", choices=["open", "sealed"], default="open")
    parser.add_argument("--logs", nargs="+", metavar="NAME", help="some of the half's logs, or square")
    parser.add_argument("--learners", nargs="*", choices=[*OURS, "mlp"], help="dpdt, unless a peer is given")
    parser.add_argument(
        "--peer", type=Path, action="append", default=[], help="a file with fit(episodes) -> act, reset"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--tag", default="", help="keeps runs of different code or settings apart")
    parser.add_argument("-S", dest="settings", action="append", default=[], metavar="KEY=VALUE", help="for dpdt")
    given = parser.parse_args(arguments)
    allowed, names = [*logs.names(given.half), *logs.names("neither")], given.logs or logs.names(given.half)
    if not set(names) <= set(allowed):
        parser.error(f"--logs takes {' '.join(allowed)}")
    if not all("=" in each for each in given.settings):
        parser.error("-S takes KEY=VALUE")
    settings = {key: YAML(typ="safe").load(value) for key, value in (each.split("=", 1) for each in given.settings)}
    chosen = given.learners if given.learners is not None else [] if given.peer else ["dpdt"]
    torch.set_num_threads(1)
    given.folder.mkdir(parents=True, exist_ok=True)
    for name, learner, seed in itertools.product(names, [*chosen, *given.peer], given.seeds):
        rows = run(given.folder, name, learner, seed, given.tag, settings)
        print(f"{name}, {rows[0]['method']}, seed {seed}: {_cell(rows)} {rows[0]['verdict']}", flush=True)
    with FileLock(given.folder / "zoo.lock"), gzip.open(given.folder / "zoo.csv.gz", "wt", newline="") as text:
        rows = [row for file in sorted(given.folder.glob("runs/*/*.json")) for row in json.loads(file.read_text())]
        rows = [row | {"kind": logs.about(given.folder, row["suite"])["kind"]} for row in rows]
        (writer := csv.DictWriter(text, COLUMNS, lineterminator="\n")).writeheader()
        writer.writerows(rows)
    print(table(given.folder, rows, names))


if __name__ == "__main__":
    main()
