"""Prints each built-in suite's mean return and success at each quality, from a small sample.

python tools/data_qualities.py EXPERTS [SUITE...]

EXPERTS holds a folder for each locomotion suite: a copy of `artifacts/expert` after a run of that suite.
"""

import sys
from pathlib import Path
from statistics import fmean

from data_prep.collect import Collector
from data_prep.experts import expert_of
from dpdt.config.schema import Params
from dpdt.config.yaml_file import read_yaml
from dpdt.envs.locomotion import FAMILIES
from dpdt.envs.meta_world import with_goal_shown
from dpdt.envs.registry import SuiteChoice, build_suite
from dpdt.envs.simulators import EPISODES_A_BATCH, Simulators
from dpdt.report.published import SUITES

# At least this many episodes of each quality, spread evenly over the tasks.
EPISODES = {"random": 20, "medium": 40, "expert": 100}


def measure(name: str, experts: Path, params: Params) -> str:
    suite, settings = build_suite(SuiteChoice(name=name)), params.every_suite[name]
    expert = expert_of(name, experts / name / "ppo.safetensors")
    with Simulators(suite if name in FAMILIES else with_goal_shown(suite)) as envs:
        collector = Collector(suite, envs, expert, params.data.seed, settings.action_noise, False)
        medium, cells = collector.medium_skill(), []
        for quality, count in EPISODES.items():
            jobs = list(collector.jobs(quality, -(-count // len(suite.tasks)), medium))
            batches = (jobs[first : first + EPISODES_A_BATCH] for first in range(0, len(jobs), EPISODES_A_BATCH))
            played = [rollout for batch in batches for rollout in collector.play(batch)]
            success = "" if name in FAMILIES else f" ({fmean(bool(r.success) for r in played):.0%})"
            cells.append(f"{fmean(r.total_reward for r in played):.1f}{success}")
    return f"| `{name}` | {' | '.join(cells)} |"


if __name__ == "__main__":
    for chosen in sys.argv[2:] or SUITES:
        print(measure(chosen, Path(sys.argv[1]), Params(**read_yaml(Path("params.yaml")))), flush=True)
