"""A terminal flag that stays set, as D4RL's mazes keep it while at the goal."""

from collections.abc import Sequence

from data_prep.checks.notices import Fault

STICKY = Fault("the terminal flag stays set, which makes episodes of one step", "--sticky-terminals keeps them whole")
LEAST_EPISODES = 3


def sticky_episodes(lengths: Sequence[int], terminated: Sequence[bool]) -> list[int]:
    """Of episodes that flags cut. Where all have one step, that is the task."""
    found = [at for at in range(1, len(lengths)) if lengths[at] == 1 and terminated[at] and terminated[at - 1]]
    return found if len(found) >= LEAST_EPISODES and max(lengths) > 1 else []
