"""A table of docs/results.md: each claim of the paper, its effect here, and the verdict."""

from dataclasses import dataclass

from dpdt.evaluation.statistics import Estimate, estimate, paired_difference
from dpdt.report import published
from dpdt.report.paper_tables import ZERO_SHOT, Rows, select
from dpdt.report.tables import Table

SUITE = "cheetah_vel"
BASELINES = [method for method, how in ZERO_SHOT.items() if how == "none"]


@dataclass(frozen=True)
class Arm:
    """One side of a comparison. With several methods, the best of them."""

    adaptation: str = "align"
    methods: tuple[str, ...] = ("dpdt",)
    decompose: bool = True
    distill: bool = True

    def among(self, rows: Rows) -> Rows:
        for key, is_on in (("student.decompose", self.decompose), ("student.distill", self.distill)):
            # A switch that a run does not override is on.
            rows = [row for value in ((True, None) if is_on else (False,)) for row in select(rows, {key: value})]
        each = [select(rows, suite=SUITE, method=method, adaptation=self.adaptation) for method in self.methods]
        return max(each, key=lambda side: mean.mean if (mean := estimate(side)) else float("-inf"))


@dataclass(frozen=True)
class Claim:
    title: str
    against: str
    rival: Arm
    # What the rival returns in the paper; None for a claim of our own.
    published_rival: float | None = None
    ours: Arm = Arm()

    @property
    def published_gain(self) -> float | None:
        return None if self.published_rival is None else published.ZERO_SHOT["dpdt"][SUITE] - self.published_rival

    def effect(self, rows: Rows) -> Estimate | None:
        return paired_difference(self.ours.among(rows), self.rival.among(rows))


_RANDOM, _MATCHED = ("dpdt_wp",), Arm("match")
CLAIMS = [
    Claim("Pretraining helps", "dpdt_wp", Arm(methods=_RANDOM), published.ZERO_SHOT["dpdt_wp"][SUITE]),
    Claim("Distillation helps", "no teachers", Arm(distill=False), published.COMPONENTS[True, False, True][SUITE]),
    Claim("Test-time alignment helps", "none", Arm("none"), published.COMPONENTS[True, True, False][SUITE]),
    Claim("Decomposition helps", "one prompt", Arm(decompose=False), published.COMPONENTS[False, True, True][SUITE]),
    Claim(
        "DPDT leads zero-shot",
        "the best of five baselines",
        Arm("none", tuple(BASELINES)),
        max(published.ZERO_SHOT[method][SUITE] for method in BASELINES),
    ),
    Claim("Ours: alignment by task (match) helps", "none", Arm("none"), ours=_MATCHED),
    Claim("Ours: distillation helps match", "no teachers", Arm("match", distill=False), ours=_MATCHED),
]
PLAIN_PROMPT = Claim("Decomposition helps", "one prompt with no teachers", Arm(decompose=False, distill=False))


def verdict(effect: Estimate, published_gain: float | None) -> str:
    if effect.margin is None:
        return "one seed"
    if abs(effect.mean) > effect.margin:
        return "held" if effect.mean > 0 else "it harms"
    is_ruled_out = published_gain is not None and effect.mean + effect.margin < published_gain
    return "no gain, and less than the paper's" if is_ruled_out else "no gain shown"


def claims_table(*sweeps: Rows) -> Table:
    """Takes both sides of each comparison from the first sweep that has them, so that they share code and data."""
    lines = []
    for claim in CLAIMS:
        theirs = "" if claim.published_gain is None else f"{claim.published_gain:+.1f}"
        if effect := next(filter(None, map(claim.effect, sweeps)), None):
            ours, words = f"{effect.text(sign='+')} (n={effect.seeds})", verdict(effect, claim.published_gain)
            lines.append([claim.title, claim.against, theirs, ours, f"{words.capitalize()}."])
    return Table(["claim", "against", "the paper's", "ours", "verdict"], lines)
