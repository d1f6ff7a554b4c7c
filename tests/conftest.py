import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.needs import need

os.environ.update(
    DO_NOT_TRACK="1",
    DVC_NO_ANALYTICS="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    # The report is dated, and tests compare its bytes.
    SOURCE_DATE_EPOCH="1700000000",
)
# Tests run side by side, and torch's threads spin when they share a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Background jobs may start with Ctrl-C or a hang-up ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slowest files first, so that the workers end together on short tests."""
    slow = {}
    for item in items:
        slow.setdefault(item.path, []).append(item.get_closest_marker("slow") is not None)
    items.sort(key=lambda item: -sum(slow[item.path]) / len(slow[item.path]))


def pytest_collection_finish():
    """Or every full collection of garbage would walk all that torch and the others have imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def reference_data():
    remedy = "set DPDT_REFERENCE_DATA to the folder of third-party dataset files"
    return Path(need(os.environ.get("DPDT_REFERENCE_DATA"), remedy)).resolve()


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `dpdt` in this process, and gives what it printed."""
    from flows.cli import main

    def command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["dpdt", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        shown = capsys.readouterr()
        assert stopped.value.code == status, shown
        return shown.err if status else shown.out

    return command
