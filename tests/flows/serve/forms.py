"""What the tests fill in, and how they wait for a run that never ends."""

from datetime import UTC, datetime

from tests.flows.helpers import processes_in, wait_for

FORM = {"preset": "smoke", "prompt_len": 10, "overrides": {"student.rank": 2}}
NEVER_SOON = f"0 5 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"
# A method whose training never ends, and takes no core from the tests meanwhile.
PLUGIN = """
import threading

import dpdt

dpdt.register_method("endless", dpdt.Method(lambda setup: threading.Event().wait(), lambda policy, setup: []))
"""
ENDLESS = FORM | {"overrides": FORM["overrides"] | {"plugins": "endless", "methods": ["endless"]}}
ENDLESS_STAGE = "train@endless-0"


def training(served, run):
    """Waits until the run's endless stage is at work."""
    copies, arguments = served.project / ".dpdt/copies", ["train", "endless", "0"]
    wait_for(lambda: any((each.info["cmdline"] or [])[-3:] == arguments for each in processes_in(copies)))
    running = ENDLESS_STAGE, "Running"
    wait_for(lambda: running in [(task["name"], task["state_name"]) for task in served.of_run("task_runs", run)])
    return run
