"""Looking at data, reviewing it and mixing it, as a user does: in a browser, and through DVC."""

import re
import shutil
import signal
from dataclasses import replace

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

import dpdt
from dpdt.files import read_json
from tests import arm, needs
from tests.data.test_screening import SESSIONS
from tests.manual import follow
from tests.projects import Project, smoke_project

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>"


def test_the_viewer_plays_the_most_suspect_episode_and_keeps_names_as_text(tmp_path):
    episodes = arm.sweeps(8, camera=True)
    episodes[5] = replace(episodes[5], images={"top": episodes[5].images["top"][0][None].repeat(30, 0)}, success=False)
    dpdt.write_store(tmp_path / "logs" / f"{MARKUP}.zarr", {f"{MARKUP}task": episodes}, observation_names=[MARKUP, "b"])
    viewer = Project(tmp_path, warm=False).start("dpdt", "view", "logs", "--no-browser")
    try:
        address = next(found[0] for line in viewer.stdout if (found := re.search(r"http://127.0.0.1:\d+/", line)))
        with sync_playwright() as playwright:
            flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            page = playwright.chromium.launch(executable_path=needs.chromium(), args=flags).new_page()
            page.goto(address)
            cells = [
                f"{MARKUP}.zarr:5",
                f"{MARKUP}task",
                "30",
                "failure",
                "",
                "left out screening finds it broken",
                "frozen images in the camera top",
            ]
            expect(page.locator("tr").nth(1).locator("td")).to_have_text(cells)
            assert page.locator("tr").count() == 9 and not page.locator("img").count()
            page.locator("td a").first.click()
            expect(page.locator("code").last).to_have_text(f"keep {MARKUP}.zarr:5")
            assert page.locator("svg").count() == 5 and page.locator("img").count() == 1
            frames = page.locator("img").get_attribute("data-base")
            expect(page.locator("img")).to_have_attribute("src", f"{frames}0")
            page.get_by_role("button", name="Play").click()
            expect(page.locator("img")).not_to_have_attribute("src", f"{frames}0")
            page.get_by_role("slider").fill("29")
            expect(page.locator(".cursor").first).to_have_attribute("d", "M1000,0v100")
            expect(page.locator("img")).to_have_js_property("naturalWidth", arm.SHAPE[1])
        assert httpx.get(address, headers={"Host": "other.test:80"}, trust_env=False).status_code == 403
        assert httpx.get(f"{address}{frames[1:]}30", trust_env=False).status_code == 404
    finally:
        viewer.send_signal(signal.SIGINT)
    assert viewer.wait(20) == 0


def test_the_manuals_mix_and_review_are_tracked_by_dvc(tmp_path):
    project = smoke_project(tmp_path, {"suite": "custom", "adaptations": []})
    for folder, file in (("logs", "raw_ticks_in_episode_7.csv"), ("lab_logs", "clean_arm.csv")):
        (project / folder / "lift").mkdir(parents=True)
        shutil.copy(SESSIONS / file, project / folder / "lift/monday.csv")
    (output,) = follow("docs/checking-data.md", project)
    assert "far more motion" in output

    def data():
        return read_json(project / "artifacts/reference.json")["data"]

    assert [each["episode"] for each in data()["left_out"]] == [f"logs/lift/monday.csv:{n}" for n in (2, 3, 7)]
    assert (data()["episodes"], "/lab_logs" in (project / ".gitignore").read_text()) == (24, True)
    (project / "data/review.txt").write_text("drop logs/lift/monday.csv:2")
    assert project.repro("reference") == ["plan", "features", "reference"] and len(data()["left_out"]) == 2
    shutil.copy(SESSIONS / "clean_arm.csv", project / "lab_logs/lift/tuesday.csv")
    assert project.repro("data") == ["source@lab", "data"]
    (project / "logs/linked").symlink_to(project / "lab_logs")
    assert "DVC would miss" in project.run("dvc", "repro", "--force", "--single-item", "data", fails=True)
