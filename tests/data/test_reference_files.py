"""Third-party files, against the answers that were worked out apart from these readers."""

import numpy as np
import pytest
import zarr

from dpdt.data.summary import summarise
from tests.data.checks import read

pytestmark = pytest.mark.slow
TOTALS = ("tasks", "episodes", "steps", "observation_dim", "action_dim")


@pytest.fixture
def summary_of(reference_data, converter):
    def summary_of(folder, *totals):
        summary = summarise(converter.store(reference_data / folder))
        assert tuple(summary[key] for key in TOTALS) == totals
        return summary

    return summary_of


def returns(summary):
    return {row["task"]: row["mean_return"] for row in summary["by_task"]}


def test_prompt_dt_cheetah_vel(summary_of):
    summary = summary_of("prompt_dt/cheetah_vel", 40, 200, 40_000, 20, 6)
    assert summary["mean_return"] == pytest.approx(-27.53, abs=0.005)
    assert list(returns(summary)) == [f"cheetah_vel-{index}" for index in range(40)]


def test_prompt_dt_cheetah_dir(summary_of):
    found = returns(summary_of("prompt_dt/cheetah_dir", 2, 10, 2000, 20, 6))
    assert found == pytest.approx({"cheetah_dir-0": 665.58, "cheetah_dir-1": 1153.21}, abs=0.005)


def test_d4rl(summary_of, converter):
    summary_of("d4rl", 1, 294, 50_000, 4, 2)
    assert "293 at a flag in terminals" in converter.said
    assert "unfinished tail as a truncated episode: maze2d-umaze-v1-expert.hdf5 (103 rows)" in converter.said


def test_minari(summary_of):
    assert summary_of("minari", 1, 25, 6729, 39, 28)["mean_return"] == pytest.approx(802.8, abs=0.05)


def test_lerobot(summary_of, converter, reference_data):
    assert summary_of("lerobot/so101_pick_cube", 1, 4, 1492, 6, 6)["mean_return"] is None
    assert "camera fields: observation.images.front, observation.images.top" in converter.said
    store = converter.store(reference_data / "lerobot/so101_pick_cube")
    actions = store.load("Pick the orange cube and place it in the box").actions
    assert (actions.min(), actions.max()) == pytest.approx((-99.1, 100.0), abs=0.05)
    assert store.action_names[0] == "shoulder_pan.pos"


def test_mtdiff(summary_of):
    found = returns(summary_of("mtdiff", 2, 20, 10_000, 39, 4))
    assert found == pytest.approx({"assembly-v2": 4304.0, "reach-v2": 4250.7}, abs=0.05)


def test_meta_dt(reference_data, converter):
    store = converter.store(reference_data / "meta_dt")
    assert store.tasks == ["task_0", "task_1", "task_2", "task_10"]
    for data in map(store.load, store.tasks):
        np.testing.assert_array_equal(data.episode_ends, np.arange(20, 4001, 20))
        assert data.observations.shape == data.actions.shape == (4000, 2)


def test_pusht(summary_of, converter, reference_data):
    assert summary_of("pusht", 1, 206, 25_650, 5, 2)["cameras"] == {"img": [96, 96]}
    source, (data,) = (
        zarr.open_array(next(reference_data.glob("pusht/*/data/img"))),
        map(converter.last.load, converter.last.tasks),
    )
    for number in (0, 101, 205):
        rows = slice(data.episode_starts[number], data.episode_ends[number])
        np.testing.assert_array_equal(data.images["img"][number], source[rows])


def test_lerobot_v2_with_its_videos_and_sentence(reference_data):
    tasks, episodes = zip(*read(reference_data / "lerobot/so101_cloth")[0], strict=True)
    assert set(tasks) == {"bimanual cloth manipulation"} and (len(episodes), sum(map(len, episodes))) == (25, 5541)
    assert episodes[-1].images["cam1"][-1].shape == (128, 128, 3)
