import re

import pytest

from dpdt.evaluation.statistics import Estimate
from tools import results_page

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
    [(5, 2, "held"), (-5, 2, "did not hold"), (1, 2, "unsettled"), (5, None, "ahead"), (-5, None, "behind")],
)
def test_a_claim_holds_only_if_its_interval_lies_above_zero(mean, margin, word):
    difference = Estimate(mean=mean, margin=margin, seeds=1 if margin is None else 3)
    assert results_page.verdict(difference).startswith(word)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_in_the_manual_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(<?(?!http)([^)#>]*)#?([^)>]*)>?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
