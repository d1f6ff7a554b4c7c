"""How often the promotion gate and a trial err, on simulated scores.

python -m tools.error_rates
"""

import numpy as np

from dpdt.deploy.trial import BETTER
from tests.library.test_improve import verdicts
from tests.library.test_promotion_gate import nights

HISTORIES, FIRST_NIGHTS, TRIALS = 100, 1000, 400


def main() -> None:
    random = np.random.default_rng(2)
    for tasks, count in (("a", 20), ("a", 100), ("abcde", 20)):
        held = np.array([list(nights(random, tasks, count)) for _ in range(HISTORIES)])
        caught = [
            np.mean([next(nights(random, tasks, count, loss)) for _ in range(FIRST_NIGHTS)]) for loss in (0.1, 0.2)
        ]
        print(f"{len(tasks)} tasks of {count} episodes: an equal policy is held back on {held.mean():.1%} of 30 nights")
        print(f"  and on {held[:, 20:].mean():.1%} of the last 10")
        print(f"  one that loses 10 or 20 points is held back on {caught[0]:.0%} or {caught[1]:.0%}")
    for candidate, refused in ((0.5, 0), (0.5, 0.5), (0.5, 1), (0.7, 0)):
        promoted = verdicts(0.5, candidate, TRIALS, episodes=1000, refused=refused).count(BETTER) / TRIALS
        print(f"{candidate:.0%} against 50%, with {refused:.0%} of its failures refused: promoted in {promoted:.1%}")


if __name__ == "__main__":
    main()
