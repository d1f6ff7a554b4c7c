"""Takes an even sample of a large log, for estimates that need no more, so that their time and memory are bounded."""

from collections.abc import Sequence

from dpdt.data.episodes import Trajectories

MOST_VALUES = 4_000_000
# A long episode is cut, so that a task's sample comes from at least this many places.
PLACES = 8


def sampled(tasks: Sequence[Trajectories], most_values: int = MOST_VALUES) -> list[Trajectories]:
    """Returns evenly spaced episodes of each task, about `most_values` in all. A smaller log is returned whole."""
    if (every := -(-sum(task.observations.size + task.actions.size for task in tasks) // most_values)) == 1:
        return list(tasks)

    def sample(task: Trajectories) -> Trajectories:
        longest = max(len(task.actions) // every // PLACES, 1000)
        pieces = [(e, at) for e in task for at in range(0, len(e), longest)][::every]
        return Trajectories.of(episode.part(at, min(at + longest, len(episode))) for episode, at in pieces)

    return list(map(sample, tasks))
