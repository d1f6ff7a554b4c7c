"""Writes docs/results.md and the README's headline table from the rows in docs/results.

python -m tools.results_page [NAME TITLE EPISODES_CSV]

With arguments, it first keeps a run's results/episodes.csv as docs/results/NAME.csv.gz, one of the "Single runs".
"""

import json
import re
import sys
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined

import dpdt
from dpdt.evaluation.rows import COLUMNS, YARDSTICKS, Row, read_rows, write_rows
from dpdt.evaluation.statistics import (
    estimate,
    grouped,
    interval,
    normalised_score,
    score,
    seed_means,
    yardstick,
)
from dpdt.files import write_bytes, write_text
from dpdt.report import published
from dpdt.report.about import described_rows
from dpdt.report.comparison import write_sections
from dpdt.report.paper_tables import LAYOUTS, NOT_RUN, ZERO_SHOT, Rows, cell, select
from dpdt.report.tables import Table
from tools import results_adaptation, results_learning, results_pixels, results_zoo
from tools.gauntlet import summary
from tools.gauntlet.logs import LOGS
from tools.results_claims import BASELINES, PLAIN_PROMPT, claims_table

ROOT = Path(__file__).resolve().parents[1]
QUALITIES = [
    ("cheetah_vel", "expert", "expert", {"data.quality": "expert"}),
    *(("cheetah_vel", "expert", each, {"data.finetune_quality": each}) for each in ("medium", "random", "mixed")),
    *(("cheetah_vel", each, each, {"data.quality": each}) for each in ("mixed", "medium")),
    ("cheetah_vel", "Prompt-DT's files", "the same", {"data.source": "../prompt_dt/cheetah_vel"}),
    *(("ant_dir", each, each, {"data.quality": each}) for each in ("expert", "mixed")),
]
MT, FEW_SHOT, EARLIER = "official MT, 50 goals", "few-shot", "release 0.3: the defaults"
ADAPTATION_HEADLINES = [
    ("drones", "online", 0),
    ("arm_payload, beyond", "online", 0),
    ("ML45's five, goals shown", "follow", 1),
    ("ML45's five, goals shown", "follow", 5),
]
# The references that the dataset's own file gives.
DOOR = {"random": -45.807, "expert": 2940.578}
HEADLINE = re.compile(r"(?<=<!-- headline -->\n).*?(?=<!-- /headline -->)", re.DOTALL)


@cache
def rows_of(name: str) -> Rows:
    path = ROOT / f"docs/results/{name}.csv.gz"
    return [{"curve": ""} | row for row in read_rows(path)] if path.exists() else []


def publish(name: str, title: str, episodes: Path) -> None:
    rows = [row | {"run": title, "release": dpdt.__version__} for row in described_rows(episodes)]
    write_rows(ROOT / f"docs/results/{name}.csv.gz", rows, (*COLUMNS, *YARDSTICKS, "run", "release"))


def single_runs() -> str:
    """Tabulates the runs that `publish` wrote."""
    names = sorted(path.name.removesuffix(".csv.gz") for path in ROOT.glob("docs/results/*.csv.gz"))
    titled = [row for name in names for row in rows_of(name) if "run" in row]
    lines, columns = [], ("data_success", "random_success", "data_return")
    for (*key, split, adaptation), rows in grouped(titled, "run", "release", "split", "adaptation").items():
        figures = [found.text(each) if (found := score(rows, each)) else "" for each in ("success", "return")]
        beside = [yardstick(rows, column) for column in columns]
        lines.append([*key, f"{len(grouped(rows, 'task'))} {split}", adaptation, *figures, *beside])
    header = ["run", "release", "tasks", "adaptation", "success", "return", *(YARDSTICKS[name] for name in columns)]
    return Table(header, lines).without_empty_columns().markdown()


def paper_summary() -> str:
    """Tabulates DPDT's return in the paper's two main tables, beside the best baseline's and the paper's own."""
    settings = {
        "zero-shot": (rows_of("table1"), ZERO_SHOT, published.ZERO_SHOT),
        "few-shot": (rows_of("table2"), dict.fromkeys(published.FEW_SHOT, "finetune"), published.FEW_SHOT),
    }
    lines = {suite: {"suite": suite} for suite in published.SUITES}
    for title, (rows, adaptations, theirs) in settings.items():
        for suite, figure in theirs["dpdt"].items():
            means = {m: estimate(select(rows, suite=suite, method=m, adaptation=a)) for m, a in adaptations.items()}
            best = max((method for method in means if method in BASELINES), key=lambda method: means[method].mean)
            lines[suite] |= {
                f"{title} DPDT": means["dpdt"].text(),
                f"best {title} baseline": f"{means[best].text()} ({best})",
                f"the paper's {title} DPDT": f"{figure:.1f}",
            }
    return Table.of(lines.values()).markdown()


def qualities() -> str:
    lines = []
    for suite, data, evidence, overrides in QUALITIES:
        rows = _of_quality(suite, overrides)
        sides = [select(rows, adaptation=name) for name in ("own_prompt", "finetune")]
        cells = [[cell(side), yardstick(side, "data_return")] if side else ["", ""] for side in sides]
        lines.append(
            [suite, data, evidence, *cells[0], *cells[1]] if rows else [suite, data, evidence, NOT_RUN, *[""] * 3]
        )
    header = ["suite", "trained on", "adapted on", "seen", "their data", "unseen", "their data"]
    return Table(header, lines).markdown()


def _of_quality(suite: str, overrides: dict[str, str]) -> Rows:
    rows = select(rows_of("qualities"), {"evaluate.official_goals": None}, suite=suite)
    return [row for row in rows if _variation(row) == overrides]


def _variation(row: Row) -> dict[str, str]:
    return {key: value for key, value in json.loads(row["overrides"]).items() if key.startswith("data.")}


def door_score() -> str:
    means = seed_means(summary.of(rows_of("gauntlet"), "door"), "return").values()
    return mean.text() if (mean := interval([normalised_score(each, DOOR) for each in means])) else NOT_RUN


def pusht_success() -> str:
    return rate.percent() if (rate := estimate(summary.of(rows_of("gauntlet"), "pusht"), "success")) else NOT_RUN


def sentences() -> str:
    ant = select(rows_of("qualities"), {"data.quality": "expert"}, suite="ant_dir")
    names, lines = ("none", "describe", "finetune"), []
    for (suite,), rows in grouped([*rows_of("sentences"), *ant], "suite").items():
        sides = [select(rows, adaptation=name) for name in names]
        none, described, tuned = (estimate(side).mean for side in sides)
        lines.append([suite, *map(cell, sides), f"{(described - none) / (tuned - none):.0%}"])
    return Table(["suite", *names, "gap closed"], lines).markdown()


def defaults() -> str:
    """Tabulates the gauntlet's logs that were run again with the current learners."""
    lines = []
    for (name,), own in grouped(rows_of("defaults"), "suite").items():
        if LOGS[name].measure != "action_error":
            earlier = summary.cell(summary.of(rows_of("gauntlet"), name))
            seconds = f"{summary.seconds(own):.0f}"
            lines.append([name, LOGS[name].what, own[0]["learner"], seconds, summary.cell(own), earlier])
    return Table(["log", "holds", "the learner that won", "seconds", "dpdt", "release 0.3"], lines).markdown()


def not_superseded() -> Rows:
    """Returns the gauntlet's rows, except those of a log that `defaults` has and that no baseline was run on."""
    rows = rows_of("gauntlet")
    compared = {row["suite"] for row in rows if row["method"] in summary.RIVALS}
    rerun = {row["suite"] for row in rows_of("defaults") if LOGS[row["suite"]].measure != "action_error"}
    return [row for row in rows if row["suite"] not in rerun - compared]


def headline() -> str:
    zoo, rows = rows_of("zoo"), rows_of("defaults")
    sealed = results_zoo.means(zoo, "sealed")
    lines = [
        ["square", "the defaults", "a person's 200 episodes; no simulator", f"success {results_zoo.on_square(zoo)}"],
        [
            "the zoo",
            "the defaults",
            "13 sealed logs; no simulator",
            f"score {sealed['dpdt']}; an MLP's {sealed['mlp']}",
        ],
    ]
    for name, saw, measure in (("pusht", "from state", "score"), ("mt10", MT, "success"), ("mt50", MT, "success")):
        lines.append([name, "the defaults", saw, f"{measure} {summary.cell(summary.of(rows, name))}"])
    groups = results_adaptation.columns(rows_of("adaptation"))
    for title, name, count in ADAPTATION_HEADLINES:
        found = results_adaptation.cell(results_adaptation.part(groups[title], name, count))
        preset = "the defaults" if title == "drones" else "train.learner=feedback, train.minutes=3"
        lines.append([title, preset, f"unseen: {results_adaptation.SEES[name, count]}", f"success {found}"])
    filmed = "from pixels and the hand, {} fresh goals".format
    for suite, saw in (("pusht", "from pixels"), ("mt10", filmed(20)), ("mt50", filmed(10))):
        found = results_learning.rate(results_pixels.part(rows_of("pixels"), suite))
        lines.append([suite, f"{EARLIER}, with a camera", saw, f"success {found}"])
    for suite, quality in (("cheetah_vel", "mixed"), ("cheetah_vel", "medium"), ("ant_dir", "mixed")):
        rows = select(_of_quality(suite, {"data.quality": quality}), adaptation="finetune")
        figure = f"return {cell(rows)}; its data {yardstick(rows, 'data_return')}"
        lines.append([suite, f"release 0.2: quick, data.quality={quality}", FEW_SHOT, figure])
    before, after = (
        results_learning.rate(select(rows_of("flywheel"), suite="pusht", adaptation=n)) for n in ("before", "improve")
    )
    lines.append(["pusht", EARLIER, "after the outcomes of 600 own rollouts", f"success {after}, from {before}"])
    return Table(["suite", "preset and overrides", "protocol", "result"], lines).markdown()


def pages(plots: Path) -> dict[str, str]:
    """Returns the text of each page, by its path. LaTeX tables and plots are written to `plots`."""
    template = Environment(undefined=StrictUndefined, keep_trailing_newline=True).from_string(
        (ROOT / "tools/results.md.j2").read_text()
    )
    results = template.render(
        zoo=results_zoo,
        zoo_rows=rows_of("zoo"),
        defaults=defaults(),
        pusht_today=results_learning.rate(summary.of(rows_of("defaults"), "pusht")),
        paper_summary=paper_summary(),
        claims=claims_table(*map(rows_of, ("methods", "table3", "claims"))).markdown(),
        gain_over_plain_prompt=PLAIN_PROMPT.effect(rows_of("table3")).text(sign="+"),
        transfer=results_learning.transfer(rows_of("transfer")),
        adapting={table.__name__: table(rows_of("adaptation")) for table in results_adaptation.TABLES},
        flywheel=results_learning.flywheel(rows_of("flywheel")),
        qualities=qualities(),
        gauntlet={table.__name__: table(not_superseded()).markdown() for table in summary.TABLES},
        door_score=door_score(),
        pusht_success=pusht_success,
        with_gpt2=summary.cell(summary.of(rows_of("gauntlet"), "mt10", "dpdt_gpt2")) or NOT_RUN,
        pixels={table.__name__: table(rows_of("pixels")) for table in results_pixels.TABLES},
        sentences=sentences(),
        two_directions=lambda name: cell(select(rows_of("qualities"), suite="cheetah_dir", adaptation=name)),
        single_runs=single_runs(),
        paper="\n".join(write_sections(n, layout(rows_of(n)), plots, "results/") for n, layout in LAYOUTS.items()),
    )
    write_bytes(plots / "gauntlet.png", summary.plot(rows_of("gauntlet")))
    write_bytes(plots / "adaptation.png", results_adaptation.plot(rows_of("adaptation")))
    readme = HEADLINE.sub(lambda _: headline(), (ROOT / "README.md").read_text())
    return {"docs/results.md": re.sub(r"\n{3,}", "\n\n", results), "README.md": readme}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        name, title, episodes = sys.argv[1:]
        publish(name, title, Path(episodes))
    for page, text in pages(ROOT / "docs/results").items():
        write_text(ROOT / page, text)
