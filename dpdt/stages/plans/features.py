"""The plan of `features`."""

from dpdt.sizes import VisionSettings
from dpdt.stages.plans.split import SplitPlan
from dpdt.stages.plans.start import Start


class FeaturesPlan(SplitPlan):
    vision: VisionSettings
    # Which weights the encoder's name stood for.
    weights: str | None
    # A checkpoint whose eyes are kept.
    start: Start | None
