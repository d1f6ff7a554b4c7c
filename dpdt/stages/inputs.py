"""From a stage's settings to the objects that the library works with."""

from pathlib import Path
from typing import Any

from dpdt.benchmarks.registry import SuiteChoice
from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.stages.layout import EVIDENCE_STORE, TRAIN_STORE


def open_split(settings: dict[str, Any], store: Path = TRAIN_STORE) -> Split:
    return Split(Store(store), SuiteChoice(**settings["suite"]), settings["held_out"])


def open_evidence(settings: dict[str, Any]) -> Split:
    return open_split(settings, EVIDENCE_STORE if EVIDENCE_STORE.exists() else TRAIN_STORE)
