"""Seven nights of `detour` logs through a real Prefect server.

Each night adds 5% more episodes. The third adds a task. The fifth's drive into the post, and are removed the next day.

python -m tools.nights NEW_FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from data_prep.collect import Collector, Job
from data_prep.experts.demonstrator import Demonstrator
from dpdt.config.yaml_file import edit_yaml
from dpdt.data.episodes import Episode
from dpdt.envs.detour import POST
from dpdt.envs.registry import SuiteChoice, build_suite
from dpdt.envs.simulators import Simulators
from dpdt.files import read_json
from dpdt.rollout import roll_out
from flows.runs.scaffold import init_project
from tests.flows.served import Served
from tests.projects import Project

FIRST_EPISODES, NEW_TASK, NEW_TASK_NIGHT, BAD_NIGHT = 20, "detour-7", 3, 5


def write_log(path: Path, episodes: list[Episode]) -> None:
    rows = [np.column_stack([np.full(len(e), n), e.observations, e.actions]) for n, e in enumerate(episodes)]
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.vstack(rows), "%g", ",", header="episode,obs_0,obs_1,action_0,action_1", comments="")


def record(collector: Collector, logs: Path, night: int) -> None:
    for task in (task for task in collector.suite.tasks if task not in collector.suite.unseen):
        first_night = NEW_TASK_NIGHT if task == NEW_TASK else 0
        if night == BAD_NIGHT:
            played = roll_out(collector.envs, [(task, night)], lambda *_: POST[None])
        elif night >= first_night:
            count = FIRST_EPISODES if night == first_night else 1
            played = collector.play([Job(task, 100 * night + number, 1) for number in range(count)])
        else:
            continue
        write_log(logs / task / f"night_{night}.csv", [rollout.episode for rollout in played])


def main(folder: Path) -> None:
    init_project(root := folder / "my robot")
    chosen = {"suite": "detour", "data.source": "logs", "adaptations": []}
    edit_yaml(root / "params.yaml", chosen)
    suite, served = build_suite(SuiteChoice(name="detour")), Served(Project(root, warm=False))
    with served.stack, Simulators(suite) as envs:
        served.start()
        collector = Collector(suite, envs, Demonstrator(), 0, 0.01, store_clean_actions=False)
        for night in range(8):
            for bad in root.glob(f"logs/*/night_{BAD_NIGHT}.csv"):
                bad.unlink()
            record(collector, root / "logs", night)
            run = served.submit(deliver_to=str(folder / "policies"), incremental=True)
            message, card = served.end_of(run, seconds=3600), read_json(max(folder.glob("policies/2*/card.json")))
            seconds, figures = served.get(f"/flow_runs/{run}")["total_run_time"], card["figures"]["dpdt"]["seen"]
            print(
                f"night {night}: {card['data']['episodes']} episodes, {seconds:.0f} s, {figures}. {message}", flush=True
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
