"""Writes docs/results.md and the README's headline table from the rows in docs/results.

python -m tools.results_page [NAME TITLE EPISODES_CSV]

With arguments, it first keeps a run's results/episodes.csv as docs/results/NAME.csv.gz, one of the "Single runs".
"""

import re
import sys
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined

import dpdt
from dpdt.evaluation.rows import COLUMNS, YARDSTICKS, read_rows, write_rows
from dpdt.evaluation.statistics import estimate, grouped, score, yardstick
from dpdt.files import write_bytes, write_text
from dpdt.report import published
from dpdt.report.about import described_rows
from dpdt.report.comparison import write_sections
from dpdt.report.paper_tables import LAYOUTS, ZERO_SHOT, Rows, cell, select
from dpdt.report.tables import Table
from tools import results_adaptation, results_flywheel, results_pixels, results_zoo
from tools.gauntlet import summary
from tools.results_claims import BASELINES, PLAIN_PROMPT, claims_table

ROOT = Path(__file__).resolve().parents[1]
QUALITIES = ("expert", "mixed", "medium")
PAPER_TABLES = ("table1", "table2", "table3")
MT = "official MT, 50 goals"
ADAPTATION_HEADLINES = [
    ("drones", "online", 0),
    ("arm_payload, beyond", "online", 0),
    ("ML45's five, goals shown", "follow", 1),
    ("ML45's five, goals shown", "follow", 5),
]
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


def of_quality(quality: str, adaptation: str) -> Rows:
    return select(rows_of("qualities"), {"data.quality": quality}, adaptation=adaptation)


def qualities() -> str:
    lines = []
    for quality in QUALITIES:
        sides = [of_quality(quality, name) for name in ("own_prompt", "finetune")]
        lines.append([quality, *(text for side in sides for text in (cell(side), yardstick(side, "data_return")))])
    return Table(["data", "seen", "their data", "unseen", "their data"], lines).markdown()


def headline() -> str:
    zoo, rows = rows_of("zoo"), rows_of("gauntlet")
    sealed = results_zoo.means(zoo, "sealed")
    lines = [
        ["square", "the defaults", "a person's 200 episodes; no simulator", f"success {results_zoo.on_square(zoo)}"],
        [
            "the zoo",
            "the defaults",
            "13 sealed logs, scored on an earlier commit; no simulator",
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
    for suite, saw in (("pusht", "from pixels"), ("mt10", "from pixels and the hand, 20 fresh goals")):
        found = results_adaptation.cell(results_pixels.part(rows_of("pixels"), suite))
        lines.append([suite, "the defaults, with a camera", saw, f"success {found}"])
    for quality in QUALITIES[1:]:
        rows = of_quality(quality, "finetune")
        figure = f"return {cell(rows)}; its data {yardstick(rows, 'data_return')}"
        lines.append(["cheetah_vel", f"quick, data.quality={quality}, train.adaptable=false", "few-shot", figure])
    before, after = (
        results_adaptation.cell(select(rows_of("flywheel"), suite="pusht", adaptation=n)) for n in ("before", "improve")
    )
    lines.append(["pusht", "the defaults", "after 600 own rollouts", f"success {after}, from {before}"])
    return Table(["suite", "preset and overrides", "protocol", "result"], lines).markdown()


def pages(plots: Path) -> dict[str, str]:
    """Returns the text of each page, by its path. LaTeX tables and plots are written to `plots`."""
    template = Environment(undefined=StrictUndefined, keep_trailing_newline=True).from_string(
        (ROOT / "tools/results.md.j2").read_text()
    )
    results = template.render(
        zoo=results_zoo,
        zoo_rows=rows_of("zoo"),
        paper_summary=paper_summary(),
        claims=claims_table(rows_of("table3"), rows_of("table1")).markdown(),
        gain_over_plain_prompt=PLAIN_PROMPT.effect(rows_of("table3")).text(sign="+"),
        adapting={table.__name__: table(rows_of("adaptation")) for table in results_adaptation.TABLES},
        flywheel=results_flywheel.scores(rows_of("flywheel")),
        qualities=qualities(),
        on_expert_data=lambda name: cell(of_quality("expert", name)),
        gauntlet={table.__name__: table(rows_of("gauntlet")).markdown() for table in summary.TABLES},
        pusht_success=results_adaptation.cell(summary.of(rows_of("gauntlet"), "pusht")),
        pixels={table.__name__: table(rows_of("pixels")) for table in results_pixels.TABLES},
        single_runs=single_runs(),
        paper="\n".join(write_sections(name, LAYOUTS[name](rows_of(name)), plots, "results/") for name in PAPER_TABLES),
    )
    write_bytes(plots / "adaptation.png", results_adaptation.plot(rows_of("adaptation")))
    readme = HEADLINE.sub(lambda _: headline(), (ROOT / "README.md").read_text())
    return {"docs/results.md": re.sub(r"\n{3,}", "\n\n", results), "README.md": readme}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        name, title, episodes = sys.argv[1:]
        publish(name, title, Path(episodes))
    for page, text in pages(ROOT / "docs/results").items():
        write_text(ROOT / page, text)
