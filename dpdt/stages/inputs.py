"""From a stage's plan to the data that it works with."""

from pathlib import Path

from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.stages.layout import EVIDENCE_STORE, TRAIN_STORE
from dpdt.stages.plans.split import SplitPlan


def open_split(plan: SplitPlan, store: Path = TRAIN_STORE) -> Split:
    return Split(Store(store), plan.suite, plan.held_out)


def open_evidence(plan: SplitPlan) -> Split:
    return open_split(plan, EVIDENCE_STORE if EVIDENCE_STORE.exists() else TRAIN_STORE)
