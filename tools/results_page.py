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
from dpdt.evaluation.rows import COLUMNS, OFFICIAL_ML, OFFICIAL_MT, YARDSTICKS, Row, read_rows, write_rows
from dpdt.evaluation.statistics import (
    Estimate,
    estimate,
    grouped,
    interval,
    normalised_score,
    paired_difference,
    score,
    seed_means,
    yardstick,
)
from dpdt.files import write_text
from dpdt.report.about import described_rows
from dpdt.report.comparison import write_sections
from dpdt.report.paper_tables import LAYOUTS, NOT_RUN, Rows, cell, recorded, select
from dpdt.report.tables import Table
from tools.results_claims import PLAIN_PROMPT, claims_table

ROOT = Path(__file__).resolve().parents[1]
EVIDENCE = {
    "none": "nothing",
    "align": "states of 1 expert episode",
    "match": "states of 1 expert episode",
    "explore": "returns of 10 own rollouts",
    "finetune": "5 labelled episodes",
    "own_prompt": "(training tasks, own prompts)",
}
QUALITIES = [
    ("cheetah_vel", "expert", "expert", {"data.quality": "expert"}),
    *(("cheetah_vel", "expert", each, {"data.finetune_quality": each}) for each in ("medium", "random", "mixed")),
    *(("cheetah_vel", each, each, {"data.quality": each}) for each in ("mixed", "medium")),
    ("cheetah_vel", "Prompt-DT's files", "the same", {"data.source": "../prompt_dt/cheetah_vel"}),
    *(("ant_dir", each, each, {"data.quality": each}) for each in ("expert", "mixed")),
    *(("mt10", each, "", {"data.quality": each}) for each in ("expert", "mixed")),
]
PEOPLE = [
    ("pusht", "pusht", {}),
    ("pusht, one mean-squared action a step", "pusht", {"model.head": "mean_squared"}),
    ("pusht, from pixels and the pusher", "pusht", {"vision.cameras": ["img"]}),
    ("door", "door", {}),
    ("detour, training tasks", "detour", {}),
]
MT, FEW_SHOT = "official MT, 50 goals", "few-shot"
META_WORLD = [
    *(("mt10", preset, "expert", OFFICIAL_MT, MT) for preset in ("quick", "light")),
    *(("mt50", "light", quality, OFFICIAL_MT, MT) for quality in ("expert", "mixed")),
    *((suite, "light", "expert", "finetune", FEW_SHOT) for suite in ("ml10", "ml45")),
    *((suite, "light", "expert", OFFICIAL_ML, "official ML, 10 goals") for suite in ("ml10", "ml45")),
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
    """Those that `publish` wrote."""
    names = sorted(path.name.removesuffix(".csv.gz") for path in ROOT.glob("docs/results/*.csv.gz"))
    titled = [row for name in names for row in rows_of(name) if "run" in row]
    lines, columns = [], ("data_success", "random_success", "data_return")
    for (*key, split, adaptation), rows in grouped(titled, "run", "release", "split", "adaptation").items():
        figures = [found.text(each) if (found := score(rows, each)) else "" for each in ("success", "return")]
        beside = [yardstick(rows, column) for column in columns]
        lines.append([*key, f"{len(grouped(rows, 'task'))} {split}", adaptation, *figures, *beside])
    header = ["run", "release", "tasks", "adaptation", "success", "return", *(YARDSTICKS[name] for name in columns)]
    return Table(header, lines).without_empty_columns().markdown()


def adaptations() -> str:
    rows, suites = select([*rows_of("table1"), *rows_of("table2")], method="dpdt"), ("cheetah_vel", "ant_dir", "ml10")
    lines = [
        [name, saw, *(cell(select(rows, suite=suite, adaptation=name)) for suite in suites)]
        for name, saw in EVIDENCE.items()
    ]
    return Table(["adaptation", "sees", *suites], lines).markdown()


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


def rivals() -> str:
    ours = select(rows_of("qualities"), {"data.quality": "mixed"}, suite="cheetah_vel", adaptation="own_prompt")
    groups = grouped([*ours, *rows_of("d3rlpy")], "method")
    lines = [[method, recorded(rows, "training_steps"), cell(rows)] for (method,), rows in groups.items()]
    return Table(["method", "steps", "return"], lines).markdown()


def people() -> str:
    lines = []
    for title, suite, overrides in PEOPLE:
        wanted = {"model.head": None, "vision.cameras": None} | overrides
        rows = select(rows_of("people"), wanted, suite=suite, adaptation="own_prompt")
        lines.append([title, recorded(rows, "training_steps"), cell(rows)])
    return Table(["suite and policy", "steps", "success, return"], lines).markdown()


def door_score() -> str:
    means = seed_means(select(rows_of("people"), suite="door"), "return").values()
    return mean.text() if (mean := interval([normalised_score(each, DOOR) for each in means])) else NOT_RUN


def arm_error(adaptation: str) -> str:
    mean = estimate(select(rows_of("people"), suite="custom", adaptation=adaptation), "action_error")
    return f"{mean.mean:.2f}" if mean else NOT_RUN


def sentences() -> str:
    ant = select(rows_of("qualities"), {"data.quality": "expert"}, suite="ant_dir")
    names, lines = ("none", "describe", "reworded", "finetune"), []
    for (suite,), rows in grouped([*rows_of("sentences"), *ant, *rows_of("meta_world")], "suite").items():
        sides = [select(rows, adaptation=name) for name in names]
        none, described, _, tuned = map(estimate, sides)
        if none and described and tuned:
            closed = (described.mean - none.mean) / (tuned.mean - none.mean)
            lines.append([suite, *(cell(side) if side else "" for side in sides), f"{closed:.0%}"])
    return Table(["suite", *names, "of the gap"], lines).markdown()


def gain_text(gain: Estimate | None) -> str:
    return gain.text(sign="+") if gain else NOT_RUN


def sentence_gain(adaptation: str) -> str:
    sides = [select(rows_of("meta_world"), suite="ml45", adaptation=name) for name in (adaptation, "none")]
    return gain_text(paired_difference(*sides))


def _success(quality: str = "expert", **columns: str) -> str:
    rows = select([*rows_of("meta_world"), *rows_of("qualities")], None, **columns)
    success = estimate([row for row in rows if _variation(row).get("data.quality", "expert") == quality], "success")
    return f"{success.percent()} (n={success.seeds})" if success else NOT_RUN


def meta_world() -> str:
    lines = [
        [suite, preset, quality, protocol, _success(suite=suite, preset=preset, quality=quality, adaptation=name)]
        for suite, preset, quality, name, protocol in META_WORLD
    ]
    return Table(["suite", "preset", "data", "protocol", "success"], lines).markdown()


def headline() -> str:
    lines = []
    for suite, quality in (("cheetah_vel", "mixed"), ("cheetah_vel", "medium"), ("ant_dir", "mixed")):
        rows = select(_of_quality(suite, {"data.quality": quality}), adaptation="finetune")
        figure = f"return {cell(rows)}; its data {yardstick(rows, 'data_return')}"
        lines.append([suite, f"quick, data.quality={quality}", FEW_SHOT, figure])
    for suite, name, protocol in (
        ("ml10", "finetune", FEW_SHOT),
        ("ml45", "finetune", FEW_SHOT),
        ("mt10", OFFICIAL_MT, MT),
    ):
        success = _success(suite=suite, preset="light", adaptation=name)
        lines.append([suite, "light, train.use_rewards=false", protocol, f"success {success}"])
    pushed = select(rows_of("people"), {"model.head": None, "vision.cameras": None}, suite="pusht")
    if (rate := estimate(pushed, "success")) and (mean := estimate(pushed)):
        figure = f"success {rate.percent()}; score {mean.text()} (n={mean.seeds})"
        lines.append(["pusht", "robot, with the suite's object_pose", "people's 206 episodes, from state", figure])
    return Table(["suite", "preset and overrides", "protocol", "result"], lines).markdown()


def pages(plots: Path) -> dict[str, str]:
    """The text of each page, by its path. LaTeX tables and plots are written to `plots`."""
    template = Environment(undefined=StrictUndefined, keep_trailing_newline=True).from_string(
        (ROOT / "tools/results.md.j2").read_text()
    )
    results = template.render(
        adaptations=adaptations(),
        claims=claims_table(*map(rows_of, ("table1", "table3", "claims"))).markdown(),
        gain_over_plain_prompt=gain_text(PLAIN_PROMPT.effect(rows_of("table3"))),
        meta_world=meta_world(),
        reach=lambda preset: _success(suite="mt10", preset=preset, adaptation=OFFICIAL_MT, task="reach-v3"),
        sentence_gain=sentence_gain,
        qualities=qualities(),
        rivals=rivals(),
        people=people(),
        door_score=door_score(),
        arm_error=arm_error,
        detour=lambda name: cell(select(rows_of("people"), suite="detour", adaptation=name)),
        sentences=sentences(),
        two_directions=lambda name: cell(select(rows_of("qualities"), suite="cheetah_dir", adaptation=name)),
        single_runs=single_runs(),
        paper="\n".join(write_sections(n, layout(rows_of(n)), plots, "results/") for n, layout in LAYOUTS.items()),
    )
    readme = HEADLINE.sub(lambda _: headline(), (ROOT / "README.md").read_text())
    return {"docs/results.md": re.sub(r"\n{3,}", "\n\n", results), "README.md": readme}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        name, title, episodes = sys.argv[1:]
        publish(name, title, Path(episodes))
    for page, text in pages(ROOT / "docs/results").items():
        write_text(ROOT / page, text)
