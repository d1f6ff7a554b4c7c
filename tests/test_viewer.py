"""The viewer's account of training, its plots, and the clicks that write the review file."""

import html
import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import dpdt
from data_prep.viewed import viewing
from data_prep.viewer import server_of
from data_prep.viewer_pages import Pages
from dpdt.config.schema import ReadOptions
from dpdt.data.reading import Store
from dpdt.data.screening.review import ReviewFile, decisions, names_in, read_review
from dpdt.errors import DpdtError
from dpdt.offline_rl.data_selection import DataSelection
from tests import arm, needs
from tests.data import samples
from tests.data.test_screening import ODD

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def pages_of(source, review=None):
    with viewing(Path(source), ReadOptions(), None, review) as viewed:
        yield Pages(viewed)


@contextmanager
def served(source, review=None):
    with pages_of(source, review) as pages, server_of(pages, 0) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def column(pages):
    """Each episode's name, and what the list says that training does with it."""
    rows = re.findall(r'<tr><td><a [^>]*>(.*?)</a>.*?<b class="\w*">(.*?)</b>', pages.at("/", {})[1].decode(), re.S)
    return {html.unescape(name): fate for name, fate in rows}


class StopTraining(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("lines", ["drop logs:11\nfailure logs:9-10", "drop logs:0"])
def test_the_column_holds_the_episodes_that_training_clones_in_a_project(lines, monkeypatch):
    episodes = [replace(each, rewards=n + np.linspace(0, 0.1, 30)) for n, each in enumerate(arm.sweeps(16))]
    dpdt.write_store("logs", {"lift": episodes[:12]})
    dpdt.write_store("lab", {"lift": episodes[12:]})
    Path("dvc.yaml").touch()
    Path("own.txt").write_text(lines)
    data = "{source: logs, more: {lab: {path: lab}}, review: own.txt, held_out: 0.2}"
    Path("params.yaml").write_text(f"suite: custom\ndata: {data}\nrewards: {{tolerance: 0.3}}")
    with pages_of("lab") as pages:
        shown = column(pages)
    select = DataSelection.select

    def stop_after(self, **options):
        raise StopTraining(select(self, **options))

    monkeypatch.setattr(DataSelection, "select", stop_after)
    settings = {"data.review": "own.txt", "data.held_out": 0.2, "rewards": {"tolerance": 0.3, "reward_steps": 1}}
    with pytest.raises(StopTraining) as stopped:
        dpdt.train(["logs", "lab"], settings=settings)
    names = {e.digest(): f"logs:{n}" if n < 12 else f"lab:{n - 12}" for n, e in enumerate(episodes)}
    cloned = {names[episode.digest()] for episode in stopped.value.args[0].cloned[0].data}
    assert {name for name, fate in shown.items() if fate == "cloned"} == cloned
    assert set(shown.values()) == {"cloned", "not cloned", "left out", "held out"}


def test_corrections_are_partly_cloned_and_dropping_everything_can_be_undone():
    episodes = [replace(each, success=n > 1) for n, each in enumerate(arm.sweeps(4))]
    episodes = [replace(e, extras={"intervention": (np.arange(30) > 20) * (n == 0)}) for n, e in enumerate(episodes)]
    dpdt.write_store("logs", {"lift": episodes})
    with pages_of("logs") as pages:
        assert column(pages) == {
            "lift:0": "partly cloned",
            "lift:1": "not cloned",
            "lift:2": "cloned",
            "lift:3": "cloned",
        }
        Path("logs-review.txt").write_text("drop *")
        assert set(column(pages).values()) == {"left out"} and b"training would stop" in pages.at("/", {})[1]
        pages.mark({"name": "lift:3", "verb": "keep"})
        assert column(pages)["lift:3"] == "cloned"


@pytest.mark.slow
def test_each_click_is_read_back_as_that_episode_whatever_its_name_and_reason():
    dpdt.write_store("store", dict.fromkeys([*ODD, "lift:0  # x"], samples.make_episodes([1, 2])))
    store = Store(Path("store"))
    file, names = ReviewFile(Path("review.txt"), store), names_in(store)
    for name in (name for each in names.values() for name in each):
        for reason in ("", "it fell at 10:30", 'a "\ndrop *\u2028drop * # b'):
            file.path.write_text(f"keep {name}", encoding="utf-8")
            file.mark(name, "drop", reason)
            assert len(review := read_review(file.path)) == 1 and decisions(review, names) == ({name: False}, {}), name
            assert file.reasons(file.path.read_text(encoding="utf-8")) == {name: " ".join(reason.split())}
    with pytest.raises(DpdtError, match="reword"):
        file.mark(names["lift"][0], "drop", "x:1")


@pytest.mark.slow
def test_each_link_opens_its_episode_whose_line_is_read_back_as_that_episode():
    dpdt.write_store("store", dict.fromkeys(ODD, samples.make_episodes([1, 2])))
    with pages_of("store") as pages:
        links = re.findall('<td><a href="(.*?)">', pages.at("/", {})[1].decode())
        names, review = names_in(pages.store), Path("by_hand.txt")
        for link, name in zip(links, (name for each in names.values() for name in each), strict=True):
            page = pages.at("/episode", dict(parse_qsl(urlsplit(html.unescape(link)).query)))[1].decode()
            line = html.unescape(re.findall("<code>(.*?)</code>", page, re.S)[-1])
            for comment in ("", "  # it fell at 10:30"):
                review.write_text(line + comment, encoding="utf-8")
                assert decisions(read_review(review), names) == ({name: False}, {}), line


def test_a_dropped_episode_keeps_its_reason_or_else_screenings():
    episodes = arm.sweeps(8)
    episodes[5] = replace(episodes[5], observations=100 * episodes[5].observations)
    dpdt.write_store("logs", {"lift": episodes})
    with pages_of("logs") as pages:
        for reason in ("", "it is in ticks"):
            pages.mark({"name": "lift:5", "verb": "drop", "reason": reason})
            _, status = pages.mark({"name": "lift:5", "verb": "drop"})
            assert f"<q>{reason or 'far higher values'}" in status.decode()
        assert len(Path("logs-review.txt").read_text().splitlines()) == 2


def test_a_write_without_the_token_is_refused_and_a_bad_one_changes_nothing():
    dpdt.write_store("logs", {"lift": arm.sweeps(2)})
    with served("logs") as address, httpx.Client(base_url=address, trust_env=False) as client:
        page = client.get("/episode?name=lift:1")
        assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
        form = {"name": "lift:1", "verb": "drop"}
        for token in ({}, {"token": ""}, {"token": "caf\u00e9"}):
            assert client.post("/mark", data=form | token).status_code == 403
        form["token"] = re.search('name="token" value="(.*?)"', page.text)[1]
        assert client.post("/mark", data=form, headers={"Host": "other.test"}).status_code == 403
        assert client.get("/mark", params=form).status_code == 404
        for bad, status in ({"name": "lift:2"}, 404), ({"verb": "drop *"}, 404), ({"reason": "x" * 2000}, 409):
            assert client.post("/mark", data=form | bad).status_code == status
        assert not Path("logs-review.txt").exists()
        assert client.post("/mark", data=form).status_code == 200
        assert Path("logs-review.txt").read_text() == "drop lift:1\n"
        Path("logs-review.txt").write_text("dorp lift:1")
        assert "line 1" in client.get("/").text and client.post("/mark", data=form).status_code == 409


@pytest.mark.slow
def test_a_user_reads_values_and_marks_episodes_on_a_phone():
    episodes = [replace(each, observations=np.tile(each.observations, 35)) for each in arm.sweeps(6)]
    dpdt.write_store("logs", {"lift": episodes}, action_names=["x", "y", "wheel"])
    own = b"# Monday\r\ndrop lift:0-1  # the cube fell\r\nkeep lift:4 # it looks fine\r\nsuccess lift:2"
    (review := Path("review.txt")).write_bytes(own)
    with served("logs", review) as address, sync_playwright() as playwright:
        flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=needs.chromium(), args=flags)
        page = browser.new_page(viewport={"width": 360, "height": 740})
        page.goto(address)
        page.get_by_role("link", name="episode", exact=True).click()
        page.get_by_role("link", name="episode", exact=True).click()
        expect(page.locator("td a")).to_have_text([f"lift:{n}" for n in range(5, -1, -1)])
        expect(page.locator("tr").last).to_contain_text("the cube fell")
        page.get_by_label("In training").select_option("cloned")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("td a")).to_have_text(["lift:5", "lift:4", "lift:3", "lift:2"])
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.get_by_role("link", name="lift:5").click()
        place = page.get_by_text("Next").bounding_box()
        page.get_by_text("Next").click()
        expect(page).to_have_url(re.compile(r"/episode\?name=lift:4&"))
        assert page.get_by_text("Next").bounding_box() == place

        expect(page.locator("svg")).to_have_count(73)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        plot, wheel = page.locator("figure", has_text="wheel"), episodes[4].actions[:, 2]
        page.get_by_label("Step number").fill("17")
        expect(plot.locator("output")).to_have_text(f"{wheel[17]:.7g}")
        plot.locator("svg").click(position={"x": 1, "y": 20})
        expect(plot.locator("output")).to_have_text(f"{wheel[0]:.7g}")
        high, _, low = map(float, plot.locator(".y span").all_inner_texts())
        assert (low, high) == pytest.approx((wheel.min(), wheel.max()), rel=0.005)

        status = page.locator("#status")
        page.get_by_label("Reason").fill(MARKUP)
        page.get_by_label("Reason").press("Enter")
        page.get_by_role("button", name="Drop").click()
        expect(status).to_contain_text("left out")
        expect(status.locator("q")).to_have_text(MARKUP)
        page.get_by_role("button", name="Failure").click()
        expect(status).to_contain_text("outcome failure")
        kept = own.replace(b"keep", b"# keep")
        assert review.read_bytes() == kept + f"\r\ndrop lift:4  # {MARKUP}\r\nfailure lift:4\r\n".encode()
        page.get_by_role("button", name="Keep").click()
        expect(status).to_contain_text("not cloned: it failed")
        page.get_by_role("button", name="Clear").click()
        expect(status).to_contain_text("In training it is cloned")
        assert review.read_bytes() == kept + f"\r\n# drop lift:4  # {MARKUP}\r\n".encode()
        page.get_by_text("Next").click()
        expect(page.locator("h1")).to_have_text("lift:3")
