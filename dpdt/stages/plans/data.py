"""The plans of the stages that make data."""

from dpdt.data.read_options import ReadOptions
from dpdt.settings import Quality, Settings


class ExpertPlan(Settings):
    suite: str
    steps: int
    seed: int


class Conversion(Settings):
    source: str
    read: ReadOptions


class Collection(Settings):
    suite: str
    max_steps: int | None
    episodes: int
    seed: int
    quality: Quality
    finetune_quality: Quality
    action_noise: float
    store_clean_actions: bool


class DataPlan(Settings):
    work: Conversion | Collection
