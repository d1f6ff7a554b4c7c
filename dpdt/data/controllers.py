"""Ranks the controllers of a process log, such as several tunings of one PI loop. A store holds each as a task."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from dpdt.data.screening.screened import Screened

# In a store's provenance: whether its tasks are controllers that took turns on one plant.
CONTROLLERS = "controllers"


def ranked_controllers(screened: "Screened") -> list[str]:
    """Returns the controllers by their mean reward a step, best first. With no rewards, they stay ordinary tasks."""
    store = screened.store
    if not (store.provenance.get(CONTROLLERS) and store.has_rewards):
        return []
    kept = (name for name in store.tasks if not screened.is_empty(name))
    return sorted(kept, key=lambda name: -np.mean(screened.kept(name).columns["rewards"]))
