"""What every stage that reads the data is told: which tasks and episodes are for what."""

from dpdt.benchmarks.choice import SuiteChoice
from dpdt.settings import Settings


class SplitPlan(Settings):
    suite: SuiteChoice
    held_out: float
    # Whether episodes come with what the `features` stage made of their pictures.
    sees: bool = False
