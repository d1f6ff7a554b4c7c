import re

import pytest

from flows.runs.git import identity
from tests.flows.helpers import OWN_DATA, write_log
from tests.manual import blocks, follow
from tests.projects import smoke_project
from tests.toy import ROOT


@pytest.mark.slow
def test_the_page_on_queues_and_clones(tmp_path):
    project = smoke_project(tmp_path / "project", OWN_DATA | {"prompt_len": 2})
    project.env = identity(project.root) | {"COLUMNS": "1000"}
    for seed, task in enumerate("abc"):
        write_log(project / f"logs/{task}.csv", seed)
    steps = follow("docs/sharing.md", project)
    table = next(steps).rpartition("Experiment ")[2]
    assert "prompt_len" in table and "action_error" in table and "artifacts/" not in table and "Failed" not in table
    project.run("dvc", "exp", "apply", re.search(r"\[([a-z]+-[a-z]+)\]", table)[1])
    assert "up to date" in next(steps).splitlines()[-1]
    assert (tmp_path / "clone/results/episodes.csv").read_bytes() == (project / "results/episodes.csv").read_bytes()
    assert blocks("docs/sharing.md")[0][2].splitlines()[-1] in (ROOT / "README.md").read_text()
