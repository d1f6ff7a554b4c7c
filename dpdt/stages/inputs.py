"""Opens a stage's data where the earlier stages left it."""

from pathlib import Path

from dpdt.data.reading import Store
from dpdt.experiment.inputs import split_of
from dpdt.experiment.plans import SplitPlan
from dpdt.experiment.split import Split
from dpdt.stages.layout import FEATURES, TRAIN_STORE


def open_split(plan: SplitPlan, store: Path = TRAIN_STORE) -> Split:
    return split_of(plan, Store(store), FEATURES)
