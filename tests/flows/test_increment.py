"""When a night is skipped, and what it begins from. serve/test_nights.py runs whole nights."""

import pytest

from dpdt.files import read_json, write_json
from flows.runs.increment import increment
from flows.runs.promotion import Deliveries
from flows.runs.snapshot import Snapshot
from tests.flows.helpers import write_log
from tests.flows.test_live import NAMES, write_delivery
from tests.projects import smoke_project


@pytest.mark.slow
def test_a_night_is_skipped_until_what_its_stages_read_changes_or_its_delivery_is_damaged(tmp_path, monkeypatch):
    project = smoke_project(tmp_path / "project", {"suite": "custom", "suites.custom.env_id": "far_world:Far-v0"})
    monkeypatch.chdir(project.root)
    monkeypatch.syspath_prepend(tmp_path)
    (simulator := tmp_path / "far_world.py").write_text("")
    write_log(project / "data/source/a.csv")
    deliveries, folder = Deliveries(tmp_path / "policies"), tmp_path / "policies" / NAMES[0]
    write_delivery(folder, -10)
    deliveries.consider(folder)

    def night():
        return increment(Snapshot.take(), {}, deliveries)

    weights = folder / "checkpoints/dpdt-0/model.safetensors"
    assert night().overrides["train.start"] == str(weights.parent)
    for change, matters in (
        (lambda: (project / "plugins/README.md").write_text("Ours"), False),
        (lambda: write_log(project / "data/source/b.csv", 1), True),
        (lambda: project.set({"evaluate.episodes": 3}), True),
        (lambda: simulator.write_text("GRAVITY = 2"), True),
        (lambda: weights.write_bytes(b""), True),
    ):
        write_json(folder / "card.json", read_json(folder / "card.json") | {"inputs": night().inputs})
        change()
        assert (after := night()).is_done != matters
    assert "train.start" not in after.overrides and "starts cold" in after.lines[-1]
