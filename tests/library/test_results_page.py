import json
import re

import pytest

from dpdt.evaluation.rows import YARDSTICKS, write_rows
from dpdt.evaluation.statistics import Estimate, estimate, grouped
from dpdt.report.about import write_about
from dpdt.report.comparison import UNLIKE_RUNS, sweep_report, would_pool
from dpdt.report.paper_tables import select
from tests.library.test_tables import rows_of
from tools import results_page
from tools.results_claims import CLAIMS, claims_table, verdict

ROOT = results_page.ROOT


@pytest.mark.slow
def test_the_pages_agree_with_the_published_rows(tmp_path):
    for page, text in results_page.pages(tmp_path).items():
        assert (ROOT / page).read_text() == text, f"{page} is stale: run python -m tools.results_page"
    for table in tmp_path.glob("*.tex"):
        assert (ROOT / "docs/results" / table.name).read_text() == table.read_text()


@pytest.mark.parametrize("name", results_page.PAPER_TABLES)
def test_no_published_cell_pools_unlike_runs(name):
    rows = results_page.rows_of(name)
    assert rows and not would_pool(name, rows)


def test_no_other_published_figure_pools_unlike_runs(tmp_path):
    rows = results_page.rows_of("qualities")
    assert rows and UNLIKE_RUNS not in sweep_report("qualities", rows, tmp_path)


def test_each_curve_of_figure_2_ends_at_its_methods_zero_shot_return():
    rows = results_page.rows_of("table1")
    curves = grouped(select(rows, curve="steps"), "suite", "method")
    assert len(curves) == 7
    for (suite, method), curve in curves.items():
        last = select(curve, curve="steps", step=max((row["step"] for row in curve), key=int))
        unadapted = select(rows, suite=suite, method=method, adaptation="none")
        assert estimate(last).mean == pytest.approx(estimate(unadapted).mean, rel=0.01), method


def test_a_changed_row_changes_the_headline(monkeypatch):
    before, published = results_page.headline(), results_page.rows_of
    monkeypatch.setattr(results_page, "rows_of", lambda name: [row | {"return": 0.0} for row in published(name)])
    assert results_page.headline() != before


@pytest.mark.parametrize(
    ("mean", "margin", "published_gain", "words"),
    [
        (5, 2, 20, "held"),
        (-5, 2, 20, "it harms"),
        (1, 2, 20, "no gain, and less than the paper's"),
        (1, 2, 2.5, "no gain shown"),
        (1, 2, None, "no gain shown"),
        (5, None, 20, "one seed"),
    ],
)
def test_a_claim_holds_only_if_its_interval_lies_above_zero(mean, margin, published_gain, words):
    assert verdict(Estimate(mean=mean, margin=margin, seeds=1 if margin is None else 3), published_gain) == words


def two_seeds(method, adaptation, value, **overrides):
    run = {"method": method, "adaptation": adaptation, "overrides": json.dumps(overrides)}
    return [run | {"suite": "cheetah_vel", "curve": "", "task": "a", "seed": seed, "return": value} for seed in (0, 1)]


def test_each_claim_is_set_against_its_own_rival_from_its_own_sweep():
    untaught = {"student.distill": False}
    parts = [*two_seeds("dpdt", "align", 10), *two_seeds("dpdt", "none", 9), *two_seeds("dpdt", "match", 15)]
    parts += [*two_seeds("dpdt", "align", 13, **untaught), *two_seeds("dpdt", "match", 8, **untaught)]
    methods = [*two_seeds("dpdt", "align", 20), *two_seeds("dpdt_wp", "align", 18)]
    methods += [*two_seeds("mt_bc", "none", 1), *two_seeds("hdt", "none", 15)]
    lines = claims_table(parts, methods).rows
    assert [line[3].split()[0] for line in lines] == ["+2.0", "-3.0", "+1.0", "+5.0", "+6.0", "+7.0"]
    assert lines[1][2:] == ["+20.2", "-3.0 ± 0.0 (n=2)", "It harms."]


def test_no_claim_is_left_out_for_want_of_rows():
    page = (ROOT / "docs/results.md").read_text()
    assert not [claim.title for claim in CLAIMS if f"| {claim.title} | {claim.against} |" not in page]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_in_the_manual_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(<?(?!http)([^)#>]*)#?([^)>]*)>?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_a_published_run_is_listed_with_what_its_figures_are_set_beside(tmp_path, monkeypatch):
    episodes = tmp_path / "episodes.csv"
    write_rows(episodes, rows_of("dpdt", {0: {"a": [1.0] * 10}}, success=1))
    write_about(episodes, {"dpdt": "s"}, {"a": dict.fromkeys(YARDSTICKS) | {"data_success": 0.6}})
    monkeypatch.setattr(results_page, "ROOT", tmp_path)
    results_page.publish("made_up", "A toy", episodes)
    assert re.search(r"A toy .*\| 100% \(72% to 100%\) \| 1.000 .*\| 60% \|", results_page.single_runs())
