"""The plan of `report`."""

from typing import Any

from dpdt.config.base import Settings


class ReportPlan(Settings):
    suite: str
    methods: tuple[str, ...]
    seeds: tuple[int, ...]
    # To be shown: the resolved params, the nearest preset, and how they differ from it.
    params: dict[str, Any]
    preset: str
    changes: dict[str, Any]
    # Whether its tasks, episodes and backbone are the paper's, so that the paper's figures may stand beside ours.
    is_papers_protocol: bool
