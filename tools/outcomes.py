"""Default settings on toy robots whose logs hold 40% failures: the report's success, and the deployed policy's.

python -m tools.outcomes [ROBOT...]
"""

import re
import sys
from statistics import fmean

import dpdt
from tests import dock, post

DRIVERS = {"Post": post.driven, "Dock": dock.driven}
REWARDS = ("sparse", "cost", "closeness", "labels")
EPISODES = 200


def main() -> None:
    print("| robot | rewards | seed | the log | the report | deployed |")
    for robot in sys.argv[1:] or DRIVERS:
        for seed, rewards in enumerate(REWARDS):
            log = post.log(rewards, seed=seed, robot=robot, driver=DRIVERS[robot])
            agent = dpdt.train(log, settings={"suites.custom.env_id": f"{robot}-{rewards}-v0"}, seed=seed)
            (reported,) = re.findall(r"Success is (\d+%)", agent.report or "")
            recorded = fmean(episode.success for episode in log)
            deployed = post.deployed_success(agent, rewards, EPISODES, robot=robot)
            print(f"| {robot} | {rewards} | {seed} | {recorded:.0%} | {reported} | {deployed:.1%} |", flush=True)


if __name__ == "__main__":
    main()
