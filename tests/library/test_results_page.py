import json
import re

import pytest

from dpdt.evaluation.statistics import Estimate
from tools import results_page
from tools.results_claims import claims_table, verdict

ROOT = results_page.ROOT


def test_the_pages_agree_with_the_published_rows(tmp_path):
    for page, text in results_page.pages(tmp_path).items():
        assert (ROOT / page).read_text() == text, f"{page} is stale: run python -m tools.results_page"
    for table in tmp_path.glob("*.tex"):
        assert (ROOT / "docs/results" / table.name).read_text() == table.read_text()


def test_a_changed_row_changes_the_headline(monkeypatch):
    before, rows_of = results_page.headline(), results_page.rows_of
    monkeypatch.setattr(results_page, "rows_of", lambda name: [row | {"return": 0.0} for row in rows_of(name)])
    assert results_page.headline() != before


@pytest.mark.parametrize(
    ("mean", "margin", "word"),
    [(5, 2, "held"), (-5, 2, "did not hold"), (1, 2, "unsettled"), (5, None, "unsettled: one seed")],
)
def test_a_claim_holds_only_if_its_interval_lies_above_zero(mean, margin, word):
    difference = Estimate(mean=mean, margin=margin, seeds=1 if margin is None else 3)
    assert verdict(difference).startswith(word)


def test_each_deep_claim_is_set_against_its_own_rival_on_its_own_data():
    def rows(method, adaptation, value, **overrides):
        run = {"method": method, "adaptation": adaptation, "overrides": json.dumps({"data.episodes": 2} | overrides)}
        return [run | {"curve": "", "task": "a", "seed": seed, "return": value} for seed in (0, 1)]

    deep = [*rows("dpdt", "align", 10), *rows("dpdt", "none", 9), *rows("dpdt", "match", 13)]
    deep += [*rows("dpdt_wp", "align", 8), *rows("dpdt", "align", 13, **{"student.distill": False})]
    lines = claims_table([], [], deep).rows
    assert [line[4].split()[0] for line in lines[:4]] == ["+2.0", "-3.0", "+1.0", "+4.0"]
    assert lines[1][2:4] == ["not run"] * 2 and lines[1][5] == "At 12 blocks, scarce data, did not hold."


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_in_the_manual_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(<?(?!http)([^)#>]*)#?([^)>]*)>?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
