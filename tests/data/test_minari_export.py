from dataclasses import replace

import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from data_prep.minari_export import export_minari
from dpdt import DpdtError, Episode, write_store
from dpdt.config.schema import SuiteChoice
from dpdt.data.reading import Store
from dpdt.experiment.split import Split
from tests.data.checks import assert_same_episodes
from tests.data.samples import make_episodes, save_store


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.mark.parametrize("rewards", [True, False])
@pytest.mark.slow
def test_an_export_loads_in_minari_and_converts_back(rewards, tmp_path, converter):
    episodes = [episode if rewards else replace(episode, rewards=None) for episode in make_episodes(range(1, 13))]
    episodes[0] = replace(episodes[0], final_observation=[7, 8, 9])
    tasks = {"Lift é": episodes[:11], "push": episodes[11:]}
    write_store(tmp_path / "a", tasks, action_names=["left", "right"])
    folder = export_minari(Store(tmp_path / "a"), "lab/arm-v0")

    dataset = minari.load_dataset("lab/arm-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (12, 78)
    assert list(minari.list_local_datasets()) == ["lab/arm-v0"]
    for loaded, episode in zip(dataset.iterate_episodes(), episodes, strict=True):
        np.testing.assert_array_equal(loaded.observations[:-1], episode.observations)
        assert all(action in dataset.action_space for action in loaded.actions)
        assert (loaded.terminations[-1], loaded.truncations[-1]) == (
            episode.terminated,
            not episode.terminated,
        )

    back = converter.store(folder)
    assert (back.tasks, back.action_names, back.has_rewards) == (list(tasks), ["left", "right"], rewards)
    for task, expected in tasks.items():
        assert_same_episodes(list(back.load(task)), expected)
    assert [e.final_observation is not None and e.final_observation.tolist() for e in back.load("Lift é")][:2] == [
        [7, 8, 9],
        False,
    ]


def test_an_export_overwrites_only_a_dataset_and_only_if_asked(tmp_path):
    store = Store(save_store(tmp_path / "a", make_episodes()))
    export_minari(store, "lab-v1/arm-v0")
    with pytest.raises(DpdtError, match="already exists"):
        export_minari(store, "lab-v1/arm-v0")
    with pytest.raises(DpdtError, match="not a Minari dataset"):
        export_minari(store, "lab-v1", overwrite=True)
    export_minari(store, "lab-v1/arm-v0", overwrite=True)
    assert minari.load_dataset("lab-v1/arm-v0").total_episodes == 3


@pytest.mark.parametrize(
    ("actions", "stated", "space", "kinds"),
    [
        ([1, 2, 1], [], Discrete(3), ["discrete"]),
        ([[-1, 0], [1, 3], [0, 1]], [], MultiDiscrete([3, 4], start=[-1, 0]), ["discrete"] * 2),
        ([0.0, 99.0, 5.0], ["0:discrete"], Discrete(100), ["discrete"]),
        ([[0.5, 0], [0.25, 1], [1, 0]], ["0:force", "1:discrete"], Box(-1, 1, (2,)), ["force", "discrete"]),
    ],
)
def test_discrete_actions_get_a_discrete_space_and_come_back_discrete(
    actions, stated, space, kinds, tmp_path, converter
):
    episode = Episode([0.1, 0.7, 0.2], actions)
    write_store(tmp_path / "a", {"arm": [episode]}, provenance={"options": {"action_kinds": stated}})
    folder = export_minari(Store(tmp_path / "a"), "lab/arm-v0")
    dataset = minari.load_dataset("lab/arm-v0")
    assert dataset.action_space == space and all(action in space for action in dataset[0].actions)
    split = Split(converter.store(folder), SuiteChoice(name="custom"), None)
    assert [action.kind for action in split.robot.actions] == kinds
    np.testing.assert_array_equal(split.recorded("arm").actions, episode.actions)
