"""The manual's tutorial: nights from a real Prefect schedule, and days with a real client."""

import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from dpdt.evaluation.rows import read_table
from flows.runs.promotion import Deliveries
from flows.runs.scaffold import init_project
from tests import needs
from tests.flows.helpers import background, wait_for
from tests.flows.served import Served
from tests.manual import follow
from tests.projects import Project

BRIEF = {
    "train.teacher_steps": 100, "train.student_steps": 100, "train.curves": [], "improve.steps": 200, "model.width": 32,
    "model.state_change": False, "batch.state_noise": 0, "adaptations": [], "train.minutes": 0.02,
    "train.learner": "chunks",
}  # fmt: skip


@pytest.mark.slow
def test_three_nights_raise_success_and_a_worse_candidate_is_withdrawn(tmp_path):
    needs.openpi_client()
    init_project(tmp_path / "my-robot")
    project, policies, log = Project(tmp_path / "my-robot"), tmp_path / "policies", tmp_path / "host.log"
    assert not list(follow("docs/flywheel.md", project))
    project.set(BRIEF)
    project.run("python", "robot.py", "demonstrate")
    served, nights = Served(project), []

    def night():
        deployment, due = served.deployment()["id"], datetime.now(UTC) + timedelta(seconds=2)
        rule = {"rrule": f"DTSTART:{due:%Y%m%dT%H%M%SZ}\nRRULE:FREQ=DAILY;COUNT=1"}
        fields = {"deliver_to": str(policies), "incremental": True}
        served.post(f"/deployments/{deployment}/schedules", [{"schedule": rule, "active": True, "parameters": fields}])
        served.post(f"/deployments/{deployment}/schedule", {"start_time": f"{due - timedelta(seconds=2):%FT%TZ}"})
        (run,) = wait_for(lambda: [r for r in served.post("/flow_runs/filter", {}) if r["id"] not in nights])
        nights.append(run["id"])
        assert run["auto_scheduled"]
        return served.end_of(run["id"])["message"]

    def day(episodes):
        return float(project.run("python", "robot.py", address, episodes).split()[-1])

    def decisions():
        return [row["decision"] for row in read_table(policies / "decisions.csv")]

    with served.stack:
        project.env = {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
        served.start()
        assert night().startswith("Promoted")
        with background(
            project, log, "dpdt", "host", policies, "--record", "data/rollouts", "--port", 0, "--share", 0.5
        ):
            address = wait_for(lambda: re.search(r"ws://[\d.:]+", log.read_text()))[0]
            first = day(80)
            assert "on trial" in night()
            wait_for(lambda: "of them try" in log.read_text())
            wait_for(lambda: day(20) and len(decisions()) > 2)
            assert decisions() == ["promoted", "on trial", "promoted"] and day(20) > first + 0.3

            # The third night's policy is swapped for the first, which the robot must find out.
            assert "on trial" in night()
            deliveries = Deliveries(policies)
            worse = shutil.copytree(deliveries.folders()[-1], policies / f"{deliveries.folders()[-1].name}-worse")
            shutil.copytree(deliveries.folders()[0] / "checkpoints", worse / "checkpoints", dirs_exist_ok=True)
            with deliveries.lock:
                live = deliveries.live
                deliveries.consider(worse)
            wait_for(lambda: f"try {worse}" in log.read_text())
            wait_for(lambda: day(20) and decisions()[-1] != "on trial")
            assert decisions()[-1] == "withdrawn" and deliveries.live == live and not (policies / "candidate").exists()
