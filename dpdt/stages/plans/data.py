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
    cameras: tuple[str, ...]


class Collection(Settings):
    suite: str
    max_steps: int | None
    episodes: int
    seed: int
    quality: Quality
    finetune_quality: Quality
    action_noise: float
    store_clean_actions: bool
    # The name under which to store what the simulator draws, if at all.
    camera: str | None


class DataPlan(Settings):
    work: Conversion | Collection
